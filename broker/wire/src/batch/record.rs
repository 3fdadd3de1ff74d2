//! The records inside a batch, read in place.

use std::borrow::Cow;

use super::{BatchError, BatchHeader, TimestampType};
use crate::{Offset, varint};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    /// As a consumer sees it: the append time, if the batch has one.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers as (name, value), still encoded and known to be well formed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    pub(super) count: i32,
    pub(super) encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || take_header(&mut rest))
    }
}

/// The decompressed records of one batch.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: BatchHeader, plain: Cow<'a, [u8]>) -> Self {
        Self { header, plain }
    }

    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter::new(&self.header, &self.plain)
    }
}

impl<'a> IntoIterator for &'a Records<'_> {
    type Item = Result<Record<'a>, BatchError>;
    type IntoIter = RecordIter<'a>;

    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// The records of a batch in order. An error is the last item.
#[derive(Debug)]
pub struct RecordIter<'a> {
    rest: &'a [u8],
    index: i32,
    count: i32,
    base_offset: Offset,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl<'a> RecordIter<'a> {
    pub(super) fn new(header: &BatchHeader, plain: &'a [u8]) -> Self {
        let appended = header.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            rest: plain,
            index: 0,
            count: header.record_count(),
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            append_time: appended.then(|| header.max_timestamp()),
        }
    }

    #[inline]
    fn take_record(&mut self) -> Option<Record<'a>> {
        let (_attributes, mut body) = take_bytes(&mut self.rest)??.split_first()?;
        let created = self
            .base_timestamp
            .wrapping_add(varint::take_i64(&mut body)?);
        let delta = varint::take_i32(&mut body)?;
        let key = take_bytes(&mut body)?;
        let value = take_bytes(&mut body)?;
        let headers = Headers {
            count: varint::take_i32(&mut body)?,
            encoded: body,
        };
        for _ in 0..headers.count {
            take_header(&mut body)?;
        }
        (headers.count >= 0 && body.is_empty()).then_some(Record {
            offset: Offset(self.base_offset.0.wrapping_add(delta.into())),
            timestamp: self.append_time.unwrap_or(created),
            key,
            value,
            headers,
        })
    }

    #[cold]
    fn fail(&mut self, error: BatchError) -> BatchError {
        self.rest = &[];
        self.index = self.count;
        error
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match (self.index == self.count, self.rest.is_empty()) {
            (true, true) => None,
            (false, false) => {
                let index = self.index;
                self.index += 1;
                let record = self.take_record();
                Some(record.ok_or_else(|| self.fail(BatchError::Record(index))))
            }
            _ => Some(Err(self.fail(BatchError::Count(self.count)))),
        }
    }
}

/// Takes a length and that many bytes. The inner `None` is a null.
#[inline]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::take_i32(input)?) {
        Ok(length) => input.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_bytes(input)??, take_bytes(input)?))
}
