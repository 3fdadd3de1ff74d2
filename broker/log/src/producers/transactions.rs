//! Which of a log's transactions are undecided, and which were aborted.

use std::collections::BTreeMap;

use ottla_wire::fetch::Aborted;
use ottla_wire::{Offset, ProducerId};

use crate::format::{self, Abort};

#[derive(Clone, Debug, Default)]
pub struct Transactions {
    /// By first offset, with the offset of the marker if there is one. A transaction stays until
    /// its marker is committed: before that, a new leader could still end it the other way.
    unstable: BTreeMap<Offset, Option<Offset>>,
    /// In the order of their markers.
    aborted: Vec<Abort>,
}

impl Transactions {
    pub fn first_unstable(&self) -> Option<Offset> {
        self.unstable.first_key_value().map(|(first, _)| *first)
    }

    pub fn open(&mut self, first: Offset) {
        self.unstable.insert(first, None);
    }

    pub fn end(&mut self, producer: ProducerId, first: Offset, marker: Offset, is_abort: bool) {
        self.unstable.insert(first, Some(marker));
        if is_abort {
            self.aborted.push(Abort {
                producer: producer.0,
                first: first.0,
                marker: marker.0,
                stable: self.first_unstable().unwrap_or(first).0,
            });
        }
    }

    pub fn settle(&mut self, committed: Offset) {
        while let Some(oldest) = self.unstable.first_entry()
            && oldest.get().is_some_and(|marker| marker < committed)
        {
            oldest.remove();
        }
    }

    /// The caller reopens the transactions whose markers this cuts.
    pub fn truncate(&mut self, end: Offset) {
        self.unstable.split_off(&end);
        self.aborted.truncate(self.count_before(end));
    }

    pub fn forget_before(&mut self, start: Offset) {
        self.aborted.drain(..self.count_before(start));
    }

    /// An entry without its marker would make readers drop all that its producer writes later.
    pub fn forget_markers(&mut self, sorted: &[i64]) {
        self.aborted
            .retain(|abort| sorted.binary_search(&abort.marker).is_err());
    }

    fn count_before(&self, offset: Offset) -> usize {
        self.aborted
            .partition_point(|abort| abort.marker < offset.0)
    }

    /// The aborted transactions that overlap `from..until`.
    pub fn overlapping(&self, from: Offset, until: Offset) -> impl Iterator<Item = &Abort> {
        self.aborted[self.count_before(from)..]
            .iter()
            .take_while(move |abort| abort.stable < until.0)
            .filter(move |abort| abort.first < until.0)
    }

    pub fn restore(stored: &format::Producers) -> Self {
        let restore = |entry: &format::Unstable| (Offset(entry.first), entry.marker.map(Offset));
        Self {
            unstable: stored.unstable.iter().map(restore).collect(),
            aborted: stored.aborted.clone(),
        }
    }

    /// Fills in its own fields.
    pub fn stored(&self) -> format::Producers {
        let store = |(first, marker): (&Offset, &Option<Offset>)| format::Unstable {
            first: first.0,
            marker: marker.map(|offset| offset.0),
        };
        format::Producers {
            unstable: self.unstable.iter().map(store).collect(),
            aborted: self.aborted.clone(),
            ..format::Producers::default()
        }
    }
}

impl From<&Abort> for Aborted {
    fn from(abort: &Abort) -> Self {
        Self {
            producer: ProducerId(abort.producer),
            first: Offset(abort.first),
        }
    }
}
