//! Record batches for requests, well formed or not, and those in replies as JSON.

use anyhow::Result;
use ottla_wire::{BatchBuilder, BatchHeader, Compression, TimestampType, batches};
use serde_json::{Value, json};

/// A field of a batch's header: its position and its width.
pub type Slot = (usize, usize);

pub const BASE_OFFSET: Slot = (0, 8);
pub const LENGTH: Slot = (8, 4);
pub const LEADER_EPOCH: Slot = (12, 4);
pub const MAGIC: Slot = (16, 1);
pub const CRC: Slot = (17, 4);
pub const ATTRIBUTES: Slot = (21, 2);
pub const LAST_OFFSET_DELTA: Slot = (23, 4);
pub const BASE_TIMESTAMP: Slot = (27, 8);
pub const MAX_TIMESTAMP: Slot = (35, 8);
pub const PRODUCER_ID: Slot = (43, 8);
pub const PRODUCER_EPOCH: Slot = (51, 2);
pub const BASE_SEQUENCE: Slot = (53, 4);
pub const RECORD_COUNT: Slot = (57, 4);

/// A batch that a test may damage.
#[derive(Clone)]
pub struct Batch(pub Vec<u8>);

impl Batch {
    /// `count` records with keys, a millisecond apart from `timestamp` on.
    pub fn of(count: i64, timestamp: i64) -> Self {
        Self::compressed(Compression::None, count, timestamp)
    }

    pub fn compressed(codec: Compression, count: i64, timestamp: i64) -> Self {
        Self::build(codec, |builder| {
            for index in 0..count {
                let (key, value) = (format!("key {index}"), format!("value {index}"));
                builder.push(
                    timestamp + index,
                    Some(key.as_bytes()),
                    Some(value.as_bytes()),
                );
            }
        })
    }

    pub fn build(codec: Compression, fill: impl FnOnce(&mut BatchBuilder)) -> Self {
        let mut builder = BatchBuilder::new(codec);
        fill(&mut builder);
        Self(builder.finish().into())
    }

    /// As an idempotent producer sends it. `id` is as InitProducerId gave it.
    pub fn by(self, id: &Value, epoch: i64, sequence: i64) -> Self {
        let owned = self.with(PRODUCER_ID, id.as_i64().expect("a producer id"));
        owned
            .with(PRODUCER_EPOCH, epoch)
            .with(BASE_SEQUENCE, sequence)
    }

    pub fn transactional(self) -> Self {
        let attributes = i64::from(self.0[ATTRIBUTES.0 + 1]);
        self.with(ATTRIBUTES, attributes | 0x10)
    }

    /// Sets a field, and then the checksum unless that is the field.
    pub fn with(mut self, (at, width): Slot, value: i64) -> Self {
        self.0[at..at + width].copy_from_slice(&value.to_be_bytes()[8 - width..]);
        if (at, width) == CRC {
            return self;
        }
        let crc = crc_fast::crc32_iscsi(&self.0[ATTRIBUTES.0..]);
        self.with(CRC, crc.into())
    }

    /// Edits the bytes after the header, and then sets the length and the checksum.
    pub fn with_body(mut self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut body = self.0.split_off(BatchHeader::LEN);
        edit(&mut body);
        self.0.extend(body);
        let length = self.0.len() - LEADER_EPOCH.0;
        self.with(LENGTH, length as i64)
    }

    /// The value of a request's `Records`.
    pub fn hex(&self) -> Value {
        json!(hex::encode(&self.0))
    }
}

/// The whole batches in a reply. Kafka may send part of one more, which clients drop.
pub fn describe(bytes: &[u8]) -> Result<Value> {
    batches(bytes)
        .map_while(Result::ok)
        .map(|batch| describe_one(&batch))
        .collect()
}

fn describe_one(batch: &ottla_wire::Batch) -> Result<Value> {
    batch.verify_crc()?;
    let is_stamped = batch.is_control() || batch.timestamp_type() == TimestampType::LogAppendTime;
    let time = |timestamp: i64| {
        if is_stamped {
            json!("(the broker's)")
        } else {
            json!(timestamp)
        }
    };
    let mut records = Vec::new();
    for record in batch.records()?.iter() {
        let record = record?;
        let headers = record
            .headers
            .iter()
            .map(|(name, it)| (hex::encode(name), it.map(hex::encode)));
        records.push(json!({
            "Offset": record.offset.0,
            "Timestamp": time(record.timestamp),
            "Key": record.key.map(hex::encode),
            "Value": record.value.map(hex::encode),
            "Headers": headers.collect::<Vec<_>>(),
        }));
    }
    Ok(json!({
        "BaseOffset": batch.base_offset().0,
        "LastOffset": batch.last_offset().0,
        "LeaderEpoch": batch.leader_epoch().0,
        "Attributes": batch.as_bytes()[ATTRIBUTES.0 + 1],
        "MaxTimestamp": time(batch.max_timestamp()),
        "ProducerId": batch.producer_id().map_or(-1, |id| id.0),
        "ProducerEpoch": batch.producer_epoch(),
        "BaseSequence": batch.base_sequence(),
        "Records": records,
    }))
}
