//! Compaction: keeping only the newest record of each key.
//!
//! A pass first surveys the keys of the part that is not clean yet, as far as its memory reaches.
//! It then rewrites the segments up to there, oldest first, so that a tombstone never goes before
//! the values that it deletes.

mod filter;
mod key_map;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use ottla_disk::AlignedBuffer;
use ottla_wire::{BatchHeader, Offset, ProducerId};

use crate::error::StoreError;
use crate::files::{Files, Part, SegmentName};
use crate::log::Log;
use crate::segment::{Extent, Place, Scan, Segment, View};
pub use filter::Filter;
pub use key_map::KeyMap;

const WRITE_BYTES: usize = 1 << 20;
/// Syncing as it goes keeps a pass from building up dirty pages that a commit must wait behind.
const SYNC_BYTES: u64 = 16 << 20;

/// The offsets of aborted transactions: by producer and first offset, the marker's.
pub struct AbortedRanges(BTreeMap<(ProducerId, Offset), Offset>);

impl AbortedRanges {
    pub fn new(log: &Log, offsets: Range<Offset>) -> Self {
        let producers = log.producers.iter();
        let aborted =
            producers.flat_map(|all| all.transactions.overlapping(offsets.start, offsets.end));
        Self(
            aborted
                .map(|abort| {
                    (
                        (ProducerId(abort.producer), Offset(abort.first)),
                        Offset(abort.marker),
                    )
                })
                .collect(),
        )
    }

    fn contains(&self, batch: &BatchHeader) -> bool {
        let base = batch.base_offset();
        let producer = batch.producer_id().filter(|_| batch.is_transactional());
        let latest =
            producer.and_then(|id| self.0.range((id, Offset::ZERO)..=(id, base)).next_back());
        latest.is_some_and(|(_, marker)| base < *marker)
    }
}

/// What a pass carries from one job to the next.
pub struct Pass {
    keys: KeyMap,
    /// The keys are known up to this offset, and the records from there on are left alone.
    pub until: Offset,
    /// The producers whose current transaction has a batch that stays.
    unfinished: BTreeSet<ProducerId>,
}

impl Pass {
    pub fn new(keys: KeyMap, until: Offset) -> Self {
        Self {
            keys,
            until,
            unfinished: BTreeSet::new(),
        }
    }

    /// Learns the keys from `from` on, and lowers `until` if they don't all fit.
    pub fn survey(
        &mut self,
        files: &Files,
        views: &[View],
        from: Offset,
        aborted: &AbortedRanges,
    ) -> Result<(), StoreError> {
        for view in views {
            let mut scan = Scan::new(files, view);
            scan.skip_to_offset(from)?;
            while let Some(batch) = scan.next_batch()? {
                files.check_running()?;
                if batch.end_offset() <= from || batch.is_control() || aborted.contains(&batch) {
                    continue;
                }
                let corrupt = |cause| view.corrupt(batch.base_offset(), cause);
                for record in &batch.records().map_err(corrupt)? {
                    let record = record.map_err(corrupt)?;
                    if let Some(key) = record.key.filter(|_| record.offset >= from)
                        && !self.keys.insert(key, record.offset)
                    {
                        self.until = record.offset;
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes what stays of `views` to one new segment, durably.
    pub fn rewrite(
        &mut self,
        files: &Files,
        views: &[View],
        name: SegmentName,
        filter: &mut Filter,
    ) -> Result<Segment, StoreError> {
        let mut output = Output::new(name, views[0].segment.created_ms);
        for view in views {
            let mut scan = Scan::new(files, view);
            while let Some(batch) = scan.next_batch()? {
                files.check_running()?;
                let kept = filter.apply(self, &batch);
                if let Some(kept) =
                    kept.map_err(|cause| view.corrupt(batch.base_offset(), cause))?
                {
                    output.push(files, kept)?;
                }
            }
            output.segment.appended_ms = view.segment.appended_ms;
        }
        let last = &views[views.len() - 1].segment;
        Ok(Segment {
            end: last.end,
            is_sealed: true,
            removal: filter.next_removal,
            ..output.finish(files)?
        })
    }
}

/// A segment that is written from start to end.
struct Output {
    segment: Segment,
    extent: Extent,
    buffer: AlignedBuffer,
    synced: u64,
}

impl Output {
    fn new(name: SegmentName, created_ms: i64) -> Self {
        Self {
            segment: Segment::new(name, created_ms),
            extent: Extent::new(name, Place::FIRST),
            buffer: AlignedBuffer::default(),
            synced: 0,
        }
    }

    fn push(&mut self, files: &Files, batch: Bytes) -> Result<(), StoreError> {
        let header = BatchHeader::parse(&batch).expect("the filter gives whole batches");
        let place = self.segment.push(&header, self.segment.appended_ms);
        if self.extent.len() >= WRITE_BYTES {
            self.write(files, self.extent.end() - self.synced >= SYNC_BYTES)?;
            self.extent = Extent::new(self.segment.name, place);
        }
        self.extent.push(batch);
        Ok(())
    }

    fn write(&mut self, files: &Files, must_sync: bool) -> Result<(), StoreError> {
        let name = self.segment.name;
        self.extent.write(files, &mut self.buffer)?;
        self.extent.slots().write(files);
        if must_sync {
            files.sync(&*files.existing(&name, Part::Batches)?, name)?;
            self.synced = self.extent.end();
        }
        Ok(())
    }

    fn finish(mut self, files: &Files) -> Result<Segment, StoreError> {
        if self.segment.size > 0 {
            self.write(files, true)?;
            files.sync_names([self.segment.name.partition.topic])?;
        }
        Ok(self.segment)
    }
}
