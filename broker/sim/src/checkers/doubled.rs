//! An idempotent producer's record is at one offset, however often it was sent.

use std::collections::BTreeMap;

use ottla_wire::{Offset, PartitionId};

use super::RecordId;

#[derive(Default)]
pub struct Doubled(BTreeMap<RecordId, Offset>);

impl Doubled {
    pub fn check(&mut self, id: RecordId, partition: PartitionId, offset: Offset) {
        let first = *self.0.entry(id).or_insert(offset);
        assert!(
            first == offset,
            "doubled: {id:?} is in {partition} at {first} and at {offset}"
        );
    }
}
