//! The configuration and command line of an Apache Kafka node.

use std::fs;

use anyhow::Result;
use tokio::process::Command;

use super::{Cluster, Node, secure};
use crate::process::run;
use crate::programs::{SHORT_LIVED_JVM, java};

const CLUSTER_ID: &str = "b3R0bGEtZTJlLWthZmthIQ";

/// What Kafka's own start scripts pass.
const PRODUCTION_JVM: [&str; 8] = [
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];

/// Formats the node's data directory if it is blank, and returns the command that starts it.
pub(super) async fn command(cluster: &Cluster, node: &Node) -> Result<Command> {
    let config = cluster.dir().join(format!("node-{}.properties", node.id));
    fs::write(&config, properties(cluster, node))?;
    if !node.data_dir().join("meta.properties").exists() {
        let mut format = java(&SHORT_LIVED_JVM, &["kafka"], "kafka.tools.StorageTool").await?;
        run(format
            .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
            .arg(&config))
        .await?;
    }
    let flags: &[&str] = if cluster.plan.benchmark {
        &PRODUCTION_JVM
    } else {
        &SHORT_LIVED_JVM
    };
    let mut command = java(flags, &["kafka"], "kafka.Kafka").await?;
    command.arg(config);
    Ok(command)
}

/// Kafka's defaults, but for the numbers of replicas: those are Ottla's for a cluster this size.
fn properties(cluster: &Cluster, node: &Node) -> String {
    let voters = cluster
        .nodes
        .iter()
        .map(|voter| format!("{}@{}", voter.id, voter.peer_address()));
    let replicas = cluster.plan.size.min(3);
    let min_isr = if replicas == 3 { 2 } else { 1 };
    let (client, controller) = (node.address(), node.peer_address());
    let mut lines = vec![
        "process.roles=broker,controller".to_owned(),
        "controller.listener.names=CONTROLLER".to_owned(),
        format!("node.id={}", node.id),
        format!("log.dirs={}", node.data_dir().display()),
        format!("listeners=PLAINTEXT://{client},CONTROLLER://{controller}"),
        format!(
            "controller.quorum.voters={}",
            voters.collect::<Vec<_>>().join(",")
        ),
    ];
    if replicas != 1 {
        lines.push(format!("default.replication.factor={replicas}"));
        lines.push(format!("min.insync.replicas={min_isr}"));
    }
    for topic in [
        "offsets.topic",
        "transaction.state.log",
        "share.coordinator.state.topic",
    ] {
        lines.push(format!("{topic}.replication.factor={replicas}"));
    }
    lines.push(format!("transaction.state.log.min.isr={min_isr}"));
    // Of two lines with one name, the later counts.
    if cluster.plan.secure {
        lines.extend(secure::kafka_properties(cluster, node));
    }
    lines.extend(cluster.plan.settings_of(node.id));
    lines.join("\n")
}
