//! What goes wrong, and the code that a Kafka client gets for it.

use std::io;

use ottla_wire::{BatchError, ErrorCode, LeaderEpoch, Offset, ProducerId};

/// A fault of the disk or of what it holds. Paths are relative to the store's directory.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: String,
        cause: io::Error,
    },
    #[error("cannot sync {path:?}: {cause}; check the disk, then restart to replay the journal")]
    Sync { path: String, cause: io::Error },
    #[error("{path:?} is corrupt from offset {offset} on: {cause}")]
    Corrupt {
        path: String,
        offset: Offset,
        cause: String,
    },
    #[error("{0}; restore the data directory, or empty it so that replicas fill it again")]
    Unusable(&'static str),
    #[error("the data directory is in format {0}, which this release cannot read; use a newer one")]
    Format(u32),
    #[error("the store is stopping")]
    Stopping,
}

impl StoreError {
    /// For `map_err`. The path is made only if there is an error.
    pub(crate) fn io(action: &'static str, path: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
            path: path.to_string(),
            cause,
        }
    }

    /// Whether the same work may succeed later. A failed sync never does.
    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if ottla_disk::is_shortage(cause))
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Turns the absence of a file into `None`.
pub(crate) fn if_present<T>(outcome: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(error) if error.is_missing() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Why nothing was appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("a batch starts at offset {base}, before the log's end at {end}")]
    Overlap { base: Offset, end: Offset },
    #[error("a batch of leader epoch {epoch} cannot follow one of epoch {last}")]
    LeaderEpoch {
        epoch: LeaderEpoch,
        last: LeaderEpoch,
    },
    #[error("producer {producer} sent sequence {sequence} where {expected} comes next")]
    Sequence {
        producer: ProducerId,
        sequence: i32,
        expected: i32,
    },
    #[error("producer {producer} used epoch {epoch}, and epoch {current} has fenced it")]
    ProducerEpoch {
        producer: ProducerId,
        epoch: i16,
        current: i16,
    },
    #[error("the marker is from coordinator epoch {epoch}, and epoch {current} has replaced it")]
    CoordinatorEpoch { epoch: i32, current: i32 },
    #[error("producer {0} has a transaction open, and the batch is not part of it")]
    OutsideTransaction(ProducerId),
    #[error("the broker already tracks its limit of {0} producers; reuse producers, or retry")]
    TooManyProducers(usize),
    #[error("the partition is reloading its producers; retry")]
    Loading,
    #[error("the broker's disk is full; grow it or shorten retention, and writes resume")]
    Full,
    #[error("the broker's disk has failed")]
    Failed,
}

impl AppendError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Batch(_) | Self::Overlap { .. } => ErrorCode::CorruptMessage,
            Self::LeaderEpoch { .. } => ErrorCode::NotLeaderOrFollower,
            Self::Sequence { .. } => ErrorCode::OutOfOrderSequenceNumber,
            Self::ProducerEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            Self::CoordinatorEpoch { .. } => ErrorCode::TransactionCoordinatorFenced,
            Self::OutsideTransaction(_) => ErrorCode::InvalidTxnState,
            Self::TooManyProducers(_) | Self::Loading => ErrorCode::NotEnoughReplicas,
            Self::Full | Self::Failed => ErrorCode::KafkaStorageError,
        }
    }
}

/// Why a read or a search has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the partition is no longer on this broker")]
    Deleted,
    #[error("offset {0} is no longer in the log")]
    OutOfRange(Offset),
    #[error("{0}")]
    Disk(String),
}

impl ReadError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Deleted => ErrorCode::NotLeaderOrFollower,
            Self::OutOfRange(_) => ErrorCode::OffsetOutOfRange,
            Self::Disk(_) => ErrorCode::KafkaStorageError,
        }
    }
}
