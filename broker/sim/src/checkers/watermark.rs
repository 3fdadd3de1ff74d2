//! The end of a partition, as clients are told it, never falls.
//!
//! A leader that has been deposed without knowing it answers from its own time. So an answer under
//! some leader epoch is held to what was known of that epoch and earlier ones.

use std::collections::BTreeMap;

use ottla_wire::{LeaderEpoch, Offset, PartitionId};

/// What an answer must reach, taken before its request was sent.
#[derive(Clone, Copy)]
pub struct Floor {
    partition: PartitionId,
    epoch: LeaderEpoch,
    offset: Offset,
}

#[derive(Default)]
pub struct Watermarks(BTreeMap<(PartitionId, LeaderEpoch), Offset>);

impl Watermarks {
    /// A leader whose epoch was at most `epoch` has committed all below `end`.
    pub fn reached(&mut self, partition: PartitionId, epoch: LeaderEpoch, end: Offset) {
        let highest = self.0.entry((partition, epoch)).or_insert(end);
        *highest = end.max(*highest);
    }

    pub fn floor(&self, partition: PartitionId, epoch: LeaderEpoch) -> Floor {
        let known = self
            .0
            .range((partition, LeaderEpoch::NONE)..=(partition, epoch));
        let offset = known.map(|(_, end)| *end).max().unwrap_or(Offset::ZERO);
        Floor {
            partition,
            epoch,
            offset,
        }
    }

    pub fn check(&mut self, floor: Floor, answer: Offset) {
        let Floor {
            partition,
            epoch,
            offset,
        } = floor;
        assert!(
            answer >= offset,
            "the high watermark fell: {partition} from {offset} to {answer}, in epoch {epoch}"
        );
        self.reached(partition, epoch, answer);
    }
}
