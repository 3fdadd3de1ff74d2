//! CreateTopics, and the topics that come into being unasked.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use ottla_metadata::placement::Placer;
use ottla_metadata::{Image, OFFSETS_TOPIC, Partition, Record, Refusal, TRANSACTIONS_TOPIC, Topic};
use ottla_settings::{BrokerSettings, Scope, Values};
use ottla_wire::{ErrorCode, TopicId};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::name::{self, METADATA_LOG, check_topic_name};
use super::{assigned, bad_assignment, check_new_partitions};
use crate::call::{Change, Decide};
use crate::configs::{self, Layers};
use crate::reply::{Outcome, invalid_request, node_ids, once_each, topic_name};

/// What a request says to take the default.
const DEFAULT: i32 = -1;

impl Decide for CreateTopicsRequest {
    fn decide(&self, change: &mut Change, version: i16) -> Result<CreateTopicsResponse, Refusal> {
        let mut creator = Creator::new(change.image, change.settings, change.rng);
        check_new_partitions(
            self.topics
                .iter()
                .map(|topic| creator.partition_count(topic)),
        )?;
        let mut results = Vec::new();
        for (wish, once) in once_each(&self.topics, |topic| &topic.name) {
            let result = match once.and_then(|()| creator.create(wish)) {
                Ok(topic) => {
                    let result = creator.result(&topic, version);
                    change.records.push(Record::CreateTopic(topic));
                    result
                }
                Err(refusal) => CreatableTopicResult::refused(&refusal),
            };
            results.push(result.with_name(wish.name.clone()));
        }
        Ok(CreateTopicsResponse::default().with_topics(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> CreateTopicsResponse {
        let names = self.topics.iter().map(|topic| topic.name.clone());
        let results = names.map(|name| CreatableTopicResult::refused(refusal).with_name(name));
        CreateTopicsResponse::default().with_topics(results.collect())
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}

/// The record that creates `name` with the defaults, or `None` if it exists. `settings` are those
/// that the node was started with.
pub fn ensure_topic(
    image: &Image,
    settings: &BrokerSettings,
    rng: &mut SmallRng,
    name: &str,
) -> Result<Option<Record>, Refusal> {
    if image.topic_named(name).is_some() {
        return Ok(None);
    }
    let wish = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(DEFAULT)
        .with_replication_factor(DEFAULT as i16);
    let topic = Creator::new(image, settings, rng).create(&wish)?;
    Ok(Some(Record::CreateTopic(topic)))
}

/// What a topic gets where its creator says nothing.
struct Defaults {
    partitions: i32,
    factor: i32,
    settings: Values,
}

/// Creates the topics of one request, each in view of those before it.
struct Creator<'a> {
    image: &'a Image,
    layers: Layers<'a>,
    settings: BrokerSettings,
    placer: Placer<'a>,
    rng: &'a mut SmallRng,
    /// The names so far, by their unified spelling.
    created: BTreeMap<String, String>,
}

impl<'a> Creator<'a> {
    fn new(image: &'a Image, started_with: &'a BrokerSettings, rng: &'a mut SmallRng) -> Self {
        let layers = Layers::new(image, None, started_with);
        Self {
            image,
            settings: layers.settings(),
            layers,
            placer: Placer::new(image),
            rng,
            created: BTreeMap::new(),
        }
    }

    fn partition_count(&self, wish: &CreatableTopic) -> usize {
        let count = match wish.num_partitions {
            _ if !wish.assignments.is_empty() => return wish.assignments.len(),
            DEFAULT => self.settings.num_partitions,
            count => count,
        };
        count.try_into().unwrap_or(0)
    }

    fn create(&mut self, wish: &CreatableTopic) -> Result<Topic, Refusal> {
        let name = wish.name.as_str();
        self.check_name(name)?;
        let defaults = self.defaults(name);
        let mut settings = defaults.settings.clone();
        for config in &wish.configs {
            let value = config.value.as_deref().ok_or_else(|| {
                let message = format!("{} has no value", name::quoted(&config.name));
                Refusal::new(ErrorCode::InvalidConfig, message)
            })?;
            configs::set(Scope::Topic, &mut settings, &config.name, value)?;
        }
        configs::check_topic(name, &settings, self.settings.given())?;
        let partitions = if wish.assignments.is_empty() {
            self.placed(wish, &defaults)?
        } else {
            self.assigned(wish)?
        };
        self.created.insert(name::unified(name), name.to_owned());
        Ok(Topic {
            id: self.new_id(),
            name: name.into(),
            settings,
            partitions,
        })
    }

    fn check_name(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if name == METADATA_LOG {
            return Err(invalid_request(format!(
                "{name} is the name of the metadata log"
            )));
        }
        if self.image.topic_named(name).is_some() {
            let message = format!("topic {name} already exists");
            return Err(Refusal::new(ErrorCode::TopicAlreadyExists, message));
        }
        let earlier = self.created.get(&name::unified(name)).map(String::as_str);
        match earlier.or_else(|| name::lookalike(self.image, name).map(|topic| &*topic.name)) {
            Some(other) => Err(Refusal::new(
                ErrorCode::InvalidTopicException,
                format!("{name} collides with topic {other}: '.' and '_' count as the same"),
            )),
            None => Ok(()),
        }
    }

    fn defaults(&self, name: &str) -> Defaults {
        let broker = &self.settings;
        let internal = |partitions, factor: i16, segment_bytes: u64| Defaults {
            partitions,
            // The controller adds the rest as the cluster grows.
            factor: i32::from(factor).min(self.image.layout().size.max(1) as i32),
            settings: Values::from([
                ("cleanup.policy".into(), "compact".into()),
                ("compression.type".into(), "producer".into()),
                ("segment.bytes".into(), segment_bytes.to_string()),
            ]),
        };
        match name {
            OFFSETS_TOPIC => internal(
                broker.offsets_topic_partitions,
                broker.offsets_topic_replication_factor,
                broker.offsets_topic_segment_bytes,
            ),
            TRANSACTIONS_TOPIC => {
                let mut defaults = internal(
                    broker.transaction_topic_partitions,
                    broker.transaction_topic_replication_factor,
                    broker.transaction_topic_segment_bytes,
                );
                let min_isr = broker
                    .transaction_topic_min_isr
                    .map(|count| count.to_string());
                let settings = &mut defaults.settings;
                settings.extend(min_isr.map(|count| ("min.insync.replicas".into(), count)));
                settings.insert("unclean.leader.election.enable".into(), "false".into());
                defaults
            }
            _ => Defaults {
                partitions: broker.num_partitions,
                factor: (broker.default_replication_factor)
                    .unwrap_or(self.image.default_replication_factor() as i32),
                settings: Values::new(),
            },
        }
    }

    fn placed(
        &mut self,
        wish: &CreatableTopic,
        defaults: &Defaults,
    ) -> Result<Vec<Partition>, Refusal> {
        let positive = |what, wished, default, code| match wished {
            DEFAULT => Ok(default as usize),
            1.. => Ok(wished as usize),
            _ => Err(Refusal::new(
                code,
                format!("the {what} must be 1 or more, or -1 for the default, not {wished}"),
            )),
        };
        let factor = positive(
            "replication factor",
            i32::from(wish.replication_factor),
            defaults.factor,
            ErrorCode::InvalidReplicationFactor,
        )?;
        let count = positive(
            "number of partitions",
            wish.num_partitions,
            defaults.partitions,
            ErrorCode::InvalidPartitions,
        )?;
        self.placer.place(&[], count, factor)
    }

    fn assigned(&mut self, wish: &CreatableTopic) -> Result<Vec<Partition>, Refusal> {
        if (wish.num_partitions, i32::from(wish.replication_factor)) != (DEFAULT, DEFAULT) {
            return Err(invalid_request(
                "with assignments, the number of partitions and the replication factor must be -1",
            ));
        }
        let mut assignments: Vec<_> = wish.assignments.iter().collect();
        assignments.sort_by_key(|assignment| assignment.partition_index);
        if !(0..)
            .zip(&assignments)
            .all(|(index, it)| it.partition_index == index)
        {
            return Err(bad_assignment(
                "assign each partition once, counting from 0",
            ));
        }
        let replicas = assignments.iter().map(|it| node_ids(&it.broker_ids));
        let partitions = assigned(self.image, replicas, assignments[0].broker_ids.len())?;
        self.placer.reserve(0, partitions.len())?;
        Ok(partitions)
    }

    /// An id that doesn't print with a leading `-`, which a command line would take for a flag.
    fn new_id(&mut self) -> TopicId {
        loop {
            let id = TopicId(uuid::Builder::from_random_bytes(self.rng.random()).into_uuid());
            if !id.to_string().starts_with('-') && self.image.topic(id).is_none() {
                return id;
            }
        }
    }

    fn result(&self, topic: &Topic, version: i16) -> CreatableTopicResult {
        let configs = (version >= 5).then(|| configs::of_new_topic(&self.layers, topic));
        CreatableTopicResult::ok()
            .with_topic_id(topic.id.0)
            .with_num_partitions(topic.partitions.len() as i32)
            .with_replication_factor(topic.partitions[0].replicas.len() as i16)
            .with_configs(configs)
    }
}
