//! Runs the cluster: the controller, and each node's session with it.
//!
//! Every node has one [`ControlPlane`]. It builds the metadata from the committed log, registers
//! its node and vouches for it, and carries its calls to the active controller. On the node that
//! leads the quorum it is that controller too.
//!
//! Raft, the network and the data thread are its driver's. It touches no socket, file or clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod calls;
mod config;
mod controller;
mod lease;
mod ledger;
mod links;
mod message;
mod output;
mod plane;
mod planner;
mod session;
mod shutdown;
mod status;
#[cfg(test)]
mod tests;
mod voters;

pub use config::ControlConfig;
pub use ledger::rebuilt_entry;
pub use links::LinkEvent;
pub use output::{Output, QuorumChange};
pub use plane::ControlPlane;
pub use session::NotReady;
