//! A writer's records are in a partition in the order in which it sent them.

use std::collections::BTreeMap;

use ottla_wire::{Offset, PartitionId};

use super::{RecordId, Writer};

#[derive(Default)]
pub struct Reordered(BTreeMap<(Writer, PartitionId), BTreeMap<RecordId, Offset>>);

impl Reordered {
    pub fn check(&mut self, writer: Writer, id: RecordId, partition: PartitionId, offset: Offset) {
        let placed = self.0.entry((writer, partition)).or_default();
        let earlier = placed
            .range(..id)
            .next_back()
            .filter(|(_, at)| **at > offset);
        let later = placed.range(id..).next().filter(|(_, at)| **at < offset);
        if let Some((other, at)) = earlier.or(later) {
            panic!("reordered: {partition} has {id:?} at {offset} and {other:?} at {at}");
        }
        placed.insert(id, offset);
    }
}
