//! The harness of the tests and benchmarks that run real processes, clients and Kubernetes.
//!
//! It drives Ottla only as a user can: through its command line, its ports and its files.

mod cluster;
pub mod ports;
pub mod process;
pub mod programs;
mod wait;

pub use cluster::{Cluster, Node, Plan, Product};
pub use wait::{PATIENCE, eventually};
