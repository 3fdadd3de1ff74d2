//! Kafka's compression codecs.
//!
//! Every compressed batch is decompressed once to be checked, so each thread keeps its decoders and
//! its output buffer from one batch to the next. Compressing is rare, and keeps nothing.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::cell::Cell;
use std::fmt;

use crate::BatchError;

/// The most that one batch may decompress to: Kafka's default limit on a whole request.
pub const MAX_DECOMPRESSED_BYTES: usize = 100 << 20;
/// A thread lets go of an output buffer that has grown beyond this.
const KEPT_BYTES: usize = 8 << 20;

/// A codec, numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(usize::try_from(id).ok()?).copied()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

/// Of the codecs, gzip and zstd have levels.
pub(crate) fn compress(codec: Compression, level: Option<i32>, plain: &[u8]) -> Vec<u8> {
    let packed = match codec {
        Compression::None => Ok(plain.to_vec()),
        Compression::Gzip => gzip::compress(plain, level),
        Compression::Snappy => snappy::compress(plain),
        Compression::Lz4 => lz4::compress(plain),
        Compression::Zstd => zstd::compress(plain, level),
    };
    packed.expect("compressing into memory does not fail")
}

/// Lends the decompressed bytes to `read`.
pub(crate) fn with_decompressed<T>(
    codec: Compression,
    packed: &[u8],
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, BatchError> {
    thread_local! {
        static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
    }
    if codec == Compression::None {
        return Ok(read(packed));
    }
    let mut scratch = SCRATCH.take().unwrap_or_default();
    let result = match scratch.decompress(codec, packed) {
        Ok(plain) => Ok(read(plain)),
        Err(Fault::Malformed) => Err(BatchError::Decompression(codec)),
        Err(Fault::TooLarge) => Err(BatchError::TooLarge),
    };
    if scratch.output.buffer.len() <= KEPT_BYTES {
        SCRATCH.set(Some(scratch));
    }
    result
}

enum Fault {
    Malformed,
    TooLarge,
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(_: E) -> Self {
        Self::Malformed
    }
}

#[derive(Default)]
struct Scratch {
    output: Output,
    gzip: Option<gzip::Decoder>,
    zstd: Option<zstd::Decoder>,
}

impl Scratch {
    fn decompress<'a>(
        &'a mut self,
        codec: Compression,
        packed: &'a [u8],
    ) -> Result<&'a [u8], Fault> {
        let output = &mut self.output;
        output.filled = 0;
        match codec {
            Compression::None => return Ok(packed),
            Compression::Gzip => self.gzip.get_or_insert_default().run(packed, output)?,
            Compression::Snappy => snappy::decompress(packed, output)?,
            Compression::Lz4 => lz4::decompress(packed, output)?,
            Compression::Zstd => self.zstd.get_or_insert_default().run(packed, output)?,
        }
        Ok(output.written())
    }
}

/// A buffer that is zeroed only when it grows, and that refuses to fill beyond the limit.
#[derive(Default)]
struct Output {
    buffer: Vec<u8>,
    filled: usize,
}

impl Output {
    /// How much room a codec that can stop anywhere asks for.
    const STEP: usize = 128 << 10;

    /// What is written so far, and room for `wanted` more bytes.
    fn split(&mut self, wanted: usize) -> Result<(&[u8], &mut [u8]), Fault> {
        if wanted > MAX_DECOMPRESSED_BYTES {
            return Err(Fault::TooLarge);
        }
        let end = self.filled + wanted;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let (written, room) = self.buffer[..end].split_at_mut(self.filled);
        Ok((written, room))
    }

    fn room(&mut self, wanted: usize) -> Result<&mut [u8], Fault> {
        Ok(self.split(wanted)?.1)
    }

    fn advance(&mut self, written: usize) -> Result<(), Fault> {
        self.filled += written;
        if self.filled > MAX_DECOMPRESSED_BYTES {
            return Err(Fault::TooLarge);
        }
        Ok(())
    }

    fn written(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }
}

/// Takes `length` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Fault> {
    input.split_off(..length).ok_or(Fault::Malformed)
}

fn ensure(holds: bool) -> Result<(), Fault> {
    holds.then_some(()).ok_or(Fault::Malformed)
}
