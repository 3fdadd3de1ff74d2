//! Starting, watching and stopping the program.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run_with};
use ottla_e2e::{Cluster, PATIENCE, eventually, programs};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::command_line::{ask, pipe, refused};

fn ottla(line: &str, data_dir: &Path) -> Result<Command> {
    let mut ottla = command(programs::ottla()?);
    ottla.args(line.split(' ')).arg("--data-dir").arg(data_dir);
    Ok(ottla)
}

/// The sum of a gauge over the running nodes.
async fn total(cluster: &Cluster, name: &str) -> Result<i64> {
    let mut sum = 0;
    for id in cluster.ids().filter(|id| cluster.node(*id).is_running()) {
        let (_, text) = cluster.node(id).http("/metrics").await?;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("ottla_{name} ")));
        sum += value
            .with_context(|| format!("node {id} has no {name}"))?
            .parse::<i64>()?;
    }
    Ok(sum)
}

async fn totals_are(cluster: &Cluster, expected: &[(&str, i64)]) -> Result<()> {
    eventually("the gauges", async || {
        for (name, value) in expected {
            let sum = total(cluster, name).await?;
            ensure!(sum == *value, "{name} adds up to {sum}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn gauges_summed_over_the_nodes_count_each_thing_once() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    cluster
        .create_topic("strict", 6, &[("min.insync.replicas", "3")])
        .await?;
    ask(&cluster, "topic create lone -p 3 --replication-factor 1").await?;
    let healthy = [
        ("partitions_led", 9),
        ("partitions_under_replicated", 0),
        ("quorum_is_leader", 1),
    ];
    totals_are(&cluster, &healthy).await?;
    let controller = cluster.client().status().await?.controller.0;
    cluster.node_mut(controller).kill()?;
    let hurt = [
        ("partitions_led", 8),
        ("partitions_offline", 1),
        ("partitions_under_replicated", 7),
        ("partitions_under_min_isr", 7),
        ("quorum_is_leader", 1),
    ];
    totals_are(&cluster, &hurt).await
}

#[tokio::test]
async fn with_a_grace_period_sigterm_waits_until_stopping_is_safe() -> Result<()> {
    let mut cluster = Cluster::ottla(3).prepare()?;
    for id in cluster.ids() {
        cluster.spawn_with(id, &[("--stop-grace", "600")])?;
    }
    cluster.wait_ready().await?;
    cluster.create_topic("orders", 3, &[]).await?;
    cluster.node_mut(1).stop().await?;

    let mut second = cluster.node_mut(2).take_process()?;
    second.signal(Signal::TERM)?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    pipe(&cluster, "produce orders", "still writable\n").await?;
    second.check_running()?;
    cluster.spawn(1).await?;
    second.finish().await?;

    // Nobody is left to grant the lease, and a second signal does not wait for it.
    cluster.node_mut(1).kill()?;
    cluster.node_mut(3).signal(Signal::INT)?;
    cluster.node_mut(3).stop().await
}

#[tokio::test]
async fn a_stranger_on_the_peer_port_is_told_what_it_is_and_harms_nothing() -> Result<()> {
    let mut cluster = Cluster::ottla(1).start().await?;
    let mut stream = TcpStream::connect(cluster.node(1).peer_address()).await?;
    stream
        .write_all(&[b'?'; ottla_wire::hello::Hello::LEN])
        .await?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await?;
    assert!(answer.starts_with(b"OTLA"));
    cluster.create_topic("orders", 1, &[]).await?;
    cluster.check_running()
}

#[tokio::test]
async fn a_bad_flag_setting_or_file_ends_with_2_before_anything_is_written() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let data = dir.path().join("data");
    let cases = [
        ("broker --node-id -1", "not a node id"),
        ("broker --pod-name broker", "gives no node id"),
        ("broker --node-id 1 --seeds localhost:9093", "ID=HOST:PORT"),
        ("broker --node-id 1 --listen 0.0.0.0:1", "--advertise"),
        ("broker --node-id 1 --set num.partition=2", "num.partitions"),
        ("broker --node-id 1 --config missing.yaml", "missing.yaml"),
        ("dev --set num.partitions=many", "many"),
        ("dev --port 65500", "at most"),
    ];
    for (line, cause) in cases {
        refused(&mut ottla(line, &data)?, 2, cause).await?;
    }
    assert!(!data.exists());
    Ok(())
}

#[tokio::test]
async fn dev_keeps_its_data_across_ctrl_c_and_explains_a_taken_port_or_another_size() -> Result<()>
{
    let dir = tempfile::tempdir()?;
    let data = dir.path().join("data");
    let ports = Port::reserve_pattern(&[0, 1, 2, 100, 101, 102, 200, 201, 202])?;
    let dev = format!("dev --port {}", ports[0].number());
    let taken = TcpListener::bind(ports[4].address()).await?;
    refused(&mut ottla(&dev, &data)?, 1, "choose with --port").await?;
    drop(taken);

    let steps = [
        ("produce greetings", "hello\n", ""),
        ("consume greetings", "", "hello\n"),
    ];
    for (round, (line, input, output)) in steps.into_iter().enumerate() {
        let log = dir.path().join(format!("{round}.log"));
        let mut cluster = Process::spawn(&mut ottla(&dev, &data)?, &log)?;
        let bootstrap = eventually("the banner", async || {
            let printed = cluster.output()?;
            let list = printed
                .lines()
                .find_map(|line| line.split_once("bootstrap.servers="));
            Ok(list.with_context(|| printed.clone())?.1.to_owned())
        });
        let bootstrap = bootstrap.await?;
        assert_eq!(bootstrap.split(',').count(), 3);
        let mut client = command(programs::ottla()?);
        client
            .args(line.split(' '))
            .args(["--bootstrap", &bootstrap]);
        assert_eq!(
            run_with(&mut client, input.as_bytes(), PATIENCE).await?,
            output
        );
        cluster.signal(Signal::INT)?;
        cluster.finish().await?;
    }
    refused(
        &mut ottla(&format!("{dev} --brokers 1"), &data)?,
        2,
        "holds a cluster of 3",
    )
    .await
}

#[tokio::test]
async fn idle_callers_of_the_http_port_make_room_for_a_probe() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(cluster.node(1).http_address()).await?);
    }
    assert_eq!(cluster.node(1).http("/livez").await?.0, 200);
    let read = tokio::time::timeout(PATIENCE, idle[0].read(&mut [0])).await??;
    assert_eq!(read, 0, "the oldest has been closed");
    Ok(())
}
