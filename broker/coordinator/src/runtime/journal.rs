//! One shard's log as its leader sees it: what is written, what is committed, and who waits.

use std::collections::VecDeque;

use bytes::BytesMut;
use ottla_wire::{BatchBuilder, Compression, LeaderEpoch, Moment, Offset};

use super::Recipient;
use crate::message::Outcome;

pub(super) struct Waiter {
    pub until: Offset,
    pub deadline: Moment,
    pub recipient: Recipient,
    /// What another coordinator is told, if it is not plain success.
    pub outcome: Option<Outcome>,
}

pub(super) struct Journal {
    pub epoch: LeaderEpoch,
    pub is_loaded: bool,
    /// The end of the log once all is appended. Nothing else writes to it, so this is exact.
    pub written: Offset,
    pub committed: Offset,
    /// The records of this turn, which go to the log as one batch.
    open: Option<BatchBuilder>,
    /// In the order of both their offsets and their deadlines.
    pub waiters: VecDeque<Waiter>,
}

impl Journal {
    pub fn new(epoch: LeaderEpoch) -> Self {
        Self {
            epoch,
            is_loaded: false,
            written: Offset::ZERO,
            committed: Offset::ZERO,
            open: None,
            waiters: VecDeque::new(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.committed >= self.written
    }

    pub fn open_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, BatchBuilder::size)
    }

    pub fn push(&mut self, unix_ms: i64, key: &[u8], value: Option<&[u8]>) {
        let open = self
            .open
            .get_or_insert_with(|| BatchBuilder::new(Compression::None));
        open.push(unix_ms, Some(key), value);
        self.written = self.written + 1;
    }

    pub fn seal(&mut self) -> Option<BytesMut> {
        self.open.take().map(BatchBuilder::finish)
    }
}
