//! DescribeConfigs.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_topics_response::CreatableTopicConfigs;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use ottla_metadata::{Image, Partition, Refusal, Topic};
use ottla_settings::{Kind, Scope, Setting, Values};
use ottla_wire::NodeId;

use super::Resource;
use super::layers::{Layers, Origin, Source};
use crate::call::{Asker, Describe};
use crate::reply::{Outcome, invalid_request, text};
use crate::topics::{self, name::check_topic_name};

/// How many resources one request may describe beyond one a partition. Each is thousands of times
/// larger than its name, so repeats could otherwise fill the memory.
const SPARE_RESOURCES: usize = 1000;

/// A setting's value for one resource.
struct Entry<'a> {
    setting: &'static Setting,
    value: Option<String>,
    /// The sources that have a value for it or for a synonym, the most specific first.
    origins: Vec<Origin<'a>>,
}

impl Entry<'_> {
    fn source(&self) -> i8 {
        self.origins
            .first()
            .map_or(Source::Default, |origin| origin.source) as i8
    }
}

impl Describe for DescribeConfigsRequest {
    fn describe(&self, image: &Image, asker: &Asker, _: i16) -> DescribeConfigsResponse {
        let layers = Layers::new(image, Some(asker.node), asker.settings);
        let mut room = image.partition_count() + SPARE_RESOURCES;
        let results = self.resources.iter().map(|resource| {
            let entries = match room {
                0 => Err(invalid_request("the request describes too many resources")),
                _ => entries(&layers, asker.node, resource),
            };
            room -= usize::from(entries.is_ok());
            let result = match entries {
                Ok(entries) => {
                    let configs = entries.iter().map(|entry| config(self, entry));
                    DescribeConfigsResult::default().with_configs(configs.collect())
                }
                Err(refusal) => DescribeConfigsResult::refused(&refusal),
            };
            let result = result.with_resource_type(resource.resource_type);
            result.with_resource_name(resource.resource_name.clone())
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

/// A new topic's settings, as CreateTopics reports them.
pub(crate) fn of_new_topic(layers: &Layers, topic: &Topic) -> Vec<CreatableTopicConfigs> {
    let configs = of_topic(layers, topic).into_iter().map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.setting.name.into())
            .with_config_source(entry.source())
            .with_value(entry.value.map(Into::into))
    });
    configs.collect()
}

fn entries<'a>(
    layers: &'a Layers,
    this: NodeId,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Entry<'a>>, Refusal> {
    let image = layers.image;
    let mut entries = match Resource::parse(resource.resource_type, &resource.resource_name)? {
        Resource::Topic(name) => {
            check_topic_name(name)?;
            of_topic(layers, topics::find(image, name)?)
        }
        Resource::Broker(None) => of_cluster(layers),
        Resource::Broker(Some(node)) | Resource::Logger(node) if node != this => {
            let message = format!("this is broker {this}: ask broker {node} for its settings");
            return Err(invalid_request(message));
        }
        Resource::Broker(Some(_)) => of_broker(layers, this),
        Resource::Logger(_) => Vec::new(),
        Resource::Group(id) => inheriting(
            layers,
            Scope::Group,
            image.group_overrides().get(id),
            Source::Group,
        ),
    };
    let keys: BTreeSet<_> = resource
        .configuration_keys
        .iter()
        .flatten()
        .map(|k| &**k)
        .collect();
    entries.retain(|entry| keys.is_empty() || keys.contains(entry.setting.name));
    Ok(entries)
}

fn of_topic<'a>(layers: &'a Layers, topic: &'a Topic) -> Vec<Entry<'a>> {
    let mut entries = inheriting(layers, Scope::Topic, Some(&topic.settings), Source::Topic);
    // Only the minimum ISR has no fixed default, and tools expect a number for it.
    let replicas = topic
        .partitions
        .first()
        .map_or(1, Partition::replication_factor);
    for entry in entries.iter_mut().filter(|entry| entry.value.is_none()) {
        entry.value = Some(layers.image.min_isr_of(topic, replicas).to_string());
    }
    entries
}

