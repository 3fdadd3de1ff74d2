//! What Produce and Fetch share: how they name topics, and how they point to a new leader.

use std::fmt;

use kafka_protocol::protocol::StrBytes;

use crate::{LeaderEpoch, NodeId, TopicId};

/// A topic as a request names it: by id from version 13, and by name before. A reply must name it
/// the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicRef {
    /// A slice of the request, which keeps the request's buffer alive.
    Name(StrBytes),
    Id(TopicId),
}

impl TopicRef {
    /// A copy that is fit to keep, since it holds on to no request.
    pub fn detached(&self) -> Self {
        match self {
            Self::Name(name) => Self::Name(name.to_string().into()),
            Self::Id(id) => Self::Id(*id),
        }
    }
}

impl fmt::Display for TopicRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Id(id) => id.fmt(f),
        }
    }
}

/// One topic's part of a request or a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic<P> {
    pub topic: TopicRef,
    pub partitions: Vec<P>,
}

/// Who leads a partition now, for a client that asked the wrong broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: NodeId,
    pub epoch: LeaderEpoch,
}

/// Where a [`Leader`] is, on the listener that the request came through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

/// Roughly how many bytes `topics` take in a reply.
pub(crate) fn estimate<P>(topics: &[Topic<P>], partition_bytes: usize) -> usize {
    let topic_bytes = |topic: &Topic<P>| 48 + topic.partitions.len() * partition_bytes;
    topics.iter().map(topic_bytes).sum()
}
