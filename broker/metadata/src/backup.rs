//! The calls that backup, restore and scrubbing make of one broker.
//!
//! They travel over any Kafka connection under [`API_KEY`], with a version 1 request header and a
//! version 0 response header. The bodies are a [`Call`] and an [`Answer`].

use std::time::Duration;

use bytes::Bytes;
use ottla_wire::{PartitionId, TopicId};
use prost::{Message, Oneof};
use uuid::Uuid;

use crate::Refusal;

pub const API_KEY: i16 = 10_001;
pub const API_VERSION: i16 = 0;

/// The longest that a broker holds back the ends of transactions.
pub const HOLD_LIMIT: Duration = Duration::from_secs(5);
/// How long a backup keeps its turn and its pins after its last call.
pub const SESSION_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Message)]
pub struct Call {
    /// One attempt at a backup. A broker serves one at a time.
    #[prost(fixed64, tag = "1")]
    pub session: u64,
    #[prost(oneof = "Step", tags = "2, 3, 4, 5, 6, 7, 8, 9")]
    pub step: Option<Step>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Step {
    /// Starts the session, and holds back EndTxn requests. Gives the internal partitions that the
    /// broker leads, and whether all that it had decided by then is committed.
    #[prost(message, tag = "2")]
    Hold(()),
    /// Gives the other partitions that it leads, and pins them.
    #[prost(message, tag = "3")]
    Cut(()),
    /// Ends the hold, and renews the session with these pins only. It fails if either has lapsed.
    #[prost(message, tag = "4")]
    Pin(Pins),
    #[prost(message, tag = "5")]
    Release(()),
    /// Gives the partition as it is afterwards.
    #[prost(message, tag = "6")]
    Load(Load),
    /// Aborts a restored partition's open transactions, and moves its start up to the range's.
    /// Gives the partition as it is afterwards.
    #[prost(message, tag = "7")]
    Finish(Range),
    /// Lets the broker check this many more of its stored bytes.
    #[prost(uint64, tag = "8")]
    Scrub(u64),
    /// Gives the cluster's users, ACLs and quotas.
    #[prost(message, tag = "9")]
    Access(()),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Name {
    #[prost(fixed64, tag = "1")]
    topic_high: u64,
    #[prost(fixed64, tag = "2")]
    topic_low: u64,
    #[prost(int32, tag = "3")]
    index: i32,
}

/// Offsets of one partition.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Range {
    #[prost(message, required, tag = "1")]
    pub partition: Name,
    #[prost(int64, tag = "2")]
    pub start: i64,
    #[prost(int64, tag = "3")]
    pub end: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pins {
    #[prost(message, repeated, tag = "1")]
    pub ranges: Vec<Range>,
}

/// Batches to append at their own offsets. With none, it only asks.
#[derive(Clone, PartialEq, Message)]
pub struct Load {
    #[prost(message, required, tag = "1")]
    pub partition: Name,
    /// Where the log must end for them to be taken.
    #[prost(int64, tag = "2")]
    pub after: i64,
    #[prost(bytes = "bytes", tag = "3")]
    pub records: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    /// One of Kafka's.
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<Led>,
    #[prost(bool, tag = "4")]
    pub is_settled: bool,
    #[prost(int64, tag = "5")]
    pub next_producer_id: i64,
    #[prost(message, optional, tag = "6")]
    pub scrubbed: Option<Scrubbed>,
    /// Encoded [`AccessRules`](crate::access::AccessRules).
    #[prost(bytes = "bytes", tag = "7")]
    pub access: Bytes,
}

impl Answer {
    pub fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self {
            error_code: refusal.code.code().into(),
            error_message: refusal.message,
            ..Self::default()
        }
    }
}

/// A partition as its leader has it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Led {
    /// From the log's start to its high watermark.
    #[prost(message, required, tag = "1")]
    pub committed: Range,
    #[prost(int64, tag = "2")]
    pub end: i64,
    #[prost(int32, tag = "3")]
    pub leader_epoch: i32,
    /// Of the last committed batch.
    #[prost(int32, tag = "4")]
    pub last_epoch: i32,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(int64, tag = "6")]
    pub cleaned_to: i64,
    /// Present if it is compacted.
    #[prost(int64, optional, tag = "7")]
    pub delete_retention_ms: Option<i64>,
}

/// Counts since the broker started.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Scrubbed {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub passes: u64,
    #[prost(uint64, tag = "3")]
    pub faults: u64,
    /// The partitions that have damage now.
    #[prost(uint64, tag = "4")]
    pub damaged: u64,
}

impl From<PartitionId> for Name {
    fn from(partition: PartitionId) -> Self {
        let (topic_high, topic_low) = partition.topic.0.as_u64_pair();
        Self {
            topic_high,
            topic_low,
            index: partition.index,
        }
    }
}

impl From<Name> for PartitionId {
    fn from(name: Name) -> Self {
        let topic = TopicId(Uuid::from_u64_pair(name.topic_high, name.topic_low));
        Self {
            topic,
            index: name.index,
        }
    }
}
