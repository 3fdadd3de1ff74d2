//! Reading a log's producers back from its batches.
//!
//! Only a truncation of committed batches needs it: after an unclean election, or to repair damage.

use ottla_wire::{Batch, Now, Offset};

use super::{Event, Store};
use crate::error::StoreError;
use crate::files::Files;
use crate::job::Work;
use crate::log::LogId;
use crate::producers::Producers;
use crate::segment::{Scan, View};

/// The job that carries a log's producers through one more segment.
pub struct Reload {
    id: LogId,
    /// The log's count when the first segment was read.
    removals: u64,
    producers: Producers,
    /// The producers reflect every batch before this offset.
    next: Offset,
    committed: Offset,
    unix_ms: i64,
    view: Option<View>,
}

impl Reload {
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        let Some(view) = self.view.take() else {
            return Ok(());
        };
        let mut scan = Scan::new(files, &view);
        scan.skip_to_offset(self.next)?;
        while let Some(batch) = scan.next_batch()? {
            files.check_running()?;
            self.apply(&batch);
        }
        self.next = view.segment.end;
        Ok(())
    }

    fn apply(&mut self, batch: &Batch<'_>) {
        if batch.end_offset() > self.next {
            self.producers.apply(batch, batch.marker(), self.unix_ms);
            self.producers
                .settle(self.committed.min(batch.end_offset()));
        }
    }
}

impl Store {
    pub(super) fn reload_if_needed(&mut self, id: LogId) {
        if self.log(id).is_loading() {
            self.cleaner.loading.insert(id);
        }
    }

    /// It shares its turn with compaction, and goes first.
    pub(super) fn next_reload(&mut self, now: Now) -> Option<Work> {
        while !self.cleaner.is_busy && !self.is_closing {
            let mut reload = match self.cleaner.reload.take() {
                Some(reload) => reload,
                None => self.begin_reload(now)?,
            };
            let id = reload.id;
            let Some(log) = self.catalog.logs.get(&id).filter(|log| log.is_loading()) else {
                continue;
            };
            if log.removals != reload.removals {
                self.cleaner.loading.insert(id);
                continue;
            }
            reload.committed = log.committed();
            let unread = log.segments_after(reload.next).first();
            if let Some(segment) = unread.filter(|_| !log.tail.covers(reload.next)) {
                reload.view = Some(log.view(segment));
                self.cleaner.is_busy = true;
                return Some(Work::Reload(Box::new(reload)));
            }
            let cached = log.tail.after(reload.next);
            for batch in cached.filter_map(|cached| Batch::parse(&cached.batch).ok()) {
                reload.apply(&batch);
            }
            reload.producers.transactions.forget_before(log.start());
            self.catalog
                .edit(id, |log| log.set_producers(reload.producers));
            self.events.push_back(Event::Loaded(id));
        }
        None
    }

    fn begin_reload(&mut self, now: Now) -> Option<Reload> {
        let id = self.cleaner.loading.pop_first()?;
        let log = self.catalog.logs.get(&id);
        let inherited = log.map(|log| log.legacy().producers(log.stored_from()));
        Some(Reload {
            id,
            removals: log.map_or(0, |log| log.removals),
            producers: inherited.unwrap_or_default(),
            next: Offset::ZERO,
            committed: Offset::ZERO,
            unix_ms: now.unix_ms,
            view: None,
        })
    }

    /// After an error, the next round of upkeep or a truncation starts it again.
    pub(super) fn reload_done(&mut self, reload: Reload, outcome: Result<(), StoreError>) {
        self.cleaner.is_busy = false;
        let log = self.catalog.logs.get(&reload.id);
        match outcome {
            Err(error) if log.is_some_and(|log| log.removals == reload.removals) => {
                self.report(reload.id, &error);
            }
            _ => self.cleaner.reload = Some(reload),
        }
    }
}
