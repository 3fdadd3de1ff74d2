//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs.

use std::collections::BTreeSet;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use ottla_metadata::{Record, Refusal, SHARED_SETTINGS};
use ottla_settings::{Scope, Values, items};
use ottla_wire::{ErrorCode, NodeId};

use super::{Layers, Resource, check_topic, refusal, set};
use crate::call::{Change, Decide};
use crate::reply::{Outcome, invalid_request, repeated};
use crate::topics::{self, name::check_topic_name, name::quoted};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The most groups with settings of their own. Any id can have them, so nothing else bounds them.
const MAX_GROUPS: usize = 10_000;

/// What either request wants of one resource.
struct Wish<'a> {
    kind: i8,
    name: &'a str,
    /// Whether settings that no edit names are dropped.
    replaces: bool,
    edits: Vec<Edit<'a>>,
}

struct Edit<'a> {
    name: &'a str,
    operation: i8,
    value: Option<&'a str>,
}

/// The two requests and replies differ only in their types, and in whether edits have operations.
macro_rules! alteration {
    ($request:ty, $response:ty, $module:ident, $replaces:literal, |$config:pat_param| $op:expr) => {
        impl Decide for $request {
            fn decide(&self, change: &mut Change, _: i16) -> Result<$response, Refusal> {
                let wishes = self.resources.iter().map(|resource| Wish {
                    kind: resource.resource_type,
                    name: &resource.resource_name,
                    replaces: $replaces,
                    edits: (resource.configs.iter())
                        .map(|config| Edit {
                            name: &config.name,
                            operation: {
                                let $config = config;
                                $op
                            },
                            value: config.value.as_deref(),
                        })
                        .collect(),
                });
                let results = alter_all(change, &wishes.collect::<Vec<_>>());
                let responses = self
                    .resources
                    .iter()
                    .zip(results)
                    .map(|(resource, result)| {
                        $module::AlterConfigsResourceResponse::of(result)
                            .with_resource_type(resource.resource_type)
                            .with_resource_name(resource.resource_name.clone())
                    });
                Ok(<$response>::default().with_responses(responses.collect()))
            }

            fn refuse(&self, refusal: &Refusal, _: i16) -> $response {
                let responses = self.resources.iter().map(|resource| {
                    $module::AlterConfigsResourceResponse::refused(refusal)
                        .with_resource_type(resource.resource_type)
                        .with_resource_name(resource.resource_name.clone())
                });
                <$response>::default().with_responses(responses.collect())
            }

            fn is_dry_run(&self) -> bool {
                self.validate_only
            }
        }
    };
}

alteration!(
    AlterConfigsRequest,
    AlterConfigsResponse,
    alter_configs_response,
    true,
    |_| SET
);
alteration!(
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
    incremental_alter_configs_response,
    false,
    |config| config.config_operation
);

fn alter_all(change: &mut Change, wishes: &[Wish]) -> Vec<Result<(), Refusal>> {
    let twice = repeated(wishes.iter().map(|wish| (wish.kind, wish.name)));
    let layers = Layers::new(change.image, None, change.settings);
    let results = wishes.iter().map(|wish| {
        if twice.contains(&(wish.kind, wish.name)) {
            return Err(invalid_request(
                "the request names this resource more than once",
            ));
        }
        wish.check_form()?;
        let record = match Resource::parse(wish.kind, wish.name)? {
            Resource::Topic(name) => alter_topic(&layers, name, wish)?,
            Resource::Broker(node) => alter_broker(&layers, node, wish)?,
            Resource::Group(id) => alter_group(&layers, id, wish, change.records.len())?,
            Resource::Logger(_) => {
                return Err(invalid_request("log levels are set when a broker starts"));
            }
        };
        change.records.extend(record);
        Ok(())
    });
    results.collect()
}

fn alter_topic(layers: &Layers, name: &str, wish: &Wish) -> Result<Option<Record>, Refusal> {
    if name.is_empty() {
        return Err(invalid_request(
            "the defaults of topics are broker settings",
        ));
    }
    check_topic_name(name)?;
    let topic = topics::find(layers.image, name);
    let none = Values::new();
    let before = topic.as_ref().map_or(&none, |topic| &topic.settings);
    // Kafka reports a bad value before a missing topic.
    let after = wish.apply(Scope::Topic, before, &layers.merged)?;
    check_topic(name, &after, &layers.merged)?;
    let id = topic?.id;
    Ok((after != *before).then_some(Record::TopicSettings(id, after)))
}

