//! Reading a segment's batches in order, each one checked.

use std::sync::Arc;

use bytes::Bytes;
use ottla_disk::File;
use ottla_wire::{Batch, BatchHeader, Chunk, FileRange, Offset};

use super::index::{self, Landmark};
use super::{Place, Segment, Slots};
use crate::error::{StoreError, if_present};
use crate::files::{Files, Part};
use crate::log::Epochs;

/// Reads start small, for the sake of short ones, and double up to the larger size.
const FIRST_READ: usize = 32 << 10;
const LARGEST_READ: usize = 512 << 10;
/// From here on, `sendfile` beats copying.
const FILE_RANGE_BYTES: usize = 64 << 10;

/// A segment at one moment, for a job to read while its log moves on.
#[derive(Debug)]
pub struct View {
    pub segment: Segment,
    /// How much of the file to read.
    pub written: u64,
    /// The batches after that, from the log's tail.
    pub cached: Vec<Bytes>,
    pub epochs: Epochs,
}

impl View {
    pub fn corrupt(&self, offset: Offset, cause: impl ToString) -> StoreError {
        StoreError::Corrupt {
            path: self.segment.name.to_string(),
            offset,
            cause: cause.to_string(),
        }
    }
}

pub struct Scan<'a> {
    files: &'a Files,
    view: &'a View,
    cached: std::slice::Iter<'a, Bytes>,
    /// With its length, once it has been opened.
    file: Option<(Arc<dyn File>, u64)>,
    buffer: Vec<u8>,
    buffer_position: u64,
    place: Place,
    /// The lowest offset that the next batch may start at.
    next: Offset,
    /// Collects slots if the index needs them.
    repair: Option<Slots>,
}

impl<'a> Scan<'a> {
    pub fn new(files: &'a Files, view: &'a View) -> Self {
        Self {
            files,
            view,
            cached: view.cached.iter(),
            file: None,
            buffer: Vec::new(),
            buffer_position: 0,
            place: Place::FIRST,
            next: view.segment.base(),
            repair: None,
        }
    }

    /// Skips most of the batches that end at or before `offset`.
    pub fn skip_to_offset(&mut self, offset: Offset) -> Result<(), StoreError> {
        self.skip(|landmark| landmark.base <= offset)
    }

    /// Skips most of the batches that precede both `offset` and the first to reach `timestamp`.
    pub fn skip_to_time(&mut self, timestamp: i64, offset: Offset) -> Result<(), StoreError> {
        self.skip(|mark| mark.base <= offset || mark.place.earlier_timestamp < timestamp)
    }

    fn skip(&mut self, is_early: impl Fn(&Landmark) -> bool) -> Result<(), StoreError> {
        let Segment { name, end, .. } = self.view.segment;
        let is_early = |landmark: &Landmark| landmark.base < end && is_early(landmark);
        let (found, mut is_damaged) =
            index::search(self.files, &name, self.view.written, is_early)?;
        if let Some(Landmark { base, place }) = found {
            self.place = place;
            match self.header() {
                Ok(header) if header.base_offset() == base => self.next = base,
                // Only a walk from the start can tell whether the slot or the batch is wrong.
                _ => (self.place, is_damaged) = (Place::FIRST, true),
            }
        }
        self.repair = is_damaged.then(|| Slots::new(name, self.place.position));
        Ok(())
    }

    /// The position of the next batch.
    pub fn position(&self) -> u64 {
        self.place.position
    }

    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, StoreError> {
        let view = self.view;
        if self.next >= view.segment.end {
            return Ok(None);
        }
        if self.place.position >= view.written {
            let batch = self.cached.next().map(|bytes| Batch::parse(bytes));
            return batch
                .transpose()
                .map_err(|cause| view.corrupt(self.next, cause));
        }
        let header = self.header()?;
        self.check(&header)
            .map_err(|cause| view.corrupt(self.next, cause))?;
        if header.end_offset() > view.segment.end {
            return Ok(None);
        }
        let start = self.fill(header.size())?;
        let batch = Batch::parse(&self.buffer[start..])
            .and_then(|batch| batch.verify_crc().map(|()| batch))
            .map_err(|cause| view.corrupt(self.next, cause))?;
        if let Some(slots) = &mut self.repair {
            slots.push(&header, self.place);
        }
        self.place = self.place.after(&header);
        self.next = header.end_offset();
        Ok(Some(batch))
    }

