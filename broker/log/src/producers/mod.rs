//! The idempotent and transactional producers of one log.
//!
//! Their state follows from the batches alone, so every replica has the same. One that starts after
//! some batches were deleted inherits what those had told the others: a [`Legacy`].

mod legacy;
mod producer;
mod transactions;

use std::collections::{BTreeMap, VecDeque};

use ottla_wire::{Batch, BatchHeader, Marker, Offset, ProducerId};

use crate::error::AppendError;
use crate::format::{self, Sent};
pub use legacy::Legacy;
pub use producer::Producer;
pub use producer::ProducerInfo;
use transactions::Transactions;

/// Producers that wait for acknowledgements never have this many batches uncommitted.
const UNDO_LIMIT: usize = 4096;

/// Who a leader's batch comes from, which decides how it is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// A client in a transaction of version 2.
    ClientV2,
    /// Its records have no sequences, and its markers may keep the producer's epoch.
    Coordinator,
    /// A marker of version 2, which must raise the epoch to end a transaction.
    CoordinatorV2,
}

impl Origin {
    pub(crate) fn is_client(self) -> bool {
        matches!(self, Self::Client | Self::ClientV2)
    }
}

/// What a producer was before the batch at `base`.
#[derive(Clone, Debug)]
struct Undo {
    base: Offset,
    id: ProducerId,
    before: Option<Producer>,
}

#[derive(Clone, Debug, Default)]
pub struct Producers {
    /// Boxed, because a node of the tree has room for eleven and most logs have one.
    current: BTreeMap<ProducerId, Box<Producer>>,
    /// One for each uncommitted batch, so that a truncation needs no disk.
    undo: VecDeque<Undo>,
    /// The lowest offset that `undo` can return to.
    undo_floor: i64,
    pub transactions: Transactions,
}

impl Producers {
    pub fn len(&self) -> usize {
        self.current.len()
    }

    pub fn get(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.current.get(&id).map(|producer| producer.info(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = ProducerInfo> {
        self.current.iter().map(|(id, producer)| producer.info(*id))
    }

    /// The producers without what uncommitted batches did to them, since those may yet be cut.
    pub fn committed(&self) -> BTreeMap<ProducerId, Producer> {
        let current = self.current.iter().map(|(id, known)| (*id, **known));
        let mut committed = BTreeMap::from_iter(current);
        for undo in self.undo.iter().rev() {
            match undo.before {
                Some(before) => committed.insert(undo.id, before),
                None => committed.remove(&undo.id),
            };
        }
        committed
    }

    /// Whether a leader may append `batch` at `log_end`. A retry gives the batch that it repeats.
    pub fn check(
        &self,
        id: ProducerId,
        batch: &Batch<'_>,
        origin: Origin,
        log_end: Offset,
    ) -> Result<Option<Sent>, AppendError> {
        match (self.current.get(&id), batch.marker()) {
            (Some(known), Some(marker)) => {
                known.check_marker(id, batch.producer_epoch(), marker, origin)?;
            }
            (Some(known), None) => match known.original_of(batch) {
                Some(original) if origin.is_client() => return Ok(Some(original)),
                _ => known.check_batch(id, batch, origin)?,
            },
            // A producer may be unknown because it expired, and then any sequence goes. But in a
            // log that never held a batch, a later one has overtaken the first.
            (None, None) => {
                if origin == Origin::ClientV2 || (origin.is_client() && log_end == Offset::ZERO) {
                    producer::expect_sequence(id, batch, 0)?;
                }
            }
            (None, Some(_)) => {}
        }
        Ok(None)
    }

    pub fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>, unix_ms: i64) {
        let Some(id) = header.producer_id() else {
            return;
        };
        let (base, mut is_known) = (header.base_offset(), true);
        let producer = self.current.entry(id).or_insert_with(|| {
            is_known = false;
            Box::new(Producer::new(header.producer_epoch()))
        });
        let before = is_known.then_some(**producer);
        let was_open = producer.transaction_start;
        producer.apply(header, marker, unix_ms);
        match (was_open, producer.transaction_start) {
            (None, Some(first)) => self.transactions.open(first),
            (Some(first), None) => {
                let is_abort = marker.is_some_and(|marker| !marker.commit);
                self.transactions.end(id, first, base, is_abort);
            }
            _ => {}
        }
        if self.undo.len() >= UNDO_LIMIT {
            self.forget_undo();
        }
        self.undo.push_back(Undo { base, id, before });
    }

    pub fn settle(&mut self, committed: Offset) {
        while self.undo.front().is_some_and(|undo| undo.base < committed) {
            self.forget_undo();
        }
        self.transactions.settle(committed);
    }

    fn forget_undo(&mut self) {
        if let Some(undo) = self.undo.pop_front() {
            self.undo_floor = undo.base.0 + 1;
        }
    }

    /// Returns to the state at `end`. False if that is too far back, and the log must be read.
    pub fn truncate(&mut self, end: Offset) -> bool {
        if end.0 < self.undo_floor {
            return false;
        }
        while let Some(Undo { id, before, .. }) = self.undo.pop_back_if(|undo| undo.base >= end) {
            if let Some(first) = before.and_then(|before| before.transaction_start) {
                self.transactions.open(first);
            }
            match before {
                Some(before) => self.current.insert(id, Box::new(before)),
                None => self.current.remove(&id),
            };
        }
        self.transactions.truncate(end);
        true
    }

    /// Forgets those last seen before `unix_ms`, unless they have a transaction open.
    pub fn expire(&mut self, unix_ms: i64) {
        self.current
            .retain(|_, known| known.seen_ms >= unix_ms || known.transaction_start.is_some());
        self.undo.shrink_to_fit();
    }

    pub fn restore(stored: &format::Producers) -> Self {
        let current = stored.current.iter();
        let undo = stored.undo.iter().map(|undo| Undo {
            base: Offset(undo.base),
            id: ProducerId(undo.producer),
            before: undo.before.as_ref().map(Producer::restore),
        });
        Self {
            current: current
                .map(|(id, producer)| (ProducerId(*id), Box::new(Producer::restore(producer))))
                .collect(),
            undo: undo.collect(),
            undo_floor: stored.undo_floor,
            transactions: Transactions::restore(stored),
        }
    }

    pub fn stored(&self) -> format::Producers {
        let undo = self.undo.iter().map(|undo| format::Undo {
            base: undo.base.0,
            producer: undo.id.0,
            before: undo.before.as_ref().map(Producer::stored),
        });
        format::Producers {
            current: self
                .current
                .iter()
                .map(|(id, known)| (id.0, known.stored()))
                .collect(),
            undo: undo.collect(),
            undo_floor: self.undo_floor,
            ..self.transactions.stored()
        }
    }
}
