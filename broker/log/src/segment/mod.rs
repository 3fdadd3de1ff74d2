//! Segments: files of batches end to end, exactly as Kafka's clients read them.
//!
//! A batch gets its position when it is appended, and no other bytes ever take that position once
//! they may have been read. So a reply can refer to a range of the file, and writing a batch a
//! second time is harmless.

mod extent;
mod index;
mod scan;

use ottla_wire::{BatchHeader, Offset, PartitionId};

use crate::files::SegmentName;
use crate::format;
pub use extent::Extent;
pub use index::Slots;
pub use scan::{Scan, View};

/// Kafka's "no timestamp".
pub const NO_TIMESTAMP: i64 = -1;

/// Where a batch lies in its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub position: u64,
    /// The highest timestamp of the batches before it.
    pub earlier_timestamp: i64,
}

impl Place {
    pub const FIRST: Self = Self {
        position: 0,
        earlier_timestamp: NO_TIMESTAMP,
    };

    /// The place that follows a batch in this one.
    pub fn after(self, batch: &BatchHeader) -> Self {
        Self {
            position: self.position + batch.size() as u64,
            earlier_timestamp: self.earlier_timestamp.max(batch.max_timestamp()),
        }
    }
}

/// The first tombstone or marker that compaction will be free to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Removal {
    pub unix_ms: i64,
    /// The end of its batch.
    pub end: Offset,
}

/// What is known of a segment without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub name: SegmentName,
    pub end: Offset,
    /// The file may be longer: what lies beyond means nothing.
    pub size: u64,
    /// Keeps a damaged length from making a reader buffer the whole file.
    pub largest_batch: u64,
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    pub created_ms: i64,
    pub appended_ms: i64,
    /// It takes no more batches. Only a log's last segment may be open.
    pub is_sealed: bool,
    /// It was truncated, so `size` and `max_timestamp` may still count batches beyond `end`.
    pub is_cut: bool,
    /// Otherwise each batch must start where the last ended, which checks what the CRC leaves out.
    pub has_gaps: bool,
    pub removal: Option<Removal>,
}

impl Segment {
    pub fn new(name: SegmentName, unix_ms: i64) -> Self {
        Self {
            name,
            end: name.base,
            size: 0,
            largest_batch: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            created_ms: unix_ms,
            appended_ms: unix_ms,
            is_sealed: false,
            is_cut: false,
            has_gaps: false,
            removal: None,
        }
    }

    pub fn base(&self) -> Offset {
        self.name.base
    }

    pub fn push(&mut self, batch: &BatchHeader, unix_ms: i64) -> Place {
        let place = Place {
            position: self.size,
            earlier_timestamp: self.max_timestamp,
        };
        if self.size == 0 {
            self.first_timestamp = batch.max_timestamp();
        }
        let next = place.after(batch);
        self.has_gaps |= batch.base_offset() != self.end;
        self.end = batch.end_offset();
        self.size = next.position;
        self.largest_batch = self.largest_batch.max(batch.size() as u64);
        self.max_timestamp = next.earlier_timestamp;
        self.appended_ms = unix_ms;
        place
    }

    /// The time that its age counts from. A timestamp in the future does not make it younger.
    pub fn newest_ms(&self) -> i64 {
        earliest_known(self.max_timestamp, self.appended_ms)
    }

    pub fn oldest_ms(&self) -> i64 {
        earliest_known(self.first_timestamp, self.created_ms)
    }

    pub fn restore(partition: PartitionId, stored: &format::Segment) -> Self {
        let removal = stored.removal_ms.zip(stored.removal_end.map(Offset));
        Self {
            name: SegmentName {
                file: stored.file,
                partition,
                base: Offset(stored.base),
            },
            end: Offset(stored.end),
            size: stored.size,
            largest_batch: stored.largest_batch,
            first_timestamp: stored.first_timestamp,
            max_timestamp: stored.max_timestamp,
            created_ms: stored.created_ms,
            appended_ms: stored.appended_ms,
            is_sealed: stored.is_sealed,
            is_cut: stored.is_cut,
            has_gaps: stored.has_gaps,
            removal: removal.map(|(unix_ms, end)| Removal { unix_ms, end }),
        }
    }

    pub fn stored(&self) -> format::Segment {
        format::Segment {
            file: self.name.file,
            base: self.base().0,
            end: self.end.0,
            size: self.size,
            largest_batch: self.largest_batch,
            first_timestamp: self.first_timestamp,
            max_timestamp: self.max_timestamp,
            created_ms: self.created_ms,
            appended_ms: self.appended_ms,
            is_sealed: self.is_sealed,
            is_cut: self.is_cut,
            has_gaps: self.has_gaps,
            removal_ms: self.removal.map(|removal| removal.unix_ms),
            removal_end: self.removal.map(|removal| removal.end.0),
        }
    }
}

fn earliest_known(timestamp: i64, arrival_ms: i64) -> i64 {
    if timestamp < 0 {
        arrival_ms
    } else {
        timestamp.min(arrival_ms)
    }
}
