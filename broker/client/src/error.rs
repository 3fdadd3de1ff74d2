//! What can go wrong with a call.

use std::io;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_wire::{ErrorCode, NodeId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot talk to {address}: {cause}")]
    Io { address: String, cause: io::Error },
    #[error("{address} closed the connection")]
    Closed { address: String },
    #[error("{address} did not answer within {after:?}")]
    TimedOut { address: String, after: Duration },
    #[error("{}", why_unreachable(.0))]
    Unreachable(Vec<Error>),
    #[error("{address} does not serve API {key} at a version that this client knows")]
    Unsupported { address: String, key: i16 },
    #[error("cannot encode the request: {0}")]
    Encode(String),
    #[error("{address} sent a reply that is not Kafka's protocol: {cause}")]
    Malformed { address: String, cause: String },
    #[error("broker {0} is not among the cluster's live brokers")]
    UnknownBroker(NodeId),
    /// The broker answered, with an error code.
    #[error("{subject}: {} ({code})", message.as_deref().unwrap_or("refused by the broker"))]
    Refused {
        subject: String,
        code: ErrorCode,
        message: Option<String>,
    },
    #[error("the broker's reply says nothing about {0}")]
    Omitted(String),
}

impl Error {
    /// Kafka's error code, if a broker answered with one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same call could succeed later. It may have taken effect already.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Io { .. } | Self::Closed { .. } | Self::TimedOut { .. } => true,
            Self::Unreachable(_) | Self::UnknownBroker(_) => true,
            Self::Refused { code, .. } => code.is_retriable(),
            Self::Unsupported { .. } | Self::Encode(_) => false,
            Self::Malformed { .. } | Self::Omitted(_) => false,
        }
    }
}

/// A broker that refused the login did answer, and says more than those that did not.
fn why_unreachable(errors: &[Error]) -> String {
    if let Some(refusal) = errors.iter().find(|error| error.code().is_some()) {
        return refusal.to_string();
    }
    let causes: Vec<_> = errors.iter().map(Error::to_string).collect();
    match causes.is_empty() {
        true => "no broker answered: no address was given".to_owned(),
        false => format!("no broker answered: {}", causes.join("; ")),
    }
}

/// Turns the error code and message of a reply about `subject` into a result.
pub fn check(subject: &str, code: i16, message: Option<&StrBytes>) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(code) else {
        return Ok(());
    };
    let message = message
        .filter(|text| !text.is_empty())
        .map(StrBytes::to_string);
    Err(Error::Refused {
        subject: subject.to_owned(),
        code,
        message,
    })
}

/// The entry of a reply to a request that named only `subject`.
pub(crate) fn only<T>(subject: &str, entries: impl IntoIterator<Item = T>) -> Result<T> {
    entries
        .into_iter()
        .next()
        .ok_or_else(|| Error::Omitted(subject.to_owned()))
}
