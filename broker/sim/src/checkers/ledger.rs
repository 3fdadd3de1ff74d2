//! Every record that was sent, and what is known to be committed where.

use std::collections::BTreeMap;

use ottla_wire::{Offset, PartitionId};

use super::TransactionId;
use crate::agenda::TaskId;

/// Ids rise in the order of sending. Each record carries its own in a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId(pub u32);

/// A stream of records that must be kept in order and without repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    Idempotent(TaskId),
    Transaction(TransactionId),
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub partition: PartitionId,
    /// `None` if its producer is not idempotent.
    pub writer: Option<Writer>,
    pub key: u8,
    pub is_tombstone: bool,
}

impl Sent {
    pub fn transaction(&self) -> Option<TransactionId> {
        match self.writer? {
            Writer::Transaction(id) => Some(id),
            Writer::Idempotent(_) => None,
        }
    }
}

/// What an offset holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Record(RecordId),
    Marker {
        commit: bool,
    },
    /// A coordinator's record, by the checksum of its key and value.
    Internal(u32),
}

#[derive(Default)]
pub struct Ledger {
    sent: Vec<Sent>,
    committed: BTreeMap<(PartitionId, Offset), Content>,
}

impl Ledger {
    pub fn send(&mut self, record: Sent) -> RecordId {
        self.sent.push(record);
        RecordId(self.sent.len() as u32 - 1)
    }

    pub fn sent(&self, id: RecordId) -> &Sent {
        &self.sent[id.0 as usize]
    }

    pub fn record(&self, content: Content) -> Option<&Sent> {
        match content {
            Content::Record(id) => Some(self.sent(id)),
            _ => None,
        }
    }

    pub(super) fn insert(&mut self, partition: PartitionId, offset: Offset, content: Content) {
        self.committed.insert((partition, offset), content);
    }

    pub fn get(&self, partition: PartitionId, offset: Offset) -> Option<Content> {
        self.committed.get(&(partition, offset)).copied()
    }

    /// What is known of a partition, in order of offset.
    pub fn of(&self, partition: PartitionId) -> impl Iterator<Item = (Offset, Content)> {
        let all = (partition, Offset::ZERO)..(partition, Offset(i64::MAX));
        self.committed
            .range(all)
            .map(|((_, offset), content)| (*offset, *content))
    }

    pub fn len(&self) -> u64 {
        self.committed.len() as u64
    }
}
