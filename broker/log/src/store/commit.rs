//! Group commit: the changes gathered while one round is written form the next.

use std::mem;

use ottla_disk::AlignedBuffer;
use ottla_wire::BatchHeader;

use super::{Event, Store};
use crate::config::StoreConfig;
use crate::error::StoreError;
use crate::files::{Files, SegmentName};
use crate::format::{Change, Manifest, Record};
use crate::job::Work;
use crate::journal::Journal;
use crate::log::{Log, LogId};
use crate::segment::Extent;

/// What a record is counted as, beyond any batch.
const RECORD_BYTES: usize = 24;
/// A commit keeps no more than this after a small round.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
const KEPT_RECORDS: usize = 4096;
/// How many times its usual length a journal file may reach.
const MOST_GROWTH: u64 = 4;

/// The changes of one round.
#[derive(Default)]
struct Round {
    records: Vec<Record>,
    logs: Vec<LogId>,
    bytes: usize,
}

pub struct Rounds {
    open: Round,
    /// `None` while it is out.
    commit: Option<Box<Commit>>,
    /// The commit, if its frame found no space. Only the next tick tries again.
    stalled: Option<Box<Commit>>,
    may_retry: bool,
    journal_position: u64,
    wants_checkpoint: bool,
}

impl Rounds {
    pub fn new(journal: Journal) -> Self {
        let commit = Commit {
            journal,
            buffer: AlignedBuffer::default(),
            round: Round::default(),
            large: Vec::new(),
            garbage: Vec::new(),
            next_serial: 0,
            snapshot: None,
            is_retry: false,
        };
        Self {
            open: Round::default(),
            commit: Some(Box::new(commit)),
            stalled: None,
            may_retry: false,
            journal_position: 0,
            wants_checkpoint: false,
        }
    }

    /// Adds a change that has been applied to `log`, if that still exists.
    pub fn record(&mut self, id: LogId, log: Option<&mut Box<Log>>, change: Change) {
        let batch_len = match &change {
            Change::Append(append) => append.batch.len(),
            _ => 0,
        };
        if let Some(log) = log {
            *log.round_bytes.get_or_insert_with(|| {
                self.open.logs.push(id);
                0
            }) += batch_len;
        }
        self.open.bytes += batch_len + RECORD_BYTES;
        self.open.records.push(Record {
            log: id.0,
            change: Some(change),
        });
    }

    pub fn request_checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.wants_checkpoint
    }

    pub fn stall(&mut self, mut commit: Box<Commit>) {
        commit.is_retry = true;
        (self.stalled, self.may_retry) = (Some(commit), false);
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub fn wake(&mut self) {
        self.may_retry = true;
    }

    pub fn is_idle(&self) -> bool {
        self.commit.is_some() && self.open.records.is_empty()
    }

    /// The journal fills up only if a checkpoint takes as long as a whole generation. Where the
    /// volume has `room` to spare it then grows: a checkpoint pays for each file that it syncs, so
    /// with many busy logs, longer generations are what lets it keep up.
    pub fn is_backlogged(&self, config: &StoreConfig, room: u64) -> bool {
        let longest = config.journal_bytes * MOST_GROWTH;
        let limit = if room > longest * 8 {
            longest
        } else {
            config.journal_bytes
        };
        self.open.bytes > config.tail_bytes / 3 || self.journal_position >= limit
    }
}

/// A large append, which goes to its segment so that it is written only once.
struct Large {
    id: LogId,
    extent: Extent,
    lead: Option<Vec<u8>>,
    segment_bytes: u64,
    /// False if there was no space, so that the journal took it after all.
    is_written: bool,
}

/// The state at the end of a generation, and the batches that only the journal holds by then.
pub struct Snapshot {
    pub manifest: Manifest,
    pub extents: Vec<(LogId, Extent)>,
}

/// The job that makes a round durable. There is one, and it is reused.
pub struct Commit {
    journal: Journal,
    buffer: AlignedBuffer,
    round: Round,
    /// In the order of their logs.
    large: Vec<Large>,
    /// The segments that this round removes.
    garbage: Vec<SegmentName>,
    /// The serial of the first batch after this round.
    next_serial: u64,
    /// Present if this round ends its generation.
    snapshot: Option<Snapshot>,
    /// Part of its frame may be on the disk, so it must write the very same bytes.
    is_retry: bool,
}

impl Commit {
    pub fn bytes(&self) -> usize {
        self.round.bytes
    }

