//! The store: every log of a broker, as a state machine that hands out its disk work.

mod append;
mod cache;
mod cleaning;
mod commit;
mod flush;
mod query;
mod reload;
mod scrub;
mod upkeep;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use ottla_disk::{Disk, Space};
use ottla_wire::{Moment, Now, Offset, PartitionId};

use crate::catalog::Catalog;
use crate::config::{LogConfig, StoreConfig};
use crate::error::{ReadError, StoreError};
use crate::files::Files;
use crate::format::Change;
use crate::job::{Done, Job, Work};
use crate::log::{Log, LogId};
use crate::read::Slice;
use crate::recovery::recover;
use crate::search::Found;
pub use append::Appended;
use cache::Cache;
use cleaning::Cleaner;
pub use cleaning::Cleaning;
pub use commit::Commit;
use commit::Rounds;
pub use flush::Flush;
use flush::Writer;
use query::Queries;
pub use query::{Lookup, Query, Ticket};
pub use reload::Reload;
use scrub::Scrubber;
pub use scrub::{Scrub, Scrubbed};
use upkeep::Timers;

/// Something that has happened in a store.
#[derive(Debug)]
pub enum Event {
    /// [`Log::synced_end`] has risen.
    Synced(LogId),
    /// [`Log::synced_start`] has risen.
    StartMoved(LogId),
    /// [`Log::cleaned_to`] has risen.
    Cleaned(LogId),
    /// [`Log::is_loading`] has ended.
    Loaded(LogId),
    Read(Ticket, Result<Slice, ReadError>),
    Found(Ticket, Result<Option<Found>, ReadError>),
    /// The batch at this offset is damaged, and will not be served. Nothing is cut unless the
    /// owner truncates the log there to fetch it again.
    Corrupt(LogId, Offset),
    /// Nothing more will become durable. Opening the store again recovers all that was.
    Failed(StoreError),
}

/// The logs of one broker, behind one journal.
///
/// Changes take effect in memory at once, and become durable in the order that they were made.
/// After any calls, or at [`Self::next_deadline`], the driver drains [`Self::poll_job`] and then
/// [`Self::poll_event`]. All changes since the last commit share the next, so it should poll once
/// it has nothing more to add.
///
/// A call with the id of a deleted log panics. No event names one.
pub struct Store {
    config: StoreConfig,
    files: Arc<Files>,
    catalog: Catalog,
    rounds: Rounds,
    cache: Cache,
    writer: Writer,
    queries: Queries,
    cleaner: Cleaner,
    scrubber: Scrubber,
    timers: Timers,
    events: VecDeque<Event>,
    is_closing: bool,
    has_failed: bool,
}

impl Store {
    /// Recovers the store on `disk`, or makes one. This is the only call that blocks.
    pub fn open(disk: Arc<dyn Disk>, config: StoreConfig, now: Now) -> Result<Self, StoreError> {
        Self::open_reporting(disk, config, now, drop)
    }

