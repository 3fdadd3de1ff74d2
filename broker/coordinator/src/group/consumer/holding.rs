//! What a member holds, and how it gets from there to its target.
//!
//! A member first gives up what it loses, and only then moves to the target's epoch. It is given a
//! partition only when nobody else holds it, so no partition ever has two owners.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::PartitionId;

pub(in crate::group) type Partitions = BTreeSet<PartitionId>;

/// Partitions, each with the member's epoch from when it was given.
pub(in crate::group) type Held = BTreeMap<PartitionId, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::group) struct Holding {
    pub epoch: i32,
    /// The epoch that the member still has if it missed our last reply.
    pub previous_epoch: i32,
    pub assigned: Held,
    /// What it has been told to give up, and may still be reading.
    pub revoking: Held,
    /// Whether part of its target is still held by others.
    pub is_waiting: bool,
}

impl Holding {
    pub fn settled(epoch: i32, partitions: &Partitions) -> Self {
        let assigned = partitions
            .iter()
            .map(|&partition| (partition, epoch))
            .collect();
        Self {
            epoch,
            previous_epoch: epoch,
            assigned,
            ..Self::default()
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn is_settled_at(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.revoking.is_empty() && !self.is_waiting
    }

    /// The epoch since which the member has held the partition without a break.
    pub fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned
            .get(&partition)
            .or(self.revoking.get(&partition))
            .copied()
    }

    /// The next step toward `target`, if one can be taken. `owned` is what the member says that it
    /// has; if it does not say, it still has all that it was given.
    pub fn step(
        &self,
        (target, target_epoch): (&Partitions, i32),
        owned: Option<&Partitions>,
        is_taken: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let still_owns = |held: &Held| {
            held.keys()
                .any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if self.is_settled_at(target_epoch) || still_owns(&self.revoking) {
            return None;
        }
        let (assigned, revoking): (Held, Held) = self
            .assigned
            .iter()
            .partition(|(partition, _)| target.contains(partition));
        let mut next = Self {
            assigned,
            previous_epoch: self.epoch,
            ..Self::default()
        };
        if still_owns(&revoking) {
            return Some(Self {
                epoch: self.epoch,
                revoking,
                ..next
            });
        }
        next.epoch = target_epoch;
        for partition in target
            .iter()
            .filter(|wanted| !self.assigned.contains_key(wanted))
        {
            if is_taken(partition) && !self.revoking.contains_key(partition) {
                next.is_waiting = true;
            } else {
                next.assigned.insert(*partition, target_epoch);
            }
        }
        (next != *self).then_some(next)
    }
}
