//! One partition's log, as far as it is known without reading the disk.

mod change;
mod epochs;
mod tail;

use std::ops::Range;

use ottla_wire::{LeaderEpoch, Offset, PartitionId, ProducerId};

use crate::config::LogConfig;
use crate::format;
use crate::producers::{Legacy, ProducerInfo, Producers};
use crate::segment::{Segment, View};
pub use epochs::Epochs;
pub use tail::{Cached, Tail};

/// Names a log in its store. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(pub(crate) u64);

/// The offsets that a round makes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    pub start: Offset,
    pub end: Offset,
    pub cleaned_to: Offset,
}

impl Marks {
    const ZERO: Self = Self {
        start: Offset::ZERO,
        end: Offset::ZERO,
        cleaned_to: Offset::ZERO,
    };

    fn lower_to(&mut self, offset: Offset) {
        for mark in [&mut self.start, &mut self.end, &mut self.cleaned_to] {
            *mark = offset.min(*mark);
        }
    }
}

/// One partition's log. The [`Store`](crate::Store) changes it.
#[derive(Debug)]
pub struct Log {
    partition: PartitionId,
    pub(crate) config: LogConfig,
    pub(crate) marks: Marks,
    /// What the round that is being written will have made durable.
    pub(crate) syncing: Marks,
    pub(crate) synced: Marks,
    pub(crate) committed: Offset,
    pub(crate) removal_horizon: Offset,
    /// The offsets that a backup has yet to copy.
    pub(crate) pin: Option<Range<Offset>>,
    /// In order, none of them wholly before the start.
    pub(crate) segments: Vec<Segment>,
    size: u64,
    pub(crate) epochs: Epochs,
    /// `None` while they are being read back from the segments.
    pub(crate) producers: Option<Producers>,
    /// Meanwhile, what they owe to the batches before the start.
    legacy: Option<Box<Legacy>>,
    pub(crate) tail: Tail,
    pub(crate) corrupt_at: Option<Offset>,
    /// Counts the times that batches were cut from the end.
    pub(crate) cuts: u64,
    /// Counts the times that batches were removed in any way, which outdates a [`View`].
    pub(crate) removals: u64,
    /// The bytes that it has gained in the open round, if it has changed in it at all.
    pub(crate) round_bytes: Option<usize>,
    pub(crate) has_unsaved_commit: bool,
}

