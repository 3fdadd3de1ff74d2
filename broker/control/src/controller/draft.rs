//! The image as it will be once all that has been decided is committed.

use std::time::Duration;

use bytes::Bytes;
use ottla_metadata::codec::Encoded;
use ottla_metadata::{Image, MetadataIndex, Partition, Record, Topic, election};
use ottla_wire::{Moment, PartitionId, TopicId};

use super::change_log::{Cause, ChangeLog};
use crate::ledger::{Decided, Entry, Ledger};

/// When an entry is proposed again. If both copies commit, the second changes nothing.
const REPROPOSE: Duration = Duration::from_secs(2);

/// One entry is in flight at a time, and all that is decided meanwhile makes the next.
pub(super) struct Draft {
    image: Image,
    term: u64,
    committed: MetadataIndex,
    in_flight: Option<(Bytes, Moment)>,
    records: Vec<Record>,
    decided: Vec<Decided>,
    /// The entry with the latest change to the nodes or their layout.
    nodes_changed: MetadataIndex,
    log: ChangeLog,
}

impl Draft {
    pub fn new(ledger: &Ledger) -> Self {
        Self {
            image: ledger.image.clone(),
            term: ledger.term,
            committed: ledger.index,
            in_flight: None,
            records: Vec::new(),
            decided: Vec::new(),
            nodes_changed: ledger.index,
            log: ChangeLog::default(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn committed(&self) -> MetadataIndex {
        self.committed
    }

    /// The index at which the committed image will be this one.
    pub fn index(&self) -> MetadataIndex {
        let ahead = u64::from(self.in_flight.is_some()) + u64::from(!self.records.is_empty());
        MetadataIndex(self.committed.0 + ahead)
    }

    /// Whether a change to the nodes or their layout is not committed yet.
    pub fn has_changed_nodes(&self) -> bool {
        self.nodes_changed > self.committed
    }

    /// The records that wait for the next entry.
    pub fn pending(&self) -> &[Record] {
        &self.records
    }

    pub fn write(&mut self, record: Record) {
        let is_about_nodes = matches!(
            record,
            Record::Broker(_) | Record::Layout(_) | Record::Lease(..)
        );
        self.image.apply(&record);
        self.records.push(record);
        if is_about_nodes {
            self.nodes_changed = self.index();
        }
    }

    pub fn change(&mut self, cause: Cause, id: PartitionId, next: Partition) {
        if let (Some(topic), Some(before)) = (self.image.topic(id.topic), self.image.partition(id))
        {
            self.log.note(cause, &topic.name, id.index, before, &next);
        }
        self.write(Record::Partition(id, next));
    }

    /// Applies a rule to every partition.
    pub fn sweep(
        &mut self,
        cause: Cause,
        mut rule: impl FnMut(&Image, &Topic, &Partition) -> Option<Partition>,
    ) {
        let changes: Vec<_> = (self.image.partitions())
            .filter_map(|(id, topic, state)| Some((id, rule(&self.image, topic, state)?)))
            .collect();
        for (id, next) in changes {
            self.change(cause, id, next);
        }
    }

    pub fn settle_topic(&mut self, cause: Cause, id: TopicId) {
        let Some(topic) = self.image.topic(id) else {
            return;
        };
        let changes: Vec<_> = (topic.iter())
            .filter_map(|(id, state)| Some((id, election::settle(&self.image, topic, state)?)))
            .collect();
        for (id, next) in changes {
            self.change(cause, id, next);
        }
    }

    /// Puts a reply in the same entry as the records that its call has just written.
    pub fn attach(&mut self, decided: Decided) {
        self.decided.push(decided);
    }

    pub fn poll_entry(&mut self, now: Moment) -> Option<Bytes> {
        if let Some((entry, proposed)) = &mut self.in_flight {
            let is_due = now - *proposed >= REPROPOSE;
            if is_due {
                *proposed = now;
            }
            return is_due.then(|| entry.clone());
        }
        if self.records.is_empty() {
            return None;
        }
        let entry = Entry::Change {
            term: self.term,
            base: self.committed,
            records: std::mem::take(&mut self.records),
            decided: std::mem::take(&mut self.decided),
        };
        let entry = entry.encode();
        self.in_flight = Some((entry.clone(), now));
        Some(entry)
    }

    /// Only our own entry can apply within our term, so this is the one in flight.
    pub fn handle_committed(&mut self, index: MetadataIndex) {
        (self.committed, self.in_flight) = (index, None);
    }

    pub fn handle_tick(&mut self) {
        self.log.summarize();
    }
}
