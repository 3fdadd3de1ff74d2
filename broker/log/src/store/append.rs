//! The calls that change a log's batches and offsets.

use std::hash::BuildHasher;

use bytes::{Bytes, BytesMut};
use ottla_wire::{Batch, BatchHeader, LeaderEpoch, Now, Offset, batches, stamp};
use rustc_hash::FxBuildHasher;

use super::Store;
use crate::config::LogConfig;
use crate::error::AppendError;
use crate::format::{Append, Change, Roll, Sent, Truncate};
use crate::log::{Cached, Log, LogId};
use crate::producers::{Legacy, Origin};

/// Where a leader's batch is in the log.
#[derive(Clone, Debug)]
pub struct Appended {
    pub base: Offset,
    pub end: Offset,
    /// It was a retry, so nothing was added, and the other fields describe the first attempt.
    pub duplicate: bool,
    /// The batch's highest timestamp.
    pub timestamp: i64,
    /// As it is stored. Empty for a duplicate.
    pub batch: Bytes,
}

impl Store {
    /// Starts an epoch at the log's end, before it has any batch.
    pub fn begin_epoch(&mut self, id: LogId, epoch: LeaderEpoch) {
        let log = self.log(id);
        if epoch > log.last_epoch() && log.epochs.latest() != Some(epoch) {
            self.change(id, Change::BeginEpoch(epoch.0));
        }
    }

    /// Gives offsets to one batch, which must have been validated, and appends it.
    pub fn append_as_leader(
        &mut self,
        id: LogId,
        mut bytes: BytesMut,
        epoch: LeaderEpoch,
        origin: Origin,
        now: Now,
    ) -> Result<Appended, AppendError> {
        let log = self.log(id);
        let batch = Batch::parse(&bytes)?;
        check_epoch(epoch, log.last_epoch())?;
        if let Some(original) = self.check_producer(log, &batch, origin)? {
            return Ok(Appended {
                base: Offset(original.base),
                end: Offset(original.end),
                duplicate: true,
                timestamp: original.timestamp,
                batch: Bytes::new(),
            });
        }
        self.check_room(log, batch.size(), batch.is_control())?;
        bytes.truncate(batch.size());
        stamp(&mut bytes, log.end(), epoch);
        let header = BatchHeader::parse(&bytes)?;
        let batch = self
            .cache
            .copy_if_small(&bytes)
            .unwrap_or_else(|| bytes.freeze());
        self.append(id, &header, batch.clone(), now);
        Ok(Appended {
            base: header.base_offset(),
            end: header.end_offset(),
            duplicate: false,
            timestamp: header.max_timestamp(),
            batch,
        })
    }

    /// Appends a leader's batches as they are, all or none.
    ///
    /// They may leave gaps, and the first batch of an empty log may begin before its start.
    pub fn append_as_follower(
        &mut self,
        id: LogId,
        bytes: Bytes,
        now: Now,
    ) -> Result<(), AppendError> {
        let log = self.log(id);
        let (mut end, mut epoch) = (log.end(), log.last_epoch());
        let (mut may_straddle, mut are_markers) = (log.start() == end, true);
        for batch in batches(&bytes) {
            let batch = batch?;
            batch.verify_crc()?;
            are_markers &= batch.is_control();
            check_epoch(batch.leader_epoch(), epoch)?;
            let base = batch.base_offset();
            if base < end && !(may_straddle && batch.end_offset() > end) {
                return Err(AppendError::Overlap { base, end });
            }
            (end, epoch, may_straddle) = (batch.end_offset(), batch.leader_epoch(), false);
        }
        self.check_room(log, bytes.len(), are_markers)?;
        let mut rest = self.cache.copy_if_small(&bytes).unwrap_or(bytes);
        while let Ok(header) = BatchHeader::parse(&rest) {
            self.append(id, &header, rest.split_to(header.size()), now);
        }
        Ok(())
    }

    /// Removes the batches from `end` on, and any epoch that begins there or later.
    pub fn truncate(&mut self, id: LogId, end: Offset) {
        let log = self.log(id);
        if end >= log.end() {
            if log
                .epochs
                .latest()
                .is_some_and(|latest| latest != log.last_epoch())
            {
                let (end, position) = (log.end().0, u64::MAX);
                self.change(id, Change::Truncate(Truncate { end, position }));
            }
            return;
        }
        let first_cut = log.tail.after(end).next();
        let header = first_cut.and_then(|cached| BatchHeader::parse(&cached.batch).ok());
        let boundary = header.map_or(end, |header| header.base_offset().min(end));
        if boundary < log.start() {
            return self.reset(id, end.min(log.start()), log.legacy());
        }
        // If the cut is not in the tail, its exact position would take a read to find. Any later
        // position serves, because readers also stop at a segment's last offset.
        let segment = log.segments_after(boundary).first();
        let cached = first_cut.filter(|cached| segment.is_some_and(|s| cached.end <= s.end));
        let position = cached.map_or(u64::MAX, |cached| cached.place.position);
        let end = boundary.0;
        self.change(id, Change::Truncate(Truncate { end, position }));
        self.reload_if_needed(id);
    }

