//! The broker as a state machine: its replicas, their replication, and its clients' requests.
//!
//! [`Node`] has no socket, clock, thread or randomness of its own, and reaches the disk only
//! through jobs that it hands out. The server and the simulator drive the same code.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod clients;
mod coordination;
mod metadata;
mod metrics;
mod node;
mod replication;
mod requests;
mod security;
mod topics;

pub use clients::ConnId;
pub use metrics::{duration_histogram, register};
pub use node::{Node, NodeConfig, Output, PEER_LISTENER};
pub use requests::{Validated, Validation};
pub use security::Authentication;
