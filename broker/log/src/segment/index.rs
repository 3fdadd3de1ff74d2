//! A segment's index by offset and by time, which is searched on disk and costs no memory.
//!
//! Slot `n` describes the batch that holds byte `(n + 1) * INTERVAL` of the segment: its base
//! offset, its position, the highest timestamp before it, and a CRC-32C of those with the file's
//! id and `n`. Any slot can thus be checked and rewritten on its own. The index is never synced: a
//! search that meets a bad slot starts earlier, and the slots that it walks past are written again.
//!
//! A slot is written only once its batch is durable, or a crash could give its place to another.

use bytes::{Buf, BufMut};
use ottla_disk::File;
use ottla_wire::{BatchHeader, Offset};

use super::Place;
use crate::error::{StoreError, if_present};
use crate::files::{Files, Part, SegmentName};

const INTERVAL: u64 = 16 << 10;
const FIELDS_LEN: usize = 24;
const SLOT_LEN: usize = FIELDS_LEN + 4;

/// How many slots describe the first `len` bytes of a segment.
fn slot_count(len: u64) -> u64 {
    len.saturating_sub(1) / INTERVAL
}

fn checksum(name: &SegmentName, number: u64, fields: &[u8]) -> u32 {
    let mut checked = [0; 16 + FIELDS_LEN];
    let mut rest = &mut checked[..];
    rest.put_u64_le(name.file);
    rest.put_u64_le(number);
    rest.put_slice(fields);
    crc_fast::crc32_iscsi(&checked)
}

/// The slots for a run of batches, ready to be written.
#[derive(Debug)]
pub struct Slots {
    pub name: SegmentName,
    first: u64,
    bytes: Vec<u8>,
}

impl Slots {
    /// For batches from `position` on.
    pub fn new(name: SegmentName, position: u64) -> Self {
        Self {
            name,
            first: slot_count(position),
            bytes: Vec::new(),
        }
    }

    pub fn push(&mut self, batch: &BatchHeader, place: Place) {
        for number in slot_count(place.position)..slot_count(place.after(batch).position) {
            let start = self.bytes.len();
            self.bytes.put_i64_le(batch.base_offset().0);
            self.bytes.put_u64_le(place.position);
            self.bytes.put_i64_le(place.earlier_timestamp);
            let crc = checksum(&self.name, number, &self.bytes[start..]);
            self.bytes.put_u32_le(crc);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// A failure costs only the time of a later search, so it is logged and no more.
    pub fn write(&self, files: &Files) {
        if self.is_empty() {
            return;
        }
        let written = files.create(&self.name, Part::Index).and_then(|file| {
            let written = file.write_all_at(&self.bytes, self.first * SLOT_LEN as u64);
            written.map_err(StoreError::io("index", self.name))
        });
        if let Err(error) = written {
            tracing::debug!(%error, "an index is incomplete");
        }
    }
}

/// A batch from which to walk on.
#[derive(Clone, Copy, Debug)]
pub struct Landmark {
    pub base: Offset,
    pub place: Place,
}

/// The last indexed batch in the first `len` bytes that `is_early` accepts, and whether a bad slot
/// was met. `is_early` must accept a prefix of the batches.
pub fn search(
    files: &Files,
    name: &SegmentName,
    len: u64,
    is_early: impl Fn(&Landmark) -> bool,
) -> Result<(Option<Landmark>, bool), StoreError> {
    let (mut low, mut high) = (0, slot_count(len));
    if high == 0 {
        return Ok((None, false));
    }
    let Some(file) = if_present(files.existing(name, Part::Index))? else {
        return Ok((None, true));
    };
    let (mut found, mut is_damaged) = (None, false);
    while low < high {
        let middle = low.midpoint(high);
        match read_slot(&*file, name, middle) {
            Some(landmark) if is_early(&landmark) => (found, low) = (Some(landmark), middle + 1),
            slot => (is_damaged, high) = (is_damaged || slot.is_none(), middle),
        }
    }
    Ok((found, is_damaged))
}

fn read_slot(file: &dyn File, name: &SegmentName, number: u64) -> Option<Landmark> {
    let mut slot = [0; SLOT_LEN];
    file.read_exact_at(&mut slot, number * SLOT_LEN as u64)
        .ok()?;
    let (mut fields, mut crc) = slot.split_at(FIELDS_LEN);
    (crc.get_u32_le() == checksum(name, number, fields)).then(|| Landmark {
        base: Offset(fields.get_i64_le()),
        place: Place {
            position: fields.get_u64_le(),
            earlier_timestamp: fields.get_i64_le(),
        },
    })
}
