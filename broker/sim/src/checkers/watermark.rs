//! The end of a partition, as clients are told it, never falls.
//!
//! A leader that has been deposed without knowing it answers from its own time. So an answer under
//! some leader epoch is held to what was known of that epoch and earlier ones.
//!
//! As in Kafka, only ListOffsets waits for a new leader to catch up with the last one. So a Fetch
//! is held to its own epoch alone.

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
pub struct Watermarks {
    /// What had been committed by the end of each epoch.
    reached: Highest,
    /// What the leader of each epoch has said.
    answered: Highest,
}

type Highest = BTreeMap<(PartitionId, LeaderEpoch), Offset>;

fn raise(highest: &mut Highest, key: (PartitionId, LeaderEpoch), end: Offset) {
    let highest = highest.entry(key).or_insert(end);
    *highest = end.max(*highest);
}

impl Watermarks {
    /// A leader whose epoch was at most `epoch` has committed all below `end`.
    pub fn reached(&mut self, partition: PartitionId, epoch: LeaderEpoch, end: Offset) {
        raise(&mut self.reached, (partition, epoch), end);
    }

    pub fn floor_within(&self, partition: PartitionId, epoch: LeaderEpoch) -> Floor {
        let offset = self
            .answered
            .get(&(partition, epoch))
            .copied()
            .unwrap_or(Offset::ZERO);
        Floor {
            partition,
            epoch,
            offset,
        }
    }

    pub fn floor(&self, partition: PartitionId, epoch: LeaderEpoch) -> Floor {
        let known = self
            .reached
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
        raise(&mut self.answered, (partition, epoch), answer);
    }
}
