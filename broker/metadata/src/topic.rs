//! Topics and their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_wire::{LeaderEpoch, NodeId, PartitionId, TopicId};

/// The compacted topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The compacted topic that holds the state of transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Settings by their Kafka names, with values in canonical form.
pub type Overrides = BTreeMap<String, String>;

/// One version of a partition's state. It rises with every change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionEpoch(pub i32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub settings: Overrides,
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        matches!(&*self.name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC)
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// Its partitions, each with its id.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        let topic = self.id;
        let ids = (0..).map(move |index| PartitionId { topic, index });
        ids.zip(&self.partitions)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Every node that holds a copy, the preferred leader first. During a move: the target,
    /// followed by `removing`.
    pub replicas: Vec<NodeId>,
    /// The replicas that a write waits for. Each holds every committed record. It can be empty.
    pub isr: Vec<NodeId>,
    /// Replicas that left the ISR as or after it fell under its minimum, the latest first. The high
    /// watermark has stood still since, so they too hold every committed record.
    pub elr: Vec<NodeId>,
    /// Replicas that a move under way brings in.
    pub adding: Vec<NodeId>,
    /// Replicas that go when the move under way completes.
    pub removing: Vec<NodeId>,
    /// Replicas that came back with an empty disk and have not been in sync since.
    pub wiped: Vec<NodeId>,
    /// A member of the ISR.
    pub leader: Option<NodeId>,
    /// Rises whenever `leader` changes, and when a replica leaves or has to start over.
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
}

impl Partition {
    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas that it will have once any move is complete.
    pub fn target(&self) -> &[NodeId] {
        &self.replicas[..self.replicas.len().saturating_sub(self.removing.len())]
    }

    /// How many replicas it has, not counting those that a move is still adding.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len().saturating_sub(self.adding.len())
    }

    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.replication_factor()
    }
}
