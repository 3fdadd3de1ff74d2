//! Snappy, which Java clients wrap in xerial's framing and most others send raw.

use std::io;

use bytes::{Buf, BufMut};

use super::{Fault, Output, ensure, take};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The version, and the oldest one that can read it. Some clients write these little-endian, so
/// they are not checked.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// Snappy's best is a copy of 64 bytes written in 3.
const MAX_RATIO: usize = 22;

pub(super) fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = [XERIAL_MAGIC, &XERIAL_VERSIONS].concat();
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        packed.put_u32(block.len() as u32);
        packed.put_slice(&block);
    }
    Ok(packed)
}

pub(super) fn decompress(packed: &[u8], output: &mut Output) -> Result<(), Fault> {
    let Some(mut framed) = packed.strip_prefix(XERIAL_MAGIC) else {
        return block(packed, output);
    };
    take(&mut framed, XERIAL_VERSIONS.len())?;
    while !framed.is_empty() {
        let length = framed.try_get_u32()?;
        block(take(&mut framed, length as usize)?, output)?;
    }
    Ok(())
}

fn block(packed: &[u8], output: &mut Output) -> Result<(), Fault> {
    let stated = snap::raw::decompress_len(packed)?;
    ensure(stated <= packed.len() * MAX_RATIO)?;
    let written = snap::raw::Decoder::new().decompress(packed, output.room(stated)?)?;
    output.advance(written)
}
