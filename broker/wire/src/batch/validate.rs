//! What a batch from a client must pass before it enters a log.

use bytes::BytesMut;

use super::header::{at, flag};
use super::record::take_bytes;
use super::{Batch, BatchBuilder, BatchError, BatchHeader, Record, RecordIter, TimestampType};
use crate::{Compression, ErrorCode, Offset, codec};

const NO_TIMESTAMP: i64 = -1;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// A record can be 7 bytes, so naming every bad one would make the reply dwarf the request.
const MAX_RECORD_ERRORS: usize = 1000;

/// A topic's demands on a batch. The default is that of a topic with no settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub max_bytes: usize,
    /// The largest record in a compressed batch, once decompressed.
    pub max_record_bytes: usize,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    /// For recompression only. `None` is the codec's default.
    pub compression_level: Option<i32>,
    pub compacted: bool,
    pub produce_version: i16,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_bytes: 1_048_588,
            max_record_bytes: usize::MAX,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            compression: None,
            compression_level: None,
            compacted: false,
            produce_version: i16::MAX,
        }
    }
}

/// Why a batch was not appended, as a Produce reply says it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
    pub record_errors: Vec<RecordError>,
}

/// A record that caused its batch to be refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordError {
    pub index: i32,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            record_errors: Vec::new(),
        }
    }

    fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRecord, message)
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Magic(0 | 1) => ErrorCode::InvalidRecord,
            BatchError::Magic(_) | BatchError::Length(_) | BatchError::Checksum { .. } => {
                ErrorCode::CorruptMessage
            }
            BatchError::TooLarge => ErrorCode::MessageTooLarge,
            _ => ErrorCode::InvalidRecord,
        };
        Self::new(code, error.to_string())
    }
}

