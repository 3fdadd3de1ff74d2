//! The journal: two preallocated files that generations of frames take in turn.
//!
//! A frame holds the records of one round and is padded to whole blocks, so no write touches a
//! block that an earlier frame needs. Its header is, in little-endian order:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of the rest of the header and the records |
//! | 24 | the label: the store's salt, the generation, and the frame's position |
//! | 8 | the length of the records |
//! | 1 | whether the frame ends its generation |
//!
//! The label keeps a file's earlier life from being replayed. Clients don't know the salt, so the
//! batches left from that life can't pose as frames either.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ottla_disk::{AlignedBuffer, BLOCK, File, Mode};
use prost::Message;

use crate::error::{StoreError, if_present};
use crate::files::Files;
use crate::format::Record;

pub const PATHS: [&str; 2] = ["journal-0", "journal-1"];
const CRC_LEN: usize = 4;
const LABEL_LEN: usize = 24;
const HEADER_LEN: usize = CRC_LEN + LABEL_LEN + 9;
/// How much is read or zeroed at a time.
const STRIDE: usize = 1 << 20;

/// Where a frame belongs.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub salt: u64,
    pub generation: u64,
    pub position: u64,
}

impl Cursor {
    fn file(&self) -> usize {
        (self.generation % 2) as usize
    }

    fn label(&self) -> [[u8; 8]; 3] {
        [self.salt, self.generation, self.position].map(u64::to_le_bytes)
    }

    fn labels(&self, block: &[u8]) -> bool {
        block.get(CRC_LEN..CRC_LEN + LABEL_LEN) == Some(self.label().as_flattened())
    }

    fn advance(&mut self, frame_len: usize, is_last: bool) {
        self.position += frame_len.next_multiple_of(BLOCK) as u64;
        if is_last {
            self.generation += 1;
            self.position = 0;
        }
    }
}

/// The writing end.
#[derive(Debug)]
pub struct Journal {
    files: [Arc<dyn File>; 2],
    pub cursor: Cursor,
}

impl Journal {
    /// Fills the files with zeros up to `len`: overwriting a block that was written before costs
    /// half as much as the first write to one that is only allocated.
    pub fn open(files: &Files, cursor: Cursor, len: u64) -> Result<Self, StoreError> {
        let mut zeros = AlignedBuffer::default();
        let mut open = |path| {
            let file = files.open_path(path, Mode::Durable)?;
            let size = file.size().map_err(StoreError::io("measure", path))?;
            for position in (size.next_multiple_of(BLOCK as u64)..len).step_by(STRIDE) {
                let count = (len - position).min(STRIDE as u64) as usize;
                let zeros = zeros.take(count.next_multiple_of(BLOCK));
                files.write_durably(&*file, path, zeros, position)?;
            }
            Ok::<_, StoreError>(file)
        };
        let opened = [open(PATHS[0])?, open(PATHS[1])?];
        files.sync_dir("")?;
        Ok(Self {
            files: opened,
            cursor,
        })
    }

    /// Makes `records` durable, all or none, in one write. The file grows if they don't fit.
    pub fn write(
        &mut self,
        files: &Files,
        buffer: &mut AlignedBuffer,
        records: &[Record],
        is_last: bool,
    ) -> Result<(), StoreError> {
        let delimited = |len| prost::length_delimiter_len(len) + len;
        let body_len: usize = records.iter().map(Record::encoded_len).map(delimited).sum();
        let len = HEADER_LEN + body_len;
        let frame = buffer.take(len.next_multiple_of(BLOCK));
        let mut rest = &mut frame[CRC_LEN..];
        rest.put_slice(self.cursor.label().as_flattened());
        rest.put_u64_le(body_len as u64);
        rest.put_u8(is_last.into());
        for record in records {
            let encoded = record.encode_length_delimited(&mut rest);
            encoded.expect("the frame was sized for its records");
        }
        rest.fill(0);
        let crc = crc_fast::crc32_iscsi(&frame[CRC_LEN..len]);
        frame[..CRC_LEN].copy_from_slice(&crc.to_le_bytes());

        let (file, position) = (self.cursor.file(), self.cursor.position);
        files.with_reserve(|| {
            files.write_durably(&*self.files[file], PATHS[file], frame, position)
        })?;
        self.cursor.advance(len, is_last);
        Ok(())
    }
}

/// The reading end, for recovery.
pub struct Replay {
    /// With their lengths.
    files: [Option<(Arc<dyn File>, u64)>; 2],
    cursor: Cursor,
}

impl Replay {
    pub fn open(files: &Files, cursor: Cursor) -> Result<Self, StoreError> {
        let open = |path| {
            let file = files.open_path(path, Mode::Existing)?;
            let size = file.size().map_err(StoreError::io("measure", path))?;
            Ok((file, size))
        };
        Ok(Self {
            files: [if_present(open(PATHS[0]))?, if_present(open(PATHS[1]))?],
            cursor,
        })
    }

    /// The records of the next frame, or `None` if it is not whole.
    pub fn next_frame(&mut self) -> Result<Option<Vec<Record>>, StoreError> {
        let header = self.read(self.cursor, HEADER_LEN)?;
        if header.len() < HEADER_LEN || !self.cursor.labels(&header) {
            return Ok(None);
        }
        let mut fields = &header[CRC_LEN + LABEL_LEN..];
        let len = HEADER_LEN.saturating_add(fields.get_u64_le() as usize);
        let is_last = fields.get_u8() != 0;
        let mut frame = self.read(self.cursor, len)?;
        if frame.len() < len || frame.get_u32_le() != crc_fast::crc32_iscsi(&frame) {
            return Ok(None);
        }
        frame.advance(HEADER_LEN - CRC_LEN);
        let mut records = Vec::new();
        while !frame.is_empty() {
            let record = Record::decode_length_delimited(&mut frame);
            records.push(record.map_err(|_| UNREADABLE)?);
        }
        self.cursor.advance(len, is_last);
        Ok(Some(records))
    }

    /// Whether synced frames were lost, once [`Self::next_frame`] has given `None`.
    ///
    /// A frame is written only when the one before is durable. So a later one proves that the bad
    /// frame is damage, and not a write that a power cut tore.
    pub fn has_lost_frames(&self) -> Result<bool, StoreError> {
        let (mut this, mut next) = (self.cursor, self.cursor);
        this.advance(BLOCK, false);
        next.advance(0, true);
        let is_missing = self.files.iter().any(Option::is_none);
        Ok(is_missing || self.has_frame_from(this)? || self.has_frame_from(next)?)
    }

    fn has_frame_from(&self, mut cursor: Cursor) -> Result<bool, StoreError> {
        loop {
            let blocks = self.read(cursor, STRIDE)?;
            if blocks.is_empty() {
                return Ok(false);
            }
            for block in blocks.chunks(BLOCK) {
                if cursor.labels(block) {
                    return Ok(true);
                }
                cursor.advance(BLOCK, false);
            }
        }
    }

    /// Up to `len` bytes: fewer at the end of the file.
    fn read(&self, cursor: Cursor, len: usize) -> Result<Bytes, StoreError> {
        let Some((file, size)) = &self.files[cursor.file()] else {
            return Ok(Bytes::new());
        };
        let mut bytes = vec![0; len.min(size.saturating_sub(cursor.position) as usize)];
        if !bytes.is_empty() {
            let read = file.read_exact_at(&mut bytes, cursor.position);
            read.map_err(StoreError::io("read", PATHS[cursor.file()]))?;
        }
        Ok(bytes.into())
    }
}

pub const UNREADABLE: StoreError = StoreError::Unusable("the journal holds an impossible record");
