//! How each journal record changes a log.

use std::ops::Range;

use ottla_wire::{Batch, BatchHeader, LeaderEpoch, Offset};

use super::{Epochs, Log, Marks};
use crate::files::SegmentName;
use crate::format::{self, Change};
use crate::producers::{Legacy, Producers};
use crate::segment::{Place, Segment};

impl Log {
    pub(crate) fn new(partition: format::Partition) -> Self {
        Self::restore(&format::Log {
            partition,
            producers: Some(format::Producers::default()),
            ..format::Log::default()
        })
    }

    /// Adds a batch to the open segment, if there is one. `bytes` may be only its header, unless
    /// it is a control batch. The caller sees to the tail.
    pub(crate) fn append(
        &mut self,
        header: &BatchHeader,
        bytes: &[u8],
        unix_ms: i64,
    ) -> Option<(SegmentName, Place)> {
        let segment = self.segments.last_mut().filter(|last| !last.is_sealed)?;
        let place = segment.push(header, unix_ms);
        self.size += header.size() as u64;
        self.epochs
            .assign(header.leader_epoch(), header.base_offset(), self.marks.end);
        self.marks.end = header.end_offset();
        if let Some(producers) = &mut self.producers {
            let control = header
                .is_control()
                .then(|| Batch::parse(bytes).ok())
                .flatten();
            producers.apply(header, control.and_then(|batch| batch.marker()), unix_ms);
        }
        Some((segment.name, place))
    }

    /// Applies any change but an append. The segments that it removes join `garbage`.
    pub(crate) fn apply(&mut self, change: &Change, garbage: &mut Vec<SegmentName>) {
        match *change {
            Change::Roll(roll) => self.roll(roll),
            Change::Seal(()) => self.seal(),
            Change::BeginEpoch(epoch) => {
                self.epochs
                    .assign(LeaderEpoch(epoch), self.end(), self.end());
            }
            Change::Truncate(cut) => self.truncate(Offset(cut.end), cut.position, garbage),
            Change::Reset(start) => self.reset(Offset(start), garbage),
            Change::Inherit(ref legacy) => {
                self.set_producers(Legacy(*legacy.clone()).producers(self.start()));
            }
            Change::Delete(()) => self.reset(Offset::ZERO, garbage),
            Change::Start(start) => self.advance_start(Offset(start), garbage),
            Change::Committed(offset) => self.commit(Offset(offset)),
            Change::Swap(ref swap) => self.swap(swap, garbage),
            Change::Cleaned(offset) => self.marks.cleaned_to = Offset(offset),
            Change::Append(_) | Change::Create(_) | Change::ClearDamage(()) => {}
        }
    }

    fn roll(&mut self, roll: format::Roll) {
        self.seal();
        let name = SegmentName {
            file: roll.file,
            partition: self.partition,
            base: Offset(roll.base),
        };
        // Most logs have one segment, and a vector would start with room for four.
        if self.segments.is_empty() {
            self.segments.reserve_exact(1);
        }
        self.segments.push(Segment::new(name, roll.unix_ms));
    }

    pub(crate) fn seal(&mut self) {
        if let Some(last) = self.segments.last_mut() {
            last.is_sealed = true;
        }
    }

    pub(crate) fn commit(&mut self, offset: Offset) {
        self.committed = offset.min(self.end()).max(self.committed);
        if let Some(producers) = &mut self.producers {
            producers.settle(self.committed);
        }
    }

    /// Cuts the log without touching a file. The segment that holds `end` is sealed, because a
    /// reply that is still being sent may refer to the bytes after the cut.
    fn truncate(&mut self, end: Offset, position: u64, garbage: &mut Vec<SegmentName>) {
        self.epochs.truncate(end);
        if end >= self.end() {
            return;
        }
        let mut kept = self
            .segments
            .partition_point(|segment| segment.base() < end);
        if let Some(last) = self.segments[..kept]
            .last_mut()
            .filter(|last| last.end > end)
        {
            self.size -= last.size.saturating_sub(position);
            (last.end, last.size) = (end, last.size.min(position));
            (last.is_sealed, last.is_cut) = (true, true);
            kept -= usize::from(last.size == 0);
        }
        self.remove_segments(kept..self.segments.len(), garbage);
        self.tail.truncate(end);
        if !self
            .producers
            .as_mut()
            .is_some_and(|producers| producers.truncate(end))
        {
            self.legacy = Some(Box::new(self.legacy()));
            self.producers = None;
        }
        for marks in [&mut self.marks, &mut self.syncing, &mut self.synced] {
            marks.lower_to(end);
        }
        self.committed = self.committed.min(end);
        self.removal_horizon = self.removal_horizon.min(end);
        self.corrupt_at = self.corrupt_at.filter(|offset| *offset < end);
        self.cuts += 1;
        self.removals += 1;
        if end == self.start() {
            self.advance_start(end, garbage);
        }
    }

    fn reset(&mut self, start: Offset, garbage: &mut Vec<SegmentName>) {
        self.remove_segments(0..self.segments.len(), garbage);
        self.tail.truncate(Offset::ZERO);
        self.tail.skip_to(start);
        self.epochs = Epochs::default();
        self.set_producers(Producers::default());
        self.marks = Marks {
            start,
            end: start,
            cleaned_to: start,
        };
        // Until this is durable, a crash brings back the old batches, which may have diverged.
        (self.syncing, self.synced) = (Marks::ZERO, Marks::ZERO);
        self.committed = start;
        self.removal_horizon = Offset::ZERO;
        self.corrupt_at = None;
        self.cuts += 1;
    }

    fn advance_start(&mut self, start: Offset, garbage: &mut Vec<SegmentName>) {
        // In a replay, the high watermark that allowed this may not have been recorded yet.
        self.commit(start);
        self.marks.start = start;
        self.marks.cleaned_to = self.marks.cleaned_to.max(start);
        let gone = self
            .segments
            .partition_point(|segment| segment.end <= start);
        self.remove_segments(0..gone, garbage);
        let stored_from = self.stored_from();
        self.tail.discard_up_to(stored_from);
        self.epochs.forget_before(stored_from);
        self.corrupt_at = self.corrupt_at.filter(|offset| *offset >= stored_from);
        if let Some(producers) = &mut self.producers {
            producers.transactions.forget_before(start);
        }
    }

    fn swap(&mut self, swap: &format::Swap, garbage: &mut Vec<SegmentName>) {
        let new = Segment::restore(self.partition, &swap.segment);
        let first = self.segments.partition_point(|old| old.end <= new.base());
        let last = self.segments.partition_point(|old| old.end <= new.end);
        self.remove_segments(first..last, garbage);
        if new.size == 0 {
            garbage.push(new.name);
        } else {
            self.size += new.size;
            self.segments.insert(first, new);
        }
        // Compaction works from the first segment on, so no earlier batch is left in the tail.
        self.tail.discard_up_to(new.end);
        if let Some(producers) = &mut self.producers {
            producers.transactions.forget_markers(&swap.removed_aborts);
        }
    }

    fn remove_segments(&mut self, range: Range<usize>, garbage: &mut Vec<SegmentName>) {
        for segment in self.segments.drain(range) {
            self.size -= segment.size;
            self.removals += 1;
            garbage.push(segment.name);
        }
    }
}
