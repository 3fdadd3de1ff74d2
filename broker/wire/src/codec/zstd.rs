//! Zstandard, in one frame or several.

use std::io;

use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{Fault, Output, ensure};

pub(super) fn compress(plain: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(plain, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
}

#[derive(Default)]
pub(super) struct Decoder(DCtx<'static>);

impl Decoder {
    pub(super) fn run(&mut self, packed: &[u8], output: &mut Output) -> Result<(), Fault> {
        ensure(self.0.reset(ResetDirective::SessionOnly).is_ok())?;
        let mut input = InBuffer::around(packed);
        loop {
            let read = input.pos();
            let mut room = OutBuffer::around(output.room(Output::STEP)?);
            let step = self.0.decompress_stream(&mut room, &mut input);
            let frame_ended = step.map_err(|_| Fault::Malformed)? == 0;
            let written = room.pos();
            output.advance(written)?;
            if frame_ended && input.pos() == packed.len() {
                return Ok(());
            }
            ensure(written > 0 || input.pos() > read)?;
        }
    }
}
