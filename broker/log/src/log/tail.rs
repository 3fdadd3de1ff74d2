//! A log's newest batches, held in memory until they are written and the room is needed.

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;

use bytes::Bytes;
use ottla_wire::Offset;

use crate::segment::{Extent, Place, Segment};

#[derive(Debug)]
pub struct Cached {
    pub batch: Bytes,
    pub end: Offset,
    pub place: Place,
    /// Its number among all the batches of the store.
    pub serial: u64,
}

#[derive(Debug)]
pub struct Tail {
    batches: VecDeque<Cached>,
    /// Every batch that ends after this offset is here, and every other is in its segment.
    floor: Offset,
    /// How many batches, from the front, have been handed out to be written.
    issued: usize,
    /// How many of those are known to be in their files.
    written: usize,
    extents_out: usize,
}

impl Tail {
    pub fn new(floor: Offset) -> Self {
        Self {
            batches: VecDeque::new(),
            floor,
            issued: 0,
            written: 0,
            extents_out: 0,
        }
    }

    pub fn floor(&self) -> Offset {
        self.floor
    }

    pub fn covers(&self, offset: Offset) -> bool {
        offset >= self.floor
    }

    fn count_up_to(&self, offset: Offset) -> usize {
        self.batches.partition_point(|cached| cached.end <= offset)
    }

    /// The batches that end after `offset`.
    pub fn after(&self, offset: Offset) -> Iter<'_, Cached> {
        self.batches.range(self.count_up_to(offset)..)
    }

    pub fn within(&self, segment: &Segment) -> Iter<'_, Cached> {
        self.batches
            .range(self.count_up_to(segment.base())..self.count_up_to(segment.end))
    }

    pub fn push(&mut self, cached: Cached) {
        self.batches.push_back(cached);
    }

    /// Notes a batch that is only in its segment. The tail must be empty.
    pub fn skip_to(&mut self, end: Offset) {
        self.floor = end;
    }

    pub fn truncate(&mut self, end: Offset) {
        let kept = self.count_up_to(end);
        self.batches.truncate(kept);
        self.floor = self.floor.min(end);
        self.issued = self.issued.min(kept);
        self.written = self.written.min(kept);
    }

    /// Drops the batches up to `offset`, written or not, because their segments are gone.
    pub fn discard_up_to(&mut self, offset: Offset) {
        self.drop_front(self.count_up_to(offset));
        self.floor = self.floor.max(offset);
    }

    /// Drops the batch with this serial, if it is still here. False if it is not written yet.
    pub fn evict(&mut self, serial: u64) -> bool {
        let Some(front) = self.batches.front().filter(|front| front.serial <= serial) else {
            return true;
        };
        if self.written == 0 {
            return false;
        }
        self.floor = front.end;
        self.drop_front(1);
        true
    }

    fn drop_front(&mut self, count: usize) {
        self.batches.drain(..count);
        self.issued = self.issued.saturating_sub(count);
        self.written = self.written.saturating_sub(count);
        if self.batches.len() <= self.batches.capacity() / 4 {
            self.batches.shrink_to(self.batches.len() * 2);
        }
    }

    /// Whether the batch with this serial has yet to be handed out.
    pub fn holds_back(&self, serial: u64) -> bool {
        self.batches
            .get(self.issued)
            .is_some_and(|first| first.serial <= serial)
    }

    pub fn has_extents_out(&self) -> bool {
        self.extents_out > 0
    }

    /// Hands out the next unwritten batches up to `until`. [`Self::extent_done`] must follow.
    pub fn take_extent(&mut self, segments: &[Segment], until: Offset) -> Option<Extent> {
        let first = self
            .batches
            .get(self.issued)
            .filter(|first| first.end <= until)?;
        let segment = &segments[segments.partition_point(|segment| segment.end < first.end)];
        let mut extent = Extent::new(segment.name, first.place);
        let last = self.count_up_to(until.min(segment.end));
        for cached in self.batches.range(self.issued..last) {
            extent.push(cached.batch.clone());
        }
        self.issued = last;
        self.extents_out += 1;
        Some(extent)
    }

    pub fn extent_done(&mut self) {
        self.extents_out -= 1;
        if self.extents_out == 0 {
            self.written = self.issued;
        }
    }

    /// The bytes before `extent` in its first block, if they are all here. It must be the one that
    /// was taken last.
    pub fn lead_of(&self, extent: &Extent) -> Option<Vec<u8>> {
        let mut lead = vec![0; extent.lead_len()];
        let mut missing = lead.len();
        let mut earlier = self
            .batches
            .range(..self.issued - extent.batch_count())
            .rev();
        while missing > 0 {
            let batch = &earlier.next()?.batch;
            let part = &batch[batch.len().saturating_sub(missing)..];
            lead[missing - part.len()..missing].copy_from_slice(part);
            missing -= part.len();
        }
        Some(lead)
    }
}
