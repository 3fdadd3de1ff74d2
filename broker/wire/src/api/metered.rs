//! A buffer that bounds what `kafka-protocol` allocates while decoding from it.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::{MAX_ELEMENTS, MAX_FIELDS};

/// The decoder reserves an array's stated length if as many bytes remain, and an element of one
/// byte can take a hundred in memory. So this never admits to more than [`MAX_ELEMENTS`] bytes,
/// except to a string or a blob, which is only sliced. After [`MAX_FIELDS`] reads it is empty.
pub(super) struct Metered {
    bytes: Bytes,
    fields_left: usize,
}

impl Metered {
    pub(super) fn new(bytes: Bytes) -> Self {
        Self {
            bytes,
            fields_left: MAX_FIELDS,
        }
    }

    /// Whether some of the bytes are being hidden.
    pub(super) fn hit_a_limit(&self) -> bool {
        self.remaining() < self.bytes.len()
    }
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        match self.fields_left {
            0 => 0,
            _ => self.bytes.len().min(MAX_ELEMENTS),
        }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}
