//! The command line of an Ottla node.

use anyhow::Result;
use tokio::process::Command;

use super::{Cluster, Node, secure};
use crate::process;

pub(super) fn command(cluster: &Cluster, node: &Node) -> Result<Command> {
    let seeds = cluster
        .nodes
        .iter()
        .map(|seed| format!("{}={}", seed.id, seed.peer_address()));
    let mut command = process::command(cluster.plan.ottla_program()?);
    command.args(["broker", "--node-id", &node.id.to_string()]);
    command.arg("--data-dir").arg(node.data_dir());
    command.args(["--listen", &node.address()]);
    command.args(["--peer-listen", &node.peer_address()]);
    command.args(["--http-listen", &node.http_address()]);
    command.args(["--seeds", &seeds.collect::<Vec<_>>().join(",")]);
    if cluster.plan.secure {
        secure::add_ottla_flags(&mut command, cluster, node);
    } else if node.host.is_some() {
        // Only the test can reach into its namespaces.
        command.arg("--insecure-peer-port");
    }
    for setting in cluster.plan.settings_of(node.id) {
        command.arg("--set").arg(setting);
    }
    Ok(command)
}
