//! The data threads: they drive one [`ottla_node::Node`] with real sockets, a real clock and a
//! small pool for the disk.
//!
//! Each is a shard of the connections, and does their system calls and all work that follows their
//! bytes. A turn reads all that is ready, runs it, and flushes each socket once. This crate makes
//! no decision about Kafka or replication, and neither accepts nor dials: it is handed connections.

mod balance;
mod channel;
mod clock;
mod handle;
mod hub;
mod incoming;
mod intake;
mod mailbox;
mod outgoing;
mod shard;
mod sockets;
mod threads;
mod workers;

pub use channel::Stream;
pub use clock::Clock;
pub use handle::{Command, Event, Handle, spawn};
pub use threads::Threads;
