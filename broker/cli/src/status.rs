//! `ottla status`

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use ottla_client::Error;
use ottla_metadata::ops::{NodeStatus, Status};
use ottla_sidecar::Cluster;
use ottla_wire::{ErrorCode, NodeId};
use tokio::time::timeout;

use crate::connect::Connect;
use crate::report::{Report, Row, ids, row};

/// The report has been printed, and says why.
#[derive(Debug, thiserror::Error)]
#[error("the cluster is not healthy")]
pub struct Unhealthy;

/// Outlasts an election. A broker would hold the question for much longer.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
const BROKER_PATIENCE: Duration = Duration::from_secs(2);

const NO_CONTROLLER: &str = "no controller answers: start a majority of the voters, and see \
                             /readyz on each node for what it waits for";

#[derive(clap::Args)]
#[command(after_help = "\
It exits with 0 if the cluster is healthy, with 3 if it is not, and with 1 if no broker answers.
Examples:
  ottla status
  ottla status --bootstrap one.example:9092 --output json")]
pub struct Args {
    #[command(flatten)]
    connect: Connect,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.connect.cluster()?;
        let mut client = cluster.client();
        client.any().await?;
        let status = match timeout(CONTROLLER_PATIENCE, client.status()).await {
            Ok(Ok(status)) => status,
            Ok(Err(error)) if !lacks_controller(&error) => return Err(error.into()),
            _ => {
                let mut problems = vec![NO_CONTROLLER.to_owned()];
                problems.extend(roll_call(&ask_each_broker(&cluster).await));
                Report::new(row![healthy: false])
                    .table("problems", problems.iter().map(|it| row![problem: it]))
                    .print(self.connect.output)?;
                bail!(Unhealthy);
            }
        };
        let problems = problems(&status);
        let counts = status.partitions;
        let fields = row![
            healthy: problems.is_empty(),
            cluster: status.cluster_id.to_string(),
            controller: status.controller.0,
            voters: ids(&status.voters),
            partitions: counts.total,
            underReplicated: counts.under_replicated,
            underMinIsr: counts.under_min_isr,
            fallsUnderMinIsr: counts.falls_under_min_isr,
            offline: counts.offline,
            moving: counts.moving + counts.queued,
        ];
        let troubled = status.troubled.iter();
        let troubled =
            troubled.map(|it| row![topic: it.topic, partition: it.partition, why: it.reason]);
        Report::new(fields)
            .table("nodes", status.nodes.iter().map(|it| node(&status, it)))
            .table(
                "problems",
                problems.iter().map(|problem| row![problem: problem]),
            )
            .table("troubled", troubled)
            .print(self.connect.output)?;
        ensure!(problems.is_empty(), Unhealthy);
        Ok(())
    }
}

fn lacks_controller(error: &Error) -> bool {
    matches!(error, Error::TimedOut { .. }) || error.code() == Some(ErrorCode::RequestTimedOut)
}

/// Whether each broker answers, of those that were up when there last was a controller.
async fn ask_each_broker(cluster: &Cluster) -> Vec<(NodeId, bool)> {
    let mut client = cluster.client();
    let Ok(Ok(metadata)) = timeout(BROKER_PATIENCE, client.metadata(Some(&[]))).await else {
        return Vec::new();
    };
    let ask = async |id: NodeId| {
        let mut client = cluster.client();
        let answer = timeout(BROKER_PATIENCE, client.broker(id)).await;
        (id, matches!(answer, Ok(Ok(_))))
    };
    join_all(metadata.brokers.iter().map(|it| ask(NodeId(it.node_id.0)))).await
}

/// Names those that answer too, because a broker that was down before is on neither list.
fn roll_call(answers: &[(NodeId, bool)]) -> Vec<String> {
    let list = |(wanted, what): (bool, &str)| {
        let named = answers.iter().filter(|(_, answers)| *answers == wanted);
        let named: Vec<_> = named.map(|(id, _)| id.to_string()).collect();
        (!named.is_empty()).then(|| format!("brokers that {what}: {}", named.join(", ")))
    };
    let lists = [(false, "don't answer"), (true, "answer")];
    lists.into_iter().filter_map(list).collect()
}

fn node(status: &Status, node: &NodeStatus) -> Row {
    let roles = [
        ("broker", node.roles.broker),
        ("controller", node.roles.controller),
    ];
    let roles: Vec<_> = roles
        .iter()
        .filter(|role| role.1)
        .map(|role| role.0)
        .collect();
    let state = match (node.active, status.layout.retiring.contains(&node.id)) {
        (true, false) => "up",
        (true, true) => "retiring",
        (false, false) => "down",
        (false, true) => "retired",
    };
    row![
        node: node.id.0,
        state: state,
        roles: roles,
        rack: node.rack,
        voter: node.voter,
        replicas: node.replicas,
        outOfSync: node.out_of_sync,
        leaders: node.leaders,
        bytes: node.bytes,
    ]
}

fn problems(status: &Status) -> Vec<String> {
    let needed = |node: &&NodeStatus| {
        node.voter || node.replicas > 0 || !status.layout.retiring.contains(&node.id)
    };
    let down = status
        .nodes
        .iter()
        .filter(|node| !node.active)
        .filter(needed);
    let mut problems: Vec<_> = down
        .map(|node| format!("node {} is down", node.id))
        .collect();
    if !status.quorum_settled {
        problems.push("the metadata quorum does not have the voters that it should".to_owned());
    }
    let counts = [
        (status.partitions.offline, "without a leader"),
        (status.partitions.under_min_isr, "refusing acks=all writes"),
        (
            status.partitions.under_replicated,
            "with a replica out of sync",
        ),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    problems.extend(counts.map(|(count, what)| format!("partitions {what}: {count}")));
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roll_call_names_the_silent_brokers_first() {
        let answers = [(NodeId(0), true), (NodeId(1), false), (NodeId(2), false)];
        assert_eq!(
            roll_call(&answers),
            ["brokers that don't answer: 1, 2", "brokers that answer: 0"]
        );
        assert!(roll_call(&[]).is_empty());
    }
}