fn alter_broker(
    layers: &Layers,
    node: Option<NodeId>,
    wish: &Wish,
) -> Result<Option<Record>, Refusal> {
    if let Some(node) = node.filter(|node| layers.image.broker(*node).is_none()) {
        return Err(invalid_request(format!("there is no broker {node}")));
    }
    let before = layers.image.broker_overrides(node);
    let after = wish.apply(Scope::Broker, before, &layers.merged)?;
    for name in after.keys() {
        if Scope::Broker
            .get(name)
            .is_some_and(|setting| !setting.dynamic)
        {
            let message = format!("{name} needs a restart: set it in spec.config or with --set");
            return Err(invalid_request(message));
        }
        if node.is_some() && SHARED_SETTINGS.contains(&name.as_str()) {
            let message = format!("all brokers must agree on {name}: set it for the cluster");
            return Err(Refusal::new(ErrorCode::InvalidConfig, message));
        }
    }
    let mut merged = layers.merged.clone();
    merged.retain(|name, _| node.is_some() || !before.contains_key(name));
    merged.extend(after.clone());
    let together = Scope::Broker.check_together(&merged, &merged);
    together.map_err(|error| refusal(Scope::Broker, error))?;
    Ok((after != *before).then_some(Record::BrokerSettings(node, after)))
}

/// `pending` is at least the number of groups that this request has already added.
fn alter_group(
    layers: &Layers,
    id: &str,
    wish: &Wish,
    pending: usize,
) -> Result<Option<Record>, Refusal> {
    let (groups, none) = (layers.image.group_overrides(), Values::new());
    let before = groups.get(id).unwrap_or(&none);
    let after = wish.apply(Scope::Group, before, &layers.merged)?;
    let together = Scope::Group.check_together(&after, &layers.merged);
    together.map_err(|error| refusal(Scope::Group, error))?;
    if before.is_empty() && !after.is_empty() && groups.len() + pending >= MAX_GROUPS {
        let message = format!("at most {MAX_GROUPS} groups may have settings of their own");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok((after != *before).then(|| Record::GroupSettings(id.to_owned(), after)))
}

impl Wish<'_> {
    fn check_form(&self) -> Result<(), Refusal> {
        if let Some(name) = repeated(self.edits.iter().map(|edit| edit.name)).first() {
            return Err(invalid_request(format!("{} is given twice", quoted(name))));
        }
        let mut valued = self.edits.iter().filter(|edit| edit.operation != DELETE);
        match valued.find(|edit| edit.value.is_none()) {
            Some(edit) => Err(invalid_request(format!(
                "{} has no value",
                quoted(edit.name)
            ))),
            None => Ok(()),
        }
    }

    fn apply(&self, scope: Scope, before: &Values, broker: &Values) -> Result<Values, Refusal> {
        let mut values = if self.replaces {
            Values::new()
        } else {
            before.clone()
        };
        for edit in &self.edits {
            let value = edit.value.unwrap_or_default();
            match edit.operation {
                SET => set(scope, &mut values, edit.name, value)?,
                DELETE => drop(values.remove(edit.name)),
                APPEND | SUBTRACT => {
                    let list = edit.on_list(scope, &values, broker)?;
                    set(scope, &mut values, edit.name, &list)?;
                }
                other => return Err(invalid_request(format!("there is no operation {other}"))),
            }
        }
        Ok(values)
    }
}

impl Edit<'_> {
    /// The list in force, with this edit's items added or taken out.
    fn on_list(&self, scope: Scope, values: &Values, broker: &Values) -> Result<String, Refusal> {
        let setting = scope
            .find(self.name)
            .map_err(|error| refusal(scope, error))?;
        if !setting.kind.is_list() {
            let message = format!("{} is not a list, so it can only be set", setting.name);
            return Err(Refusal::new(ErrorCode::InvalidConfig, message));
        }
        let current = setting.resolve(values, broker).unwrap_or_default();
        let given = items(self.value.unwrap_or_default());
        let list: Vec<_> = if self.operation == APPEND {
            items(&current).chain(given).collect()
        } else {
            let given: BTreeSet<_> = given.collect();
            items(&current)
                .filter(|item| !given.contains(item))
                .collect()
        };
        Ok(list.join(","))
    }
}