/// The settings of a topic or a group: its `own`, on top of the broker's.
fn inheriting<'a>(
    layers: &'a Layers,
    scope: Scope,
    own: Option<&'a Values>,
    source: Source,
) -> Vec<Entry<'a>> {
    let none = Values::new();
    let entries = scope.all().iter().filter_map(|setting| {
        let name = setting.name;
        let set = own.and_then(|own| own.get(name));
        let set = set.map(|value| Origin {
            name,
            value,
            source,
        });
        if setting.hidden && set.is_none() {
            return None;
        }
        let inherited = names(setting).first().map(|first| family(layers, first));
        Some(Entry {
            setting,
            value: setting.resolve(own.unwrap_or(&none), &layers.merged),
            origins: set
                .into_iter()
                .chain(inherited.unwrap_or_default())
                .collect(),
        })
    });
    entries.collect()
}

fn names(setting: &Setting) -> Vec<&'static str> {
    setting.synonyms.iter().map(|&(name, _)| name).collect()
}

/// The origins of a broker setting, followed by those of its spellings in other units.
fn family<'a>(layers: &'a Layers, name: &'static str) -> Vec<Origin<'a>> {
    let mut families = Scope::Topic
        .all()
        .iter()
        .filter(|topic| topic.synonyms.len() > 1);
    let family = families.find(|topic| topic.synonyms.iter().any(|synonym| synonym.0 == name));
    let origins = layers
        .origins(&family.map_or(vec![name], names))
        .into_iter();
    origins.skip_while(|origin| origin.name != name).collect()
}

fn of_broker<'a>(layers: &'a Layers, node: NodeId) -> Vec<Entry<'a>> {
    let (image, settings) = (layers.image, layers.settings());
    let factor = (settings.default_replication_factor)
        .map_or(image.default_replication_factor(), |factor| factor as usize);
    let derived = |name| match name {
        "broker.rack" => image.broker(node)?.rack.clone(),
        "default.replication.factor" => Some(factor.to_string()),
        "min.insync.replicas" | "transaction.state.log.min.isr" => {
            Some(settings.topic_defaults.min_isr(factor).to_string())
        }
        _ => None,
    };
    let all = Scope::Broker.all().iter().chain(Setting::IDENTITY);
    let entries = all.map(|setting| Entry {
        setting,
        value: (setting.resolve(&layers.merged, &layers.merged)).or_else(|| derived(setting.name)),
        origins: family(layers, setting.name),
    });
    entries.collect()
}

/// Only the dynamic defaults that are set.
fn of_cluster<'a>(layers: &'a Layers) -> Vec<Entry<'a>> {
    let entries = layers
        .image
        .broker_overrides(None)
        .iter()
        .filter_map(|(name, value)| {
            let setting = Scope::Broker.get(name)?;
            let mut origins = family(layers, setting.name);
            origins.retain(|origin| origin.source == Source::DynamicCluster);
            let value = Some(value.clone());
            Some(Entry {
                setting,
                value,
                origins,
            })
        });
    entries.collect()
}

fn config(request: &DescribeConfigsRequest, entry: &Entry) -> DescribeConfigsResourceResult {
    let setting = entry.setting;
    let shown = entry.origins.iter().filter(|_| request.include_synonyms);
    let synonyms = shown.map(|origin| {
        DescribeConfigsSynonym::default()
            .with_name(origin.name.into())
            .with_value(Some(text(origin.value)))
            .with_source(origin.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(entry.value.as_deref().map(text))
        .with_read_only(!setting.dynamic)
        .with_config_source(entry.source())
        .with_synonyms(synonyms.collect())
        .with_config_type(type_code(setting.kind))
        .with_documentation(request.include_documentation.then(|| setting.doc.into()))
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean | Kind::Off => 1,
        Kind::Text | Kind::OneOf(_) => 2,
        Kind::Int(..) | Kind::GzipLevel => 3,
        Kind::Short(_) => 4,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::ListOf(_) | Kind::Replicas => 7,
    }
}
