//! Replicas move between brokers under load, and no acknowledged record is harmed.

use anyhow::{Result, ensure};
use ottla_e2e::{Cluster, Driver, Load, eventually};
use ottla_metadata::Layout;
use ottla_metadata::ops::{Op, Outcome};
use ottla_wire::NodeId;

const TOPIC: &str = "numbers";

async fn order(cluster: &Cluster, op: Op) -> Result<()> {
    let outcome = cluster.client().op(&op).await?;
    ensure!(
        !matches!(outcome, Outcome::Refused(_)),
        "{op:?}: {outcome:?}"
    );
    Ok(())
}

fn layout(size: u32, retiring: &[i32]) -> Op {
    Op::SetLayout(Layout {
        size,
        voters: size,
        retiring: retiring.iter().copied().map(NodeId).collect(),
        ..Layout::default()
    })
}

fn factor(factor: u32) -> Op {
    Op::SetReplicationFactor {
        topic: TOPIC.to_owned(),
        factor,
        dry_run: false,
    }
}

/// Waits until nothing moves, and each node has this many replicas, those of the 50 partitions of
/// the offsets topic included.
async fn settle(cluster: &Cluster, load: &mut Load, replicas: [u32; 5]) -> Result<()> {
    eventually("the moves to end", async || {
        let status = cluster.client().status().await?;
        let (counts, held) = (status.partitions, status.nodes.iter().map(|it| it.replicas));
        let is_still = counts.moving + counts.queued + counts.under_replicated == 0;
        ensure!(
            is_still && status.quorum_settled && held.eq(replicas),
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    load.advance().await
}

#[tokio::test]
async fn a_cluster_grows_to_five_changes_a_factor_and_shrinks_to_three_others() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    cluster.create_topic(TOPIC, 10, &[]).await?;
    let mut load = Load::start(&cluster, Driver::Librdkafka, TOPIC).await?;
    load.advance().await?;
    for _ in 0..2 {
        let id = cluster.add_node()?;
        cluster.restart(id).await?;
    }
    order(&cluster, layout(5, &[])).await?;
    let (empty, dry_run) = (Vec::new(), false);
    order(&cluster, Op::Rebalance { empty, dry_run }).await?;
    settle(&cluster, &mut load, [36; 5]).await?;

    order(&cluster, factor(5)).await?;
    settle(&cluster, &mut load, [40; 5]).await?;
    order(&cluster, factor(3)).await?;
    order(&cluster, layout(3, &[1, 2])).await?;
    settle(&cluster, &mut load, [0, 0, 60, 60, 60]).await?;

    for id in [1, 2] {
        cluster.node_mut(id).stop().await?;
    }
    load.advance().await?;
    let history = load.finish().await?;
    history.check_stored(&mut cluster.client(), TOPIC).await?;
    cluster.check_running()
}
