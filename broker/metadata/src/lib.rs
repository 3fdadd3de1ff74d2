//! The cluster's metadata: the records of its log, the image that they build, and the pure rules
//! for placing partitions and electing their leaders.
//!
//! It decides nothing by itself and keeps no time: `ottla-control` does both. It touches no socket,
//! file or clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod access;
pub mod backup;
mod broker;
pub mod codec;
pub mod election;
mod image;
mod message;
pub mod ops;
pub mod placement;
mod quorum;
mod record;
mod schema;
#[cfg(test)]
mod tests;
mod topic;

pub use broker::{Broker, Incarnation, Layout, Lease, Listener, Roles};
pub use image::{Image, Load, SHARED_SETTINGS};
pub use message::{
    CallError, CallId, FromNode, IsrChange, MetadataIndex, Refusal, Reply, Request, ToNode,
};
pub use quorum::{Member, QuorumStatus, unregister};
pub use record::{FormatVersion, Record, Scope};
pub use topic::{OFFSETS_TOPIC, Overrides, Partition, PartitionEpoch, TRANSACTIONS_TOPIC, Topic};
