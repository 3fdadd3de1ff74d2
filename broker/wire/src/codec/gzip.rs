//! gzip, in one member or several.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::{Decompress, FlushDecompress, Status};

use super::{Fault, Output, ensure};

const WINDOW_BITS: u8 = 15;

pub(super) fn compress(plain: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    let level = match level {
        Some(level @ 0..=9) => flate2::Compression::new(level.cast_unsigned()),
        _ => flate2::Compression::default(),
    };
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}

pub(super) struct Decoder(Decompress);

impl Default for Decoder {
    fn default() -> Self {
        Self(Decompress::new_gzip(WINDOW_BITS))
    }
}

impl Decoder {
    pub(super) fn run(&mut self, mut packed: &[u8], output: &mut Output) -> Result<(), Fault> {
        while !packed.is_empty() {
            self.0.reset(true);
            self.member(packed, output)?;
            packed = &packed[self.0.total_in() as usize..];
        }
        Ok(())
    }

    fn member(&mut self, packed: &[u8], output: &mut Output) -> Result<(), Fault> {
        loop {
            let (read, written) = (self.0.total_in(), self.0.total_out());
            let (rest, room) = (&packed[read as usize..], output.room(Output::STEP)?);
            let status = self.0.decompress(rest, room, FlushDecompress::None)?;
            output.advance((self.0.total_out() - written) as usize)?;
            if status == Status::StreamEnd {
                return Ok(());
            }
            ensure((self.0.total_in(), self.0.total_out()) != (read, written))?;
        }
    }
}
