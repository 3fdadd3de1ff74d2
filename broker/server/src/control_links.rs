//! One-way connections that carry the control plane's messages, and show when a node has died.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::SinkExt;
use ottla_control::LinkEvent;
use ottla_tls::Stream;
use ottla_wire::NodeId;
use ottla_wire::hello::Purpose;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::codec::{FramedWrite, LengthDelimitedCodec};

use crate::driver::Input;
use crate::peers::{Backoff, Peers, STEADY};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Beyond this many, messages to a node that doesn't keep up are dropped, as any may be.
const MAX_QUEUED: usize = 4096;

pub(crate) fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder()
        .max_frame_length(MAX_MESSAGE_BYTES)
        .new_codec()
}

/// A link opens with the first message to a node, and is redialled while the node is known.
pub(crate) struct ControlLinks {
    peers: Arc<Peers>,
    driver: mpsc::Sender<Input>,
    queues: BTreeMap<NodeId, mpsc::Sender<Bytes>>,
    tasks: JoinSet<Option<()>>,
}

impl ControlLinks {
    pub fn new(peers: Arc<Peers>, driver: mpsc::Sender<Input>) -> Self {
        Self {
            peers,
            driver,
            queues: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    pub fn send(&mut self, to: NodeId, message: Bytes) {
        let queue = self.queues.entry(to).or_insert_with(|| {
            let (queue, messages) = mpsc::channel(MAX_QUEUED);
            self.tasks.spawn(keep_up(
                self.peers.clone(),
                to,
                messages,
                self.driver.clone(),
            ));
            queue
        });
        queue.try_send(message).ok();
    }

    pub fn drop_unknown(&mut self) {
        self.queues
            .retain(|node, _| self.peers.addresses.borrow().contains_key(node));
        while self.tasks.try_join_next().is_some() {}
    }
}

async fn keep_up(
    peers: Arc<Peers>,
    node: NodeId,
    mut messages: mpsc::Receiver<Bytes>,
    driver: mpsc::Sender<Input>,
) -> Option<()> {
    let report = async |event| driver.send(Input::Link(node, event)).await.ok();
    let mut backoff = Backoff::new();
    while !messages.is_closed() {
        let (dialled, waiting) = (Instant::now(), messages.len());
        match peers.connect(node, Purpose::Control).await {
            Ok(stream) => {
                report(LinkEvent::Up).await?;
                let error = carry(stream, &mut messages).await.err()?;
                tracing::debug!(%node, %error, "the control link broke");
                report(LinkEvent::Reset).await?;
                if dialled.elapsed() > STEADY {
                    backoff = Backoff::new();
                    continue;
                }
            }
            Err(error) => {
                tracing::debug!(%node, %error, "could not open the control link");
                (0..waiting).for_each(|_| drop(messages.try_recv()));
                if error.kind() == io::ErrorKind::ConnectionRefused {
                    report(LinkEvent::Refused).await?;
                }
            }
        }
        backoff.wait(&peers.contact).await;
    }
    None
}

/// Writes messages until there can be no more, or the link breaks.
async fn carry(stream: Stream, messages: &mut mpsc::Receiver<Bytes>) -> io::Result<()> {
    let (mut reader, writer) = tokio::io::split(stream);
    let mut frames = FramedWrite::new(writer, codec());
    let mut outgoing = futures::stream::poll_fn(|cx| messages.poll_recv(cx).map(|it| it.map(Ok)));
    tokio::select! {
        sent = frames.send_all(&mut outgoing) => sent,
        // The other side never writes, so this returns only when the link has ended.
        read = reader.read_u8() => read.and(Err(io::ErrorKind::InvalidData.into())),
    }
}
