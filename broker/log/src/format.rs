//! The messages that the journal and the manifest hold.

use bytes::Bytes;
use prost::{Message, Oneof};

/// Covers every file of a store. Raise it for any change that an older release would misread.
pub const VERSION: u32 = 1;

/// One change to one log. The same code applies it when it is made and when it is replayed.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(uint64, tag = "1")]
    pub log: u64,
    #[prost(
        oneof = "Change",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"
    )]
    pub change: Option<Change>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Change {
    #[prost(message, tag = "2")]
    Append(Append),
    #[prost(message, tag = "3")]
    Create(Partition),
    #[prost(message, tag = "4")]
    Delete(()),
    #[prost(message, tag = "5")]
    Roll(Roll),
    /// The last segment takes no more batches.
    #[prost(message, tag = "6")]
    Seal(()),
    #[prost(int32, tag = "7")]
    BeginEpoch(i32),
    #[prost(message, tag = "8")]
    Truncate(Truncate),
    #[prost(int64, tag = "9")]
    Reset(i64),
    #[prost(int64, tag = "10")]
    Start(i64),
    #[prost(int64, tag = "11")]
    Committed(i64),
    #[prost(message, tag = "12")]
    Swap(Box<Swap>),
    #[prost(int64, tag = "13")]
    Cleaned(i64),
    /// The cluster knows that this store lost data. It names no log.
    #[prost(message, tag = "14")]
    ClearDamage(()),
    /// What a log that has just been reset knows of the producers of the batches before it.
    #[prost(message, tag = "15")]
    Inherit(Box<Producers>),
}

