//! Brokers die, stop and lose power under load, and no acknowledged record is harmed.

use anyhow::{Result, ensure};
use ottla_e2e::process::{command, run_with};
use ottla_e2e::{Cluster, Driver, Load, PATIENCE, Volume, eventually, programs};
use rustix::process::Signal;

const TOPIC: &str = "numbers";

/// Six partitions, so that every broker leads some.
async fn load_on(cluster: &Cluster, driver: Driver) -> Result<Load> {
    cluster.create_topic(TOPIC, 6, &[]).await?;
    Load::start(cluster, driver, TOPIC).await
}

async fn finish(mut cluster: Cluster, mut load: Load) -> Result<()> {
    load.advance().await?;
    let history = load.finish().await?;
    cluster.wait_in_sync().await?;
    history.check_stored(&mut cluster.client(), TOPIC).await?;
    cluster.check_running()
}

#[tokio::test]
async fn each_broker_in_turn_is_killed_under_a_java_client() -> Result<()> {
    kill_each(Driver::Java).await
}

#[tokio::test]
async fn each_broker_in_turn_is_killed_under_librdkafka() -> Result<()> {
    kill_each(Driver::Librdkafka).await
}

async fn kill_each(driver: Driver) -> Result<()> {
    let mut cluster = Cluster::under_test(3).start().await?;
    let mut load = load_on(&cluster, driver).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
        load.advance().await?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await?;
    }
    finish(cluster, load).await
}

#[tokio::test]
async fn a_broker_hands_over_what_it_leads_before_it_exits_on_sigterm() -> Result<()> {
    let mut cluster = Cluster::under_test(3).start().await?;
    let mut load = load_on(&cluster, Driver::Librdkafka).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).stop().await?;
        for partition in cluster.client().topic(TOPIC).await?.partitions {
            assert!(
                ![id, -1].contains(&partition.leader_id.0),
                "node {id} left {partition:?}"
            );
        }
        load.advance().await?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await?;
    }
    finish(cluster, load).await
}

#[tokio::test]
async fn writes_go_on_without_a_frozen_broker_and_it_catches_up_when_it_thaws() -> Result<()> {
    let mut cluster = Cluster::under_test(3).start().await?;
    cluster.create_topic(TOPIC, 6, &[]).await?;
    let bootstrap = cluster.bootstrap();
    let mut command = Driver::Librdkafka
        .command("load", &bootstrap, TOPIC)
        .await?;
    // By default the producer would wait a minute for the frozen broker's answer.
    command.args(["1000", "socket.timeout.ms=3000"]);
    let mut load = Load::spawn(&mut command, &cluster.dir().join("load.log")).await?;
    cluster.node_mut(2).signal(Signal::STOP)?;
    load.advance().await?;
    cluster.node_mut(2).signal(Signal::CONT)?;
    finish(cluster, load).await
}

#[tokio::test]
async fn a_broker_that_lost_its_disk_copies_everything_again() -> Result<()> {
    let mut cluster = Cluster::under_test(3).start().await?;
    let mut load = load_on(&cluster, Driver::Librdkafka).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
        cluster.wipe(id)?;
        load.advance().await?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await?;
        eventually("the quorum to be whole", async || {
            let status = cluster.client().status().await?;
            ensure!(status.quorum_settled, "{status:?}");
            Ok(())
        })
        .await?;
    }
    finish(cluster, load).await
}

#[tokio::test]
async fn a_cluster_that_is_stopped_whole_starts_again_with_its_records() -> Result<()> {
    let mut cluster = Cluster::under_test(3).start().await?;
    let history = load_on(&cluster, Driver::Librdkafka)
        .await?
        .finish()
        .await?;
    for id in cluster.ids() {
        cluster.node_mut(id).stop().await?;
    }
    cluster.start().await?;
    cluster.wait_in_sync().await?;
    history.check_stored(&mut cluster.client(), TOPIC).await
}

#[tokio::test]
async fn a_power_cut_on_all_three_disks_loses_no_acknowledged_record() -> Result<()> {
    let volumes = [
        Volume::new().await?,
        Volume::new().await?,
        Volume::new().await?,
    ];
    let data_dirs = volumes.iter().map(Volume::path).collect();
    let mut cluster = Cluster::under_test(3).data_dirs(data_dirs).start().await?;
    let mut load = load_on(&cluster, Driver::Librdkafka).await?;
    // The second cut meets what the first recovery left.
    for _ in 0..2 {
        load.advance().await?;
        // Frozen first: a machine without power does not get to see its disk fail.
        for id in cluster.ids() {
            cluster.node_mut(id).signal(Signal::STOP)?;
        }
        for (id, volume) in cluster.ids().zip(&volumes) {
            volume.cut_power().await?;
            cluster.node_mut(id).kill()?;
            volume.restore_power().await?;
        }
        cluster.start().await?;
    }
    finish(cluster, load).await
}

/// The soak is a program of its own, since it takes its whole process into a network namespace.
#[tokio::test]
async fn every_kind_of_fault_during_quorum_changes_harms_no_record_or_transaction() -> Result<()> {
    let mut soak = command(env!("CARGO_BIN_EXE_faults"));
    soak.env("OTTLA_BIN", programs::ottla()?);
    let report = run_with(soak.args(["soak", "--minutes", "0"]), b"", 5 * PATIENCE).await?;
    println!("{report}");
    assert!(report.contains("Clean after"));
    Ok(())
}