    /// Large appends are durable before the frame that mentions them is written, so recovery can
    /// trust every frame that it finds without reading a segment.
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        if !mem::take(&mut self.is_retry) && !self.large.is_empty() {
            self.write_large_appends(files)?;
            self.shorten_large_appends();
        }
        let is_last = self.snapshot.is_some();
        self.journal
            .write(files, &mut self.buffer, &self.round.records, is_last)?;
        for large in self.large.iter().filter(|large| large.is_written) {
            large.extent.slots().write(files);
        }
        self.round.records.clear();
        self.round.records.shrink_to(KEPT_RECORDS);
        // While rounds stay large, a new buffer for each would cost a page fault a block.
        if self.round.bytes < KEPT_BUFFER_BYTES / 2 {
            self.buffer.shrink(KEPT_BUFFER_BYTES);
        }
        Ok(())
    }

    /// All writes come before the first sync, so that the file system commits them together.
    fn write_large_appends(&mut self, files: &Files) -> Result<(), StoreError> {
        let mut unsynced = Vec::new();
        for large in &mut self.large {
            let Large {
                extent,
                lead,
                segment_bytes,
                ..
            } = large;
            match extent.write_direct(files, &mut self.buffer, lead.as_deref(), *segment_bytes) {
                Ok(file) => unsynced.push((file, extent.name)),
                Err(error) if error.is_shortage() => continue,
                Err(error) => return Err(error),
            }
            large.is_written = true;
        }
        unsynced
            .iter()
            .try_for_each(|(file, name)| files.sync(&**file, name))
    }

    /// Leaves only the headers of the batches that are in their segments. A marker stays whole,
    /// because its header doesn't say how the transaction ended.
    fn shorten_large_appends(&mut self) {
        for record in &mut self.round.records {
            let first = self.large.partition_point(|large| large.id.0 < record.log);
            let count = self.large[first..].partition_point(|large| large.id.0 == record.log);
            if count > 0
                && self.large[first..first + count]
                    .iter()
                    .all(|large| large.is_written)
                && let Some(Change::Append(append)) = &mut record.change
                && BatchHeader::parse(&append.batch).is_ok_and(|header| !header.is_control())
            {
                append.batch.truncate(BatchHeader::LEN);
            }
        }
    }
}

impl Store {
    pub(super) fn next_commit(&mut self) -> Option<Work> {
        let rounds = &mut self.rounds;
        if let Some(commit) = rounds.stalled.take_if(|_| rounds.may_retry) {
            return Some(Work::Commit(commit));
        }
        // Ending a generation early leaves room for its last frame.
        let is_due = rounds.journal_position >= self.config.journal_bytes / 8 * 7;
        let is_last = (is_due || rounds.wants_checkpoint) && !self.writer.has_checkpoint();
        if rounds.open.records.is_empty() && !is_last {
            return None;
        }
        let mut commit = rounds.commit.take()?;
        mem::swap(&mut commit.round, &mut rounds.open);
        mem::swap(&mut commit.garbage, &mut self.catalog.garbage);
        commit.next_serial = self.cache.next_serial();
        for &id in &commit.round.logs {
            let Some(log) = self.catalog.logs.get_mut(&id) else {
                continue;
            };
            log.syncing = log.marks;
            let is_large = log.round_bytes.take() >= Some(self.config.large_append_bytes);
            // A direct write rewrites a block that an unfinished write may share.
            if is_large && !log.tail.has_extents_out() {
                while let Some(extent) = log.tail.take_extent(&log.segments, log.marks.end) {
                    commit.large.push(Large {
                        id,
                        lead: log.tail.lead_of(&extent),
                        extent,
                        segment_bytes: log.config.segment_bytes,
                        is_written: false,
                    });
                }
            }
        }
        commit.large.sort_by_key(|large| large.id);
        if is_last {
            self.rounds.wants_checkpoint = false;
            commit.snapshot = Some(self.snapshot(commit.journal.cursor.generation + 1));
        }
        Some(Work::Commit(commit))
    }

    /// Takes the unwritten batches along, or a truncation could drop from a tail what the manifest
    /// promises, before that truncation is durable.
    fn snapshot(&mut self, generation: u64) -> Snapshot {
        let mut extents = Vec::new();
        for (&id, log) in &mut self.catalog.logs {
            while let Some(extent) = log.tail.take_extent(&log.segments, log.marks.end) {
                extents.push((id, extent));
            }
        }
        let manifest = self.catalog.manifest(generation);
        Snapshot { manifest, extents }
    }

    pub(super) fn commit_done(&mut self, mut commit: Box<Commit>) {
        for large in commit.large.drain(..) {
            if !large.is_written {
                self.writer.queue(large.id, large.extent);
            } else if let Some(log) = self.catalog.logs.get_mut(&large.id) {
                log.tail.extent_done();
            }
        }
        for id in commit.round.logs.drain(..) {
            let Some(log) = self.catalog.logs.get_mut(&id) else {
                continue;
            };
            let (before, after) = (mem::replace(&mut log.synced, log.syncing), log.syncing);
            if after.end != before.end {
                self.events.push_back(Event::Synced(id));
            }
            if after.start != before.start {
                self.events.push_back(Event::StartMoved(id));
            }
            if after.cleaned_to != before.cleaned_to {
                self.events.push_back(Event::Cleaned(id));
            }
        }
        if let Some(snapshot) = commit.snapshot.take() {
            self.writer.begin_checkpoint(snapshot);
        }
        self.writer.remove(commit.garbage.drain(..));
        self.cache.synced_serial = commit.next_serial;
        commit.round.bytes = 0;
        self.rounds.journal_position = commit.journal.cursor.position;
        self.rounds.commit = Some(commit);
        self.trim_tails();
    }
}