#[derive(Clone, PartialEq, Message)]
pub struct Append {
    /// The whole batch, or only its header if its segment already holds it durably.
    #[prost(bytes = "bytes", tag = "1")]
    pub batch: Bytes,
    #[prost(int64, tag = "2")]
    pub unix_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Partition {
    #[prost(fixed64, tag = "1")]
    pub topic_high: u64,
    #[prost(fixed64, tag = "2")]
    pub topic_low: u64,
    #[prost(int32, tag = "3")]
    pub index: i32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Roll {
    #[prost(uint64, tag = "1")]
    pub file: u64,
    #[prost(int64, tag = "2")]
    pub base: i64,
    #[prost(int64, tag = "3")]
    pub unix_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Truncate {
    #[prost(int64, tag = "1")]
    pub end: i64,
    /// No batch that stays lies beyond this position in the segment that holds `end`.
    #[prost(uint64, tag = "2")]
    pub position: u64,
}

/// A compacted segment replaces those that cover the same offsets.
#[derive(Clone, PartialEq, Message)]
pub struct Swap {
    /// If it is empty, nothing takes their place.
    #[prost(message, required, tag = "1")]
    pub segment: Segment,
    /// The offsets of the abort markers that are gone, in order.
    #[prost(int64, repeated, tag = "2")]
    pub removed_aborts: Vec<i64>,
}

/// The state of every log when a generation of the journal began.
#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    /// Zero until the journal's files exist.
    #[prost(uint64, tag = "1")]
    pub generation: u64,
    #[prost(fixed64, tag = "2")]
    pub salt: u64,
    #[prost(uint64, tag = "3")]
    pub last_log: u64,
    #[prost(uint64, tag = "4")]
    pub last_file: u64,
    #[prost(bool, tag = "5")]
    pub is_damaged: bool,
    #[prost(message, repeated, tag = "6")]
    pub logs: Vec<Log>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Log {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(message, required, tag = "2")]
    pub partition: Partition,
    #[prost(int64, tag = "3")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    pub end: i64,
    #[prost(int64, tag = "5")]
    pub committed: i64,
    #[prost(int64, tag = "6")]
    pub cleaned_to: i64,
    #[prost(message, repeated, tag = "7")]
    pub segments: Vec<Segment>,
    #[prost(message, repeated, tag = "8")]
    pub epochs: Vec<Epoch>,
    /// Absent while they are being read back from the segments.
    #[prost(message, optional, tag = "9")]
    pub producers: Option<Producers>,
    /// Meanwhile, what is known of them that the segments no longer tell.
    #[prost(message, optional, tag = "10")]
    pub legacy: Option<Producers>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Segment {
    #[prost(uint64, tag = "1")]
    pub file: u64,
    #[prost(int64, tag = "2")]
    pub base: i64,
    #[prost(int64, tag = "3")]
    pub end: i64,
    #[prost(uint64, tag = "4")]
    pub size: u64,
    #[prost(int64, tag = "5")]
    pub first_timestamp: i64,
    #[prost(int64, tag = "6")]
    pub max_timestamp: i64,
    #[prost(int64, tag = "7")]
    pub created_ms: i64,
    #[prost(int64, tag = "8")]
    pub appended_ms: i64,
    #[prost(bool, tag = "9")]
    pub is_sealed: bool,
    #[prost(bool, tag = "10")]
    pub is_cut: bool,
    #[prost(bool, tag = "11")]
    pub has_gaps: bool,
    #[prost(int64, optional, tag = "12")]
    pub removal_ms: Option<i64>,
    #[prost(int64, optional, tag = "13")]
    pub removal_end: Option<i64>,
    #[prost(uint64, tag = "14")]
    pub largest_batch: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Epoch {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(int64, tag = "2")]
    pub start: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Producers {
    #[prost(btree_map = "int64, message", tag = "1")]
    pub current: std::collections::BTreeMap<i64, Producer>,
    #[prost(message, repeated, tag = "2")]
    pub undo: Vec<Undo>,
    #[prost(int64, tag = "3")]
    pub undo_floor: i64,
    #[prost(message, repeated, tag = "4")]
    pub unstable: Vec<Unstable>,
    #[prost(message, repeated, tag = "5")]
    pub aborted: Vec<Abort>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Producer {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(sint32, tag = "2")]
    pub coordinator_epoch: i32,
    #[prost(int64, tag = "3")]
    pub last_timestamp: i64,
    #[prost(int64, tag = "4")]
    pub seen_ms: i64,
    #[prost(int64, optional, tag = "5")]
    pub transaction_start: Option<i64>,
    /// Oldest first.
    #[prost(message, repeated, tag = "6")]
    pub recent: Vec<Sent>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Sent {
    #[prost(int32, tag = "1")]
    pub first_sequence: i32,
    #[prost(int32, tag = "2")]
    pub last_sequence: i32,
    #[prost(int64, tag = "3")]
    pub base: i64,
    #[prost(int64, tag = "4")]
    pub end: i64,
    #[prost(int64, tag = "5")]
    pub timestamp: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Undo {
    #[prost(int64, tag = "1")]
    pub base: i64,
    #[prost(int64, tag = "2")]
    pub producer: i64,
    #[prost(message, optional, tag = "3")]
    pub before: Option<Producer>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Unstable {
    #[prost(int64, tag = "1")]
    pub first: i64,
    #[prost(int64, optional, tag = "2")]
    pub marker: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Abort {
    #[prost(int64, tag = "1")]
    pub producer: i64,
    #[prost(int64, tag = "2")]
    pub first: i64,
    #[prost(int64, tag = "3")]
    pub marker: i64,
    /// No transaction that is aborted later starts before this offset.
    #[prost(int64, tag = "4")]
    pub stable: i64,
}

impl From<ottla_wire::PartitionId> for Partition {
    fn from(partition: ottla_wire::PartitionId) -> Self {
        let (topic_high, topic_low) = partition.topic.0.as_u64_pair();
        Self {
            topic_high,
            topic_low,
            index: partition.index,
        }
    }
}

impl From<Partition> for ottla_wire::PartitionId {
    fn from(stored: Partition) -> Self {
        let topic = uuid::Uuid::from_u64_pair(stored.topic_high, stored.topic_low);
        Self {
            topic: ottla_wire::TopicId(topic),
            index: stored.index,
        }
    }
}
