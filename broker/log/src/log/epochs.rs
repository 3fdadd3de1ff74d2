//! Which leader wrote which part of a log.

use std::sync::Arc;

use ottla_wire::{LeaderEpoch, Offset};

use crate::format;

/// Epochs with their first offsets, both rising. The last may have no batches yet.
///
/// Jobs share it, so it is copied when it changes, which is rare.
#[derive(Clone, Debug, Default)]
pub struct Epochs(Arc<[(LeaderEpoch, Offset)]>);

impl Epochs {
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.0.partition_point(|(_, start)| *start <= offset);
        self.0[..begun].last().map(|(epoch, _)| *epoch)
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if epoch == LeaderEpoch::NONE {
            return None;
        }
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end));
        }
        let (earlier, later) = self
            .0
            .split_at(self.0.partition_point(|(e, _)| *e <= epoch));
        let nearest = earlier.last().map_or(epoch, |(nearest, _)| *nearest);
        later.first().map(|(_, start)| (nearest, *start))
    }

    /// Notes that `epoch` holds `start`. An epoch that began at `log_end` and wrote nothing goes.
    pub fn assign(&mut self, epoch: LeaderEpoch, start: Offset, log_end: Offset) {
        if self.latest() != Some(epoch) {
            self.truncate(log_end.min(start));
        }
        if self.latest() != Some(epoch) {
            self.0 = self.0.iter().copied().chain([(epoch, start)]).collect();
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0 = self.0[..self.0.partition_point(|(_, start)| *start < end)].into();
    }

    /// Forgets the epochs before the one that precedes `offset`.
    pub fn forget_before(&mut self, offset: Offset) {
        let begun = self.0.partition_point(|(_, start)| *start < offset);
        self.0 = self.0[begun.saturating_sub(1)..].into();
    }

    pub fn restore(stored: &[format::Epoch]) -> Self {
        let restore = |entry: &format::Epoch| (LeaderEpoch(entry.epoch), Offset(entry.start));
        Self(stored.iter().map(restore).collect())
    }

    pub fn stored(&self) -> Vec<format::Epoch> {
        let store = |&(LeaderEpoch(epoch), Offset(start))| format::Epoch { epoch, start };
        self.0.iter().map(store).collect()
    }
}