    /// Checks the fields that the CRC leaves out.
    fn check(&self, header: &BatchHeader) -> Result<(), &'static str> {
        let (segment, base) = (&self.view.segment, header.base_offset());
        let is_beyond = header.end_offset() > segment.end;
        if base < self.next || (base > self.next && !segment.has_gaps) {
            Err("a batch does not start where the one before it ends")
        } else if header.size() as u64 > segment.largest_batch {
            Err("a batch is longer than any that was written")
        } else if is_beyond && !segment.is_cut {
            Err("a batch ends after its segment")
        } else if !is_beyond && self.view.epochs.at(base) != Some(header.leader_epoch()) {
            Err("a batch is not of the leader epoch that its offset belongs to")
        } else {
            Ok(())
        }
    }

    fn header(&mut self) -> Result<BatchHeader, StoreError> {
        let start = self.fill(BatchHeader::LEN)?;
        BatchHeader::parse(&self.buffer[start..])
            .map_err(|cause| self.view.corrupt(self.next, cause))
    }

    /// Buffers `len` bytes from the current position, and returns where they start in the buffer.
    fn fill(&mut self, len: usize) -> Result<usize, StoreError> {
        let position = self.place.position;
        let start = position
            .checked_sub(self.buffer_position)
            .map(|start| start as usize);
        let start = start.unwrap_or(usize::MAX).min(self.buffer.len());
        let kept = self.buffer.len() - start;
        if kept >= len {
            return Ok(start);
        }
        let (file, file_len) = self.file()?;
        let left = file_len.min(self.view.written).saturating_sub(position) as usize;
        if left < len {
            return Err(self.view.corrupt(self.next, "the file ends inside a batch"));
        }
        let wanted = (self.buffer.len() * 2).clamp(FIRST_READ, LARGEST_READ);
        self.buffer.copy_within(start.., 0);
        self.buffer.resize(wanted.clamp(len, left), 0);
        self.buffer_position = position;
        if let Err(error) = file.read_exact_at(&mut self.buffer[kept..], position + kept as u64) {
            self.buffer.clear();
            // A sector that can't be read needs the same repair as one that reads wrong.
            return Err(self.view.corrupt(self.next, error));
        }
        Ok(0)
    }

    fn file(&mut self) -> Result<(Arc<dyn File>, u64), StoreError> {
        if let Some(opened) = &self.file {
            return Ok(opened.clone());
        }
        let name = &self.view.segment.name;
        let file = if_present(self.files.existing(name, Part::Batches))?;
        let file = file.ok_or_else(|| self.view.corrupt(self.next, "the file is missing"))?;
        let len = file.size().map_err(StoreError::io("measure", name))?;
        Ok(self.file.insert((file, len)).clone())
    }

    /// Part of the file that has been scanned, in the form that is cheapest to send.
    pub fn chunk(&mut self, position: u64, len: usize) -> Result<Chunk, StoreError> {
        let (file, _) = self.file()?;
        if len >= FILE_RANGE_BYTES {
            return Ok(Chunk::File(FileRange {
                file,
                position,
                len,
            }));
        }
        let mut bytes = vec![0; len];
        let read = file.read_exact_at(&mut bytes, position);
        read.map_err(StoreError::io("read", self.view.segment.name))?;
        Ok(Chunk::Bytes(bytes.into()))
    }

    /// The slots of the batches that were passed, if the index lacked any.
    pub fn into_repair(self) -> Option<Slots> {
        self.repair.filter(|slots| !slots.is_empty())
    }
}
