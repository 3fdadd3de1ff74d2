//! The parts of a restore point other than records: settings and group offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    DescribeConfigsRequest, ListConfigResourcesRequest, ListGroupsRequest, OffsetFetchRequest,
};
use ottla_client::{Client, ConfigResource, Connection, check, text};

use crate::Result;
use crate::archive::{Committed, Settings, Topic};

/// The last version that names topics.
const OFFSET_FETCH_VERSION: i16 = 9;
const TOPIC: Scope = Scope {
    resource: 2,
    source: 1,
};
const GROUP: Scope = Scope {
    resource: 32,
    source: 8,
};
const SET_ON_CLUSTER: i8 = 3;
/// How many topics or groups one request asks about.
const PAGE: usize = 200;

/// Kafka's numbers for a kind of resource, and for a value that is set on one.
struct Scope {
    resource: i8,
    source: i8,
}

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

pub async fn cluster_settings(client: &mut Client) -> Result<Settings> {
    let all = client.config(ConfigResource::Cluster).await?;
    Ok(from_source(all, SET_ON_CLUSTER))
}

/// Of the groups that have any, whether or not they have members or offsets.
pub async fn group_settings(client: &mut Client) -> Result<BTreeMap<String, Settings>> {
    let request = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP.resource]);
    let listed = client.call(&request).await?;
    check("the groups that have settings", listed.error_code, None)?;
    let names = listed
        .config_resources
        .iter()
        .map(|it| it.resource_name.as_str());
    own_settings(client, &GROUP, &Vec::from_iter(names)).await
}

pub async fn fill_settings(client: &mut Client, topics: &mut [Topic]) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|topic| topic.name.as_str()).collect();
    let mut all = own_settings(client, &TOPIC, &names).await?;
    for topic in topics {
        let omitted = || ottla_client::Error::Omitted(format!("topic {:?}", topic.name));
        topic.settings = all.remove(&topic.name).ok_or_else(omitted)?;
    }
    Ok(())
}

async fn own_settings(
    client: &mut Client,
    scope: &Scope,
    names: &[&str],
) -> Result<BTreeMap<String, Settings>> {
    let mut all = BTreeMap::new();
    for page in names.chunks(PAGE) {
        let resources = page.iter().map(|name| {
            DescribeConfigsResource::default()
                .with_resource_type(scope.resource)
                .with_resource_name(text(name))
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        for result in client.call(&request).await?.results {
            let name = result.resource_name.to_string();
            let subject = format!("the settings of {name:?}");
            check(&subject, result.error_code, result.error_message.as_ref())?;
            all.insert(name, from_source(result.configs, scope.source));
        }
    }
    Ok(all)
}

fn from_source(settings: Vec<DescribeConfigsResourceResult>, source: i8) -> Settings {
    let own = settings
        .into_iter()
        .filter(|setting| setting.config_source == source);
    own.filter_map(|it| Some((it.name.to_string(), it.value?.to_string())))
        .collect()
}
