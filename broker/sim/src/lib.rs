//! A seeded simulator for whole clusters.
//!
//! It runs the production `Node` and `ControlPlane` over simulated disks, a simulated network and a
//! model of Raft, under faults, with model clients that speak Kafka's protocol. A seed decides
//! everything, so a run that fails can be run again. A checker that sees a broken promise panics.
//!
//! A run touches no socket, file or clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod agenda;
mod audit;
mod checkers;
mod clients;
mod cluster;
mod dice;
mod faults;
mod network;
mod run;
mod scenario;
mod sweep;
mod world;

pub use agenda::simulated_time;
pub use run::{Report, run};
pub use sweep::{Failure, Summary, sweep};
