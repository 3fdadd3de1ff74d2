//! A small Kafka client for the operator, the command line and the tests.
//!
//! A [`Connection`] makes one call at a time to one broker, and a [`Client`] finds the broker that
//! a call belongs to. Every call has a deadline. Nothing is sent twice: only the caller knows
//! whether a call is safe to repeat, and [`Error::is_retriable`] says whether that could help.
//!
//! It holds no state of a cluster, and does not batch, pipeline or join groups.

mod access;
mod client;
mod connection;
mod error;
mod records;
mod sasl;
mod topics;

pub use client::{Client, Coordinator};
pub use connection::{Connection, Options};
pub use error::{Error, Result, check};
use kafka_protocol::protocol::StrBytes;
pub use records::{Isolation, Position};
pub use sasl::{Credentials, Mechanism};
pub use topics::{ConfigResource, NewTopic};

/// `value` as any of the protocol's string types, such as `TopicName` or `GroupId`.
pub fn text<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}
