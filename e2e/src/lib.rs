//! The harness of the tests and benchmarks that run real processes, clients and Kubernetes.
//!
//! It drives Ottla only as a user can: through its command line, its ports and its files.

mod certificates;
mod cluster;
mod drivers;
mod history;
pub mod kube;
mod load;
pub mod network;
mod object_store;
pub mod ports;
pub mod process;
pub mod programs;
mod sidecar;
mod site;
pub mod stored;
mod usage;
mod volume;
mod wait;

pub use certificates::Authority;
pub use cluster::{Cluster, Node, Plan, Product};
pub use drivers::Driver;
pub use history::History;
pub use load::Load;
pub use object_store::ObjectStore;
pub use sidecar::Sidecar;
pub use site::Site;
pub use usage::Usage;
pub use volume::{Hang, Volume};
pub use wait::{PATIENCE, eventually};
