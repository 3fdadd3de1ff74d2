//! Partition logs behind one journal.
//!
//! It owns all that a broker stores of its partitions: batches, leader epochs, producers and
//! transactions, with retention and compaction. It knows nothing of replicas or requests, and
//! touches no clock or thread: the [`Store`] takes the time as an argument, and hands out its disk
//! work as [`Job`]s.
//!
//! The manifest lists every log and segment as of the last checkpoint, and the journal holds every
//! change since. Together they decide what exists. A segment's file only supplies the bytes.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod catalog;
mod cleaner;
mod config;
mod error;
mod files;
mod format;
mod job;
mod journal;
mod log;
mod manifest;
mod producers;
mod read;
mod recovery;
mod search;
mod sector;
mod segment;
mod store;

pub use config::{Compaction, LogConfig, StoreConfig};
pub use error::{AppendError, ReadError, StoreError};
pub use job::{Done, Job, JobKind};
pub use log::{Log, LogId};
pub use ottla_disk::Space;
pub use ottla_wire::fetch::Aborted;
pub use producers::{Legacy, Origin, ProducerInfo};
pub use read::{Read, Slice};
pub use search::{Found, Seek};
pub use store::{Appended, Event, Lookup, Scrubbed, Store, Ticket};