    /// Empties the log, which then starts and ends at `start`. `legacy` is that of a log which
    /// starts there or later.
    pub fn reset(&mut self, id: LogId, start: Offset, legacy: Legacy) {
        self.change(id, Change::Reset(start.0.max(0)));
        if !legacy.0.current.is_empty() {
            self.change(id, Change::Inherit(Box::new(legacy.0)));
        }
    }

    /// Drops the records before `start`, or before the high watermark if that is lower. While
    /// producers are being read back from those records, it does nothing.
    pub fn advance_start(&mut self, id: LogId, start: Offset) {
        let log = self.log(id);
        let start = start.min(log.committed());
        let is_being_read = log.is_loading() && log.corrupt_at().is_none();
        if start > log.start() && !is_being_read {
            self.change(id, Change::Start(start.0));
        }
    }

    /// Raises the high watermark, but not past [`Log::synced_end`].
    pub fn set_committed(&mut self, id: LogId, offset: Offset) {
        let log = self.catalog.log_mut(id);
        let offset = offset.min(log.synced_end());
        if offset > log.committed() {
            log.commit(offset);
            if !std::mem::replace(&mut log.has_unsaved_commit, true) {
                self.timers.unsaved_commits.push(id);
            }
        }
    }

    /// Lets compaction remove tombstones and markers below `offset`, which every replica must
    /// have compacted past. It may fall, and it is not stored.
    pub fn set_removal_horizon(&mut self, id: LogId, offset: Offset) {
        self.catalog.log_mut(id).removal_horizon = offset;
    }

    fn check_producer(
        &self,
        log: &Log,
        batch: &Batch<'_>,
        origin: Origin,
    ) -> Result<Option<Sent>, AppendError> {
        let Some(producer) = batch.producer_id() else {
            return Ok(None);
        };
        let producers = log.producers.as_ref().ok_or(AppendError::Loading)?;
        let limit = self.config.max_producers;
        // A coordinator's producers are bounded by its transactional ids, and must not be refused.
        let is_limited = self.catalog.producer_count >= limit && origin.is_client();
        if is_limited && producers.get(producer).is_none() {
            return Err(AppendError::TooManyProducers(limit));
        }
        producers.check(producer, batch, origin, log.end())
    }

    /// A marker is essential in any log: until it is written, its transaction holds up others.
    fn check_room(&self, log: &Log, bytes: usize, is_marker: bool) -> Result<(), AppendError> {
        let is_essential = log.config.essential || is_marker;
        let must_stay_free = self.config.min_free_bytes >> u8::from(is_essential);
        if self.has_failed {
            Err(AppendError::Failed)
        } else if self.writer.room() < must_stay_free + bytes as u64 {
            Err(AppendError::Full)
        } else {
            Ok(())
        }
    }

    fn append(&mut self, id: LogId, header: &BatchHeader, batch: Bytes, now: Now) {
        let (log, unix_ms) = (self.log(id), now.unix_ms);
        if needs_roll(log, header, unix_ms) {
            let base = log.end().min(header.base_offset()).0;
            let file = self.catalog.take_file();
            self.change(
                id,
                Change::Roll(Roll {
                    file,
                    base,
                    unix_ms,
                }),
            );
        }
        let appended = self.catalog.append(id, header, &batch, unix_ms);
        let (_, place) = appended.expect("the log has an open segment");
        self.writer.spend(batch.len());
        let log = self
            .catalog
            .logs
            .get_mut(&id)
            .expect("the log took the batch");
        log.tail.push(Cached {
            batch: batch.clone(),
            end: header.end_offset(),
            place,
            serial: self.cache.admit(id, batch.len()),
        });
        self.rounds
            .record(id, Some(log), Change::Append(Append { batch, unix_ms }));
    }
}

fn check_epoch(epoch: LeaderEpoch, last: LeaderEpoch) -> Result<(), AppendError> {
    if epoch < last {
        return Err(AppendError::LeaderEpoch { epoch, last });
    }
    Ok(())
}

fn needs_roll(log: &Log, batch: &BatchHeader, unix_ms: i64) -> bool {
    log.segments.last().is_none_or(|last| {
        let age = unix_ms.saturating_sub(last.created_ms);
        let span = match last.first_timestamp {
            ..0 => 0,
            first => batch.max_timestamp().saturating_sub(first),
        };
        last.is_sealed
            || last.size + batch.size() as u64 > log.config.segment_bytes
            || age.max(span) > lifetime_ms(&log.config, last.name.file)
    })
}

/// How long a segment stays open. Its jitter follows from its file's id, so it needs no storing.
fn lifetime_ms(config: &LogConfig, file: u64) -> i64 {
    let most = config.segment_jitter_ms.min(config.segment_ms).max(1);
    config.segment_ms - (FxBuildHasher.hash_one(file) % most.cast_unsigned()).cast_signed()
}