    /// [`Self::open`], which tells `report` how far recovery has come, in percent.
    pub fn open_reporting(
        disk: Arc<dyn Disk>,
        config: StoreConfig,
        now: Now,
        mut report: impl FnMut(u64),
    ) -> Result<Self, StoreError> {
        // Recovery may have to write all that the tails held.
        let reserve_bytes = config.tail_bytes as u64 * 3 / 2;
        let files = Arc::new(Files::new(disk, config.open_files.max(1), reserve_bytes));
        let (catalog, journal) = recover(&files, &config, now, &mut report)?;
        let mut store = Self {
            rounds: Rounds::new(journal),
            cache: Cache::new(config.tail_bytes),
            writer: Writer::new(files.space(config.min_free_bytes)?),
            queries: Queries::default(),
            cleaner: Cleaner::default(),
            scrubber: Scrubber::default(),
            timers: Timers::new(&config, now),
            events: VecDeque::new(),
            is_closing: false,
            has_failed: false,
            config,
            files,
            catalog,
        };
        for id in store.catalog.ids() {
            let corrupt = store.log(id).corrupt_at();
            store
                .events
                .extend(corrupt.map(|offset| Event::Corrupt(id, offset)));
            store.reload_if_needed(id);
        }
        Ok(store)
    }

    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, LogId)> {
        let ids = self.catalog.ids().into_iter();
        ids.map(|id| (self.log(id).partition(), id))
    }

    pub fn log(&self, id: LogId) -> &Log {
        self.catalog.log(id)
    }

    /// A log has no file until it has a batch.
    pub fn create(&mut self, partition: PartitionId, config: LogConfig) -> LogId {
        let id = self.catalog.next_log();
        self.change(id, Change::Create(partition.into()));
        self.configure(id, config);
        id
    }

    pub fn configure(&mut self, id: LogId, config: LogConfig) {
        self.catalog.log_mut(id).config = config;
    }

    pub fn delete(&mut self, id: LogId) {
        self.change(id, Change::Delete(()));
    }

    /// Whether synced data was found missing, at this opening or one since [`Self::clear_damage`].
    /// The replicas here may then lack records that they acknowledged.
    pub fn was_damaged(&self) -> bool {
        self.catalog.is_damaged
    }

    /// For when the cluster has been told of the damage.
    pub fn clear_damage(&mut self) {
        if self.catalog.is_damaged {
            self.change(LogId(0), Change::ClearDamage(()));
        }
    }

    /// Whether appends are outrunning the disk. They are still taken, so the driver must stop
    /// making them until this passes.
    pub fn is_backlogged(&self) -> bool {
        // A stalled store refuses appends, and must go on hearing the calls that free space.
        let is_behind =
            self.cache.is_overfull() || self.rounds.is_backlogged(&self.config, self.writer.room());
        is_behind && !self.writer.is_stalled()
    }

    /// Whether appends to ordinary logs are being refused for want of space.
    pub fn is_full(&self) -> bool {
        self.writer.room() < self.config.min_free_bytes
    }

    /// The volume as it was last measured.
    pub fn space(&self) -> Space {
        self.writer.space()
    }

    /// Starts a last checkpoint, which leaves the next opening nothing to replay.
    pub fn close(&mut self) {
        if !self.is_closing {
            self.is_closing = true;
            self.files.stop();
            self.save_commits();
            self.rounds.request_checkpoint();
        }
    }

    /// Whether, after [`Self::close`], there is nothing left to wait for.
    pub fn is_closed(&self) -> bool {
        let is_checkpointed = !self.rounds.wants_checkpoint() && !self.writer.has_checkpoint();
        let is_settled = self.rounds.is_idle() && (is_checkpointed || self.writer.is_stalled());
        self.is_closing && (self.has_failed || is_settled || self.rounds.is_stalled())
    }

    pub fn poll_job(&mut self, now: Now) -> Option<Job> {
        if self.has_failed {
            return None;
        }
        self.run_timers(now);
        let work = self
            .next_commit()
            .or_else(|| self.next_query())
            .or_else(|| self.next_flush())
            .or_else(|| self.writer.next_checkpoint())
            .or_else(|| self.next_reload(now))
            .or_else(|| self.next_cleaning(now))
            .or_else(|| self.next_scrub())?;
        let files = self.files.clone();
        Some(Job { files, work })
    }

    pub fn handle_done(&mut self, _now: Now, done: Done) {
        let Done { work, outcome } = done;
        let handled = match work {
            Work::Query(query) => return self.query_done(*query, outcome),
            Work::Reload(reload) => return self.reload_done(*reload, outcome),
            Work::Scrub(scrub) => return self.scrub_done(*scrub, outcome),
            _ if self.has_failed => return,
            Work::Commit(commit) => match outcome {
                Ok(()) => return self.commit_done(commit),
                Err(error) => self.writer.stall(error).map(|()| self.rounds.stall(commit)),
            },
            Work::Flush(flush) => self.flush_done(*flush, outcome),
            Work::Checkpoint(checkpoint) => self.writer.checkpoint_done(checkpoint, outcome),
            Work::Cleaning(cleaning) => self.cleaning_done(*cleaning, outcome),
        };
        if let Err(error) = handled {
            self.has_failed = true;
            self.events.push_back(Event::Failed(error));
            self.fail_queries();
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        use Event::{Cleaned, Corrupt, Loaded, StartMoved, Synced};
        std::iter::from_fn(|| self.events.pop_front()).find(|event| match event {
            Synced(id) | StartMoved(id) | Cleaned(id) | Loaded(id) | Corrupt(id, _) => {
                self.catalog.logs.contains_key(id)
            }
            Event::Read(..) | Event::Found(..) | Event::Failed(_) => true,
        })
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        (!self.has_failed && !self.is_closing).then(|| self.timers.next())
    }

    /// Makes any change but an append, and journals it.
    fn change(&mut self, id: LogId, change: Change) {
        self.catalog
            .apply(id, &change)
            .expect("a deleted log is not used");
        self.rounds
            .record(id, self.catalog.logs.get_mut(&id), change);
    }

    /// Takes note of what a job that read a log has met. The log must be as the job saw it.
    fn report(&mut self, id: LogId, error: &StoreError) {
        let log = self.catalog.log_mut(id);
        match *error {
            StoreError::Corrupt { offset, .. } if log.corrupt_at.is_none_or(|at| offset < at) => {
                tracing::error!(partition = %log.partition(), %error, "a log is damaged");
                log.corrupt_at = Some(offset);
                self.scrubber.totals.faults += 1;
                self.events.push_back(Event::Corrupt(id, offset));
            }
            StoreError::Corrupt { .. } | StoreError::Stopping => {}
            _ => tracing::warn!(partition = %log.partition(), %error, "a disk job failed"),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let logs = self.catalog.logs.len();
        f.debug_struct("Store")
            .field("logs", &logs)
            .finish_non_exhaustive()
    }
}
