//! ElectLeaders.

use std::collections::BTreeMap;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use ottla_metadata::{Image, Record, Refusal, election};
use ottla_wire::ErrorCode;

use crate::call::{Change, Decide};
use crate::reply::{Outcome, invalid_request, topic_name};
use crate::topics::find_partition;

impl Decide for ElectLeadersRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<ElectLeadersResponse, Refusal> {
        if self.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
            return Ok(ElectLeadersResponse::default());
        }
        let elect = match self.election_type {
            0 => election::elect_preferred,
            1 => election::elect_unclean,
            other => {
                return Err(invalid_request(format!(
                    "there is no election type {other}"
                )));
            }
        };
        let image = change.image;
        let mut elected = BTreeMap::new();
        let wanted = named(self).unwrap_or_else(|| all(image));
        let mut reply = answer(wanted, |name, index| {
            let (id, topic, state) = find_partition(image, name, index)?;
            elected.insert(id, elect(image, topic, state).map_err(explained)?);
            Ok(())
        });
        if self.topic_partitions.is_none() {
            let not_needed = ErrorCode::ElectionNotNeeded.code();
            for topic in &mut reply.replica_election_results {
                topic
                    .partition_result
                    .retain(|result| result.error_code != not_needed);
            }
        }
        let records = elected
            .into_iter()
            .map(|(id, state)| Record::Partition(id, state));
        change.records.extend(records);
        Ok(reply)
    }

    fn refuse(&self, refusal: &Refusal, version: i16) -> ElectLeadersResponse {
        let code = if version > 0 { refusal.code.code() } else { 0 };
        answer(named(self).unwrap_or_default(), |_, _| Err(refusal.clone())).with_error_code(code)
    }
}

type Partitions = Vec<(TopicName, Vec<i32>)>;

fn named(request: &ElectLeadersRequest) -> Option<Partitions> {
    let topics = request.topic_partitions.as_ref()?.iter();
    Some(
        topics
            .map(|it| (it.topic.clone(), it.partitions.clone()))
            .collect(),
    )
}

fn all(image: &Image) -> Partitions {
    let each = image.topics().map(|topic| {
        let indexes = topic.iter().map(|(id, _)| id.index);
        (topic_name(&topic.name), indexes.collect())
    });
    each.collect()
}

fn answer(
    wanted: Partitions,
    mut judge: impl FnMut(&str, i32) -> Result<(), Refusal>,
) -> ElectLeadersResponse {
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let results = (indexes.into_iter())
            .map(|index| PartitionResult::of(judge(&name, index)).with_partition_id(index));
        let topic = ReplicaElectionResult::default().with_partition_result(results.collect());
        topic.with_topic(name)
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

fn explained(code: ErrorCode) -> Refusal {
    let message = match code {
        ErrorCode::ElectionNotNeeded => "the partition has that leader already",
        ErrorCode::PreferredLeaderNotAvailable => "the first replica is down or not in sync",
        _ => "no replica that could lead is running",
    };
    Refusal::new(code, message)
}
