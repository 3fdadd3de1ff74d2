//! The control batches that end transactions.

use bytes::{Buf, BytesMut};

use super::header::flag;
use super::{Batch, BatchBuilder};
use crate::{Compression, ProducerId};

const VERSION: [u8; 2] = [0, 0];
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// How a transaction ended. Its producer is in the batch's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub commit: bool,
    pub coordinator_epoch: i32,
}

/// The batch that commits or aborts a producer's open transaction.
pub fn marker(
    producer: ProducerId,
    epoch: i16,
    commit: bool,
    coordinator_epoch: i32,
    timestamp: i64,
) -> BytesMut {
    let kind = if commit { COMMIT } else { ABORT };
    let key = [VERSION, kind.to_be_bytes()];
    let value = [&VERSION[..], &coordinator_epoch.to_be_bytes()].concat();
    let mut builder = BatchBuilder::new(Compression::None)
        .producer(producer, epoch, -1)
        .transactional()
        .flagged(flag::CONTROL);
    builder.push(timestamp, Some(key.as_flattened()), Some(&value));
    builder.finish()
}

impl Batch<'_> {
    /// The marker in this batch. A control batch that compaction has emptied holds none.
    pub fn marker(&self) -> Option<Marker> {
        let records = self.is_control().then(|| self.records())?.ok()?;
        let record = records.iter().next()?.ok()?;
        let kind = record.key?.get(VERSION.len()..)?.try_get_i16().ok()?;
        let coordinator_epoch = record.value?.get(VERSION.len()..)?.try_get_i32().ok()?;
        [ABORT, COMMIT].contains(&kind).then_some(Marker {
            commit: kind == COMMIT,
            coordinator_epoch,
        })
    }
}