/// Checks one partition's records from a Produce request, and returns the batch to append.
///
/// That is the same buffer, unless the topic demands another codec or the records are not numbered
/// from zero.
pub fn validate(mut bytes: BytesMut, rules: &Rules, now_ms: i64) -> Result<BytesMut, Refusal> {
    let batch = Batch::parse(&bytes)?;
    check_frame(&batch, bytes.len(), rules)?;
    batch.verify_crc()?;
    check_header(&batch, rules)?;

    let (source, mut stored) = (batch.compression(), batch.header());
    let mut header = stored;
    // Both are the broker's to set. A horizon would let compaction drop tombstones early.
    header.set_flags(flag::APPEND_TIME | flag::DELETE_HORIZON, 0);
    let target = rules.compression.unwrap_or(source);
    let (max_timestamp, rebuilt) = codec::with_decompressed(source, batch.body(), |plain| {
        let survey = check_records(&header, plain, rules, now_ms)?;
        let rebuilt = (target != source || !survey.numbered_in_order)
            .then(|| rebuild(&header, plain, target, rules.compression_level));
        Ok::<_, Refusal>((survey.max_timestamp, rebuilt))
    })??;
    if let Some(rebuilt) = rebuilt {
        check_size(rebuilt.len(), rules)?;
        stored = BatchHeader::parse(&rebuilt)?;
        (header, bytes) = (stored, rebuilt);
    }

    let (flags, max_timestamp) = match rules.timestamp_type {
        TimestampType::CreateTime => (0, max_timestamp),
        TimestampType::LogAppendTime => (flag::APPEND_TIME, now_ms),
    };
    header.set_flags(flag::APPEND_TIME, flags);
    header.set(at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
    if header != stored {
        header.seal(&mut bytes);
    }
    Ok(bytes)
}

fn check_frame(batch: &BatchHeader, received: usize, rules: &Rules) -> Result<(), Refusal> {
    if batch.compression() == Compression::Zstd && rules.produce_version < FIRST_VERSION_WITH_ZSTD {
        let message = format!("zstd needs version {FIRST_VERSION_WITH_ZSTD} of Produce or later");
        return Err(Refusal::new(ErrorCode::UnsupportedCompressionType, message));
    }
    if batch.size() != received {
        return Err(Refusal::invalid(
            "a partition takes exactly one batch a request",
        ));
    }
    check_size(received, rules)
}

fn check_size(size: usize, rules: &Rules) -> Result<(), Refusal> {
    let limit = rules.max_bytes;
    if size > limit {
        let message = format!("the batch is {size} bytes, and max.message.bytes is {limit}");
        return Err(Refusal::new(ErrorCode::MessageTooLarge, message));
    }
    Ok(())
}

fn check_header(batch: &BatchHeader, rules: &Rules) -> Result<(), Refusal> {
    let (count, span) = (batch.record_count(), batch.end_offset().0);
    let message = if batch.base_offset() != Offset::ZERO {
        "the broker assigns offsets, so a batch must start at offset 0".to_owned()
    } else if i64::from(count) != span {
        format!("the batch states {count} records but spans {span} offsets")
    } else if batch.is_control() {
        "only the broker writes control batches".to_owned()
    } else if batch.producer_id().is_some() && batch.base_sequence() < 0 {
        "the batch has a producer id but no sequence number".to_owned()
    } else if batch.producer_id().is_some() && batch.producer_epoch() < 0 {
        "the batch has a producer id but no producer epoch".to_owned()
    } else if batch.producer_id().is_none() && batch.is_transactional() {
        "the batch is transactional but has no producer id".to_owned()
    } else if [batch.timestamp_type(), rules.timestamp_type] == [TimestampType::LogAppendTime; 2] {
        let message = "only the broker sets the timestamp type LogAppendTime";
        return Err(Refusal::new(ErrorCode::InvalidTimestamp, message));
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(message))
}

struct Survey {
    max_timestamp: i64,
    numbered_in_order: bool,
}

fn check_records(
    header: &BatchHeader,
    plain: &[u8],
    rules: &Rules,
    now_ms: i64,
) -> Result<Survey, Refusal> {
    let (earliest, latest) = match rules.timestamp_type {
        TimestampType::LogAppendTime => (i64::MIN, i64::MAX),
        TimestampType::CreateTime => (
            now_ms.saturating_sub(rules.timestamp_before_max_ms),
            now_ms.saturating_add(rules.timestamp_after_max_ms),
        ),
    };
    if header.compression() != Compression::None && plain.len() > rules.max_record_bytes {
        check_record_sizes(plain, rules.max_record_bytes)?;
    }
    let mut survey = Survey {
        max_timestamp: NO_TIMESTAMP,
        numbered_in_order: true,
    };
    let mut code = ErrorCode::InvalidRecord;
    let mut record_errors = Vec::new();
    for (index, record) in (0..).zip(RecordIter::new(header, plain)) {
        let Record {
            offset,
            timestamp,
            key,
            ..
        } = record?;
        survey.max_timestamp = survey.max_timestamp.max(timestamp);
        survey.numbered_in_order &= offset.0 == i64::from(index);
        let message = if rules.compacted && key.is_none() {
            "a record for a compacted topic needs a key".to_owned()
        } else if timestamp != NO_TIMESTAMP && !(earliest..=latest).contains(&timestamp) {
            code = ErrorCode::InvalidTimestamp;
            format!("timestamp {timestamp} is outside the topic's range, {earliest} to {latest}")
        } else {
            continue;
        };
        record_errors.push(RecordError { index, message });
        if record_errors.len() == MAX_RECORD_ERRORS {
            break;
        }
    }
    match record_errors.first() {
        None => Ok(survey),
        Some(RecordError { index, message }) => Err(Refusal {
            code,
            message: format!("record {index} of the batch is invalid: {message}"),
            record_errors,
        }),
    }
}

fn check_record_sizes(mut plain: &[u8], limit: usize) -> Result<(), Refusal> {
    let mut sizes = std::iter::from_fn(|| take_bytes(&mut plain)?.map(<[u8]>::len));
    sizes.find(|size| *size > limit).map_or(Ok(()), |size| {
        let setting = "max.decompressed.message.bytes";
        let message = format!("a record decompresses to {size} bytes, and {setting} is {limit}");
        Err(Refusal::invalid(message))
    })
}

fn rebuild(header: &BatchHeader, plain: &[u8], codec: Compression, level: Option<i32>) -> BytesMut {
    let mut builder = BatchBuilder::replacing(header).compression(codec, level);
    for (index, record) in (0..).zip(RecordIter::new(header, plain).flatten()) {
        let offset = Offset(index);
        builder.push_record(&Record { offset, ..record });
    }
    builder.finish()
}
