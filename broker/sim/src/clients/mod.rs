//! Model clients. They send real frames, retry as Kafka's clients do, and tell the checkers all
//! that they see.

pub mod admin;
mod connections;
pub mod consumer;
pub mod group;
mod lookups;
pub mod producer;
pub mod records;
mod routing;
mod session;
pub mod transactions;

use kafka_protocol::messages::TopicName;
use ottla_wire::ErrorCode;

use crate::scenario::Topic;
use routing::{Client, Coordinator, Route};

/// Only from this version do Produce and Fetch say which life of a topic they mean.
const BY_ID: i16 = 13;

fn topic_name(topic: Topic) -> TopicName {
    TopicName(topic.name().into())
}

fn outcome(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}
