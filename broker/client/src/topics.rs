//! Creates, grows, configures and deletes topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};
use ottla_wire::{NodeId, TopicId};

use crate::error::only;
use crate::{Client, Connection, Result, check, text};

const SET: i8 = 0;
const DELETE: i8 = 1;

/// A topic to create. What is `None` takes the cluster's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub config: BTreeMap<String, String>,
}

/// Something that has settings.
#[derive(Clone, Copy, Debug)]
pub enum ConfigResource<'a> {
    Topic(&'a str),
    Broker(NodeId),
    /// The settings of every broker that does not override them.
    Cluster,
    Group(&'a str),
}

impl ConfigResource<'_> {
    /// Its type and name on the wire.
    fn key(self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.to_owned()),
            Self::Broker(node) => (4, node.to_string()),
            Self::Cluster => (4, String::new()),
            Self::Group(id) => (32, id.to_owned()),
        }
    }

    fn subject(self) -> String {
        match self {
            Self::Topic(name) => format!("topic {name:?}"),
            Self::Broker(node) => format!("broker {node}"),
            Self::Cluster => "the cluster's settings".to_owned(),
            Self::Group(id) => format!("group {id:?}"),
        }
    }
}

impl Client {
    pub async fn create_topic(&mut self, topic: &NewTopic) -> Result<TopicId> {
        let configs = topic.config.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
        });
        let entry = CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![entry])
            .with_timeout_ms(self.broker_timeout_ms());
        let subject = ConfigResource::Topic(&topic.name).subject();
        let result = only(&subject, self.call(&request).await?.topics)?;
        check(&subject, result.error_code, result.error_message.as_ref())?;
        Ok(TopicId(result.topic_id))
    }

    pub async fn delete_topic(&mut self, name: &str) -> Result<()> {
        self.forget(name);
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![
                DeleteTopicState::default().with_name(Some(text(name))),
            ])
            .with_timeout_ms(self.broker_timeout_ms());
        let subject = ConfigResource::Topic(name).subject();
        let result = only(&subject, self.call(&request).await?.responses)?;
        check(&subject, result.error_code, result.error_message.as_ref())
    }

    /// Raises the topic's number of partitions to `total`.
    pub async fn grow_topic(&mut self, name: &str, total: i32) -> Result<()> {
        let entry = CreatePartitionsTopic::default()
            .with_name(text(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![entry])
            .with_timeout_ms(self.broker_timeout_ms());
        let subject = ConfigResource::Topic(name).subject();
        let result = only(&subject, self.call(&request).await?.results)?;
        check(&subject, result.error_code, result.error_message.as_ref())
    }

    /// Every setting of `resource`, with its value and source.
    pub async fn config(
        &mut self,
        resource: ConfigResource<'_>,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let (kind, name) = resource.key();
        let entry = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![entry]);
        let reply = self.owner(resource).await?.call(&request).await?;
        let subject = resource.subject();
        let result = only(&subject, reply.results)?;
        check(&subject, result.error_code, result.error_message.as_ref())?;
        Ok(result.configs)
    }

    /// Changes settings of `resource`, all or none. `None` puts one back to its default.
    pub async fn alter_config(
        &mut self,
        resource: ConfigResource<'_>,
        changes: &BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let configs = changes.iter().map(|(name, value)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.as_deref().map(text))
        });
        let (kind, name) = resource.key();
        let entry = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![entry]);
        let reply = self.owner(resource).await?.call(&request).await?;
        let subject = resource.subject();
        let result = only(&subject, reply.responses)?;
        check(&subject, result.error_code, result.error_message.as_ref())
    }

    /// Only a broker itself knows the settings that it was started with.
    async fn owner(&mut self, resource: ConfigResource<'_>) -> Result<&mut Connection> {
        match resource {
            ConfigResource::Broker(node) => self.broker(node).await,
            _ => self.any().await,
        }
    }
}
