//! The data thread: it drives one [`ottla_node::Node`] with real sockets, a real clock and a small
//! pool for the disk.
//!
//! A turn reads all that is ready, runs it, and flushes each socket once. This crate makes no
//! decision about Kafka or replication, and neither accepts nor dials: it is handed connections.

mod channel;
mod clock;
mod event_loop;
mod handle;
mod incoming;
mod intake;
mod outgoing;
mod sockets;
mod workers;

pub use channel::Stream;
pub use clock::Clock;
pub use handle::{Command, Event, Handle, spawn};
