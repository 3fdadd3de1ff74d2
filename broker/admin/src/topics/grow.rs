//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult as Grown;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use ottla_metadata::placement::Placer;
use ottla_metadata::{Record, Refusal, Topic};
use ottla_wire::{ErrorCode, PartitionId};

use super::{assigned, bad_assignment, check_new_partitions, check_not_internal, find};
use crate::call::{Change, Decide};
use crate::reply::{Outcome, node_ids, once_each};

impl Decide for CreatePartitionsRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<CreatePartitionsResponse, Refusal> {
        let image = change.image;
        let growth =
            |wish: &CreatePartitionsTopic| Some(added(image.topic_named(&wish.name)?, wish));
        check_new_partitions(self.topics.iter().filter_map(growth))?;
        let mut placer = Placer::new(image);
        let results = once_each(&self.topics, |topic| &topic.name).map(|(wish, once)| {
            let grown = once.and_then(|()| grow(change, &mut placer, wish));
            Grown::of(grown).with_name(wish.name.clone())
        });
        Ok(CreatePartitionsResponse::default().with_results(results.collect()))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> CreatePartitionsResponse {
        let names = self.topics.iter().map(|topic| topic.name.clone());
        let results = names.map(|name| Grown::refused(refusal).with_name(name));
        CreatePartitionsResponse::default().with_results(results.collect())
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}

fn added(topic: &Topic, wish: &CreatePartitionsTopic) -> usize {
    usize::try_from(wish.count).map_or(0, |count| count.saturating_sub(topic.partitions.len()))
}

fn grow(
    change: &mut Change,
    placer: &mut Placer,
    wish: &CreatePartitionsTopic,
) -> Result<(), Refusal> {
    let topic = find(change.image, &wish.name)?;
    let (existing, count) = (topic.partitions.len(), added(topic, wish));
    if count == 0 {
        let message = format!(
            "topic {} has {existing} partitions, so {} would not be more",
            topic.name, wish.count
        );
        return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    }
    check_not_internal(topic, "growing")?;
    let factor = topic
        .partitions
        .first()
        .map_or(0, |first| first.target().len());
    let partitions = match &wish.assignments {
        None => placer.place(&topic.partitions, count, factor)?,
        Some(assignments) if assignments.len() == count => {
            let replicas = assignments.iter().map(|it| node_ids(&it.broker_ids));
            let partitions = assigned(change.image, replicas, factor)?;
            placer.reserve(existing, count)?;
            partitions
        }
        Some(assignments) => {
            let message = format!(
                "{count} new partitions have {} assignments",
                assignments.len()
            );
            return Err(bad_assignment(message));
        }
    };
    let ids = (existing as i32..).map(|index| PartitionId {
        topic: topic.id,
        index,
    });
    let records = ids
        .zip(partitions)
        .map(|(id, state)| Record::Partition(id, state));
    change.records.extend(records);
    Ok(())
}
