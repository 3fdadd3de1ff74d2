//! The LZ4 frame format.
//!
//! The frame is walked here and only its blocks go to the library, whose own frame reader zeroes a
//! buffer of the frame's block size each time: 4 MiB for some clients, however small the batch.

use std::io::{self, Write};

use bytes::Buf;
use lz4_flex::block::decompress_into_with_dict;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Fault, Output, ensure, take};

const MAGIC: u32 = 0x184d_2204;
/// The bits of the flags byte that are fixed: version 1, a reserved bit, and no dictionary.
const FIXED_MASK: u8 = 0b1100_0011;
const FIXED_BITS: u8 = 0b0100_0000;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// In a block's length: the block is stored as it is.
const STORED: u32 = 1 << 31;
const MAX_RATIO: usize = 255;

pub(super) fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    let info = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

pub(super) fn decompress(mut packed: &[u8], output: &mut Output) -> Result<(), Fault> {
    let frame = Frame::take(&mut packed)?;
    while let stated @ 1.. = packed.try_get_u32_le()? {
        let block = take(&mut packed, (stated & !STORED) as usize)?;
        ensure(block.len() <= frame.max_block)?;
        frame.verify(BLOCK_CHECKSUMS, block, &mut packed)?;
        let written = if stated & STORED == 0 {
            let (before, room) = output.split(frame.max_block.min(block.len() * MAX_RATIO))?;
            let history = if frame.has(INDEPENDENT_BLOCKS) {
                &[]
            } else {
                before
            };
            decompress_into_with_dict(block, room, history)?
        } else {
            output.room(block.len())?.copy_from_slice(block);
            block.len()
        };
        output.advance(written)?;
    }
    let plain = output.written();
    frame.verify(CONTENT_CHECKSUM, plain, &mut packed)?;
    ensure(packed.is_empty() && frame.size.is_none_or(|size| size == plain.len() as u64))
}

struct Frame {
    flags: u8,
    max_block: usize,
    size: Option<u64>,
}

impl Frame {
    fn take(packed: &mut &[u8]) -> Result<Self, Fault> {
        ensure(packed.try_get_u32_le()? == MAGIC)?;
        let start = *packed;
        let (flags, block_size) = (packed.try_get_u8()?, packed.try_get_u8()?);
        ensure(
            flags & FIXED_MASK == FIXED_BITS && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70),
        )?;
        let size = (flags & CONTENT_SIZE != 0)
            .then(|| packed.try_get_u64_le())
            .transpose()?;
        let descriptor = &start[..start.len() - packed.len()];
        ensure(packed.try_get_u8()? == XxHash32::oneshot(0, descriptor).to_le_bytes()[1])?;
        let max_block = 1 << (8 + 2 * (block_size >> 4));
        Ok(Self {
            flags,
            max_block,
            size,
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Takes the checksum of `covered` off `packed`, if the frame has that kind.
    fn verify(&self, kind: u8, covered: &[u8], packed: &mut &[u8]) -> Result<(), Fault> {
        ensure(!self.has(kind) || packed.try_get_u32_le()? == XxHash32::oneshot(0, covered))
    }
}
