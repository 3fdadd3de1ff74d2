//! An offset holds one thing for ever, whoever is asked.

use std::collections::BTreeMap;

use ottla_wire::{Offset, PartitionId};

use super::Replica;
use super::ledger::{Content, Ledger};

pub fn check(ledger: &Ledger, partition: PartitionId, offset: Offset, content: Content) {
    if let Some(known) = ledger.get(partition, offset) {
        assert!(
            known == content,
            "diverged: {partition} at {offset} held {known:?}, now {content:?}"
        );
    }
    if let Some(sent) = ledger.record(content).map(|record| record.partition) {
        assert!(
            sent == partition,
            "diverged: {content:?} was sent to {sent}, not to {partition}"
        );
    }
}

/// Replicas at rest end together, and agree wherever compaction has left both a record.
pub fn compare(replicas: &[Replica]) {
    let mut seen = BTreeMap::new();
    for replica in replicas {
        let (name, first) = (&replica.name, &replicas[0]);
        let ends = (replica.end, first.end);
        assert!(
            ends.0 == ends.1,
            "diverged: {name} and {} end at {ends:?}",
            first.name
        );
        for entry in &replica.entries {
            let held = (entry.content, entry.epoch);
            let (other, known) = *seen.entry(entry.offset).or_insert((name, held));
            let at = entry.offset;
            assert!(
                known == held,
                "diverged at {at}: {name} has {held:?}, {other} has {known:?}"
            );
        }
    }
}
