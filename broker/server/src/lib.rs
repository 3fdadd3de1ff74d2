//! A running broker: its configuration, data directory, ports and control thread.
//!
//! It owns every socket until a hello or an accept has shown whose it is, and carries messages
//! between the quorum, the control plane and the data thread. It decides nothing about partitions
//! or requests, and knows nothing of Kubernetes.

mod address;
mod bootstrap;
mod broker;
mod client_ports;
mod config;
mod config_file;
mod control_links;
mod data_dir;
mod driver;
mod error;
mod gauges;
mod greeter;
mod handshakes;
mod http;
mod identity;
mod listener;
mod peer_port;
mod peers;
mod rebuild;
mod replication_links;
mod seldom;
mod sockets;
mod stage;

pub use address::{Address, InvalidAddress};
pub use broker::{Broker, Probe, Stop};
pub use config::{Config, ConfigError, Flags};
pub use config_file::Id;
pub use data_dir::holds_cluster;
pub use error::{Error, Problem};
pub use listener::{DEFAULT_LISTENER, ListenerFlags, Login};
pub use ottla_reactor::Threads;
pub use rebuild::Survivor;
