//! What a node's data thread and its control plane say to each other.

use std::sync::Arc;

use bytes::Bytes;
use ottla_wire::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, PartitionId, ProducerId};

use crate::{Image, PartitionEpoch, Record};

/// How many entries of the metadata log have taken effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetadataIndex(pub u64);

/// The node's own name for a call, which comes back with the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

#[derive(Clone, Debug)]
pub enum ToNode {
    /// Replaces the node's image.
    Image(MetadataIndex, Box<Image>),
    /// Committed together: apply them all before acting on any.
    Records(MetadataIndex, Arc<[Record]>),
    /// The epoch of this run of the process, sent once, when the records so far hold it. Until then
    /// the image may be old, and the node must neither lead nor follow.
    Registered(BrokerEpoch),
    /// The active controller, as far as this node knows.
    Controller(Option<NodeId>),
    /// Asks for [`FromNode::Progress`].
    Probe,
    /// Ends a call. Every record that the call wrote, or was judged on, has been sent before it.
    Reply(CallId, Result<Reply, CallError>),
}

#[derive(Clone, Debug)]
pub enum FromNode {
    /// Sent after each apply and each probe. Withholding it stops the heartbeats.
    Progress { applied: MetadataIndex },
    /// Gets exactly one [`ToNode::Reply`], and takes effect at most once.
    Call(CallId, Request),
    /// The replication link to that node was reset.
    PeerLost(NodeId),
    /// The bytes in partitions that this node leads, for the planner. It replaces the last report.
    Sizes(Vec<(PartitionId, u64)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    AlterIsr(Vec<IsrChange>),
    /// The caller's copies of these partitions hold a corrupt batch, and it wants new ones.
    Damaged(Vec<PartitionId>),
    AllocateProducerIds,
    /// Creates an internal topic, or any other with the defaults, unless it exists.
    EnsureTopic(String),
    /// An admin call, without its header.
    Kafka {
        key: i16,
        version: i16,
        body: Bytes,
        principal: String,
    },
}

/// A leader's wish for a new ISR. It holds only if the partition is still as the leader saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each member, the leader too, with the epoch under which it was seen to be in sync.
    pub isr: Vec<(NodeId, BrokerEpoch)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The changes that were refused, and so never apply. The others are in the image already, each
    /// with a higher partition epoch.
    AlterIsr(Vec<(PartitionId, ErrorCode)>),
    /// The partitions that no longer count on the caller's copy, which it may now cut.
    Damaged(Vec<PartitionId>),
    ProducerIds {
        first: ProducerId,
        count: u32,
    },
    /// Why the topic could not be created, or `None` if it is in the image.
    EnsureTopic(Option<ErrorCode>),
    /// The encoded body of the response.
    Kafka(Bytes),
}

/// Why a call has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// It did not take effect, and never will.
    #[error("no controller is active")]
    NotAttempted,
    /// It may have taken effect, or yet do so; but not after a later call of this node has.
    #[error("the controller did not answer in time")]
    Unknown,
    /// The body of a Kafka request could not be decoded, or is over 8 MiB.
    #[error("the request is malformed or too large")]
    Malformed,
}

/// Why a change was not made, as a Kafka client is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }
}
