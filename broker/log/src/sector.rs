//! The journal's sectors, each of which says by itself whether it is whole, and whose it is.
//!
//! A power cut leaves each sector of a write either new or as it was. A sector that is neither has
//! been damaged, so damage can be told from a torn write even in the very last frame.
//!
//! | Bytes | Field, in little-endian order |
//! |---|---|
//! | 500 | the next part of a frame |
//! | 8 | the frame's label: the low halves of its generation and of its first block's number |
//! | 4 | CRC-32C of all that, XORed with the low halves of the salt and of the sector's number |

use crate::journal::Cursor;

/// The least that a device writes whole or not at all.
pub const SECTOR: usize = 512;
pub const PAYLOAD: usize = 500;
const CHECKED: usize = SECTOR - 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Whole,
    Damaged,
    /// It is blank, or an earlier frame's. So the write never ended, and nobody relied on it.
    Unwritten,
}

/// The bytes of the sectors that a frame of `len` bytes fills.
pub fn span(len: usize) -> usize {
    len.div_ceil(PAYLOAD).saturating_mul(SECTOR)
}

/// Spreads the frame that `sectors` start with over all of them.
pub fn seal(sectors: &mut [u8], frame: Cursor) {
    for index in (0..sectors.len() / SECTOR).rev() {
        sectors.copy_within(index * PAYLOAD..(index + 1) * PAYLOAD, index * SECTOR);
        let sector = &mut sectors[index * SECTOR..][..SECTOR];
        sector[PAYLOAD..CHECKED].copy_from_slice(&label(frame));
        let checksum = checksum(sector, frame, index);
        sector[CHECKED..].copy_from_slice(&checksum);
    }
}

/// What has become of a frame that should fill `span` bytes. `sectors` may end early.
pub fn judge(sectors: &[u8], span: usize, frame: Cursor) -> Verdict {
    if sectors.len() < span {
        return Verdict::Unwritten;
    }
    let judge_one = |(index, sector): (usize, &[u8])| {
        let is_sound = sector[CHECKED..] == checksum(sector, frame, index);
        if is_sound && is_labelled(sector, frame) {
            Verdict::Whole
        } else if is_sound || sector == [0; SECTOR] {
            Verdict::Unwritten
        } else {
            Verdict::Damaged
        }
    };
    let verdicts = sectors.chunks_exact(SECTOR).enumerate().map(judge_one);
    verdicts.max().unwrap_or(Verdict::Unwritten)
}

/// The frame that whole `sectors` hold, and its padding.
pub fn unseal(mut sectors: Vec<u8>) -> Vec<u8> {
    let count = sectors.len() / SECTOR;
    for index in 1..count {
        sectors.copy_within(index * SECTOR..index * SECTOR + PAYLOAD, index * PAYLOAD);
    }
    sectors.truncate(count * PAYLOAD);
    sectors
}

pub fn is_labelled(sector: &[u8], frame: Cursor) -> bool {
    sector.get(PAYLOAD..CHECKED) == Some(&label(frame))
}

fn label(frame: Cursor) -> [u8; 8] {
    let block = frame.position / ottla_disk::BLOCK as u64;
    (u64::from(frame.generation as u32) | block << 32).to_le_bytes()
}

/// A sector that has strayed from another place or another store fails it too.
fn checksum(sector: &[u8], frame: Cursor, index: usize) -> [u8; 4] {
    let number = frame.position / SECTOR as u64 + index as u64;
    (crc_fast::crc32_iscsi(&sector[..CHECKED]) ^ (frame.salt ^ number) as u32).to_le_bytes()
}
