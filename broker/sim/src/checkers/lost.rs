//! What was acknowledged or read stays on every replica, until its topic's policy removes it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{Offset, PartitionId};

use super::Replica;
use super::ledger::Ledger;
use crate::scenario::Topic;

#[derive(Default)]
pub struct Lost {
    /// The highest offset that DeleteRecords has been asked for.
    deletable: BTreeMap<PartitionId, Offset>,
}

impl Lost {
    pub fn allow_deletion(&mut self, partition: PartitionId, below: Offset) {
        let limit = self.deletable.entry(partition).or_insert(below);
        *limit = below.max(*limit);
    }

    pub fn check_start(&self, topic: Topic, partition: PartitionId, start: Offset) {
        let limit = self
            .deletable
            .get(&partition)
            .copied()
            .unwrap_or(Offset::ZERO);
        let is_allowed = topic == Topic::Window || start <= limit;
        assert!(
            is_allowed,
            "lost: {} {partition} starts at {start}, past {limit}",
            topic.name()
        );
    }

    pub fn check(&self, replica: &Replica, ledger: &Ledger) {
        let Replica {
            name,
            partition,
            start,
            end,
            ..
        } = replica;
        let topic = replica.topic.expect("clients write no internal topic");
        self.check_start(topic, *partition, *start);
        let held: BTreeSet<_> = replica.entries.iter().map(|entry| entry.offset).collect();
        for (offset, content) in ledger.of(*partition) {
            let may_be_gone = offset < *start || (topic == Topic::Table && offset < *end);
            assert!(
                may_be_gone || held.contains(&offset),
                "lost: {name} lacks {content:?} at {offset}"
            );
        }
    }
}
