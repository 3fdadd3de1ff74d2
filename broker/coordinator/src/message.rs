//! What the coordinators of two nodes say to each other.
//!
//! Messages on a link keep their order, and are lost only when it drops.

use bytes::Bytes;
use ottla_wire::{ErrorCode, ProducerId};
use prost::Oneof;

use crate::partitions::{StoredTopicId, TopicPartitions};
use crate::record::{self, FormatError};

/// The end of a transaction, to be written to one of its partitions.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Marker {
    #[prost(int64, tag = "1")]
    pub(crate) producer: i64,
    #[prost(int32, tag = "2")]
    pub(crate) epoch: i32,
    #[prost(bool, tag = "3")]
    pub(crate) commit: bool,
    #[prost(int32, tag = "4")]
    pub(crate) coordinator_epoch: i32,
    /// Whether its epoch is above that of the records that it ends, as in transactions v2.
    #[prost(bool, tag = "5")]
    pub bumps_epoch: bool,
}

impl Marker {
    /// The control batch to append.
    pub fn batch(&self, unix_ms: i64) -> bytes::BytesMut {
        let (producer, epoch) = (ProducerId(self.producer), self.epoch as i16);
        ottla_wire::marker(
            producer,
            epoch,
            self.commit,
            self.coordinator_epoch,
            unix_ms,
        )
    }
}

/// Asks a coordinator whether partitions are part of a transaction, or to make them so.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Enlist {
    #[prost(string, tag = "1")]
    pub transactional_id: String,
    #[prost(int64, tag = "2")]
    pub producer: i64,
    #[prost(int32, tag = "3")]
    pub epoch: i32,
    #[prost(message, repeated, tag = "4")]
    pub partitions: Vec<TopicPartitions>,
    #[prost(bool, tag = "5")]
    pub adds: bool,
}

/// Asks a partition's leader to write a marker.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Mark {
    #[prost(message, required, tag = "1")]
    pub marker: Marker,
    #[prost(message, required, tag = "2")]
    pub topic: StoredTopicId,
    #[prost(int32, tag = "3")]
    pub index: i32,
    #[prost(int32, tag = "4")]
    pub leader_epoch: i32,
}

/// Asks a leader where its partitions end.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Survey {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<TopicPartitions>,
}

/// How a question went: Kafka's error codes, one for each of its partitions.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Outcome {
    #[prost(sint32, repeated, tag = "1")]
    codes: Vec<i32>,
    /// For a survey: where each partition ends, or -1.
    #[prost(sint64, repeated, tag = "2")]
    pub ends: Vec<i64>,
}

impl Outcome {
    pub fn new(errors: impl IntoIterator<Item = Option<ErrorCode>>) -> Self {
        let codes = errors.into_iter().map(|error| code(error).into()).collect();
        Self {
            codes,
            ends: Vec::new(),
        }
    }

    pub fn of_ends(ends: Vec<i64>) -> Self {
        Self {
            codes: Vec::new(),
            ends,
        }
    }

    /// The error of the partition at `position`. A single code stands for all of them.
    pub fn error(&self, position: usize) -> Option<ErrorCode> {
        let code = self.codes.get(position).or(self.codes.first());
        ErrorCode::try_from_code(code.map_or(-1, |&code| code as i16))
    }
}

/// The number that a reply carries for `error`.
pub(crate) fn code(error: Option<ErrorCode>) -> i16 {
    error.map_or(0, |error| error.code())
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Message {
    #[prost(message, tag = "2")]
    Enlist(Enlist),
    #[prost(message, tag = "3")]
    Mark(Mark),
    #[prost(message, tag = "4")]
    Answer(Outcome),
    #[prost(message, tag = "5")]
    Survey(Survey),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Envelope {
    /// Chosen by whoever asks, and repeated in the answer.
    #[prost(fixed64, tag = "1")]
    pub question: u64,
    #[prost(oneof = "Message", tags = "2, 3, 4, 5")]
    pub message: Option<Message>,
}

impl Envelope {
    pub fn to_bytes(&self) -> Bytes {
        record::encode_value(self).into()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        record::decode_value(bytes)
    }
}
