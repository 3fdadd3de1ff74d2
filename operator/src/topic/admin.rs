//! Describes and changes many topics with few calls.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::list_partition_reassignments_response::OngoingPartitionReassignment;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    ListPartitionReassignmentsRequest,
};
use ottla_client::{Client, ConfigResource, Error, NewTopic, Result, check, text};
use ottla_crds::PartitionHealth;
use ottla_metadata::ops::Op;
use ottla_wire::{ErrorCode, TopicId};

use super::plan::{Change, LiveTopic};
use crate::brokers::{self, Source};

const BROKER_TIMEOUT_MS: i32 = 15_000;
const TOPIC_RESOURCE: i8 = 2;
/// The most partitions that one request may create.
const MAX_NEW_PARTITIONS: i32 = 10_000;

pub struct Admin {
    client: Client,
}

impl Admin {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// Those of the named topics that exist.
    pub async fn describe(&mut self, names: &[&str]) -> Result<BTreeMap<String, LiveTopic>> {
        // The controller answers this one. A broker that can't reach it would describe the past.
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        let moves = self.client.call(&request).await?;
        check(
            "the moves under way",
            moves.error_code,
            moves.error_message.as_ref(),
        )?;
        let moves: BTreeMap<_, _> = moves
            .topics
            .iter()
            .map(|it| (&it.name, &it.partitions))
            .collect();

        let mut topics = self.client.metadata(Some(names)).await?.topics;
        let absent = [
            ErrorCode::UnknownTopicOrPartition,
            ErrorCode::InvalidTopicException,
        ];
        topics.retain(|topic| !absent.iter().any(|code| code.code() == topic.error_code));
        let resources = topics
            .iter()
            .filter_map(|topic| topic.name.clone())
            .map(|name| {
                DescribeConfigsResource::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(name.0)
                    .with_configuration_keys(None)
            });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let configs = self.client.call(&request).await?.results;
        let configs: BTreeMap<_, _> = configs.iter().map(|it| (&it.resource_name, it)).collect();

        let described = topics
            .iter()
            .filter_map(|it| Some((it.name.as_ref()?, it)))
            .map(|(name, topic)| {
                let config = configs
                    .get(&name.0)
                    .ok_or_else(|| Error::Omitted(name.to_string()))?;
                check(name, topic.error_code, None)?;
                check(name, config.error_code, config.error_message.as_ref())?;
                let moves = moves.get(name).map_or(&[][..], |moves| moves);
                Ok((name.to_string(), summarize(topic, config, moves)))
            });
        described.collect()
    }

    /// Makes the changes, creations in bulk, and gives the outcome for each topic by name.
    pub async fn change(
        &mut self,
        changes: Vec<(&str, Change)>,
    ) -> Result<BTreeMap<String, Error>> {
        let mut refusals = BTreeMap::new();
        let mut new = Vec::new();
        for (name, change) in changes {
            let result = match change {
                Change::Create(topic) => {
                    new.push(topic);
                    continue;
                }
                Change::Configure(changes) => {
                    self.client
                        .alter_config(ConfigResource::Topic(name), &changes)
                        .await
                }
                Change::Grow(total) => self.client.grow_topic(name, total).await,
                Change::Replicate(factor) => {
                    let (topic, factor) = (name.to_owned(), factor.unsigned_abs().into());
                    let op = Op::SetReplicationFactor {
                        topic,
                        factor,
                        dry_run: false,
                    };
                    self.client.op(&op).await.map(drop)
                }
                Change::Delete(id) => self.delete(name, id).await,
            };
            match result {
                Err(error @ Error::Refused { .. }) => refusals.extend([(name.to_owned(), error)]),
                result => result?,
            }
        }
        let widest = new
            .iter()
            .filter_map(|topic| topic.partitions)
            .max()
            .unwrap_or(1);
        for batch in new.chunks((MAX_NEW_PARTITIONS / widest).max(1) as usize) {
            let refused = self.create(batch).await?;
            // A limit refuses a request as a whole, so one topic must not answer for the others.
            if batch.len() > 1
                && refused
                    .values()
                    .any(|it| it.code() == Some(ErrorCode::PolicyViolation))
            {
                for topic in batch
                    .iter()
                    .filter(|topic| refused.contains_key(&topic.name))
                {
                    refusals.extend(self.create(std::slice::from_ref(topic)).await?);
                }
            } else {
                refusals.extend(refused);
            }
        }
        Ok(refusals)
    }

