//! Writing batches.

use bytes::{BufMut, BytesMut};

use super::header::{at, flag};
use super::{BatchHeader, Headers, Record, TimestampType};
use crate::{Compression, ProducerId, codec, varint};

/// Builds one batch. Choose its options first, then add records in the order of their offsets.
#[derive(Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Room for the header, then the records before compression.
    buffer: BytesMut,
    level: Option<i32>,
    count: i32,
    max_timestamp: Option<i64>,
}

impl BatchBuilder {
    /// A batch at offset zero; [`stamp`](super::stamp) moves it.
    pub fn new(compression: Compression) -> Self {
        Self::with_header(BatchHeader::blank()).compression(compression, None)
    }

    /// A batch to replace `original`, with some of its records or none.
    ///
    /// It keeps the range of offsets, the leader epoch, the producer with its sequences, the codec
    /// and any delete horizon.
    pub fn replacing(original: &BatchHeader) -> Self {
        Self::with_header(*original)
    }

    fn with_header(header: BatchHeader) -> Self {
        let mut buffer = BytesMut::with_capacity(256);
        buffer.resize(BatchHeader::LEN, 0);
        Self {
            header,
            buffer,
            level: None,
            count: 0,
            max_timestamp: None,
        }
    }

    /// Without a level, the codec's own default applies.
    pub fn compression(mut self, compression: Compression, level: Option<i32>) -> Self {
        self.header.set_flags(flag::CODEC, compression as i16);
        self.level = level;
        self
    }

    pub fn producer(mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> Self {
        self.header.set(at::PRODUCER_ID, id.0.to_be_bytes());
        self.header.set(at::PRODUCER_EPOCH, epoch.to_be_bytes());
        self.header
            .set(at::BASE_SEQUENCE, base_sequence.to_be_bytes());
        self
    }

    pub fn transactional(self) -> Self {
        self.flagged(flag::TRANSACTIONAL)
    }

    /// Sets the time after which compaction may drop the batch's tombstones or marker.
    pub fn delete_horizon(mut self, unix_ms: i64) -> Self {
        assert!(self.is_empty(), "timestamps are relative to the horizon");
        self.header.set(at::BASE_TIMESTAMP, unix_ms.to_be_bytes());
        self.flagged(flag::DELETE_HORIZON)
    }

    pub(super) fn flagged(mut self, flag: i16) -> Self {
        self.header.set_flags(flag, flag);
        self
    }

    /// Adds a record at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    /// Adds a record at the next offset, with headers given as (name, value).
    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        let mut encoded = Vec::new();
        for (name, value) in headers {
            put_bytes(&mut encoded, Some(name.as_bytes()));
            put_bytes(&mut encoded, *value);
        }
        self.push_record(&Record {
            offset: self.header.base_offset() + i64::from(self.count),
            timestamp,
            key,
            value,
            headers: Headers {
                count: headers.len() as i32,
                encoded: &encoded,
            },
        });
    }

    /// Adds a record at its own offset, which may leave a gap.
    pub fn push_record(&mut self, record: &Record<'_>) {
        if self.is_empty() && self.header.delete_horizon().is_none() {
            self.header
                .set(at::BASE_TIMESTAMP, record.timestamp.to_be_bytes());
        }
        let offset_delta = record.offset - self.header.base_offset();
        if offset_delta > self.header.last_offset_delta().into() {
            self.header
                .set(at::LAST_OFFSET_DELTA, (offset_delta as i32).to_be_bytes());
        }
        self.max_timestamp = self.max_timestamp.max(Some(record.timestamp));
        self.count += 1;

        let time_delta = record.timestamp.wrapping_sub(self.header.base_timestamp());
        let header_count = record.headers.count.into();
        let numbers = [time_delta, offset_delta, header_count].map(varint::signed_size);
        let contents = size(record.key) + size(record.value) + record.headers.encoded.len();
        let length = 1 + numbers.iter().sum::<usize>() + contents;
        let out = &mut self.buffer;
        varint::put_signed(out, length as i64);
        out.put_u8(0);
        varint::put_signed(out, time_delta);
        varint::put_signed(out, offset_delta);
        put_bytes(out, record.key);
        put_bytes(out, record.value);
        varint::put_signed(out, header_count);
        out.put_slice(record.headers.encoded);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    pub fn finish(mut self) -> BytesMut {
        self.header.set(at::RECORD_COUNT, self.count.to_be_bytes());
        match self.max_timestamp {
            Some(max) if self.header.timestamp_type() == TimestampType::CreateTime => {
                self.header.set(at::MAX_TIMESTAMP, max.to_be_bytes());
            }
            Some(_) => {}
            // Clients don't expect a compressed stream of nothing.
            None => self.header.set_flags(flag::CODEC, Compression::None as i16),
        }
        let compression = self.header.compression();
        if compression != Compression::None {
            let packed = codec::compress(compression, self.level, &self.buffer[BatchHeader::LEN..]);
            // A new buffer, or the batch would pin its uncompressed size for as long as it lives.
            self.buffer = BytesMut::zeroed(BatchHeader::LEN);
            self.buffer.extend_from_slice(&packed);
        }
        self.header.seal(&mut self.buffer);
        self.buffer
    }
}

fn stated_length(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}

fn size(bytes: Option<&[u8]>) -> usize {
    varint::signed_size(stated_length(bytes)) + bytes.map_or(0, <[u8]>::len)
}

fn put_bytes(out: &mut impl BufMut, bytes: Option<&[u8]>) {
    varint::put_signed(out, stated_length(bytes));
    out.put_slice(bytes.unwrap_or_default());
}
