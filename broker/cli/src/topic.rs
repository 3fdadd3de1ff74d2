//! `ottla topic`

mod export;

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use ottla_client::{Client, ConfigResource, Isolation, NewTopic, Position};

use crate::connect::Connect;
use crate::pair;
use crate::report::{Report, Row, row};
use crate::terminal::Consent;

/// DescribeConfigs' source for a value that was set on the topic itself.
const SET_ON_TOPIC: i8 = 1;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ottla topic create orders --partitions 6 --set retention.ms=86400000
  ottla topic alter orders --partitions 12 --unset retention.ms
  ottla topic export --cluster demo --bootstrap old-kafka:9092 | kubectl apply -f -")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the topics
    List {
        /// Include those that the brokers keep for themselves
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, and the settings that it overrides
    Describe { topic: String },
    /// Create a topic
    Create {
        topic: String,
        /// [default: the broker's num.partitions]
        #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// [default: 3, or the cluster's size if that is less]
        #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic setting; repeat it for more
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair::setting)]
        set: Vec<(String, String)>,
    },
    /// Add partitions or change settings; `ottla reassign` changes the replication factor
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        topic: String,
        /// The new total, which changes where keys go
        #[arg(long, short, value_name = "N", group = "change")]
        partitions: Option<i32>,
        /// A topic setting; repeat it for more
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair::setting, group = "change")]
        set: Vec<(String, String)>,
        /// A setting to put back to its default
        #[arg(long, value_name = "NAME", group = "change")]
        unset: Vec<String>,
    },
    /// Delete a topic and all of its records
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print Topic manifests for the topics of an Ottla or a Kafka cluster
    Export(export::Args),
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let report = match self.action {
            Action::List { internal } => {
                let topics = all(client).await?.into_iter();
                let topics = topics.filter(|(_, topic)| internal || !topic.is_internal);
                Report::default().table("topics", topics.map(|(name, it)| summary(&name, &it)))
            }
            Action::Describe { topic } => describe(client, &topic).await?,
            Action::Create {
                topic,
                partitions,
                replication_factor,
                set,
            } => {
                let (name, config) = (topic.clone(), set.into_iter().collect());
                client
                    .create_topic(&NewTopic {
                        name,
                        partitions,
                        replication_factor,
                        config,
                    })
                    .await?;
                Report::new(row![created: topic])
            }
            Action::Alter {
                topic,
                partitions,
                set,
                unset,
            } => {
                let set = set.into_iter().map(|(name, value)| (name, Some(value)));
                let changes = unset.into_iter().map(|name| (name, None)).chain(set);
                alter(client, &topic, partitions, changes.collect()).await?;
                Report::new(row![altered: topic])
            }
            Action::Delete { topic, consent } => {
                client.topic(&topic).await?;
                consent.ask(format_args!(
                    "delete topic {topic:?} and all of its records"
                ))?;
                client.delete_topic(&topic).await?;
                Report::new(row![deleted: topic])
            }
            Action::Export(args) => return args.run(client, self.connect.output).await,
        };
        report.print(self.connect.output)
    }
}

/// Settings go first: they are the likelier to be refused, and partitions can't be taken back.
async fn alter(
    client: &mut Client,
    topic: &str,
    partitions: Option<i32>,
    changes: BTreeMap<String, Option<String>>,
) -> Result<()> {
    if !changes.is_empty() {
        client
            .alter_config(ConfigResource::Topic(topic), &changes)
            .await?;
    }
    if let Some(total) = partitions {
        client.grow_topic(topic, total).await?;
    }
    Ok(())
}

async fn all(client: &mut Client) -> Result<BTreeMap<String, MetadataResponseTopic>> {
    let topics = client.metadata(None).await?.topics.into_iter();
    Ok(topics
        .filter_map(|topic| Some((topic.name.as_ref()?.to_string(), topic)))
        .collect())
}

async fn overrides(client: &mut Client, topic: &str) -> Result<BTreeMap<String, String>> {
    let settings = client
        .config(ConfigResource::Topic(topic))
        .await?
        .into_iter();
    let own = settings.filter(|setting| setting.config_source == SET_ON_TOPIC);
    Ok(own
        .filter_map(|it| Some((it.name.to_string(), it.value?.to_string())))
        .collect())
}

/// A partition that is being moved has more replicas for a while.
fn replication_factor(topic: &MetadataResponseTopic) -> Option<usize> {
    topic
        .partitions
        .iter()
        .map(|partition| partition.replica_nodes.len())
        .min()
}

pub fn broker_ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

/// The partitions of `topic` that a command is to work on: `wanted`, or else all.
pub fn partitions(topic: &MetadataResponseTopic, wanted: Option<i32>) -> Result<Vec<i32>> {
    let all = 0..topic.partitions.len() as i32;
    match wanted {
        Some(index) if all.contains(&index) => Ok(vec![index]),
        Some(index) => anyhow::bail!("there is no partition {index}: the last is {}", all.end - 1),
        None => Ok(all.collect()),
    }
}

fn summary(name: &str, topic: &MetadataResponseTopic) -> Row {
    let partitions = topic.partitions.iter();
    row![
        topic: name,
        partitions: topic.partitions.len(),
        replicationFactor: replication_factor(topic),
        underReplicated:
            partitions.clone().filter(|it| it.isr_nodes.len() < it.replica_nodes.len()).count(),
        offline: partitions.filter(|it| it.leader_id.0 < 0).count(),
    ]
}

async fn describe(client: &mut Client, name: &str) -> Result<Report> {
    let topic = client.topic(name).await?;
    let mut rows = Vec::new();
    for partition in &topic.partitions {
        let (index, leader) = (partition.partition_index, partition.leader_id.0);
        // A partition that can't say where it ends is just what someone may be looking for.
        let mut offset = async |position| {
            client
                .offset(name, index, position, Isolation::Uncommitted)
                .await
                .ok()
                .map(|it| it.0)
        };
        rows.push(row![
            partition: index,
            leader: (leader >= 0).then_some(leader),
            replicas: broker_ids(&partition.replica_nodes),
            inSync: broker_ids(&partition.isr_nodes),
            start: offset(Position::Start).await,
            end: offset(Position::End).await,
        ]);
    }
    let settings = overrides(client, name).await?.into_iter();
    Ok(
        Report::new(row![topic: name, replicationFactor: replication_factor(&topic)])
            .table("partitions", rows)
            .table(
                "settings",
                settings.map(|(name, value)| row![setting: name, value: value]),
            ),
    )
}
