//! Kafka's wire protocol and record batches, and the vocabulary that all of the broker shares.
//!
//! It works on bytes in memory, and touches no socket, file or clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod api;
mod batch;
mod codec;
pub mod fetch;
mod fields;
mod frame;
pub mod hello;
mod ids;
mod payload;
pub mod produce;
mod time;
mod topic;
mod varint;

pub use batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Headers, Marker, Record, RecordError, RecordIter,
    Records, Refusal, Rules, TimestampType, batches, marker, stamp, validate,
};
pub use codec::{Compression, MAX_DECOMPRESSED_BYTES};
pub use frame::FrameWriter;
pub use ids::{
    BrokerEpoch, ClusterId, DiskId, InvalidId, LeaderEpoch, NodeId, Offset, PartitionId,
    ProducerId, TopicId,
};
pub use kafka_protocol::ResponseError as ErrorCode;
pub use payload::{Chunk, FileRange, Payload, Readable};
pub use time::{Moment, Now};
pub use topic::{Endpoint, Leader, Topic, TopicRef};
