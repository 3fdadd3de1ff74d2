//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse as PartitionResult, ReassignableTopicResponse as TopicResult,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest as Alter, AlterPartitionReassignmentsResponse as Altered,
    ListPartitionReassignmentsRequest as List, ListPartitionReassignmentsResponse as Listed,
};
use ottla_metadata::{Image, Partition, Record, Refusal, Topic, election};
use ottla_wire::{ErrorCode, PartitionId};

use crate::call::{Asker, Change, Decide, Describe};
use crate::reply::{Outcome, broker_ids, node_ids, topic_name};
use crate::topics::find_partition;

impl Decide for Alter {
    fn decide(&self, change: &mut Change, _: i16) -> Result<Altered, Refusal> {
        if self.topics.is_empty() {
            return Ok(Altered::default());
        }
        // Each wish is judged on the same image, so only the last for a partition may stand.
        let mut moved = BTreeMap::new();
        let results = answer(self, |name, wish| {
            let (id, topic, state) = find_partition(change.image, name, wish.partition_index)?;
            moved.insert(id, reassign(self, change.image, topic, state, wish)?);
            Ok(())
        });
        let records = moved
            .into_iter()
            .filter_map(|(id, it)| Some(Record::Partition(id, it?)));
        change.records.extend(records);
        Ok(Altered::ok()
            .with_allow_replication_factor_change(self.allow_replication_factor_change)
            .with_responses(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> Altered {
        Altered::refused(refusal).with_responses(answer(self, |_, _| Err(refusal.clone())))
    }
}

fn reassign(
    request: &Alter,
    image: &Image,
    topic: &Topic,
    state: &Partition,
    wish: &ReassignablePartition,
) -> Result<Option<Partition>, Refusal> {
    let Some(replicas) = &wish.replicas else {
        return election::cancel_reassignment(image, topic, state).map(Some);
    };
    let next = election::reassign(image, topic, state, &node_ids(replicas))?;
    let (from, to) = (state.target().len(), replicas.len());
    if from != to && !request.allow_replication_factor_change {
        let message = format!("the request forbids going from {from} replicas to {to}");
        return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
    }
    Ok(next)
}

fn answer(
    request: &Alter,
    mut judge: impl FnMut(&str, &ReassignablePartition) -> Result<(), Refusal>,
) -> Vec<TopicResult> {
    let topics = request.topics.iter().map(|topic| {
        let results = topic.partitions.iter().map(|wish| {
            PartitionResult::of(judge(&topic.name, wish)).with_partition_index(wish.partition_index)
        });
        let named = TopicResult::default().with_name(topic.name.clone());
        named.with_partitions(results.collect())
    });
    topics.collect()
}

impl Describe for List {
    fn describe(&self, image: &Image, _: &Asker, _: i16) -> Listed {
        let topics = match &self.topics {
            None => (image
                .topics()
                .filter_map(|topic| moving(topic, topic.iter())))
            .collect(),
            Some(wanted) => (wanted.iter())
                .filter_map(|wish| {
                    let topic = image.topic_named(&wish.name)?;
                    let found = wish.partition_indexes.iter().filter_map(|&index| {
                        Some((
                            PartitionId {
                                topic: topic.id,
                                index,
                            },
                            topic.partition(index)?,
                        ))
                    });
                    moving(topic, found)
                })
                .collect(),
        };
        Listed::ok().with_topics(topics)
    }
}

/// Those of `partitions` that are being moved, if any are.
fn moving<'a>(
    topic: &Topic,
    partitions: impl Iterator<Item = (PartitionId, &'a Partition)>,
) -> Option<OngoingTopicReassignment> {
    let moves: Vec<_> = (partitions.filter(|(_, state)| state.is_moving()))
        .map(|(id, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(broker_ids(&state.replicas))
                .with_adding_replicas(broker_ids(&state.adding))
                .with_removing_replicas(broker_ids(&state.removing))
        })
        .collect();
    (!moves.is_empty()).then(|| {
        let named = OngoingTopicReassignment::default().with_name(topic_name(&topic.name));
        named.with_partitions(moves)
    })
}
