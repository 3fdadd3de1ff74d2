//! The journal: two preallocated files that generations of frames take in turn.
//!
//! A frame holds the records of one round and is padded to whole blocks, so no write touches a
//! block that an earlier frame needs. It starts with the length of the records, in eight
//! little-endian bytes, and a byte that says whether it ends its generation. It is stored in
//! [sectors](crate::sector), whose labels keep a file's earlier life from being replayed.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ottla_disk::{AlignedBuffer, BLOCK, File, Mode};
use prost::Message;

use crate::error::{StoreError, if_present};
use crate::files::Files;
use crate::format::Record;
use crate::sector::{self, PAYLOAD, SECTOR, Verdict};

pub const PATHS: [&str; 2] = ["journal-0", "journal-1"];
const HEADER_LEN: usize = 9;
/// How much is read at a time.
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

    fn advance(&mut self, span: usize, is_last: bool) {
        self.position += span.next_multiple_of(BLOCK) as u64;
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
    /// The usual length of a file.
    len: u64,
}

impl Journal {
    /// Takes the space for two files of `len`. No frame in them may be needed any more.
    ///
    /// The first write to a block costs twice what later ones do, but filling the files now would
    /// take most of a new broker's start.
    pub fn open(files: &Files, cursor: Cursor, len: u64) -> Result<Self, StoreError> {
        let open = |path| {
            let file = files.open_path(path, Mode::Durable)?;
            let size = file.size().map_err(StoreError::io("measure", path))?;
            if size > len {
                file.truncate(len)
                    .map_err(StoreError::io("shorten", path))?;
            } else if size < len {
                file.allocate(len).map_err(StoreError::io("extend", path))?;
                files.sync(&*file, path)?;
            }
            Ok::<_, StoreError>(file)
        };
        let opened = [open(PATHS[0])?, open(PATHS[1])?];
        files.sync_dir("")?;
        Ok(Self {
            files: opened,
            cursor,
            len,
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
        let span = sector::span(HEADER_LEN + body_len);
        let frame = buffer.take(span.next_multiple_of(BLOCK));
        let mut rest = &mut *frame;
        rest.put_u64_le(body_len as u64);
        rest.put_u8(is_last.into());
        for record in records {
            let encoded = record.encode_length_delimited(&mut rest);
            encoded.expect("the frame was sized for its records");
        }
        rest.fill(0);
        sector::seal(&mut frame[..span], self.cursor);

        let (file, position) = (self.cursor.file(), self.cursor.position);
        files.with_reserve(|| {
            files.write_durably(&*self.files[file], PATHS[file], frame, position)
        })?;
        self.cursor.advance(span, is_last);
        if is_last && position < self.len {
            self.shorten_next();
        }
        Ok(())
    }

    /// After a generation of the usual length, gives back what the next one's file once grew by.
    /// A generation ends only once the one before it is no longer needed.
    fn shorten_next(&self) {
        let file = &self.files[self.cursor.file()];
        if file.size().is_ok_and(|size| size > self.len) {
            // A failure only leaves the space taken.
            let _ = file.truncate(self.len);
        }
    }
}

/// The reading end, for recovery.
pub struct Replay {
    /// With their lengths.
    files: [Option<(Arc<dyn File>, u64)>; 2],
    cursor: Cursor,
    /// Of the frame at the cursor, once that has been looked at.
    verdict: Verdict,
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
            verdict: Verdict::Whole,
        })
    }

    /// The records of the next frame, or `None` if it is not whole.
    pub fn next_frame(&mut self) -> Result<Option<Vec<Record>>, StoreError> {
        let Some(first) = self.whole(SECTOR)? else {
            return Ok(None);
        };
        let mut header = &first[..PAYLOAD];
        let len = HEADER_LEN.saturating_add(header.get_u64_le() as usize);
        let (span, is_last) = (sector::span(len), header.get_u8() != 0);
        let Some(sectors) = self.whole(span)? else {
            return Ok(None);
        };
        let mut frame = Bytes::from(sector::unseal(sectors)).slice(HEADER_LEN..len);
        let mut records = Vec::new();
        while !frame.is_empty() {
            let record = Record::decode_length_delimited(&mut frame);
            records.push(record.map_err(|_| UNREADABLE)?);
        }
        self.cursor.advance(span, is_last);
        Ok(Some(records))
    }

    /// The sectors at the cursor, if all are as the frame that belongs there wrote them.
    fn whole(&mut self, span: usize) -> Result<Option<Vec<u8>>, StoreError> {
        let sectors = self.read(self.cursor, span)?;
        self.verdict = sector::judge(&sectors, span, self.cursor);
        Ok((self.verdict == Verdict::Whole).then_some(sectors))
    }

    /// Whether synced frames may have been lost, once [`Self::next_frame`] has given `None`.
    ///
    /// A frame is written only when the one before is durable. So a later one proves damage even
    /// where the bad frame looks unwritten.
    pub fn has_lost_frames(&self) -> Result<bool, StoreError> {
        let (mut this, mut next) = (self.cursor, self.cursor);
        this.advance(BLOCK, false);
        next.advance(0, true);
        let is_evident = self.verdict == Verdict::Damaged || self.files.iter().any(Option::is_none);
        Ok(is_evident || self.has_frame_from(this)? || self.has_frame_from(next)?)
    }

    fn has_frame_from(&self, mut cursor: Cursor) -> Result<bool, StoreError> {
        loop {
            let blocks = self.read(cursor, STRIDE)?;
            if blocks.is_empty() {
                return Ok(false);
            }
            for block in blocks.chunks(BLOCK) {
                if sector::is_labelled(block, cursor) {
                    return Ok(true);
                }
                cursor.advance(BLOCK, false);
            }
        }
    }

    /// Up to `len` bytes: fewer at the end of the file.
    fn read(&self, cursor: Cursor, len: usize) -> Result<Vec<u8>, StoreError> {
        let Some((file, size)) = &self.files[cursor.file()] else {
            return Ok(Vec::new());
        };
        let mut bytes = vec![0; len.min(size.saturating_sub(cursor.position) as usize)];
        if !bytes.is_empty() {
            let read = file.read_exact_at(&mut bytes, cursor.position);
            read.map_err(StoreError::io("read", PATHS[cursor.file()]))?;
        }
        Ok(bytes)
    }
}

pub const UNREADABLE: StoreError = StoreError::Unusable("the journal holds an impossible record");
