//! Writing a run of batches to their segment.

use std::sync::Arc;

use bytes::Bytes;
use ottla_disk::{AlignedBuffer, BLOCK, File};
use ottla_wire::BatchHeader;

use super::{Place, Slots};
use crate::error::StoreError;
use crate::files::{Files, Part, SegmentName};

/// The most that one system call writes. Each direct write waits for the device, so those are few;
/// the buffer of a cached one should stay in the processor's cache.
const DIRECT_STRIDE: usize = 2 << 20;
const CACHED_STRIDE: usize = 256 << 10;
/// The most space that a segment takes beyond its batches.
const AHEAD: u64 = 8 << 20;

/// Batches that lie end to end in one segment.
#[derive(Debug)]
pub struct Extent {
    pub name: SegmentName,
    place: Place,
    batches: Vec<Bytes>,
    len: usize,
}

impl Extent {
    pub fn new(name: SegmentName, place: Place) -> Self {
        Self {
            name,
            place,
            batches: Vec::new(),
            len: 0,
        }
    }

    pub fn push(&mut self, batch: Bytes) {
        self.len += batch.len();
        self.batches.push(batch);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn batch_count(&self) -> usize {
        self.batches.len()
    }

    /// The position after the last batch.
    pub fn end(&self) -> u64 {
        self.place.position + self.len as u64
    }

    /// How much of the block that it starts in belongs to earlier batches.
    pub fn lead_len(&self) -> usize {
        (self.place.position % BLOCK as u64) as usize
    }

    /// Writes through the page cache.
    pub fn write(&self, files: &Files, buffer: &mut AlignedBuffer) -> Result<(), StoreError> {
        let file = files.create(&self.name, Part::Batches)?;
        self.gather(&[], CACHED_STRIDE, buffer, |blocks, len, position| {
            let written = file.write_all_at(&blocks[..len], position);
            written.map_err(StoreError::io("write", self.name))
        })
    }

    /// Writes past the page cache, which takes half the CPU, and returns the file to sync.
    ///
    /// It writes whole blocks, so every earlier batch must be in the file, and no later one may be
    /// on its way there. `lead` is what precedes it in its first block; without it, that is read.
    /// Space is taken ahead of it, up to `segment_bytes`.
    pub fn write_direct(
        &self,
        files: &Files,
        buffer: &mut AlignedBuffer,
        lead: Option<&[u8]>,
        segment_bytes: u64,
    ) -> Result<Arc<dyn File>, StoreError> {
        let lead = match lead {
            Some(lead) => lead,
            None => &self.read_lead(files)?,
        };
        let file = files.direct(&self.name)?;
        let end = self.end();
        if file.size().is_ok_and(|size| size < end) {
            // It only spares later writes an allocation each, so a failure changes nothing.
            let _ = file.allocate((end + end.min(AHEAD)).min(segment_bytes).max(end));
        }
        self.gather(lead, DIRECT_STRIDE, buffer, |blocks, len, position| {
            blocks[len..].fill(0);
            let written = file.write_all_at(blocks, position);
            written.map_err(StoreError::io("write", self.name))
        })?;
        Ok(file)
    }

    fn read_lead(&self, files: &Files) -> Result<Vec<u8>, StoreError> {
        let mut lead = vec![0; self.lead_len()];
        let position = self.place.position - lead.len() as u64;
        let file = files.existing(&self.name, Part::Batches)?;
        let read = file.read_exact_at(&mut lead, position);
        read.map_err(StoreError::io("read", self.name))?;
        Ok(lead)
    }

    /// Copies `lead` and the batches together, a stride at a time. `write` gets whole blocks, how
    /// much of them is filled, and their position.
    fn gather(
        &self,
        lead: &[u8],
        stride: usize,
        buffer: &mut AlignedBuffer,
        mut write: impl FnMut(&mut [u8], usize, u64) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut pieces = self.batches.iter();
        let mut piece = lead;
        for position in (self.place.position - lead.len() as u64..self.end()).step_by(stride) {
            let len = stride.min((self.end() - position) as usize);
            let blocks = buffer.take(len.next_multiple_of(BLOCK));
            let mut filled = 0;
            while filled < len {
                if piece.is_empty() {
                    piece = pieces.next().expect("the length counts the batches");
                }
                let (part, rest) = piece.split_at(piece.len().min(len - filled));
                blocks[filled..filled + part.len()].copy_from_slice(part);
                (piece, filled) = (rest, filled + part.len());
            }
            write(blocks, len, position)?;
        }
        Ok(())
    }

    pub fn slots(&self) -> Slots {
        let mut slots = Slots::new(self.name, self.place.position);
        let mut place = self.place;
        for batch in &self.batches {
            let header = BatchHeader::parse(batch).expect("only whole batches are appended");
            slots.push(&header, place);
            place = place.after(&header);
        }
        slots
    }
}
