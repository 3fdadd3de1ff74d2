//! Record batches in Kafka's format 2, which is also how the log stores them.

mod builder;
mod header;
mod marker;
mod record;
mod validate;

use std::borrow::Cow;
use std::ops::Deref;

pub use builder::BatchBuilder;
pub use header::{BatchHeader, TimestampType, stamp};
pub use marker::{Marker, marker};
pub use record::{Headers, Record, RecordIter, Records};
pub use validate::{RecordError, Refusal, Rules, validate};

use crate::codec::{self, Compression};

/// Why some bytes are not a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch needs {needed} bytes, and only {present} are there")]
    Truncated { needed: usize, present: usize },
    #[error("the batch states a length of {0}, less than its own header")]
    Length(i32),
    #[error("the batch is in record format {0}; only format 2 is supported")]
    Magic(i8),
    #[error("the batch names compression codec {0}, which does not exist")]
    UnknownCodec(i16),
    #[error("the batch's offsets are negative or out of range")]
    Offsets,
    #[error("the batch's checksum is {stated:#010x}, but its bytes sum to {computed:#010x}")]
    Checksum { stated: u32, computed: u32 },
    #[error("the batch is not valid {0} data")]
    Decompression(Compression),
    #[error(
        "the batch decompresses to more than {} bytes",
        codec::MAX_DECOMPRESSED_BYTES
    )]
    TooLarge,
    #[error("record {0} of the batch is malformed")]
    Record(i32),
    #[error("the batch does not hold the {0} records that it states")]
    Count(i32),
}

/// A view of one whole batch. It has the getters of its [`BatchHeader`].
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    pub const HEADER_LEN: usize = BatchHeader::LEN;

    /// The batch at the start of `bytes`. Neither its checksum nor its records are looked at.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let (needed, present) = (header.size(), bytes.len());
        match bytes.get(..needed) {
            Some(bytes) => Ok(Self { header, bytes }),
            None => Err(BatchError::Truncated { needed, present }),
        }
    }

    pub fn header(&self) -> BatchHeader {
        self.header
    }

    /// This batch and nothing after it.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The checksum leaves out the base offset, the length and the leader epoch.
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stated, computed) = (self.crc(), header::checksum(self.bytes));
        if stated == computed {
            Ok(())
        } else {
            Err(BatchError::Checksum { stated, computed })
        }
    }

    /// The records, decompressed if need be.
    pub fn records(&self) -> Result<Records<'a>, BatchError> {
        let plain = match self.compression() {
            Compression::None => Cow::Borrowed(self.body()),
            codec => Cow::Owned(codec::with_decompressed(
                codec,
                self.body(),
                <[u8]>::to_vec,
            )?),
        };
        Ok(Records::new(self.header, plain))
    }

    fn body(&self) -> &'a [u8] {
        &self.bytes[Self::HEADER_LEN..]
    }
}

impl Deref for Batch<'_> {
    type Target = BatchHeader;

    fn deref(&self) -> &BatchHeader {
        &self.header
    }
}

/// The batches that lie end to end in `bytes`. An error is the last item.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = (!bytes.is_empty()).then(|| Batch::parse(bytes))?;
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.size()..]);
        Some(batch)
    })
}
