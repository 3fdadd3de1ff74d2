//! How other threads start the data thread and talk to it.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mio::{Poll, Waker};
use ottla_log::{Done, Store};
use ottla_metadata::{FromNode, ToNode};
use ottla_node::{Authentication, NodeConfig};
use ottla_wire::NodeId;

use crate::event_loop::{EventLoop, MAILBOX};
use crate::{Clock, Stream};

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

pub(crate) enum Mail {
    Command(Command),
    /// A job's result, and how long it ran.
    Disk(Done, Duration),
}

#[derive(Clone)]
pub struct Handle(Arc<Mailbox>);

struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    waker: Waker,
}

impl Handle {
    /// Never blocks. A command sent after the thread has stopped has no effect.
    pub fn send(&self, command: Command) {
        self.post(Mail::Command(command));
    }

    pub(crate) fn post(&self, item: Mail) {
        let mut mail = self.0.mail.lock().unwrap_or_else(PoisonError::into_inner);
        mail.push(item);
        let first = mail.len() == 1;
        drop(mail);
        if first && let Err(error) = self.0.waker.wake() {
            tracing::error!(%error, "could not wake the data thread");
        }
    }

    /// Swaps all waiting mail into `empty`.
    pub(crate) fn collect(&self, empty: &mut Vec<Mail>) {
        let mut mail = self.0.mail.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut *mail, empty);
    }
}

/// Starts the data thread. `events` is called on that thread, and must not block.
pub fn spawn(
    config: NodeConfig,
    store: Store,
    clock: Clock,
    mut events: impl FnMut(Event) + Send + 'static,
) -> io::Result<Handle> {
    let poll = Poll::new()?;
    let handle = Handle(Arc::new(Mailbox {
        mail: Mutex::default(),
        waker: Waker::new(poll.registry(), MAILBOX)?,
    }));
    let mailbox = handle.clone();
    std::thread::Builder::new()
        .name("data".into())
        .spawn(move || {
            let outcome = EventLoop::new(config, store, poll, mailbox, clock, &mut events)
                .and_then(EventLoop::run)
                .unwrap_or_else(|error| Err(format!("the data thread failed: {error}")));
            events(Event::Stopped(outcome));
        })?;
    Ok(handle)
}
