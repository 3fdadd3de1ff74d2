//! The state of one transactional id, and the rules by which it changes.

use std::collections::BTreeSet;

use ottla_wire::{ErrorCode, PartitionId, ProducerId};

use crate::partitions::{self, TopicPartitions};

/// The last epoch that a producer is given. The one above is kept for the marker that fences it.
const LAST_EPOCH: i32 = i16::MAX as i32 - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Phase {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl Phase {
    /// Whether the outcome is decided and its markers are on their way.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    pub fn is_commit(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::CompleteCommit)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }
}

/// A producer id at one epoch.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Producer {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int32, tag = "2")]
    pub epoch: i32,
}

impl Producer {
    pub fn new(id: i64, epoch: i16) -> Self {
        Self {
            id,
            epoch: epoch.into(),
        }
    }

    /// The next epoch or, when the epochs have run out, the first of a `fresh` id.
    fn next(self, fresh: impl Fresh) -> Result<Self, ErrorCode> {
        if self.epoch >= LAST_EPOCH {
            return Ok(Self::new(fresh()?.0, 0));
        }
        Ok(Self {
            epoch: self.epoch + 1,
            ..self
        })
    }
}

/// A source of an unused producer id.
pub(crate) trait Fresh: FnOnce() -> Result<ProducerId, ErrorCode> {}
impl<F: FnOnce() -> Result<ProducerId, ErrorCode>> Fresh for F {}

/// Who ends a transaction, and how.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The producer, in the older flow, which keeps its epoch.
    SameEpoch { commit: bool },
    /// The producer, in transactions v2.
    NewEpoch { commit: bool },
    /// The coordinator, after a timeout or for a new producer.
    Forced,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Transaction {
    /// Who may write next. While a transaction ends, this is already the successor.
    #[prost(message, required, tag = "1")]
    pub producer: Producer,
    /// Who that was before the last change, if it may ask again for the answer that it missed.
    #[prost(message, optional, tag = "2")]
    pub previous: Option<Producer>,
    #[prost(enumeration = "Phase", tag = "3")]
    pub phase: i32,
    #[prost(int32, tag = "4")]
    pub timeout_ms: i32,
    #[prost(message, repeated, tag = "5")]
    pub partitions: Vec<TopicPartitions>,
    #[prost(int64, optional, tag = "6")]
    pub started_ms: Option<i64>,
    #[prost(int64, tag = "7")]
    pub updated_ms: i64,
    /// Whether the last transaction's end moved `previous` on to `producer`.
    #[prost(bool, tag = "8")]
    pub ended_epoch: bool,
    /// Whether the last transaction was aborted behind its producer's back.
    #[prost(bool, tag = "9")]
    pub was_forced: bool,
}

impl Transaction {
    pub fn new(producer: ProducerId, timeout_ms: i32) -> Self {
        Self {
            producer: Producer::new(producer.0, 0),
            timeout_ms,
            ..Self::default()
        }
    }

    /// The producer and epoch that the markers of an ending transaction carry.
    pub fn marked(&self) -> Producer {
        match self.previous.filter(|_| self.ended_epoch) {
            Some(previous) => Producer {
                epoch: previous.epoch + 1,
                ..previous
            },
            None => self.producer,
        }
    }

    /// Checks that `producer` is the one that may write.
    pub fn admit(&self, producer: Producer) -> Result<(), ErrorCode> {
        if producer == self.producer {
            Ok(())
        } else if producer.id == self.producer.id || Some(producer) == self.previous {
            Err(ErrorCode::ProducerFenced)
        } else {
            Err(ErrorCode::InvalidProducerIdMapping)
        }
    }

    /// Starts a new session, once no transaction is open. `known` is who the caller was so far.
    pub fn initialize(
        &self,
        known: Option<Producer>,
        timeout_ms: i32,
        fresh: impl Fresh,
    ) -> Result<Self, ErrorCode> {
        let is_retry = known.is_some() && known == self.previous;
        let producer = if is_retry {
            self.producer
        } else {
            self.producer.next(fresh)?
        };
        Ok(Self {
            producer,
            previous: known,
            timeout_ms,
            ..Self::default()
        })
    }

    /// The state with `added` in an open transaction, unless that is this state.
    pub fn add(&self, added: impl Iterator<Item = PartitionId>, now_ms: i64) -> Option<Self> {
        let is_open = self.phase() == Phase::Ongoing;
        let mut all: BTreeSet<_> = partitions::unpack(&self.partitions).collect();
        let before = all.len();
        all.extend(added);
        (!is_open || all.len() > before).then(|| Self {
            phase: Phase::Ongoing.into(),
            partitions: partitions::pack(&all),
            started_ms: self.started_ms.filter(|_| is_open).or(Some(now_ms)),
            ..self.clone()
        })
    }

    /// Decides the outcome.
    pub fn prepare(
        &self,
        ending: Ending,
        now_ms: i64,
        fresh: impl Fresh,
    ) -> Result<Self, ErrorCode> {
        let mut next = self.clone();
        next.set_phase(match ending {
            Ending::SameEpoch { commit: true } | Ending::NewEpoch { commit: true } => {
                Phase::PrepareCommit
            }
            _ => Phase::PrepareAbort,
        });
        next.was_forced = ending == Ending::Forced;
        next.ended_epoch = !matches!(ending, Ending::SameEpoch { .. });
        if next.ended_epoch {
            (next.previous, next.producer) = (Some(self.producer), self.producer.next(fresh)?);
        }
        if self.phase() != Phase::Ongoing {
            next.started_ms = Some(now_ms);
        }
        Ok(next)
    }

    /// The state once every marker is committed.
    pub fn complete(&self) -> Self {
        let is_commit = self.phase().is_commit();
        let phase = if is_commit {
            Phase::CompleteCommit
        } else {
            Phase::CompleteAbort
        };
        Self {
            phase: phase.into(),
            partitions: Vec::new(),
            ..self.clone()
        }
    }
}
