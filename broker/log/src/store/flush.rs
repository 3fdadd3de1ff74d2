//! The work behind the journal: writing segments, removing them, checkpoints, and free space.
//!
//! One flush is out at a time, so a write can't bring back a file that was removed.

use std::collections::BTreeSet;
use std::mem;

use ottla_disk::{AlignedBuffer, Space};

use super::Store;
use super::commit::Snapshot;
use crate::error::StoreError;
use crate::files::{Files, SegmentName};
use crate::job::Work;
use crate::log::LogId;
use crate::manifest::Checkpoint;
use crate::segment::{Extent, Slots};

/// The job that brings the segments up to date with what the journal has made durable.
#[derive(Default)]
pub struct Flush {
    garbage: BTreeSet<SegmentName>,
    extents: Vec<(LogId, Extent)>,
    repairs: Vec<Slots>,
    min_free: u64,
    /// The bytes that had been appended, and were neither written nor part of this job.
    owed: u64,
    /// How many of the extents need no more work.
    finished: usize,
    space: Space,
}

impl Flush {
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        let written = self.write(files);
        self.space = files.space(self.min_free)?;
        written
    }

    fn write(&mut self, files: &Files) -> Result<(), StoreError> {
        // First, because on a full disk that makes room for the rest.
        self.garbage
            .iter()
            .try_for_each(|name| files.remove(name))?;
        let mut buffer = AlignedBuffer::default();
        for (_, extent) in &self.extents {
            if !self.garbage.contains(&extent.name) {
                extent.write(files, &mut buffer)?;
                extent.slots().write(files);
            }
            self.finished += 1;
        }
        for slots in self
            .repairs
            .iter()
            .filter(|slots| !self.garbage.contains(&slots.name))
        {
            slots.write(files);
        }
        Ok(())
    }
}

/// How far a checkpoint has come.
#[derive(Default)]
enum Stage {
    #[default]
    None,
    /// Its writes wait for the next flush.
    Queued(Box<Checkpoint>),
    Flushing(Box<Checkpoint>),
    Ready(Box<Checkpoint>),
    Syncing,
}

#[derive(Default)]
pub struct Writer {
    next: Flush,
    is_flushing: bool,
    /// The next flush should go even if it is empty, to measure the volume.
    is_due: bool,
    /// A write found no space. Only a removal or the next tick tries again.
    is_stalled: bool,
    /// The segments that were queued for writing since the last checkpoint began.
    unsynced: BTreeSet<SegmentName>,
    checkpoint: Stage,
    space: Space,
    /// The bytes that `space` does not count yet.
    owed: u64,
    /// The bytes appended since the last flush was issued.
    spent: u64,
}

impl Writer {
    pub fn new(space: Space) -> Self {
        Self {
            space,
            ..Self::default()
        }
    }

    pub fn space(&self) -> Space {
        self.space
    }

    /// What will be free once all that was appended is written.
    pub fn room(&self) -> u64 {
        if self.is_stalled {
            return 0;
        }
        self.space.free.saturating_sub(self.owed)
    }

    pub fn spend(&mut self, bytes: usize) {
        self.owed += bytes as u64;
        self.spent += bytes as u64;
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Asks for a flush, which measures the volume and retries what found no space.
    pub fn wake(&mut self) {
        self.is_due = true;
    }

    /// Its batches must be durable in the journal.
    pub fn queue(&mut self, id: LogId, extent: Extent) {
        self.unsynced.insert(extent.name);
        self.next.extents.push((id, extent));
        self.is_due |= !self.is_stalled;
    }

    pub fn repair(&mut self, slots: Slots) {
        if !self.is_stalled {
            self.next.repairs.push(slots);
            self.is_due = true;
        }
    }

    /// The journal must durably say that they are gone, or never have mentioned them.
    pub fn remove(&mut self, garbage: impl IntoIterator<Item = SegmentName>) {
        for name in garbage {
            self.unsynced.remove(&name);
            self.next.garbage.insert(name);
            self.is_due = true;
        }
    }

    pub fn has_checkpoint(&self) -> bool {
        !matches!(self.checkpoint, Stage::None)
    }

    pub fn begin_checkpoint(&mut self, snapshot: Snapshot) {
        for (id, extent) in snapshot.extents {
            self.queue(id, extent);
        }
        self.checkpoint = Stage::Queued(Box::new(Checkpoint {
            manifest: snapshot.manifest,
            unsynced: mem::take(&mut self.unsynced),
        }));
        self.is_due = true;
    }

    pub fn next_checkpoint(&mut self) -> Option<Work> {
        match mem::replace(&mut self.checkpoint, Stage::Syncing) {
            Stage::Ready(checkpoint) => Some(Work::Checkpoint(checkpoint)),
            stage => {
                self.checkpoint = stage;
                None
            }
        }
    }

    pub fn checkpoint_done(
        &mut self,
        checkpoint: Box<Checkpoint>,
        outcome: Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.checkpoint = match outcome {
            Ok(()) => Stage::None,
            Err(error) => {
                self.stall(error)?;
                Stage::Queued(checkpoint)
            }
        };
        Ok(())
    }

    /// Waits out a shortage. Any other error is returned.
    pub fn stall(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !error.is_shortage() {
            return Err(error);
        }
        if !mem::replace(&mut self.is_stalled, true) {
            tracing::warn!(%error, "appends are refused until the disk takes writes again");
        }
        Ok(())
    }
}

impl Store {
    pub(super) fn next_flush(&mut self) -> Option<Work> {
        let writer = &mut self.writer;
        let needs_measure = writer.spent > self.config.min_free_bytes / 2;
        if writer.is_flushing || !(writer.is_due || needs_measure) {
            return None;
        }
        (writer.is_flushing, writer.is_due, writer.spent) = (true, false, 0);
        writer.checkpoint = match mem::take(&mut writer.checkpoint) {
            Stage::Queued(checkpoint) => Stage::Flushing(checkpoint),
            stage => stage,
        };
        Some(Work::Flush(Box::new(Flush {
            min_free: self.config.min_free_bytes,
            owed: self.cache.unissued_bytes() as u64,
            ..mem::take(&mut writer.next)
        })))
    }

    pub(super) fn flush_done(
        &mut self,
        mut flush: Flush,
        outcome: Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        for (id, _) in flush.extents.drain(..flush.finished) {
            if let Some(log) = self.catalog.logs.get_mut(&id) {
                log.tail.extent_done();
            }
        }
        let writer = &mut self.writer;
        (writer.is_flushing, writer.space) = (false, flush.space);
        writer.owed = flush.owed + writer.spent;
        match outcome {
            Ok(()) => writer.is_stalled = false,
            Err(error) => {
                writer.stall(error)?;
                writer.next.extents.splice(..0, flush.extents);
                writer.next.garbage.append(&mut flush.garbage);
            }
        }
        writer.checkpoint = match mem::take(&mut writer.checkpoint) {
            Stage::Flushing(checkpoint) if writer.is_stalled => Stage::Queued(checkpoint),
            Stage::Flushing(checkpoint) => Stage::Ready(checkpoint),
            stage => stage,
        };
        // What was queued during a stall did not ask for a flush of its own.
        let is_waiting =
            !writer.next.extents.is_empty() || matches!(writer.checkpoint, Stage::Queued(_));
        writer.is_due |= is_waiting && !writer.is_stalled;
        self.trim_tails();
        Ok(())
    }
}
