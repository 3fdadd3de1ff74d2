//! The harness of the tests and benchmarks that run real processes, clients and Kubernetes.
//!
//! It drives Ottla only as a user can: through its command line, its ports and its files.

mod certificates;
mod cluster;
mod drivers;
pub mod kube;
mod load;
pub mod ports;
pub mod process;
pub mod programs;
pub mod stored;
mod volume;
mod wait;

pub use certificates::Authority;
pub use cluster::{Cluster, Node, Plan, Product};
pub use drivers::Driver;
pub use load::{History, Load};
pub use volume::Volume;
pub use wait::{PATIENCE, eventually};
