//! The changes that the metadata log holds.

use std::fmt;

use ottla_wire::{ClusterId, NodeId, PartitionId, ProducerId, TopicId};

use crate::access::AccessChange;
use crate::{Broker, Layout, Lease, Overrides, Partition, Topic};

/// The set of records and messages that a cluster may use.
///
/// A release writes nothing newer than its cluster's version, so it runs beside the release before
/// it, and can be rolled back, until the newer version is finalized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FormatVersion(pub u32);

impl FormatVersion {
    /// The newest that this release reads and writes, and the one that new clusters start with.
    pub const NEWEST: Self = Self(1);
}

impl fmt::Display for FormatVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One change to the [`Image`](crate::Image). Each states a new value whole, never a difference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The first record of a cluster, written again to finalize a newer format.
    Cluster(ClusterId, FormatVersion),
    Layout(Layout),
    Broker(Box<Broker>),
    Unregister(NodeId),
    /// A new topic, with all of its partitions.
    CreateTopic(Topic),
    DeleteTopic(TopicId),
    /// A partition's new state, or a new partition if its index is the next one.
    Partition(PartitionId, Partition),
    /// All of a topic's overrides.
    TopicSettings(TopicId, Overrides),
    /// All of one broker's dynamic settings, or with `None` the dynamic defaults of every broker.
    BrokerSettings(Option<NodeId>, Overrides),
    /// All of a consumer group's overrides.
    GroupSettings(String, Overrides),
    /// The active controller's static values of the settings that all nodes must agree on.
    SharedSettings(Overrides),
    /// The first producer id that has not been handed out.
    NextProducerId(ProducerId),
    Lease(NodeId, Option<Lease>),
    /// The replicas that a partition is to move to when its turn comes. Empty takes that back.
    PlannedMove(PartitionId, Vec<NodeId>),
    Access(AccessChange),
}

/// What a node has to look at again after a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// It changed, or is new.
    Partition(PartitionId),
    /// It was created or deleted, or its settings changed.
    Topic(TopicId),
    Broker(NodeId),
    /// Broker settings, and so the defaults of every topic.
    Settings,
    Other,
}

impl Record {
    pub fn scope(&self) -> Scope {
        match self {
            Self::Partition(id, _) => Scope::Partition(*id),
            Self::CreateTopic(Topic { id, .. })
            | Self::DeleteTopic(id)
            | Self::TopicSettings(id, _) => Scope::Topic(*id),
            Self::Broker(broker) => Scope::Broker(broker.id),
            Self::Unregister(id) => Scope::Broker(*id),
            Self::BrokerSettings(..) | Self::SharedSettings(_) => Scope::Settings,
            Self::Cluster(..)
            | Self::Layout(_)
            | Self::Access(_)
            | Self::GroupSettings(..)
            | Self::NextProducerId(_)
            | Self::Lease(..)
            | Self::PlannedMove(..) => Scope::Other,
        }
    }
}
