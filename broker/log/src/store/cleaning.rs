//! Choosing logs to compact, and taking each through its pass, one job at a time.

use std::collections::{BTreeSet, VecDeque};

use ottla_wire::{Now, Offset};

use super::{Reload, Store};
use crate::cleaner::{AbortedRanges, Filter, KeyMap, Pass};
use crate::config::Compaction;
use crate::error::StoreError;
use crate::files::{Files, SegmentName};
use crate::format::{Change, Swap};
use crate::job::Work;
use crate::log::{Log, LogId};
use crate::segment::{Segment, View};

/// The long jobs, of which one is out at a time.
#[derive(Default)]
pub struct Cleaner {
    pub is_busy: bool,
    /// The logs whose producers have to be read back.
    pub loading: BTreeSet<LogId>,
    pub reload: Option<Reload>,
    /// The logs that were due when last looked at.
    due: VecDeque<LogId>,
    progress: Option<Progress>,
}

struct Progress {
    id: LogId,
    /// The log's count when the pass began.
    cuts: u64,
    pass: Pass,
    /// The segments up to this offset have been rewritten.
    done: Offset,
}

enum Step {
    Survey(Offset, AbortedRanges),
    /// With the new segment, once it is written.
    Rewrite(SegmentName, Box<Filter>, Option<Segment>),
}

/// The job that does one step of a pass.
pub struct Cleaning {
    progress: Progress,
    views: Vec<View>,
    step: Step,
}

impl Cleaning {
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        let pass = &mut self.progress.pass;
        match &mut self.step {
            Step::Survey(from, aborted) => pass.survey(files, &self.views, *from, aborted)?,
            Step::Rewrite(name, filter, output) => {
                *output = Some(pass.rewrite(files, &self.views, *name, filter)?);
            }
        }
        Ok(())
    }
}

impl Store {
    pub(super) fn choose_logs_to_clean(&mut self, now: Now) {
        let logs = self.catalog.logs.iter();
        let mut compacted: Vec<_> = logs
            .filter_map(|(id, log)| Some((*id, log.config.compaction?)))
            .collect();
        compacted.sort_unstable_by_key(|(id, _)| *id);
        // A queue that is still being worked through stays, so that every log gets its turn.
        let may_queue = self.cleaner.due.is_empty();
        for (id, rules) in compacted {
            let last = self.log(id).segments.last();
            if last.is_some_and(|last| !last.is_sealed && is_overdue(last, &rules, now)) {
                self.change(id, Change::Seal(()));
            }
            if may_queue && due_until(self.log(id), now).is_some() {
                self.cleaner.due.push_back(id);
            }
        }
    }

    pub(super) fn next_cleaning(&mut self, now: Now) -> Option<Work> {
        while !self.cleaner.is_busy && !self.is_closing {
            let cleaning = match self.cleaner.progress.take() {
                Some(progress) => self.plan_rewrite(progress, now),
                None => {
                    let id = self.cleaner.due.pop_front()?;
                    self.plan_survey(id, now)
                }
            };
            if let Some(cleaning) = cleaning {
                self.cleaner.is_busy = true;
                return Some(Work::Cleaning(Box::new(cleaning)));
            }
        }
        None
    }

    fn plan_survey(&self, id: LogId, now: Now) -> Option<Cleaning> {
        let log = self.catalog.logs.get(&id)?;
        let (from, until) = (log.marks.cleaned_to, due_until(log, now)?);
        let most_keys = usize::try_from(until - from).unwrap_or(0);
        let keys = KeyMap::new(self.catalog.salt, most_keys, self.config.cleaner_bytes);
        let dirty = log.segments_between(from, until);
        Some(Cleaning {
            progress: Progress {
                id,
                cuts: log.cuts,
                pass: Pass::new(keys, until),
                done: Offset::ZERO,
            },
            views: dirty.iter().map(|segment| log.view(segment)).collect(),
            step: Step::Survey(from, AbortedRanges::new(log, from..until)),
        })
    }

