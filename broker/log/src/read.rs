//! Reading a run of batches, from a tail or from a segment.

use ottla_wire::fetch::Aborted;
use ottla_wire::{BatchHeader, Chunk, Offset, Payload};

use crate::error::StoreError;
use crate::log::Log;
use crate::segment::Scan;

/// Which batches to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// Reading starts with the batch that holds this offset, or else the next one.
    pub from: Offset,
    /// No batch that ends after this offset is read.
    pub until: Offset,
    pub max_bytes: usize,
    /// Read past `max_bytes` if it takes that to reach one record.
    pub at_least_one: bool,
    pub with_aborted: bool,
}

/// Whole batches. There may be more before `until`, even if they would have fitted.
#[derive(Clone, Debug)]
pub struct Slice {
    pub records: Payload,
    /// Where the next read should start.
    pub next: Offset,
    /// The aborted transactions that overlap the batches, if they were asked for.
    pub aborted: Vec<Aborted>,
}

/// Decides, batch by batch, where a read stops.
struct Selection {
    read: Read,
    len: usize,
    has_records: bool,
    next: Offset,
}

impl Selection {
    fn new(read: Read) -> Self {
        Self {
            read,
            len: 0,
            has_records: false,
            next: read.from,
        }
    }

    fn take(&mut self, batch: &BatchHeader) -> bool {
        // Some clients fetch the same offset forever if a reply has only emptied batches.
        let is_needed = self.read.at_least_one && !self.has_records;
        let fits = self.len + batch.size() <= self.read.max_bytes;
        if batch.end_offset() > self.read.until {
            self.skip_to(batch.base_offset());
            return false;
        }
        if fits || is_needed {
            self.len += batch.size();
            self.has_records |= batch.record_count() > 0;
            self.next = batch.end_offset();
        }
        fits || is_needed
    }

    /// Notes that no batch lies between `from` and `offset`, if none has been taken.
    fn skip_to(&mut self, offset: Offset) {
        if self.len == 0 {
            self.next = self.next.max(offset.min(self.read.until));
        }
    }

    fn into_slice(self, records: Payload) -> Slice {
        Slice {
            records,
            next: self.next,
            aborted: Vec::new(),
        }
    }
}

/// The tail must hold every batch that the read could want.
pub fn from_tail(log: &Log, read: Read) -> Slice {
    let mut selection = Selection::new(read);
    let mut records = Payload::default();
    for cached in log.tail.after(read.from) {
        if !BatchHeader::parse(&cached.batch).is_ok_and(|header| selection.take(&header)) {
            return selection.into_slice(records);
        }
        records.push(Chunk::Bytes(cached.batch.clone()));
    }
    selection.skip_to(log.end());
    selection.into_slice(records)
}

/// Reads from a scan that covers the offsets up to `end`, all of them in its file.
pub fn from_segment(scan: &mut Scan<'_>, end: Offset, read: Read) -> Result<Slice, StoreError> {
    let mut selection = Selection::new(read);
    scan.skip_to_offset(read.from)?;
    let mut start = scan.position();
    while selection.next < read.until {
        let header = match scan.next_batch() {
            Ok(batch) => batch.map(|batch| batch.header()),
            // The batches before the damage are good, and the next read will report it.
            Err(_) if selection.len > 0 => break,
            Err(error) => return Err(error),
        };
        match header {
            Some(header) if header.end_offset() <= read.from => start = scan.position(),
            Some(header) if selection.take(&header) => {}
            Some(_) => break,
            None => {
                selection.skip_to(end);
                break;
            }
        }
    }
    let mut records = Payload::default();
    if selection.len > 0 {
        records.push(scan.chunk(start, selection.len)?);
    }
    Ok(selection.into_slice(records))
}
