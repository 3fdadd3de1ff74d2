//! `ottla quorum`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use ottla_client::{Client, check, text};
use ottla_metadata::Layout;
use ottla_metadata::ops::{NodeStatus, Op, Status};
use ottla_server::Survivor;
use ottla_wire::{DiskId, NodeId};

use crate::connect::{Connect, retry};
use crate::moves::POLL;
use crate::pair;
use crate::report::{Report, ids, row};
use crate::terminal::Consent;

const METADATA_TOPIC: &str = "__cluster_metadata";
const SETTLE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Under the operator, set spec.controllers instead of resizing here. Examples:
  ottla quorum status
  ottla quorum resize 5
  ottla quorum rebuild --data-dir data/2 --dry-run")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the leader, the voters and how far behind each member is
    Status,
    /// Have this many voters, which the controller picks across racks
    Resize {
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        voters: u32,
    },
    /// Give a node a vote
    Add {
        #[arg(value_parser = pair::node_id)]
        node: NodeId,
    },
    /// Take a node's vote; it may be the leader, or be down
    Remove {
        #[arg(value_parser = pair::node_id)]
        node: NodeId,
    },
    /// Make a stopped node the only voter, when a majority of the voters is gone for good
    ///
    /// Stop every node, and run this on the one whose --dry-run shows the highest term, then the
    /// highest index. Changes to the metadata that this node had not received are lost.
    Rebuild {
        /// The stopped node's data directory
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        /// Only show where the node's metadata ends
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let report = match self.action.unwrap_or(Action::Status) {
            Action::Status => describe(client).await?,
            Action::Resize { voters } => change(client, |status| resized(status, voters)).await?,
            Action::Add { node } => change(client, |status| pinned(status, node, true)).await?,
            Action::Remove { node } => change(client, |status| pinned(status, node, false)).await?,
            Action::Rebuild {
                data_dir,
                dry_run,
                consent,
            } => rebuild(&data_dir, dry_run, &consent)?,
        };
        report.print(self.connect.output)
    }
}

async fn describe(client: &mut Client) -> Result<Report> {
    let topic = TopicData::default()
        .with_topic_name(text(METADATA_TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    let reply = client
        .call(&DescribeQuorumRequest::default().with_topics(vec![topic]))
        .await?;
    check("the quorum", reply.error_code, reply.error_message.as_ref())?;
    let mut logs = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let log = logs
        .next()
        .context("the broker's reply says nothing about the quorum")?;
    check("the quorum", log.error_code, log.error_message.as_ref())?;
    let voters = log.current_voters.iter().map(|it| (it, true));
    let members = voters
        .chain(log.observers.iter().map(|it| (it, false)))
        .map(|(it, voter)| {
            let behind = (log.high_watermark - it.log_end_offset).max(0);
            row![
                node: it.replica_id.0,
                disk: DiskId(it.replica_directory_id).to_string(),
                voter: voter,
                entriesBehind: (it.log_end_offset >= 0).then_some(behind),
            ]
        });
    let fields =
        row![leader: log.leader_id.0, term: log.leader_epoch, committed: log.high_watermark];
    Ok(Report::new(fields).table("members", members))
}

pub fn find_node(status: &Status, id: NodeId) -> Result<&NodeStatus> {
    let node = status.nodes.iter().find(|node| node.id == id);
    node.with_context(|| format!("the cluster has no node {id}"))
}

fn resized(status: &Status, voters: u32) -> Result<Layout> {
    let able =
        |node: &&NodeStatus| node.roles.controller && !status.layout.retiring.contains(&node.id);
    let able = status.nodes.iter().filter(able).count();
    ensure!(
        voters as usize <= able,
        "only {able} nodes can vote: start more controllers first"
    );
    Ok(Layout {
        voters,
        pinned: [].into(),
        ..status.layout.clone()
    })
}

fn pinned(status: &Status, id: NodeId, votes: bool) -> Result<Layout> {
    let node = find_node(status, id)?;
    ensure!(
        !votes || node.roles.controller,
        "node {id} lacks the controller role"
    );
    ensure!(
        !votes || !status.layout.retiring.contains(&id),
        "node {id} is retiring: run `ottla node keep {id}` first"
    );
    let others = status.voters.iter().filter(|voter| **voter != id).count() as u32;
    ensure!(
        votes || others > 0,
        "node {id} is the only voter: add another first"
    );
    let mut layout = Layout {
        voters: others + u32::from(votes),
        ..status.layout.clone()
    };
    layout.pinned.insert(id, votes);
    Ok(layout)
}

async fn change(client: &mut Client, layout: impl Fn(&Status) -> Result<Layout>) -> Result<Report> {
    let op = Op::SetLayout(layout(&client.status().await?)?);
    retry(async || client.op(&op).await).await?;
    let settling = async {
        loop {
            let status = retry(async || client.status().await).await?;
            if status.quorum_settled {
                return Ok(Report::new(
                    row![leader: status.controller.0, voters: ids(&status.voters)],
                ));
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let unsettled = "the change is recorded, and waits for a node to be up and caught up";
    tokio::time::timeout(SETTLE, settling)
        .await
        .ok()
        .context(unsettled)?
}

fn rebuild(data_dir: &Path, dry_run: bool, consent: &Consent) -> Result<Report> {
    let survivor = Survivor::open(data_dir)?;
    let Survivor {
        node,
        cluster,
        position: (term, index),
        ..
    } = survivor;
    if !dry_run {
        consent.ask(format_args!(
            "make node {node} the only voter, and lose metadata that it lacks"
        ))?;
        survivor.rebuild()?;
    }
    let cluster = cluster.to_string();
    Ok(Report::new(
        row![node: node.0, cluster: cluster, term: term, index: index, rebuilt: !dry_run],
    ))
}
