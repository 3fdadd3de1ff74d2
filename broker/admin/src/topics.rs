//! Creating, growing, deleting and describing topics.

mod create;
mod delete;
mod grow;
mod metadata;
pub(crate) mod name;
mod pages;

pub use create::ensure_topic;

use ottla_metadata::placement::MAX_TOPIC_PARTITIONS;
use ottla_metadata::{Image, Partition, Refusal, Topic, election};
use ottla_wire::{ErrorCode, NodeId, PartitionId};

/// The most partitions that one request may add, which bounds its entry in the metadata log.
pub const MAX_NEW_PARTITIONS: usize = MAX_TOPIC_PARTITIONS;

pub(crate) fn find<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Refusal> {
    image.topic_named(name).ok_or_else(|| {
        let message = format!("there is no topic {}", name::quoted(name));
        Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
    })
}

pub(crate) fn find_partition<'a>(
    image: &'a Image,
    name: &str,
    index: i32,
) -> Result<(PartitionId, &'a Topic, &'a Partition), Refusal> {
    let topic = find(image, name)?;
    let partition = topic.partition(index).ok_or_else(|| {
        let message = format!("topic {name} has no partition {index}");
        Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
    })?;
    let id = PartitionId {
        topic: topic.id,
        index,
    };
    Ok((id, topic, partition))
}

fn check_new_partitions(counts: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    let total = counts.fold(0, usize::saturating_add);
    if total > MAX_NEW_PARTITIONS {
        let message = format!("one request may add {MAX_NEW_PARTITIONS} partitions, not {total}");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(())
}

/// New partitions on the brokers that a client chose, each with `factor` replicas.
fn assigned(
    image: &Image,
    assignments: impl Iterator<Item = Vec<NodeId>>,
    factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    let each = assignments.map(|replicas| match replicas.len() {
        count if count == factor => election::create(image, replicas),
        count => Err(bad_assignment(format!(
            "a partition is assigned {count} replicas, where the first has {factor}"
        ))),
    });
    each.collect()
}

fn bad_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, message)
}

/// Coordinators find a group or a transaction by hashing its id over the partitions.
fn check_not_internal(topic: &Topic, verb: &str) -> Result<(), Refusal> {
    if topic.is_internal() {
        let message = format!(
            "{verb} {} would lose what its coordinators store",
            topic.name
        );
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(())
}
