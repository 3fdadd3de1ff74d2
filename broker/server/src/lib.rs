//! A running broker: its configuration, data directory, ports and control thread.
//!
//! It owns every socket until a hello or an accept has shown whose it is, and carries messages
//! between the quorum, the control plane and the data thread. It decides nothing about partitions
//! or requests, and knows nothing of Kubernetes.

mod address;
mod bootstrap;
mod broker;
mod config;
mod config_file;
mod control_links;
mod data_dir;
mod driver;
mod error;
mod gauges;
mod http;
mod identity;
mod peer_port;
mod peers;
mod rebuild;
mod replication_links;
mod seldom;
mod sockets;
mod stage;

pub use address::{Address, InvalidAddress};
pub use broker::{Broker, Probe, Stop};
pub use config::{Config, ConfigError, DEFAULT_LISTENER, Flags};
pub use config_file::Id;
pub use data_dir::holds_cluster;
pub use error::{Error, Problem};
pub use rebuild::Survivor;
