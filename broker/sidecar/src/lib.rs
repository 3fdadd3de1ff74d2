//! The storage sidecar: it watches a broker's volume, paces its scrubbing, and backs its cluster
//! up to an object store. Restoring lives here too.
//!
//! It reaches records only through a broker's calls, and never opens a log's files.

mod archive;
mod backup;
mod brokers;
mod error;
mod restore;
mod scrub;
mod status;
mod volume;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpListener;

pub use archive::{Archive, Keys, Location, Point, PointName};
pub use backup::{Backup, Schedule};
pub use brokers::Cluster;
pub use error::{Error, Result};
pub use restore::{Restore, verify};

pub struct Config {
    pub data_dir: PathBuf,
    /// The broker that it stands beside.
    pub broker: Cluster,
    /// Zero turns scrubbing off.
    pub scrub_bytes_per_second: u64,
    /// From the start of one pass to the start of the next.
    pub scrub_interval: Duration,
    pub backup: Option<Schedule>,
}

/// Runs until it is dropped. Faults of the volume, the broker and the store are reported, never
/// returned: a sidecar that exits would keep its pod from starting.
pub async fn run(config: Config, http: TcpListener) -> io::Result<()> {
    let board = status::Board::default();
    let work = async {
        tokio::join!(
            volume::watch(&config.data_dir, &board),
            scrub::pace(&config, &board),
            backup::keep_up(&config, &board),
        )
    };
    tokio::select! {
        served = status::serve(http, board.clone()) => served,
        _ = work => Ok(()),
    }
}
