//! What compaction keeps of each batch.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_wire::{Batch, BatchBuilder, BatchError, Offset, ProducerId, Record};

use super::{AbortedRanges, Pass};
use crate::producers::Producer;
use crate::segment::Removal;

/// The rules for one rewrite, and what came of them.
pub struct Filter {
    unix_ms: i64,
    delete_retention_ms: i64,
    /// Tombstones and markers go only if their batch ends at or below this offset.
    horizon: Offset,
    aborted: AbortedRanges,
    producers: BTreeMap<ProducerId, Producer>,
    pub next_removal: Option<Removal>,
    /// The end of the last batch that lost a tombstone or a marker to time.
    pub expired_to: Offset,
    pub removed_aborts: Vec<i64>,
}

impl Filter {
    pub fn new(
        unix_ms: i64,
        delete_retention_ms: i64,
        horizon: Offset,
        aborted: AbortedRanges,
        producers: BTreeMap<ProducerId, Producer>,
    ) -> Self {
        Self {
            unix_ms,
            delete_retention_ms,
            horizon,
            aborted,
            producers,
            next_removal: None,
            expired_to: Offset::ZERO,
            removed_aborts: Vec::new(),
        }
    }

    /// The batch that replaces this one, if any does.
    pub(super) fn apply(
        &mut self,
        pass: &mut Pass,
        batch: &Batch<'_>,
    ) -> Result<Option<Bytes>, BatchError> {
        let whole = || Some(Bytes::copy_from_slice(batch.as_bytes()));
        let producer = batch.producer_id().filter(|_| batch.is_transactional());
        let ends_kept_batches =
            batch.is_control() && producer.is_some_and(|id| pass.unfinished.remove(&id));
        if batch.base_offset() >= pass.until || ends_kept_batches {
            return Ok(whole());
        }
        let records = batch.records()?;
        let is_aborted = !batch.is_control() && self.aborted.contains(batch);
        let mut kept = records.iter().collect::<Result<Vec<_>, _>>()?;
        if !batch.is_control() {
            kept.retain(|record| !is_aborted && is_newest(pass, record));
        }
        let new_horizon = self.expire(pass, batch, &mut kept);
        if kept.is_empty() && !self.must_stay(pass, batch) {
            return Ok(None);
        }
        if !batch.is_control() {
            pass.unfinished.extend(producer);
        }
        if kept.len() == batch.record_count() as usize && new_horizon.is_none() {
            return Ok(whole());
        }
        let mut builder = BatchBuilder::replacing(batch);
        if let Some(unix_ms) = new_horizon {
            builder = builder.delete_horizon(unix_ms);
        }
        kept.iter().for_each(|record| builder.push_record(record));
        Ok(Some(builder.finish().freeze()))
    }

    /// Drops the tombstones, or the marker of a transaction that is gone, once readers have had
    /// their time and every replica has seen them. The first pass to meet them starts that time,
    /// and gets it back to put in the batch.
    fn expire(
        &mut self,
        pass: &Pass,
        batch: &Batch<'_>,
        kept: &mut Vec<Record<'_>>,
    ) -> Option<i64> {
        let end = batch.end_offset();
        let is_transient = |record: &Record<'_>| batch.is_control() || record.value.is_none();
        if end > pass.until || !kept.iter().any(is_transient) {
            return None;
        }
        let stated = batch.delete_horizon();
        if stated.is_some_and(|unix_ms| unix_ms <= self.unix_ms) && end <= self.horizon {
            kept.retain(|record| !is_transient(record));
            self.expired_to = end;
            if batch.marker().is_some_and(|marker| !marker.commit) {
                self.removed_aborts.push(batch.base_offset().0);
            }
            return None;
        }
        let unix_ms = stated.unwrap_or(self.unix_ms.saturating_add(self.delete_retention_ms));
        let removal = Removal { unix_ms, end };
        self.next_removal = Some(self.next_removal.map_or(removal, |next| next.min(removal)));
        stated.is_none().then_some(unix_ms)
    }

    /// Whether a batch stays even with no records. The last of the pass lets readers reach the end
    /// of the log, and a producer's last five let a new replica recognise its retries.
    fn must_stay(&self, pass: &Pass, batch: &Batch<'_>) -> bool {
        let producer = batch.producer_id().and_then(|id| self.producers.get(&id));
        producer.is_some_and(|it| it.is_known_by(batch)) || batch.end_offset() >= pass.until
    }
}

/// As in Kafka, a record with no key does not survive.
fn is_newest(pass: &Pass, record: &Record<'_>) -> bool {
    record.offset >= pass.until
        || record
            .key
            .is_some_and(|key| !pass.keys.has_newer(key, record.offset))
}
