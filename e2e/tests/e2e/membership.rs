//! The metadata quorum changes its members, and keeps what it holds.

use anyhow::{Result, ensure};
use ottla_e2e::{Cluster, eventually};
use serde_json::json;

use crate::command_line::{ask, ottla, pipe, refused};

const TOPIC: &str = "kept";

async fn with_a_record(size: i32) -> Result<Cluster> {
    let cluster = Cluster::ottla(size).start().await?;
    cluster.create_topic(TOPIC, 1, &[]).await?;
    pipe(&cluster, "produce kept", "before\n").await?;
    Ok(cluster)
}

/// Both the metadata and the partition take a write, and have lost nothing.
async fn still_works(cluster: &mut Cluster) -> Result<()> {
    let grown = async || ask(cluster, "topic alter kept --set retention.ms=-1").await;
    eventually("the controller to take a change", grown).await?;
    pipe(cluster, "produce kept", "after\n").await?;
    assert_eq!(pipe(cluster, "consume kept", "").await?, "before\nafter\n");
    cluster.check_running()
}

/// Waits until exactly these nodes vote, each with the disk that it has now.
async fn voters_are(cluster: &Cluster, wanted: &[i32]) -> Result<()> {
    eventually("the voters", async || {
        let status = cluster.client().status().await?;
        let voters: Vec<_> = status
            .nodes
            .iter()
            .filter(|it| it.voter)
            .map(|it| it.id.0)
            .collect();
        ensure!(status.quorum_settled && voters == wanted, "{status:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_quorum_grows_to_five_and_loses_its_leader_on_request() -> Result<()> {
    let mut cluster = with_a_record(3).await?;
    for _ in 0..2 {
        let id = cluster.add_node()?;
        cluster.spawn_with(id, &[("--seeds", &cluster.seeds(&[2]))])?;
    }
    cluster.wait_ready().await?;
    voters_are(&cluster, &[1, 2, 3]).await?;
    assert_eq!(
        ask(&cluster, "quorum resize 5").await?["voters"],
        json!([1, 2, 3, 4, 5])
    );

    let old = cluster.controller().await?;
    ask(&cluster, &format!("quorum remove {old}")).await?;
    voters_are(
        &cluster,
        &cluster.ids().filter(|id| *id != old).collect::<Vec<_>>(),
    )
    .await?;
    let quorum = eventually("another leader", async || {
        let quorum = ask(&cluster, "quorum status").await?;
        ensure!(quorum["leader"] != old);
        Ok(quorum)
    });
    assert_eq!(quorum.await?["members"][4]["node"], old);
    still_works(&mut cluster).await
}

#[tokio::test]
async fn every_node_in_turn_is_wiped_refills_and_regains_its_vote() -> Result<()> {
    let mut cluster = with_a_record(3).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
        cluster.wipe(id)?;
        cluster.spawn(id).await?;
        cluster.wait_whole().await?;
        voters_are(&cluster, &[1, 2, 3]).await?;
    }
    still_works(&mut cluster).await
}

#[tokio::test]
async fn voters_are_found_at_new_addresses_one_at_a_time_or_all_at_once() -> Result<()> {
    let mut cluster = with_a_record(3).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).stop().await?;
        cluster.move_node(id)?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await?;
    }
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
        cluster.move_node(id)?;
    }
    cluster.start().await?;
    cluster.wait_in_sync().await?;
    still_works(&mut cluster).await
}

#[tokio::test]
async fn a_dedicated_controller_serves_brokers_that_have_no_vote() -> Result<()> {
    let mut cluster = Cluster::ottla(3).prepare()?;
    let seeds = cluster.seeds(&[1]);
    cluster.spawn_with(
        1,
        &[
            ("--seeds", &seeds),
            ("--roles", "controller"),
            ("--listen", ""),
        ],
    )?;
    for id in [2, 3] {
        cluster.spawn_with(id, &[("--seeds", &seeds), ("--roles", "broker")])?;
    }
    let create = async || ask(&cluster, "topic create kept --replication-factor 2").await;
    eventually("both brokers", create).await?;
    pipe(&cluster, "produce kept", "before\n").await?;
    voters_are(&cluster, &[1]).await?;
    assert_eq!(cluster.client().metadata(None).await?.brokers.len(), 2);
    assert_eq!(cluster.node(1).http("/readyz").await?.0, 200);
    still_works(&mut cluster).await
}

#[tokio::test]
async fn a_cluster_grown_from_one_node_outlives_that_nodes_retirement() -> Result<()> {
    let mut cluster = with_a_record(1).await?;
    for _ in 0..2 {
        let id = cluster.add_node()?;
        cluster.restart(id).await?;
    }
    ask(&cluster, "node retire 1").await?;
    cluster.node_mut(1).stop().await?;
    eventually("node 1 to be forgotten", async || {
        ask(&cluster, "node forget 1").await
    })
    .await?;
    assert_eq!(cluster.client().status().await?.nodes.len(), 2);
    still_works(&mut cluster).await
}

#[tokio::test]
async fn the_quorum_is_rebuilt_from_one_survivor_and_an_old_voter_rejoins() -> Result<()> {
    let mut cluster = with_a_record(3).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
    }
    cluster.wipe(1)?;
    let rebuild = format!(
        "quorum rebuild --data-dir {}",
        cluster.node(3).data_dir().display()
    );
    assert_eq!(
        ask(&cluster, &format!("{rebuild} --dry-run")).await?["rebuilt"],
        false
    );
    assert_eq!(
        ask(&cluster, &format!("{rebuild} --yes")).await?["rebuilt"],
        true
    );
    cluster.restart(3).await?;
    cluster.restart(1).await?;

    cluster.spawn(2).await?;
    assert_eq!(
        cluster.node_mut(2).take_process()?.wait().await?.code(),
        Some(1)
    );
    assert!(cluster.node(2).log()?.contains("was rebuilt"));
    cluster.restart(2).await?;
    voters_are(&cluster, &[1, 2, 3]).await?;
    cluster.wait_in_sync().await?;
    still_works(&mut cluster).await
}

#[tokio::test]
async fn a_retirement_that_is_taken_back_leaves_three_voters() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    ask(&cluster, "quorum resize 3").await?;
    ask(&cluster, "node retire 3").await?;
    voters_are(&cluster, &[1, 2]).await?;
    refused(&mut ottla(&cluster, "quorum add 3")?, 1, "node keep 3").await?;
    ask(&cluster, "node keep 3").await?;
    voters_are(&cluster, &[1, 2, 3]).await
}

#[tokio::test]
async fn a_retirement_does_not_wait_for_a_node_that_may_not_vote() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    ask(&cluster, "quorum remove 3").await?;
    ask(&cluster, "node retire 2").await?;
    voters_are(&cluster, &[1]).await?;
    refused(&mut ottla(&cluster, "node retire 1")?, 1, "left to vote").await?;
    assert_eq!(
        ask(&cluster, "quorum add 3").await?["voters"],
        json!([1, 3])
    );
    Ok(())
}
