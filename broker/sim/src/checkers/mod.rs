//! The promises, one a file. Each checker is told what clients saw, and panics at a contradiction.

mod compaction;
mod diverging;
mod doubled;
mod durability;
mod leases;
mod ledger;
mod lost;
mod metadata;
mod offsets;
mod outages;
mod owners;
mod reordered;
mod transactions;
mod watermark;

#[cfg(test)]
mod tests;

use ottla_control::ControlPlane;
use ottla_wire::{Offset, PartitionId};

pub use ledger::{Content, RecordId, Sent, Writer};
pub use offsets::Slot;
pub use owners::Tenure;
pub use transactions::TransactionId;

use crate::clients::records::Entry;
use crate::cluster::Cluster;
use crate::scenario::{Scenario, Topic};

/// All that one disk holds of a partition.
pub struct Replica {
    pub name: String,
    pub partition: PartitionId,
    /// `None` for an internal topic.
    pub topic: Option<Topic>,
    pub start: Offset,
    pub end: Offset,
    pub entries: Vec<Entry>,
}

impl Replica {
    pub fn new(name: String, partition: PartitionId, topic: Option<Topic>) -> Self {
        Self {
            name,
            partition,
            topic,
            start: Offset::ZERO,
            end: Offset::ZERO,
            entries: Vec::new(),
        }
    }
}

pub struct Checkers {
    pub metadata: metadata::Metadata,
    pub ledger: ledger::Ledger,
    doubled: doubled::Doubled,
    reordered: reordered::Reordered,
    pub durability: durability::Durability,
    pub lost: lost::Lost,
    pub watermarks: watermark::Watermarks,
    pub transactions: transactions::Transactions,
    pub owners: owners::Owners,
    pub offsets: offsets::Offsets,
}

impl Checkers {
    pub fn new(bystander: ControlPlane) -> Self {
        Self {
            metadata: metadata::Metadata::new(bystander),
            ledger: Default::default(),
            doubled: Default::default(),
            reordered: Default::default(),
            durability: Default::default(),
            lost: Default::default(),
            watermarks: Default::default(),
            transactions: Default::default(),
            owners: Default::default(),
            offsets: Default::default(),
        }
    }

    /// Something was acknowledged at this offset, or read from it.
    pub fn committed(&mut self, partition: PartitionId, offset: Offset, content: Content) {
        diverging::check(&self.ledger, partition, offset, content);
        self.ledger.insert(partition, offset, content);
        if let Content::Record(id) = content
            && let Some(writer) = self.ledger.sent(id).writer
        {
            self.doubled.check(id, partition, offset);
            self.reordered.check(writer, id, partition, offset);
        }
    }

    pub fn read(&mut self, partition: PartitionId, entry: &Entry) {
        self.committed(partition, entry.offset, entry.content);
        if let (Some(transaction), Some(is_visible)) =
            (self.transaction_of(entry), entry.is_visible)
        {
            let witness = format_args!("a read of {partition} at {}", entry.offset);
            self.transactions.ended(transaction, is_visible, witness);
        }
    }

    pub fn promise(&mut self, partition: PartitionId, end: Offset, cluster: &Cluster) {
        if self.durability.raise(partition, end) {
            self.durability
                .check(partition, self.metadata.image(), cluster);
        }
    }

    pub fn metadata_committed(&mut self, entry: &[u8], cluster: &Cluster, scenario: &Scenario) {
        for partition in self.metadata.apply(entry) {
            self.durability
                .check(partition, self.metadata.image(), cluster);
        }
        if scenario.forbids_outages() {
            outages::check(self.metadata.image());
        }
    }

    /// Checks every replica of every partition, once nothing is under way.
    pub fn audit(&mut self, partitions: &[Vec<Replica>]) {
        partitions
            .iter()
            .for_each(|replicas| diverging::compare(replicas));
        let replicas = partitions
            .iter()
            .flatten()
            .filter(|replica| replica.topic.is_some());
        // One replica may hold the only evidence against another.
        for replica in replicas.clone() {
            replica
                .entries
                .iter()
                .for_each(|entry| self.read(replica.partition, entry));
            self.transactions.check_markers(replica, &self.ledger);
        }
        for replica in replicas {
            self.lost.check(replica, &self.ledger);
            if replica.topic == Some(Topic::Table) {
                compaction::check(replica, &self.ledger, &self.transactions);
            }
        }
    }

    fn transaction_of(&self, entry: &Entry) -> Option<TransactionId> {
        self.ledger.record(entry.content)?.transaction()
    }
}
