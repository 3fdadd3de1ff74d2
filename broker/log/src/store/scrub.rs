//! Reading all that is stored, a little at a time, to find damage before a reader does.

use std::ops::Range;

use ottla_wire::{Now, Offset};

use super::Store;
use crate::error::StoreError;
use crate::files::{Files, Part};
use crate::job::Work;
use crate::log::LogId;
use crate::segment::{Scan, Slots, View};

/// What a job is counted as at least, so that many small segments are no burst of seeks.
const LEAST_BYTES: u64 = 64 << 10;
const MOST_BYTES: u64 = 8 << 20;

/// Counts since the store was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scrubbed {
    pub bytes: u64,
    pub passes: u64,
    /// Corrupt batches, whoever met them.
    pub faults: u64,
}

#[derive(Default)]
pub struct Scrubber {
    pub totals: Scrubbed,
    budget: u64,
    /// The logs that this pass has yet to finish, the current one last.
    left: Vec<LogId>,
    next: Option<Offset>,
}

/// The job that checks part of one segment.
pub struct Scrub {
    id: LogId,
    removals: u64,
    view: View,
    next: Offset,
    /// How much to read, and then how much was read.
    bytes: u64,
    repair: Option<Slots>,
}

impl Scrub {
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        let mut scan = Scan::new(files, &self.view);
        scan.skip_to_offset(self.next)?;
        let range = scan.position()..scan.position() + self.bytes;
        // Before, so that it is the disk that is checked. After, to leave the cache to readers.
        self.uncache(files, &range);
        let from = self.next;
        while self.next <= from || scan.position() < range.end {
            let Some(batch) = scan.next_batch()? else {
                self.next = self.view.segment.end;
                break;
            };
            self.next = self.next.max(batch.end_offset());
        }
        self.uncache(files, &range);
        self.bytes = scan.position() - range.start;
        self.repair = scan.into_repair();
        Ok(())
    }

    fn uncache(&self, files: &Files, range: &Range<u64>) {
        if let Ok(file) = files.existing(&self.view.segment.name, Part::Batches) {
            file.uncache(range.clone());
        }
    }
}

impl Store {
    /// Lets about `bytes` more be checked, in place of any earlier allowance. It stops at the end
    /// of a pass. Damage shows as [`Event::Corrupt`](super::Event::Corrupt).
    pub fn scrub(&mut self, bytes: u64, now: Now) -> Scrubbed {
        let scrubber = &mut self.scrubber;
        scrubber.budget = bytes;
        if bytes > 0 && scrubber.left.is_empty() {
            scrubber.left = self.catalog.ids();
            // A broker that restarts more often than a pass takes still gets to every log.
            let turn = now.unix_ms.unsigned_abs() as usize % scrubber.left.len().max(1);
            scrubber.left.rotate_left(turn);
            scrubber.totals.passes += u64::from(scrubber.left.is_empty());
        }
        scrubber.totals
    }

    pub(super) fn next_scrub(&mut self) -> Option<Work> {
        let scrubber = &mut self.scrubber;
        while scrubber.budget > 0 && !self.cleaner.is_busy && !self.is_closing {
            let id = *scrubber.left.last()?;
            if let Some(log) = self.catalog.logs.get(&id) {
                let next = scrubber.next.unwrap_or(log.start());
                if let Some(view) = log.cold_view(next, log.end()) {
                    self.cleaner.is_busy = true;
                    return Some(Work::Scrub(Box::new(Scrub {
                        id,
                        removals: log.removals,
                        view,
                        next,
                        bytes: scrubber.budget.min(MOST_BYTES),
                        repair: None,
                    })));
                }
            }
            scrubber.next = None;
            scrubber.left.pop();
            scrubber.totals.passes += u64::from(scrubber.left.is_empty());
        }
        None
    }

    pub(super) fn scrub_done(&mut self, scrub: Scrub, outcome: Result<(), StoreError>) {
        self.cleaner.is_busy = false;
        let scrubber = &mut self.scrubber;
        scrubber.budget = scrubber.budget.saturating_sub(scrub.bytes.max(LEAST_BYTES));
        let log = self.catalog.logs.get(&scrub.id);
        if log.is_none_or(|log| log.removals != scrub.removals) {
            return;
        }
        if let Err(error) = outcome {
            scrubber.next = Some(scrub.view.segment.end);
            return self.report(scrub.id, &error);
        }
        scrubber.next = Some(scrub.next);
        scrubber.totals.bytes += scrub.bytes;
        if let Some(slots) = scrub.repair {
            self.writer.repair(slots);
        }
    }
}
