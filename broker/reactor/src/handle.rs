//! How other threads start the data threads and talk to them.

use std::sync::{Arc, Mutex};
use std::{io, thread};

use mio::Poll;
use ottla_log::Store;
use ottla_metadata::{FromNode, ToNode};
use ottla_node::{Authentication, NodeConfig};
use ottla_wire::NodeId;

use crate::hub::Hub;
use crate::mailbox::{Mail, Mailbox};
use crate::shard::Shard;
use crate::sockets::ClientMemory;
use crate::{Clock, Stream, Threads};

#[derive(Debug)]
pub enum Command {
    /// A connection that speaks Kafka's protocol.
    Client {
        listener: Arc<str>,
        authentication: Authentication,
        stream: Stream,
    },
    /// A replication link, after its hello. It replaces any earlier link to that node.
    Peer {
        node: NodeId,
        stream: Stream,
    },
    Control(ToNode),
    /// Close the logs and end with [`Event::Stopped`].
    Stop,
}

#[derive(Debug)]
pub enum Event {
    Control(FromNode),
    /// The latest link to that node has ended. A link that was replaced reports nothing.
    PeerClosed(NodeId),
    Stopped(Result<(), String>),
}

/// Commands go to the first shard, where every connection starts.
#[derive(Clone)]
pub struct Handle(Arc<Mailbox>);

impl Handle {
    /// Never blocks. A command sent after the threads have stopped has no effect.
    pub fn send(&self, command: Command) {
        self.0.post(Mail::Command(command));
    }
}

/// Starts the data threads. `events` is called on any of them, one at a time, and must not block.
pub fn spawn(
    config: NodeConfig,
    store: Store,
    threads: Threads,
    clock: Clock,
    mut events: impl FnMut(Event) + Send + 'static,
) -> io::Result<Handle> {
    let polls = (0..threads.0).map(|_| Poll::new());
    let polls = polls.collect::<io::Result<Vec<_>>>()?;
    let mailboxes = polls
        .iter()
        .map(|it| Mailbox::new(it.registry()).map(Arc::new));
    let mailboxes = mailboxes.collect::<io::Result<Vec<_>>>()?;
    let handle = Handle(mailboxes[0].clone());
    thread::Builder::new().name("data".into()).spawn(move || {
        let hub = Hub::new(config, store, clock, threads.0, &mut events);
        let outcome = hub
            .and_then(|hub| run(hub, polls, &mailboxes, clock))
            .unwrap_or_else(|error| Err(format!("a data thread failed: {error}")));
        events(Event::Stopped(outcome));
    })?;
    Ok(handle)
}

/// Returns how the node stopped, once every shard has ended.
fn run(
    hub: Hub<'_>,
    polls: Vec<Poll>,
    mailboxes: &[Arc<Mailbox>],
    clock: Clock,
) -> io::Result<Result<(), String>> {
    let (hub, memory) = (Mutex::new(hub), ClientMemory::default());
    let shards = polls.into_iter().enumerate();
    let shards =
        shards.map(|(index, poll)| Shard::new(index, poll, &hub, &memory, mailboxes, clock));
    thread::scope(|scope| {
        let threads = shards.enumerate().map(|(index, shard)| {
            let builder = thread::Builder::new().name(format!("shard-{index}"));
            builder.spawn_scoped(scope, || shard.run())
        });
        for thread in threads.collect::<io::Result<Vec<_>>>()? {
            thread
                .join()
                .map_err(|_| io::Error::other("it panicked"))??;
        }
        Ok::<_, io::Error>(())
    })?;
    let mut hub = hub
        .into_inner()
        .map_err(|_| io::Error::other("it panicked"))?;
    Ok(hub.outcome.take().unwrap_or(Ok(())))
}
