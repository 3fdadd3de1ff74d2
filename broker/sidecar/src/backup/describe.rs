//! The parts of a restore point other than records: settings and group offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{DescribeConfigsRequest, ListGroupsRequest, OffsetFetchRequest};
use ottla_client::{Client, ConfigResource, Connection, check, text};

use crate::Result;
use crate::archive::{Committed, Topic};

/// The last version that names topics.
const OFFSET_FETCH_VERSION: i16 = 9;
const TOPIC_RESOURCE: i8 = 2;
const SET_ON_TOPIC: i8 = 1;
const SET_ON_CLUSTER: i8 = 3;
/// How many topics or groups one request asks about.
const PAGE: usize = 200;

pub type Groups = BTreeMap<String, BTreeMap<String, BTreeMap<i32, Committed>>>;

/// The offsets of the groups that one broker coordinates.
pub async fn group_offsets(broker: &mut Connection) -> Result<Groups> {
    let listed = broker.call(&ListGroupsRequest::default()).await?;
    check("the list of groups", listed.error_code, None)?;
    let mut all = Groups::new();
    for page in listed.groups.chunks(PAGE) {
        let asked = page.iter().map(|group| {
            OffsetFetchRequestGroup::default()
                .with_group_id(group.group_id.clone())
                .with_topics(None)
        });
        let request = OffsetFetchRequest::default().with_groups(asked.collect());
        for group in broker.call_at(OFFSET_FETCH_VERSION, &request).await?.groups {
            let subject = format!("group {:?}", group.group_id.as_str());
            check(&subject, group.error_code, None)?;
            for topic in group.topics {
                let topics = all.entry(group.group_id.to_string()).or_default();
                let offsets = topics.entry(topic.name.to_string()).or_default();
                for it in topic.partitions {
                    check(&subject, it.error_code, None)?;
                    let metadata = it.metadata.map(|text| text.to_string());
                    offsets.insert(
                        it.partition_index,
                        Committed {
                            offset: it.committed_offset,
                            metadata,
                        },
                    );
                }
            }
        }
    }
    Ok(all)
}

pub async fn cluster_settings(client: &mut Client) -> Result<BTreeMap<String, String>> {
    Ok(from_source(
        client.config(ConfigResource::Cluster).await?,
        SET_ON_CLUSTER,
    ))
}

pub async fn fill_settings(client: &mut Client, topics: &mut [Topic]) -> Result<()> {
    for page in topics.chunks_mut(PAGE) {
        let resources = page.iter().map(|topic| {
            DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(text(&topic.name))
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let results = client.call(&request).await?.results.into_iter();
        let mut results: BTreeMap<_, _> = results
            .map(|it| (it.resource_name.to_string(), it))
            .collect();
        for topic in page {
            let subject = format!("topic {:?}", topic.name);
            let result = results.remove(&topic.name);
            let result = result.ok_or_else(|| ottla_client::Error::Omitted(subject.clone()))?;
            check(&subject, result.error_code, result.error_message.as_ref())?;
            topic.settings = from_source(result.configs, SET_ON_TOPIC);
        }
    }
    Ok(())
}

fn from_source(
    settings: Vec<DescribeConfigsResourceResult>,
    source: i8,
) -> BTreeMap<String, String> {
    let own = settings
        .into_iter()
        .filter(|setting| setting.config_source == source);
    own.filter_map(|it| Some((it.name.to_string(), it.value?.to_string())))
        .collect()
}
