//! Finding a record by its timestamp.

use std::cmp::Reverse;
use std::ops::Range;

use ottla_wire::{LeaderEpoch, Offset};

use crate::error::StoreError;
use crate::files::Files;
use crate::log::Log;
use crate::segment::{Scan, Slots, View};

/// Which record to find. Of those that qualify, it is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    AtOrAfter(i64),
    /// The one with the highest timestamp.
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: LeaderEpoch,
}

impl Found {
    fn rank(&self) -> (i64, Reverse<Offset>) {
        (self.timestamp, Reverse(self.offset))
    }
}

/// One search, with the segments that could hold its answer.
pub struct Search {
    seek: Seek,
    offsets: Range<Offset>,
    views: Vec<View>,
}

impl Search {
    /// `None` if no segment could.
    pub fn plan(log: &Log, seek: Seek, until: Offset) -> Option<Self> {
        let lowest = match seek {
            Seek::AtOrAfter(timestamp) => timestamp,
            Seek::Max => 0,
        };
        let segments = log.segments_between(log.start(), until).iter();
        let mut views: Vec<View> = segments
            .filter(|segment| segment.max_timestamp >= lowest)
            .map(|segment| log.view(segment))
            .collect();
        // Under load the highest timestamp is always beyond `until`.
        if let Some(View { segment, .. }) = views.last_mut()
            && let Some(beyond) = log.tail.after(until).next()
            && beyond.end <= segment.end
            && log.tail.covers(until)
        {
            segment.max_timestamp = beyond.place.earlier_timestamp;
        }
        (!views.is_empty() && log.start() < until).then_some(Self {
            seek,
            offsets: log.start()..until,
            views,
        })
    }

    pub fn run(
        &self,
        files: &Files,
        repairs: &mut Vec<Slots>,
    ) -> Result<Option<Found>, StoreError> {
        let Seek::AtOrAfter(timestamp) = self.seek else {
            return self.find_max(files, repairs);
        };
        let found = |view| self.find_in(files, view, timestamp, repairs).transpose();
        self.views.iter().find_map(found).transpose()
    }

    fn find_max(
        &self,
        files: &Files,
        repairs: &mut Vec<Slots>,
    ) -> Result<Option<Found>, StoreError> {
        let mut views: Vec<&View> = self.views.iter().collect();
        views.sort_by_key(|view| Reverse(view.segment.max_timestamp));
        let mut best: Option<Found> = None;
        for view in views {
            let (bound, base) = (view.segment.max_timestamp, view.segment.base());
            if best.is_some_and(|best| best.rank() > (bound, Reverse(base))) {
                break;
            }
            let found = match self.find_in(files, view, bound, repairs)? {
                // The record that set the bound is outside the range, or was cut.
                None => self.walk(&mut Scan::new(files, view), view, Seek::Max)?,
                found => found,
            };
            best = best.into_iter().chain(found).max_by_key(Found::rank);
        }
        Ok(best.filter(|best| best.timestamp >= 0))
    }

    fn find_in(
        &self,
        files: &Files,
        view: &View,
        timestamp: i64,
        repairs: &mut Vec<Slots>,
    ) -> Result<Option<Found>, StoreError> {
        let mut scan = Scan::new(files, view);
        scan.skip_to_time(timestamp, self.offsets.start)?;
        let found = self.walk(&mut scan, view, Seek::AtOrAfter(timestamp));
        repairs.extend(scan.into_repair());
        found
    }

    fn walk(
        &self,
        scan: &mut Scan<'_>,
        view: &View,
        seek: Seek,
    ) -> Result<Option<Found>, StoreError> {
        let mut best: Option<Found> = None;
        while let Some(batch) = scan.next_batch()?
            && batch.base_offset() < self.offsets.end
        {
            let qualifies = |timestamp: i64, best: Option<Found>| match seek {
                Seek::AtOrAfter(lowest) => timestamp >= lowest,
                Seek::Max => best.is_none_or(|best| timestamp > best.timestamp),
            };
            if !qualifies(batch.max_timestamp(), best) {
                continue;
            }
            let corrupt = |cause| view.corrupt(batch.base_offset(), cause);
            for record in &batch.records().map_err(corrupt)? {
                let record = record.map_err(corrupt)?;
                if self.offsets.contains(&record.offset) && qualifies(record.timestamp, best) {
                    best = Some(Found {
                        offset: record.offset,
                        timestamp: record.timestamp,
                        epoch: batch.leader_epoch(),
                    });
                    if seek != Seek::Max {
                        return Ok(best);
                    }
                }
            }
        }
        Ok(best)
    }
}
