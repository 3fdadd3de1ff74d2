//! The fixed part at the start of a batch.

use std::fmt;

use super::BatchError;
use crate::{Compression, LeaderEpoch, Offset, ProducerId};

/// Where each field starts.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes field.
pub(super) mod flag {
    pub const CODEC: i16 = 0x07;
    pub const APPEND_TIME: i16 = 0x08;
    pub const TRANSACTIONAL: i16 = 0x10;
    pub const CONTROL: i16 = 0x20;
    pub const DELETE_HORIZON: i16 = 0x40;
}

const MAGIC: i8 = 2;

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    LogAppendTime,
}

/// A copy of a batch's header.
///
/// Its format and codec are known ones, its length covers the header, and its offsets neither
/// start below zero nor overflow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader([u8; Self::LEN]);

impl BatchHeader {
    pub const LEN: usize = 61;

    /// Reads the first [`Self::LEN`] bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // An older format has a shorter header, and deserves the clearer error.
        if let Some(magic) = bytes.get(at::MAGIC).map(|byte| byte.cast_signed())
            && magic != MAGIC
        {
            return Err(BatchError::Magic(magic));
        }
        let header = Self(*bytes.first_chunk().ok_or(BatchError::Truncated {
            needed: Self::LEN,
            present: bytes.len(),
        })?);
        let length = i32::from_be_bytes(header.field(at::LENGTH));
        if length < (Self::LEN - at::LEADER_EPOCH) as i32 {
            return Err(BatchError::Length(length));
        }
        let codec = header.attributes() & flag::CODEC;
        Compression::from_id(codec).ok_or(BatchError::UnknownCodec(codec))?;
        let (base, delta) = (header.base_offset().0, header.last_offset_delta());
        if base < 0 || delta < 0 || base.checked_add(i64::from(delta) + 1).is_none() {
            return Err(BatchError::Offsets);
        }
        Ok(header)
    }

    /// The size of the whole batch in bytes, header included.
    pub fn size(&self) -> usize {
        at::LEADER_EPOCH + u32::from_be_bytes(self.field(at::LENGTH)) as usize
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// The last offset that the batch covers. Compaction may have removed its record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The offset after the batch.
    pub fn end_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    pub fn compression(&self) -> Compression {
        Compression::from_id(self.attributes() & flag::CODEC).expect("parse checks the codec")
    }

    pub fn timestamp_type(&self) -> TimestampType {
        if self.has(flag::APPEND_TIME) {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.has(flag::TRANSACTIONAL)
    }

    pub fn is_control(&self) -> bool {
        self.has(flag::CONTROL)
    }

    /// What the records' timestamps are relative to.
    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// When compaction may drop the batch's tombstones or marker, once it has decided that.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.has(flag::DELETE_HORIZON)
            .then(|| self.base_timestamp())
    }

    /// `None` unless the producer is idempotent or transactional.
    pub fn producer_id(&self) -> Option<ProducerId> {
        let id = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (id >= 0).then_some(ProducerId(id))
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    /// -1 if the batch has none.
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    /// -1 if the batch has none. Sequences wrap from `i32::MAX` to zero.
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// A header for no records, from no producer, at offset zero.
    pub(super) fn blank() -> Self {
        let mut header = Self([0; Self::LEN]);
        header.set(at::MAGIC, MAGIC.to_be_bytes());
        header.set(at::LEADER_EPOCH, LeaderEpoch::NONE.0.to_be_bytes());
        header.0[at::BASE_TIMESTAMP..at::RECORD_COUNT].fill(0xff);
        header
    }

    pub(super) fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        put(&mut self.0, at, value);
    }

    pub(super) fn set_flags(&mut self, mask: i16, bits: i16) {
        let attributes = self.attributes() & !mask | bits;
        self.set(at::ATTRIBUTES, attributes.to_be_bytes());
    }

    /// Writes this header over the start of `batch`, with the length and checksum that fit it.
    pub(super) fn seal(&self, batch: &mut [u8]) {
        let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
        put(batch, 0, self.0);
        put(batch, at::LENGTH, length.to_be_bytes());
        put(batch, at::CRC, checksum(batch).to_be_bytes());
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    fn has(&self, flag: i16) -> bool {
        self.attributes() & flag != 0
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..]
            .first_chunk()
            .expect("a field is in the header")
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset().0..self.end_offset().0))
            .field("leader_epoch", &self.leader_epoch().0)
            .field("size", &self.size())
            .field("attributes", &self.attributes())
            .field("producer", &(self.producer_id(), self.producer_epoch()))
            .field("base_sequence", &self.base_sequence())
            .finish_non_exhaustive()
    }
}

/// Gives a batch its place in a log. The checksum covers neither field, so it stays valid.
pub fn stamp(batch: &mut [u8], base: Offset, epoch: LeaderEpoch) {
    put(batch, at::BASE_OFFSET, base.0.to_be_bytes());
    put(batch, at::LEADER_EPOCH, epoch.0.to_be_bytes());
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
