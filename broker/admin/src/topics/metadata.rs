//! Metadata: where a client finds brokers and leaders.

use std::collections::BTreeSet;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use ottla_metadata::{Image, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC, Topic};
use ottla_wire::{ErrorCode, NodeId, TopicId};
use uuid::Uuid;

use super::name::{self, check_topic_name};
use crate::call::{Asker, Describe};
use crate::cluster::{CLUSTER_OPERATIONS, Reach, TOPIC_OPERATIONS};
use crate::reply::{broker_ids, text, topic_name};

/// The most topics that one request has created. A client that wants more asks again anyway.
const MAX_AUTO_CREATED: usize = 100;

impl Describe for MetadataRequest {
    fn describe(&self, image: &Image, asker: &Asker, version: i16) -> MetadataResponse {
        let reach = Reach::new(image, asker);
        let wanted = self
            .topics
            .as_deref()
            .filter(|named| version > 0 || !named.is_empty());
        let mut topics = match wanted {
            None => image
                .topics()
                .map(|topic| present(&reach, topic, version))
                .collect(),
            Some(wanted) if !wanted.iter().all(|topic| is_valid(topic, version)) => {
                return invalid(wanted);
            }
            Some(wanted) => lookup(image, &reach, wanted, version),
        };
        if self.include_topic_authorized_operations {
            for topic in topics.iter_mut().filter(|topic| topic.name.is_some()) {
                topic.topic_authorized_operations = TOPIC_OPERATIONS;
            }
        }
        let brokers = reach.live().map(|(broker, listener)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(broker.id.0))
                .with_host(text(&listener.host))
                .with_port(listener.port.into())
                .with_rack(broker.rack.as_deref().map(text))
        });
        let mut reply = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(image.cluster_id().map(|id| id.to_string().into()))
            .with_controller_id(reach.controller())
            .with_topics(topics);
        if self.include_cluster_authorized_operations {
            reply.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        reply
    }

    fn flaw(&self, version: i16) -> Option<&'static str> {
        let is_unnamed = self
            .topics
            .iter()
            .flatten()
            .any(|topic| topic.name.is_none());
        (version < 10 && is_unnamed).then_some("a topic's name is null")
    }

    fn missing(&self, image: &Image, asker: &Asker) -> Vec<String> {
        let wanted = self.topics.as_deref().unwrap_or_default();
        if !self.allow_auto_topic_creation || !ids(wanted).is_empty() {
            return Vec::new();
        }
        let missing: Vec<_> = (names(wanted).into_iter())
            .filter(|name| image.topic_named(name).is_none() && check_topic_name(name).is_ok())
            .take(MAX_AUTO_CREATED)
            .map(|name| name.to_string())
            .collect();
        let settings = || image.broker_settings(asker.node, asker.settings);
        if missing.is_empty() || settings().auto_create_topics {
            missing
        } else {
            Vec::new()
        }
    }
}

/// Versions 10 and 11 have a field for a topic's id, but Kafka never served it.
fn is_valid(topic: &MetadataRequestTopic, version: i16) -> bool {
    match (&topic.name, topic.topic_id.is_nil()) {
        (name, true) => name.is_some(),
        (_, false) => version >= 12,
    }
}

fn invalid(wanted: &[MetadataRequestTopic]) -> MetadataResponse {
    let code = ErrorCode::InvalidRequest.code();
    let topics = wanted.iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(code)
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default()
        .with_topics(topics.collect())
        .with_error_code(code)
}

fn ids(wanted: &[MetadataRequestTopic]) -> BTreeSet<Uuid> {
    let ids = wanted.iter().map(|topic| topic.topic_id);
    ids.filter(|id| !id.is_nil()).collect()
}

fn names(wanted: &[MetadataRequestTopic]) -> BTreeSet<&TopicName> {
    wanted
        .iter()
        .filter_map(|topic| topic.name.as_ref())
        .collect()
}

/// Each topic once. As in Kafka, one id in the request makes it ignore every name.
fn lookup(
    image: &Image,
    reach: &Reach,
    wanted: &[MetadataRequestTopic],
    version: i16,
) -> Vec<MetadataResponseTopic> {
    let by_name = |name: &TopicName| match image.topic_named(name) {
        Some(topic) => present(reach, topic, version),
        None => MetadataResponseTopic::default()
            .with_error_code(name::absence(name).code())
            .with_is_internal(matches!(name.as_str(), OFFSETS_TOPIC | TRANSACTIONS_TOPIC))
            .with_name(Some(name.clone())),
    };
    let by_id = |id| match image.topic(TopicId(id)) {
        Some(topic) => present(reach, topic, version),
        None => MetadataResponseTopic::default()
            .with_error_code(ErrorCode::UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id),
    };
    match ids(wanted) {
        ids if ids.is_empty() => names(wanted).into_iter().map(by_name).collect(),
        ids => ids.into_iter().map(by_id).collect(),
    }
}

fn present(reach: &Reach, topic: &Topic, version: i16) -> MetadataResponseTopic {
    let partitions = topic
        .iter()
        .map(|(id, state)| partition(reach, state, version).with_partition_index(id.index));
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn partition(reach: &Reach, state: &Partition, version: i16) -> MetadataResponsePartition {
    let offline = reach.offline(&state.replicas);
    // Clients of version 0 fail on a replica that is not among the brokers.
    let shown = |nodes: &[NodeId]| {
        let mut shown = broker_ids(nodes);
        shown.retain(|node| version > 0 || !offline.contains(node));
        shown
    };
    let (leader, error) = match reach.leader(state) {
        Ok(leader) if version == 0 && !offline.is_empty() => {
            (leader, ErrorCode::ReplicaNotAvailable.code())
        }
        Ok(leader) => (leader, 0),
        Err(_) if version < 6 => (BrokerId(-1), ErrorCode::LeaderNotAvailable.code()),
        Err(code) => (BrokerId(-1), code.code()),
    };
    MetadataResponsePartition::default()
        .with_error_code(error)
        .with_leader_id(leader)
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(shown(&state.replicas))
        .with_isr_nodes(shown(&state.isr))
        .with_offline_replicas(offline)
}
