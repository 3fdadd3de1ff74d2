//! `ottla topic export`

use std::io::{self, Write};

use anyhow::Result;
use ottla_client::Client;
use ottla_settings::Scope;
use serde_json::{Value, json};

use super::{all, overrides, replication_factor};
use crate::report::Format;
use crate::terminal::note;

#[derive(clap::Args)]
pub struct Args {
    /// The KafkaCluster that the manifests are for
    #[arg(long, value_name = "NAME")]
    cluster: String,
}

impl Args {
    pub async fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let mut items = Vec::new();
        for (name, topic) in all(client)
            .await?
            .iter()
            .filter(|(_, topic)| !topic.is_internal)
        {
            let mut config = overrides(client, name).await?;
            config.retain(|setting, value| {
                let checked = Scope::Topic.canonical(&[(setting.clone(), value.clone())].into());
                checked
                    .inspect_err(|error| note(format_args!("{name}: left out: {error}")))
                    .is_ok()
            });
            items.push(json!({
                "apiVersion": "ottla.dev/v1alpha1",
                "kind": "Topic",
                "metadata": {"name": resource_name(name)},
                "spec": {
                    "clusterRef": {"name": self.cluster},
                    "topicName": name,
                    "partitions": topic.partitions.len(),
                    "replicationFactor": replication_factor(topic),
                    "config": config,
                },
            }));
        }
        let mut out = io::stdout();
        if format == Format::Json {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            return Ok(writeln!(out, "{list:#}")?);
        }
        for item in items {
            writeln!(out, "---")?;
            write_yaml(&mut out, &item, 0)?;
        }
        Ok(())
    }
}

/// Quotes every string. kubectl reads YAML 1.1, where a topic named `no` or `1_000` is not one,
/// and serde_yaml would leave those bare.
fn write_yaml(out: &mut impl Write, mapping: &Value, indent: usize) -> io::Result<()> {
    for (key, value) in mapping.as_object().into_iter().flatten() {
        if value.as_object().is_some_and(|fields| !fields.is_empty()) {
            writeln!(out, "{:indent$}{key}:", "")?;
            write_yaml(out, value, indent + 2)?;
        } else {
            writeln!(out, "{:indent$}{key}: {value}", "")?;
        }
    }
    Ok(())
}

/// The topic's name if Kubernetes allows it, or else a likeness with a checksum to keep it apart.
fn resource_name(topic: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(plain)
            && label.ends_with(plain)
            && label.chars().all(|c| plain(c) || c == '-')
    };
    if topic.split('.').all(is_label) {
        return topic.to_owned();
    }
    let likeness: String = topic.to_lowercase().chars().take(200).collect();
    let checksum = format!("{:08x}", crc_fast::crc32_iscsi(topic.as_bytes()));
    let words = likeness
        .split(|c| !plain(c))
        .filter(|word| !word.is_empty());
    words.chain([&*checksum]).collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topic_gets_a_valid_resource_name_of_its_own() {
        assert_eq!(resource_name("orders.v1-eu"), "orders.v1-eu");
        let topics = ["Orders_v1", "orders_v1", "orders..v1", "-orders-v1", "__"];
        let names = std::collections::BTreeSet::from(topics.map(resource_name));
        assert_eq!(names.len(), topics.len());
        assert!(
            names.iter().all(|name| resource_name(name) == *name),
            "{names:?}"
        );
    }
}
