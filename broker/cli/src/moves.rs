//! `ottla rebalance` and `ottla reassign`

use std::time::Duration;

use anyhow::{Result, bail};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ListPartitionReassignmentsRequest,
};
use ottla_client::{Client, check, text};
use ottla_metadata::ops::{Op, Outcome};
use ottla_wire::NodeId;

use crate::connect::{Connect, retry};
use crate::report::{Format, Report, Row, ids, row};
use crate::terminal::progress;
use crate::topic::{broker_ids, partitions};
use crate::{BadUsage, pair};

pub const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
struct Pace {
    /// Only print the moves
    #[arg(long)]
    dry_run: bool,
    /// Return once the moves are queued; they go on without this command in any case
    #[arg(long)]
    no_wait: bool,
}

impl Pace {
    async fn follow(&self, client: &mut Client, moves: Vec<Row>, format: Format) -> Result<()> {
        let mut total = moves.len();
        Report::default().table("moves", moves).print(format)?;
        if self.dry_run || self.no_wait || total == 0 {
            return Ok(());
        }
        loop {
            let counts = retry(async || client.status().await).await?.partitions;
            let left = (counts.moving + counts.queued) as usize;
            total = total.max(left);
            progress(total - left, total, "partitions moved");
            if left == 0 {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

async fn plan(client: &mut Client, op: &Op) -> Result<Vec<Row>> {
    let Outcome::Plan(moves) = client.op(op).await? else {
        bail!("the controller answered with no plan");
    };
    let rows = moves.iter().map(|it| {
        let (from, to) = (ids(&it.from), ids(&it.to));
        row![topic: it.topic, partition: it.partition.index, from: from, to: to, bytes: it.bytes]
    });
    Ok(rows.collect())
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ottla rebalance --dry-run
  ottla rebalance --empty 4,5")]
pub struct RebalanceArgs {
    /// Brokers to leave without replicas
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = pair::node_id)]
    empty: Vec<NodeId>,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    connect: Connect,
}

impl RebalanceArgs {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let op = Op::Rebalance {
            empty: self.empty,
            dry_run: self.pace.dry_run,
        };
        let moves = plan(client, &op).await?;
        self.pace.follow(client, moves, self.connect.output).await
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true), after_help = "\
Examples:
  ottla reassign orders --partition 0 --replicas 4,2,3
  ottla reassign orders --replication-factor 3 --dry-run
  ottla reassign --list")]
pub struct ReassignArgs {
    #[arg(conflicts_with_all = ["list", "cancel"])]
    topic: Option<String>,
    /// The partition that --replicas is for
    #[arg(long, short, value_name = "N")]
    #[arg(conflicts_with_all = ["replication_factor", "list", "cancel"])]
    partition: Option<i32>,
    /// The brokers that are to hold the partition, with its preferred leader first
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = pair::node_id)]
    #[arg(group = "action", requires_all = ["topic", "partition"])]
    replicas: Vec<NodeId>,
    /// Give every partition of the topic this many replicas
    #[arg(long, short, value_name = "N", group = "action", requires = "topic")]
    replication_factor: Option<u32>,
    /// Show the moves under way
    #[arg(long, group = "action")]
    list: bool,
    /// Drop all queued moves, and take back those under way
    #[arg(long, group = "action", conflicts_with = "dry_run")]
    cancel: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    connect: Connect,
}

impl ReassignArgs {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&mut self.connect.client()?, self.connect.output);
        let moves = match (self.topic.clone(), self.partition, self.replication_factor) {
            (Some(topic), Some(index), _) => vec![self.move_one(client, &topic, index).await?],
            (Some(topic), _, Some(factor)) => {
                let dry_run = self.pace.dry_run;
                plan(
                    client,
                    &Op::SetReplicationFactor {
                        topic,
                        factor,
                        dry_run,
                    },
                )
                .await?
            }
            _ => {
                let report = Report::default().table("moves", under_way(client).await?);
                if self.cancel {
                    client.op(&Op::CancelMoves).await?;
                }
                return report.print(format);
            }
        };
        self.pace.follow(client, moves, format).await
    }

    async fn move_one(&self, client: &mut Client, name: &str, index: i32) -> Result<Row> {
        let topic = client.topic(name).await?;
        partitions(&topic, Some(index))?;
        let from = broker_ids(&topic.partitions[index as usize].replica_nodes);
        let to = ids(&self.replicas);
        let nodes = client.status().await?.nodes;
        for (at, id) in self.replicas.iter().enumerate() {
            if self.replicas[..at].contains(id) {
                bail!(BadUsage(format!("--replicas names broker {id} twice")));
            }
            if !nodes.iter().any(|node| node.id == *id && node.roles.broker) {
                bail!("the cluster has no broker {id}");
            }
        }
        if !self.pace.dry_run {
            let partition = ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(Some(to.iter().copied().map(BrokerId).collect()));
            let topic = ReassignableTopic::default().with_name(text(name));
            let request = AlterPartitionReassignmentsRequest::default()
                .with_topics(vec![topic.with_partitions(vec![partition])]);
            let reply = client.call(&request).await?;
            check("the move", reply.error_code, reply.error_message.as_ref())?;
            for it in reply.responses.iter().flat_map(|topic| &topic.partitions) {
                check("the move", it.error_code, it.error_message.as_ref())?;
            }
        }
        Ok(row![topic: name, partition: index, from: from, to: to])
    }
}

async fn under_way(client: &mut Client) -> Result<Vec<Row>> {
    let reply = client
        .call(&ListPartitionReassignmentsRequest::default().with_topics(None))
        .await?;
    check("the moves", reply.error_code, reply.error_message.as_ref())?;
    let rows = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            row![
                topic: **topic.name,
                partition: it.partition_index,
                replicas: broker_ids(&it.replicas),
                adding: broker_ids(&it.adding_replicas),
                removing: broker_ids(&it.removing_replicas),
            ]
        })
    });
    Ok(rows.collect())
}