    /// `None` ends the pass.
    fn plan_rewrite(&mut self, progress: Progress, now: Now) -> Option<Cleaning> {
        let Progress { id, cuts, done, .. } = progress;
        let log = self.catalog.logs.get(&id).filter(|log| log.cuts == cuts)?;
        let rules = log.config.compaction?;
        let group = next_group(log, done, progress.pass.until);
        let (Some(first), Some(last)) = (group.first(), group.last()) else {
            if progress.pass.until > log.marks.cleaned_to {
                self.change(id, Change::Cleaned(progress.pass.until.0));
            }
            return None;
        };
        let size: u64 = group.iter().map(|segment| segment.size).sum();
        if self.writer.room() < size + self.config.min_free_bytes / 4 {
            return None;
        }
        let filter = Filter::new(
            now.unix_ms,
            rules.delete_retention_ms,
            log.removable_to(),
            AbortedRanges::new(log, first.base()..last.end),
            log.producers.as_ref()?.committed(),
        );
        let views = group.iter().map(|segment| log.view(segment)).collect();
        let mut name = first.name;
        name.file = self.catalog.take_file();
        Some(Cleaning {
            progress,
            views,
            step: Step::Rewrite(name, Box::new(filter), None),
        })
    }

    /// Only a failed sync is an error: any other fault just ends the pass.
    pub(super) fn cleaning_done(
        &mut self,
        cleaning: Cleaning,
        outcome: Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.cleaner.is_busy = false;
        let Cleaning {
            mut progress,
            views,
            step,
        } = cleaning;
        let id = progress.id;
        // Retention removes segments from the front, so if the first is there, all are.
        let is_current = self.catalog.logs.get(&id).is_some_and(|log| {
            let is_there = |view: &View| view.segment.end > log.start();
            log.cuts == progress.cuts && views.first().is_none_or(is_there)
        });
        match &outcome {
            Err(StoreError::Sync { .. }) => return outcome,
            Err(error) if is_current => self.report(id, error),
            _ => {}
        }
        match step {
            Step::Survey(..) if is_current && outcome.is_ok() => {}
            Step::Survey(..) => return Ok(()),
            // The horizon falls when a replica joins or loses its data.
            Step::Rewrite(_, filter, Some(segment))
                if is_current && filter.expired_to <= self.log(id).removable_to() =>
            {
                progress.done = segment.end;
                let swap = Swap {
                    segment: segment.stored(),
                    removed_aborts: filter.removed_aborts,
                };
                self.change(id, Change::Swap(Box::new(swap)));
            }
            Step::Rewrite(name, ..) => {
                self.writer.remove([name]);
                return Ok(());
            }
        }
        self.cleaner.progress = Some(progress);
        Ok(())
    }
}

fn is_overdue(segment: &Segment, rules: &Compaction, now: Now) -> bool {
    now.unix_ms.saturating_sub(segment.oldest_ms()) > rules.max_lag_ms
}

/// The end of the segments that may be compacted, if it is time to.
fn due_until(log: &Log, now: Now) -> Option<Offset> {
    let rules = log.config.compaction.filter(|_| log.corrupt_at.is_none())?;
    // A record after a backup's cut must not replace one before it.
    let cut = log.pin.as_ref().map_or(log.end(), |pin| pin.end);
    let stable = log.last_stable().min(cut);
    let may_clean = |segment: &&Segment| {
        let age = now.unix_ms.saturating_sub(segment.newest_ms());
        segment.is_sealed && segment.end <= stable && age.max(0) >= rules.min_lag_ms
    };
    let (mut total, mut dirty, mut is_urgent, mut until) = (0, 0, false, None);
    for segment in log.segments.iter().take_while(may_clean) {
        total += segment.size;
        if segment.end > log.marks.cleaned_to {
            dirty += segment.size;
            is_urgent |= is_overdue(segment, &rules, now);
        }
        is_urgent |= segment.removal.is_some_and(|removal| {
            removal.unix_ms <= now.unix_ms && removal.end <= log.removable_to()
        });
        until = Some(segment.end);
    }
    let is_dirty = dirty > 0 && dirty as f64 >= total as f64 * rules.min_dirty_ratio;
    until.filter(|_| is_dirty || is_urgent)
}

/// The next segments of a pass that are small enough to become one.
fn next_group(log: &Log, done: Offset, until: Offset) -> &[Segment] {
    let left = log.segments_between(done, until);
    let mut size = 0;
    let fits = |segment: &&Segment| {
        size += segment.size;
        size <= log.config.segment_bytes
    };
    &left[..left.iter().take_while(fits).count().max(1).min(left.len())]
}