impl Log {
    pub fn partition(&self) -> PartitionId {
        self.partition
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    pub fn start(&self) -> Offset {
        self.marks.start
    }

    /// No crash brings back a record below this offset.
    pub fn synced_start(&self) -> Offset {
        self.synced.start
    }

    pub fn end(&self) -> Offset {
        self.marks.end
    }

    /// No crash loses a record below this offset. After a reset it is zero until that is durable.
    pub fn synced_end(&self) -> Offset {
        self.synced.end
    }

    /// The high watermark. A crash can set it back by about a second.
    pub fn committed(&self) -> Offset {
        self.committed
    }

    /// Every transaction below this offset has ended, and its marker is committed.
    pub fn last_stable(&self) -> Offset {
        let unstable = match &self.producers {
            Some(producers) => producers.transactions.first_unstable(),
            None => Some(self.start()),
        };
        unstable.map_or(self.committed, |first| {
            first.clamp(self.start(), self.committed)
        })
    }

    /// Compaction has durably dealt with every record below this offset.
    pub fn cleaned_to(&self) -> Offset {
        self.synced.cleaned_to
    }

    /// The bytes in its segments.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The epoch of the last batch, or [`LeaderEpoch::NONE`].
    pub fn last_epoch(&self) -> LeaderEpoch {
        self.epoch_at(self.end() + -1).unwrap_or(LeaderEpoch::NONE)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The highest known epoch up to `epoch`, and the offset at which it ends.
    ///
    /// An epoch before all known ones ends where they begin. One after them all has no answer.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end())
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerInfo> {
        self.producers.iter().flat_map(Producers::iter)
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.producers.as_ref()?.get(id)
    }

    /// What a replica that begins at this log's start has to be told of its producers.
    pub fn legacy(&self) -> Legacy {
        match &self.producers {
            Some(producers) => producers.legacy(self.start()),
            None => self.legacy.as_deref().cloned().unwrap_or_default(),
        }
    }

    /// Whether its producers are being read back, after a truncation of committed batches. Until
    /// then it lists none, refuses their batches, and its last stable offset is its start.
    pub fn is_loading(&self) -> bool {
        self.producers.is_none()
    }

    /// The first offset known to be unreadable. Truncating there clears it.
    pub fn corrupt_at(&self) -> Option<Offset> {
        self.corrupt_at
    }

    pub(crate) fn set_producers(&mut self, producers: Producers) {
        (self.producers, self.legacy) = (Some(producers), None);
    }

    /// The start, or the base of the segment that holds it.
    pub(crate) fn stored_from(&self) -> Offset {
        let first = self.segments.first();
        first.map_or(self.start(), |first| first.base().min(self.start()))
    }

    pub(crate) fn producer_count(&self) -> usize {
        self.producers.as_ref().map_or(0, Producers::len)
    }

    /// The segments that end after `offset`.
    pub(crate) fn segments_after(&self, offset: Offset) -> &[Segment] {
        &self.segments[self
            .segments
            .partition_point(|segment| segment.end <= offset)..]
    }

    /// The segments with any offset in `from..until`.
    pub(crate) fn segments_between(&self, from: Offset, until: Offset) -> &[Segment] {
        let later = self.segments_after(from);
        &later[..later.partition_point(|segment| segment.base() < until)]
    }

    /// What a read of `from..until` needs of its first segment, unless the tail can answer it.
    pub(crate) fn cold_view(&self, from: Offset, until: Offset) -> Option<View> {
        if self.tail.covers(from) || from >= until {
            return None;
        }
        let mut view = self.written_view(self.segments_between(from, until).first()?);
        view.segment.end = view.segment.end.min(self.tail.floor());
        (view.written > 0).then_some(view)
    }

    /// Tombstones and markers may go if their batch ends at or below this offset.
    pub(crate) fn removable_to(&self) -> Offset {
        let pinned = self.pin.as_ref().map(|pin| pin.start);
        self.removal_horizon
            .min(pinned.unwrap_or(self.removal_horizon))
    }

    /// The part of `segment` that is no longer in the tail.
    fn written_view(&self, segment: &Segment) -> View {
        let first_cached = self.tail.within(segment).next();
        View {
            segment: *segment,
            written: first_cached.map_or(segment.size, |cached| cached.place.position),
            cached: Vec::new(),
            epochs: self.epochs.clone(),
        }
    }

    pub(crate) fn view(&self, segment: &Segment) -> View {
        View {
            cached: self
                .tail
                .within(segment)
                .map(|cached| cached.batch.clone())
                .collect(),
            ..self.written_view(segment)
        }
    }

    pub(crate) fn restore(stored: &format::Log) -> Self {
        let partition = stored.partition.into();
        let restore = |segment| Segment::restore(partition, segment);
        let marks = Marks {
            start: Offset(stored.start),
            end: Offset(stored.end),
            cleaned_to: Offset(stored.cleaned_to),
        };
        Self {
            partition,
            config: LogConfig::default(),
            marks,
            syncing: marks,
            synced: marks,
            committed: Offset(stored.committed),
            removal_horizon: Offset::ZERO,
            pin: None,
            segments: stored.segments.iter().map(restore).collect(),
            size: stored.segments.iter().map(|segment| segment.size).sum(),
            epochs: Epochs::restore(&stored.epochs),
            producers: stored.producers.as_ref().map(Producers::restore),
            legacy: stored.legacy.clone().map(Legacy).map(Box::new),
            tail: Tail::new(marks.end),
            corrupt_at: None,
            cuts: 0,
            removals: 0,
            round_bytes: None,
            has_unsaved_commit: false,
        }
    }

    pub(crate) fn stored(&self, id: LogId) -> format::Log {
        format::Log {
            id: id.0,
            partition: self.partition.into(),
            start: self.start().0,
            end: self.end().0,
            committed: self.committed.0,
            cleaned_to: self.marks.cleaned_to.0,
            segments: self.segments.iter().map(Segment::stored).collect(),
            epochs: self.epochs.stored(),
            producers: self.producers.as_ref().map(Producers::stored),
            legacy: self.legacy.as_ref().map(|legacy| legacy.0.clone()),
        }
    }
}
