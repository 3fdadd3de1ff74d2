//! Building one outgoing frame from fields and from bytes that are held elsewhere.

use bytes::{BufMut, BytesMut};

use crate::{Chunk, Payload};

/// Up to this size, a copy costs less than another entry in a vectored write.
const INLINE_BYTES: usize = 1024;
const PREFIX_LEN: usize = 4;

/// A frame in the making. It adds the length prefix itself, and allocates nothing until used.
#[derive(Debug, Default)]
pub struct FrameWriter {
    /// Room for the prefix, then the fields and the chunks that were small enough to copy.
    buffer: BytesMut,
    /// The other chunks, each with the position in `buffer` at which it belongs.
    spliced: Vec<(usize, Chunk)>,
    spliced_len: usize,
}

impl FrameWriter {
    pub fn with_capacity(inline_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::with_capacity(PREFIX_LEN + inline_bytes),
            ..Self::default()
        }
    }

    /// Where to append fields. What it already holds must stay.
    #[inline]
    pub fn inline(&mut self) -> &mut BytesMut {
        if self.buffer.is_empty() {
            self.buffer.reserve(64);
            self.buffer.put_bytes(0, PREFIX_LEN);
        }
        &mut self.buffer
    }

    pub fn append(&mut self, payload: Payload) {
        for chunk in payload {
            match chunk {
                Chunk::Bytes(bytes) if bytes.len() <= INLINE_BYTES => {
                    self.inline().put_slice(&bytes)
                }
                chunk => {
                    let position = self.inline().len();
                    self.spliced_len += chunk.len();
                    self.spliced.push((position, chunk));
                }
            }
        }
    }

    /// The bytes so far, without the prefix.
    pub fn len(&self) -> usize {
        self.buffer.len().saturating_sub(PREFIX_LEN) + self.spliced_len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn finish(mut self) -> Payload {
        let length = self.len() as u32;
        self.inline()[..PREFIX_LEN].copy_from_slice(&length.to_be_bytes());
        let (mut rest, mut written) = (self.buffer.freeze(), 0);
        let mut payload = Payload::default();
        for (position, chunk) in self.spliced {
            payload.push(Chunk::Bytes(rest.split_to(position - written)));
            payload.push(chunk);
            written = position;
        }
        payload.push(Chunk::Bytes(rest));
        payload
    }
}
