//! Sets of partitions as they are stored and sent: grouped by topic.

use ottla_wire::{PartitionId, TopicId};
use uuid::Uuid;

/// A topic id as two numbers, which no stored bytes can make invalid.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct StoredTopicId {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl From<TopicId> for StoredTopicId {
    fn from(id: TopicId) -> Self {
        let (high, low) = id.0.as_u64_pair();
        Self { high, low }
    }
}

impl From<StoredTopicId> for TopicId {
    fn from(id: StoredTopicId) -> Self {
        Self(Uuid::from_u64_pair(id.high, id.low))
    }
}

/// Some partitions of one topic.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct TopicPartitions {
    #[prost(message, required, tag = "1")]
    topic: StoredTopicId,
    #[prost(int32, repeated, tag = "2")]
    pub indexes: Vec<i32>,
}

impl TopicPartitions {
    pub fn topic(&self) -> TopicId {
        self.topic.into()
    }
}

/// Groups neighbours of the same topic, keeping their order.
pub(crate) fn pack<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> Vec<TopicPartitions> {
    let mut topics: Vec<TopicPartitions> = Vec::new();
    for partition in partitions {
        match topics.last_mut() {
            Some(last) if last.topic() == partition.topic => last.indexes.push(partition.index),
            _ => topics.push(TopicPartitions {
                topic: partition.topic.into(),
                indexes: vec![partition.index],
            }),
        }
    }
    topics
}

pub(crate) fn unpack(topics: &[TopicPartitions]) -> impl Iterator<Item = PartitionId> {
    topics
        .iter()
        .flat_map(|topic| of_topic(topic.topic(), &topic.indexes))
}

pub(crate) fn of_topic(topic: TopicId, indexes: &[i32]) -> impl Iterator<Item = PartitionId> {
    indexes
        .iter()
        .map(move |&index| PartitionId { topic, index })
}
