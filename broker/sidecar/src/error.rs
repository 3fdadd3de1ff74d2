//! What can go wrong with a backup or a restore.

use ottla_wire::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Broker(#[from] ottla_client::Error),
    #[error("the object store failed: {0}")]
    Store(String),
    #[error("the object store refused: {0}")]
    Denied(String),
    #[error("{0}")]
    Location(String),
    #[error(
        "the archive belongs to cluster {owner}, and this is {cluster}; give it a URL of its own"
    )]
    OtherCluster { owner: String, cluster: String },
    #[error("{object} is in format {format}, which this release cannot read; use a newer one")]
    Format { object: String, format: u32 },
    #[error("{object}: {cause}")]
    Damaged { object: String, cause: String },
    #[error("the archive has no restore point{0}")]
    NoPoint(String),
    #[error("another backup has just made a point")]
    Overtaken,
    /// The cluster changed under an attempt. The next is likely to work.
    #[error("{0}")]
    Moved(String),
    #[error("topic {0:?} exists already; restore into a new cluster, or add --resume to go on")]
    TopicExists(String),
    #[error("topic {0:?} holds records that are not the restore point's; delete it, and try again")]
    OtherRecords(String),
}

impl Error {
    pub(crate) fn damaged(object: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged {
            object: object.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Whether another sidecar has its turn with the brokers.
    pub(crate) fn is_busy(&self) -> bool {
        let busy = Some(ErrorCode::ConcurrentTransactions);
        matches!(self, Self::Broker(error) if error.code() == busy)
            || matches!(self, Self::Overtaken)
    }

    /// Whether it comes of a cluster in motion, or of a store that is away or overloaded.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Broker(error) => error.is_retriable() || self.is_busy(),
            Self::Moved(_) | Self::Overtaken | Self::Store(_) => true,
            _ => false,
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        match error {
            NotFound { path, .. } => Self::damaged(path, "it is missing"),
            PermissionDenied { .. } | Unauthenticated { .. } => Self::Denied(error.to_string()),
            other => Self::Store(other.to_string()),
        }
    }
}
