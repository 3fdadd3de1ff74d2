//! Reading fields off the front of a frame.

use bytes::{Buf, BytesMut};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::api::{DecodeError, MAX_ELEMENTS};
use crate::{Topic, TopicId, TopicRef, varint};

type Result<T> = std::result::Result<T, DecodeError>;

/// Strings and blobs are split off the frame, never copied.
pub(crate) struct Reader<'a> {
    frame: &'a mut BytesMut,
    flexible: bool,
    elements_left: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(frame: &'a mut BytesMut, flexible: bool) -> Self {
        Self {
            frame,
            flexible,
            elements_left: MAX_ELEMENTS,
        }
    }

    pub(crate) fn i8(&mut self) -> Result<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub(crate) fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// An `i32` that only some versions have.
    pub(crate) fn i32_if(&mut self, present: bool, default: i32) -> Result<i32> {
        if present { self.i32() } else { Ok(default) }
    }

    pub(crate) fn nullable_string(&mut self) -> Result<Option<StrBytes>> {
        let Some(length) = self.length(|fields| fields.i16().map(i32::from))? else {
            return Ok(None);
        };
        // Kafka holds compact strings to the old form's limit too, so any of them can be echoed.
        if length > i16::MAX as usize {
            return Err(DecodeError::malformed("a string is over 32,767 bytes"));
        }
        let text = StrBytes::from_utf8(self.split(length)?.freeze());
        text.map(Some).map_err(DecodeError::malformed)
    }

    pub(crate) fn string(&mut self) -> Result<StrBytes> {
        self.nullable_string()?
            .ok_or_else(|| DecodeError::malformed("a string is null"))
    }

    /// A null reads as empty.
    pub(crate) fn blob(&mut self) -> Result<BytesMut> {
        let length = self.length(Self::i32)?;
        self.split(length.unwrap_or(0))
    }

    /// An array of topics, each with an array of what `partition` reads.
    pub(crate) fn topics<P>(
        &mut self,
        by_id: bool,
        partition: impl Fn(&mut Self) -> Result<P>,
    ) -> Result<Vec<Topic<P>>> {
        self.array(|fields| {
            let topic = match by_id {
                true => TopicRef::Id(TopicId(Uuid::from_bytes(fields.fixed()?))),
                false => TopicRef::Name(fields.string()?),
            };
            let partitions = fields.array(&partition)?;
            fields.skip_tags()?;
            Ok(Topic { topic, partitions })
        })
    }

    /// Reads the tagged fields that end a struct, and shows each to `visit`.
    pub(crate) fn tags(&mut self, mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
        let count = if self.flexible { self.varint()? } else { 0 };
        self.spend(count)?;
        for _ in 0..count {
            let (tag, length) = (self.varint()?, self.varint()?);
            visit(tag, self.frame.get(..length).ok_or(DecodeError::Truncated)?);
            self.frame.advance(length);
        }
        Ok(())
    }

    pub(crate) fn skip_tags(&mut self) -> Result<()> {
        self.tags(|_, _| {})
    }

    fn array<T>(&mut self, element: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.length(Self::i32)?;
        let count = count.ok_or_else(|| DecodeError::malformed("an array is null"))?;
        self.spend(count)?;
        let mut elements = Vec::with_capacity(count);
        for _ in 0..count {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    fn spend(&mut self, elements: usize) -> Result<()> {
        if elements > self.frame.len() {
            return Err(DecodeError::Truncated);
        }
        let left = self.elements_left.checked_sub(elements);
        self.elements_left = left.ok_or(DecodeError::TooComplex)?;
        Ok(())
    }

    /// A compact length, or the one that `old_form` reads. `None` is a null.
    fn length(&mut self, old_form: impl Fn(&mut Self) -> Result<i32>) -> Result<Option<usize>> {
        Ok(match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => old_form(self)?.try_into().ok(),
        })
    }

    fn varint(&mut self) -> Result<usize> {
        let mut rest = &self.frame[..];
        let Some(value) = varint::take_u32(&mut rest) else {
            return Err(DecodeError::Truncated);
        };
        self.frame.advance(self.frame.len() - rest.len());
        Ok(value as usize)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let Some(&bytes) = self.frame.first_chunk() else {
            return Err(DecodeError::Truncated);
        };
        self.frame.advance(N);
        Ok(bytes)
    }

    fn split(&mut self, length: usize) -> Result<BytesMut> {
        if length > self.frame.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.frame.split_to(length))
    }
}
