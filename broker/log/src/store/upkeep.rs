//! What a store does by the clock: retention, expiry, and saving high watermarks.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use ottla_wire::{Moment, Now, Offset};

use super::Store;
use crate::config::StoreConfig;
use crate::format::Change;
use crate::log::{Log, LogId};

const TICK: Duration = Duration::from_secs(1);
/// Near the limit, producers expire after this. It is well over a client's delivery timeout.
const CROWDED_EXPIRY: Duration = Duration::from_mins(5);

pub struct Timers {
    tick: Moment,
    retention: Moment,
    cleaner: Moment,
    /// The logs whose high watermarks have risen since the last tick.
    pub unsaved_commits: Vec<LogId>,
    pinned: Vec<LogId>,
    pins_expire: Moment,
}

impl Timers {
    pub fn new(config: &StoreConfig, now: Now) -> Self {
        Self {
            tick: now.moment + TICK,
            retention: now.moment + config.retention_interval,
            cleaner: now.moment + config.cleaner_interval,
            unsaved_commits: Vec::new(),
            pinned: Vec::new(),
            pins_expire: now.moment,
        }
    }

    pub fn next(&self) -> Moment {
        self.tick.min(self.retention).min(self.cleaner)
    }
}

/// Whether `deadline` has come. If so it is set again.
fn fires(deadline: &mut Moment, interval: Duration, now: Now) -> bool {
    let has_come = *deadline <= now.moment;
    if has_come {
        *deadline = now.moment + interval.max(Duration::from_millis(1));
    }
    has_come
}

impl Store {
    /// Keeps ranges of logs fit to be copied until `expires`, in place of any earlier pins.
    ///
    /// Retention leaves them alone unless the disk is short of space. Compaction removes no
    /// tombstone or marker from them, and nothing for the sake of a record after them.
    pub fn pin(&mut self, pins: impl IntoIterator<Item = (LogId, Range<Offset>)>, expires: Moment) {
        for id in self.timers.pinned.drain(..) {
            self.catalog.edit(id, |log| log.pin = None);
        }
        for (id, offsets) in pins {
            self.catalog.log_mut(id).pin = Some(offsets);
            self.timers.pinned.push(id);
        }
        self.timers.pins_expire = expires;
    }

    pub(super) fn run_timers(&mut self, now: Now) {
        if self.is_closing || now.moment < self.timers.next() {
            return;
        }
        let is_tick = fires(&mut self.timers.tick, TICK, now);
        if is_tick {
            // No checkpoint can end meanwhile, so each frame would bring the journal's end nearer.
            if !self.writer.is_stalled() {
                self.save_commits();
            }
            self.writer.wake();
            self.rounds.wake();
        }
        if self.timers.pins_expire <= now.moment {
            self.pin([], now.moment);
        }
        // On a full disk, a shorter retention should bring writes back at once.
        let is_urgent = is_tick && self.is_short_of_space();
        if fires(
            &mut self.timers.retention,
            self.config.retention_interval,
            now,
        ) || is_urgent
        {
            for id in self.catalog.ids() {
                let log = self.log(id);
                let pin = log.pin.as_ref().filter(|_| !self.is_short_of_space());
                let limit = pin.map_or(log.committed(), |pin| pin.start.min(log.committed()));
                self.advance_start(id, retained_from(log, limit, now));
            }
        }
        if fires(&mut self.timers.cleaner, self.config.cleaner_interval, now) {
            self.expire_producers(now);
            self.choose_logs_to_clean(now);
        }
    }

    /// Large batches are refused a little before the store is full.
    fn is_short_of_space(&self) -> bool {
        self.writer.room() < self.config.min_free_bytes * 2
    }

    pub(super) fn save_commits(&mut self) {
        for id in mem::take(&mut self.timers.unsaved_commits) {
            if let Some(log) = self.catalog.logs.get_mut(&id) {
                log.has_unsaved_commit = false;
                let committed = log.committed();
                self.change(id, Change::Committed(committed.0));
            }
        }
    }

    fn expire_producers(&mut self, now: Now) {
        let mut expiry = self.config.producer_expiry;
        if self.catalog.producer_count > self.config.max_producers / 4 * 3 {
            expiry = expiry.min(CROWDED_EXPIRY);
        }
        let expiry_ms = i64::try_from(expiry.as_millis()).unwrap_or(i64::MAX);
        let catalog = &mut self.catalog;
        catalog.producer_count = 0;
        for (&id, log) in &mut catalog.logs {
            match &mut log.producers {
                Some(producers) => producers.expire(now.unix_ms.saturating_sub(expiry_ms)),
                None if log.corrupt_at.is_none() => drop(self.cleaner.loading.insert(id)),
                None => {}
            }
            catalog.producer_count += log.producer_count();
        }
    }
}

/// The offset below which a log's segments are too old, or are more than its size allows.
fn retained_from(log: &Log, limit: Offset, now: Now) -> Offset {
    let (mut start, mut size) = (log.start(), log.size());
    for segment in &log.segments {
        size -= segment.size;
        let age = now.unix_ms.saturating_sub(segment.newest_ms());
        let is_old = log.config.retention_ms.is_some_and(|most| age > most);
        let is_surplus = log
            .config
            .retention_bytes
            .is_some_and(|least| size >= least);
        if segment.end > limit || !(is_old || is_surplus) {
            break;
        }
        start = segment.end;
    }
    start
}
