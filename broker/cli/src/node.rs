//! `ottla node`

use anyhow::{Result, ensure};
use ottla_client::Client;
use ottla_metadata::ops::Op;
use ottla_wire::NodeId;

use crate::connect::{Connect, retry};
use crate::moves::POLL;
use crate::pair;
use crate::quorum::find_node;
use crate::report::{Report, row};
use crate::terminal::progress;

#[derive(clap::Args)]
#[command(after_help = "\
Under the operator, lower spec.replicas instead. Otherwise, to take node 4 out:
  ottla node retire 4
  (stop its process)
  ottla node forget 4")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Move a node's replicas and its vote to others, and wait for that
    Retire(Target),
    /// Take back a retirement
    Keep(Target),
    /// Drop a node that is stopped and holds nothing from the cluster's records
    Forget(Target),
}

#[derive(clap::Args)]
struct Target {
    #[arg(value_parser = pair::node_id)]
    node: NodeId,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let fields = match self.action {
            Action::Retire(Target { node }) => {
                set_retiring(client, node, true).await?;
                wait_until_empty(client, node).await?;
                row![retired: node.0]
            }
            Action::Keep(Target { node }) => {
                set_retiring(client, node, false).await?;
                row![kept: node.0]
            }
            Action::Forget(Target { node }) => {
                client.op(&Op::Unregister(node)).await?;
                row![forgotten: node.0]
            }
        };
        Report::new(fields).print(self.connect.output)
    }
}

async fn set_retiring(client: &mut Client, node: NodeId, retiring: bool) -> Result<()> {
    let status = client.status().await?;
    find_node(&status, node)?;
    let mut layout = status.layout;
    layout.retiring.retain(|other| *other != node);
    layout.retiring.extend(retiring.then_some(node));
    layout.pinned.retain(|other, _| !retiring || *other != node);
    let staying = status
        .nodes
        .iter()
        .filter(|it| !layout.retiring.contains(&it.id));
    layout.size = staying.clone().filter(|it| it.roles.broker).count() as u32;
    let able =
        staying.filter(|it| it.roles.controller && layout.pinned.get(&it.id) != Some(&false));
    let able = able.count() as u32;
    ensure!(able > 0, "no node would be left to vote: add one first");
    if able < layout.voters {
        // Left to the controller, the number rises to three again once there are nodes for it.
        layout.voters = 0;
    }
    let op = Op::SetLayout(layout);
    Ok(retry(async || client.op(&op).await).await.map(drop)?)
}

async fn wait_until_empty(client: &mut Client, id: NodeId) -> Result<()> {
    let mut total = 0;
    loop {
        let status = retry(async || client.status().await).await?;
        let node = find_node(&status, id)?;
        let left = node.replicas as usize + usize::from(node.voter);
        total = total.max(left);
        progress(total - left, total, "replicas and votes moved");
        if left == 0 {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