    async fn create(&mut self, topics: &[NewTopic]) -> Result<BTreeMap<String, Error>> {
        let request = CreateTopicsRequest::default()
            .with_topics(topics.iter().map(creatable).collect())
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let results = self.client.call(&request).await?.topics.into_iter();
        let refusals = results.filter_map(|it| {
            let refusal = check(&it.name, it.error_code, it.error_message.as_ref()).err()?;
            Some((it.name.to_string(), refusal))
        });
        Ok(refusals.collect())
    }

    async fn delete(&mut self, name: &str, id: TopicId) -> Result<()> {
        let topic = DeleteTopicState::default()
            .with_name(None)
            .with_topic_id(id.0);
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let results = self.client.call(&request).await?.responses;
        results
            .iter()
            .try_for_each(|it| check(name, it.error_code, it.error_message.as_ref()))
    }
}

fn creatable(topic: &NewTopic) -> CreatableTopic {
    let configs = topic.config.iter().map(|(name, value)| {
        CreatableTopicConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(&topic.name))
        .with_num_partitions(topic.partitions.unwrap_or(-1))
        .with_replication_factor(topic.replication_factor.unwrap_or(-1))
        .with_configs(configs.collect())
}

fn summarize(
    topic: &MetadataResponseTopic,
    config: &DescribeConfigsResult,
    moves: &[OngoingPartitionReassignment],
) -> LiveTopic {
    let min_isr = config
        .configs
        .iter()
        .find(|it| it.name.as_str() == "min.insync.replicas");
    let min_isr: usize = min_isr
        .and_then(|it| it.value.as_ref()?.parse().ok())
        .unwrap_or(1);
    let moves: BTreeMap<_, _> = moves.iter().map(|it| (it.partition_index, it)).collect();
    let mut live = LiveTopic {
        id: TopicId(topic.topic_id),
        internal: topic.is_internal,
        health: PartitionHealth::default(),
        factors: Default::default(),
        resizing: 0,
        config: brokers::set_at(Source::Topic, &config.configs),
    };
    for partition in &topic.partitions {
        let moving = moves.get(&partition.partition_index);
        let (replicas, adding, removing) =
            moving.map_or((partition.replica_nodes.len(), 0, 0), |it| {
                (
                    it.replicas.len(),
                    it.adding_replicas.len(),
                    it.removing_replicas.len(),
                )
            });
        let (in_sync, before) = (partition.isr_nodes.len(), replicas.saturating_sub(adding));
        live.factors
            .insert(replicas.saturating_sub(removing) as i16);
        live.resizing += i32::from(adding != removing);
        live.health.total += 1;
        live.health.moving += i32::from(moving.is_some());
        live.health.under_replicated += i32::from(in_sync < before);
        live.health.under_min_isr += i32::from(in_sync < min_isr.min(before));
        live.health.offline += i32::from(partition.leader_id.0 < 0);
    }
    live
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::BrokerId;
    use kafka_protocol::messages::metadata_response::MetadataResponsePartition;

    use super::*;

    #[test]
    fn a_replica_that_a_move_adds_counts_as_moving_and_not_as_out_of_sync() {
        let ids = |ids: &[i32]| ids.iter().copied().map(BrokerId).collect::<Vec<_>>();
        let partition = |index, isr: &[i32]| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(*isr.first().unwrap_or(&-1)))
                .with_replica_nodes(ids(&[1, 2]))
                .with_isr_nodes(ids(isr))
        };
        let partitions = vec![partition(0, &[1, 2]), partition(1, &[1]), partition(2, &[])];
        let topic = MetadataResponseTopic::default().with_partitions(partitions);
        let widening = OngoingPartitionReassignment::default()
            .with_replicas(ids(&[1, 2, 3]))
            .with_adding_replicas(ids(&[3]));
        let live = summarize(&topic, &DescribeConfigsResult::default(), &[widening]);
        let health = PartitionHealth {
            total: 3,
            under_replicated: 2,
            under_min_isr: 1,
            offline: 1,
            moving: 1,
        };
        assert_eq!((live.health, live.resizing), (health, 1));
    }
}
