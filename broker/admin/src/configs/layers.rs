//! Where a broker's settings come from, and which source wins.

use ottla_metadata::{Image, SHARED_SETTINGS};
use ottla_settings::{BrokerSettings, Scope, Setting, Values};
use ottla_wire::NodeId;

/// Kafka's codes for where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

/// One source's value for one name.
pub struct Origin<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

/// The sources of one node's settings, or of the defaults of all nodes.
pub struct Layers<'a> {
    pub image: &'a Image,
    node: Option<&'a Values>,
    started_with: Values,
    /// All sources as one.
    pub merged: Values,
}

impl<'a> Layers<'a> {
    pub fn new(image: &'a Image, node: Option<NodeId>, started_with: &BrokerSettings) -> Self {
        let mut started_with = started_with.given().clone();
        started_with.retain(|name, _| !SHARED_SETTINGS.contains(&name.as_str()));
        started_with.extend(image.shared_settings().clone());
        if let Some(id) = node {
            let identity = Setting::IDENTITY.iter();
            started_with.extend(identity.map(|it| (it.name.to_owned(), id.to_string())));
        }
        let node = node.map(|id| image.broker_overrides(Some(id)));
        let mut merged = started_with.clone();
        merged.extend(image.broker_overrides(None).clone());
        merged.extend(node.cloned().unwrap_or_default());
        Self {
            image,
            node,
            started_with,
            merged,
        }
    }

    pub fn settings(&self) -> BrokerSettings {
        BrokerSettings::default().with(&self.merged)
    }

    /// Every value that any source has for one of `names`, the most specific source first.
    pub fn origins(&self, names: &[&'static str]) -> Vec<Origin<'_>> {
        let sources = [
            (Source::DynamicBroker, self.node),
            (
                Source::DynamicCluster,
                Some(self.image.broker_overrides(None)),
            ),
            (Source::Static, Some(&self.started_with)),
        ];
        let mut origins = Vec::new();
        for (source, values) in sources {
            origins.extend(names.iter().filter_map(|&name| {
                let value = values?.get(name)?;
                Some(Origin {
                    name,
                    value,
                    source,
                })
            }));
        }
        origins.extend(names.iter().filter_map(|&name| {
            let (value, source) = (Scope::Broker.get(name)?.default?, Source::Default);
            Some(Origin {
                name,
                value,
                source,
            })
        }));
        origins
    }
}
