//! One producer's place in one log, and the rules for what it may write next.

use ottla_wire::{BatchHeader, Marker, Offset, ProducerId};

use super::Origin;
use crate::error::AppendError;
use crate::format::{self, Sent};

/// A producer has at most this many batches in flight, so only these can be retried.
const REMEMBERED: usize = 5;

/// What a log knows of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    /// -1 if it has sent no batch in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// The first offset of its open transaction.
    pub transaction_start: Option<Offset>,
}

#[derive(Clone, Copy, Debug)]
pub struct Producer {
    pub epoch: i16,
    coordinator_epoch: i32,
    last_timestamp: i64,
    /// By the broker's clock, so that a producer of old timestamps does not expire early.
    pub seen_ms: i64,
    pub transaction_start: Option<Offset>,
    /// Newest first.
    recent: [Sent; REMEMBERED],
    recent_len: u8,
}

impl Producer {
    pub fn new(epoch: i16) -> Self {
        Self {
            epoch,
            coordinator_epoch: -1,
            last_timestamp: -1,
            seen_ms: 0,
            transaction_start: None,
            recent: Default::default(),
            recent_len: 0,
        }
    }

    fn recent(&self) -> &[Sent] {
        &self.recent[..self.recent_len.into()]
    }

    /// Whether a new replica needs `batch` to know the producer's epoch, or to recognise a retry.
    pub fn is_known_by(&self, batch: &BatchHeader) -> bool {
        match self.recent() {
            [] => batch.is_control() && batch.producer_epoch() == self.epoch,
            // Nothing is retried once its transaction has ended.
            [last, ..] if batch.is_transactional() => last.end == batch.end_offset().0,
            recent => recent.iter().any(|sent| sent.end == batch.end_offset().0),
        }
    }

    /// What it owes to the batches before `start`, if anything. Applying the rest to that gives
    /// the producer as it is.
    pub fn before(mut self, start: Offset) -> Option<Self> {
        let later = self.recent().partition_point(|sent| sent.end > start.0);
        self.recent.copy_within(later.., 0);
        self.recent_len -= later as u8;
        self.transaction_start = self.transaction_start.filter(|first| *first < start);
        (self.recent_len > 0 || self.transaction_start.is_some()).then_some(self)
    }

    fn last_sequence(&self) -> i32 {
        self.recent().first().map_or(-1, |sent| sent.last_sequence)
    }

    fn next_sequence(&self) -> i32 {
        self.last_sequence().wrapping_add(1) & i32::MAX
    }

    /// The batch that `header` repeats. The next sequence is never a retry, even if it was used
    /// before by a producer that started again after its leader had forgotten it.
    pub fn original_of(&self, header: &BatchHeader) -> Option<Sent> {
        let sequences = (header.base_sequence(), header.last_sequence());
        let is_same = |sent: &Sent| (sent.first_sequence, sent.last_sequence) == sequences;
        let original = self.recent().iter().copied().find(is_same);
        original.filter(|_| {
            header.producer_epoch() == self.epoch && sequences.0 != self.next_sequence()
        })
    }

    pub fn check_batch(
        &self,
        id: ProducerId,
        header: &BatchHeader,
        origin: Origin,
    ) -> Result<(), AppendError> {
        let epoch = header.producer_epoch();
        if epoch < self.epoch {
            return Err(self.fenced(id, epoch));
        }
        if origin.is_client() {
            let is_new_epoch = epoch > self.epoch;
            expect_sequence(
                id,
                header,
                if is_new_epoch {
                    0
                } else {
                    self.next_sequence()
                },
            )?;
        }
        if self.transaction_start.is_some() && !header.is_transactional() {
            return Err(AppendError::OutsideTransaction(id));
        }
        Ok(())
    }

    pub fn check_marker(
        &self,
        id: ProducerId,
        epoch: i16,
        marker: Marker,
        origin: Origin,
    ) -> Result<(), AppendError> {
        // Version 2 raises the epoch with every marker, so one that doesn't is left over from an
        // earlier transaction. With none open it is an honest retry, and can do no harm.
        let must_rise = origin == Origin::CoordinatorV2
            && self.transaction_start.is_some()
            && self.epoch < i16::MAX;
        if epoch < self.epoch || (epoch == self.epoch && must_rise) {
            return Err(self.fenced(id, epoch));
        }
        if marker.coordinator_epoch < self.coordinator_epoch {
            return Err(AppendError::CoordinatorEpoch {
                epoch: marker.coordinator_epoch,
                current: self.coordinator_epoch,
            });
        }
        Ok(())
    }

    fn fenced(&self, producer: ProducerId, epoch: i16) -> AppendError {
        AppendError::ProducerEpoch {
            producer,
            epoch,
            current: self.epoch,
        }
    }

    pub fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>, unix_ms: i64) {
        if header.producer_epoch() != self.epoch {
            (self.epoch, self.recent_len) = (header.producer_epoch(), 0);
        }
        (self.last_timestamp, self.seen_ms) = (header.max_timestamp(), unix_ms);
        if header.is_control() {
            // One that compaction has emptied has lost its coordinator's epoch, not its meaning.
            self.transaction_start = None;
            self.coordinator_epoch = marker.map_or(self.coordinator_epoch, |m| m.coordinator_epoch);
            return;
        }
        if header.is_transactional() {
            self.transaction_start.get_or_insert(header.base_offset());
        }
        self.remember(Sent {
            first_sequence: header.base_sequence(),
            last_sequence: header.last_sequence(),
            base: header.base_offset().0,
            end: header.end_offset().0,
            timestamp: header.max_timestamp(),
        });
    }

    fn remember(&mut self, sent: Sent) {
        self.recent.copy_within(..REMEMBERED - 1, 1);
        self.recent[0] = sent;
        self.recent_len = (self.recent_len + 1).min(REMEMBERED as u8);
    }

    pub fn info(&self, id: ProducerId) -> ProducerInfo {
        ProducerInfo {
            id,
            epoch: self.epoch,
            last_sequence: self.last_sequence(),
            last_timestamp: self.last_timestamp,
            coordinator_epoch: self.coordinator_epoch,
            transaction_start: self.transaction_start,
        }
    }

    pub fn restore(stored: &format::Producer) -> Self {
        let mut producer = Self {
            coordinator_epoch: stored.coordinator_epoch,
            last_timestamp: stored.last_timestamp,
            seen_ms: stored.seen_ms,
            transaction_start: stored.transaction_start.map(Offset),
            ..Self::new(stored.epoch as i16)
        };
        for sent in &stored.recent {
            producer.remember(*sent);
        }
        producer
    }

    pub fn stored(&self) -> format::Producer {
        format::Producer {
            epoch: self.epoch.into(),
            coordinator_epoch: self.coordinator_epoch,
            last_timestamp: self.last_timestamp,
            seen_ms: self.seen_ms,
            transaction_start: self.transaction_start.map(|offset| offset.0),
            recent: self.recent().iter().rev().copied().collect(),
        }
    }
}

pub fn expect_sequence(
    producer: ProducerId,
    header: &BatchHeader,
    expected: i32,
) -> Result<(), AppendError> {
    match header.base_sequence() {
        sequence if sequence == expected => Ok(()),
        sequence => Err(AppendError::Sequence {
            producer,
            sequence,
            expected,
        }),
    }
}
