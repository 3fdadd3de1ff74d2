//! What more partitions, and more log, cost a broker.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::{try_join, try_join_all};
use ottla_client::{Isolation, Position};
use ottla_e2e::stored::batch;
use ottla_e2e::{Cluster, Plan, Usage, eventually};
use tokio::time::{sleep, sleep_until};

use crate::failover::wait_replaced;

const TOPIC: &str = "grown";
const WRITERS: usize = 16;
const IDLE: Duration = Duration::from_secs(10);
const PROBE: Duration = Duration::from_secs(10);
const PROBE_PACE: Duration = Duration::from_millis(5);
const LOG_PARTITIONS: i32 = 8;
const LOG_BATCH_BYTES: usize = 1_000_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Each number gets three brokers, and a topic that wide with three replicas. 0 is skipped.
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    partitions: Vec<i32>,
    /// Each number gets one broker, with that much log under $TMPDIR. 0 is skipped.
    #[arg(long, value_delimiter = ',', default_value = "1,10")]
    gigabytes: Vec<usize>,
}

pub async fn run(ottla: impl Fn(i32) -> Plan, args: &Args) -> Result<()> {
    for &partitions in args.partitions.iter().filter(|it| **it > 0) {
        println!("{partitions} partitions, three replicas");
        let mut cluster = ottla(3).start().await?;
        let measured = widen(&mut cluster, partitions).await;
        measured.inspect_err(|_| cluster.keep_evidence())?;
    }
    for &gigabytes in args.gigabytes.iter().filter(|it| **it > 0) {
        println!("{gigabytes} GB of log, one replica");
        lengthen(&mut ottla(1).start().await?, gigabytes).await?;
    }
    Ok(())
}

fn show(what: &str, figure: f64) {
    println!("  {what:<52}{figure:>9.2}");
}

async fn timed(what: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    let began = Instant::now();
    work.await?;
    show(&format!("{what}, s"), began.elapsed().as_secs_f64());
    Ok(())
}

async fn widen(cluster: &mut Cluster, partitions: i32) -> Result<()> {
    timed("Create", cluster.create_topic(TOPIC, partitions, &[])).await?;
    let record = batch(&[7; 100]).freeze();
    let writes = write(cluster, &record, partitions, partitions as usize);
    timed("Write a record to each", writes).await?;
    show_rest(cluster).await?;
    show("Produce p99, ms", produce_p99(cluster, &record).await?);
    let (p99, ()) = try_join(produce_p99(cluster, &record), scrape(cluster)).await?;
    show("Produce p99 with a scrape each second, ms", p99);

    let victim = cluster.controller().await? % 3 + 1;
    // All partitions fail over in one step, and asking after the wide topic would slow that.
    cluster.create_topic("witness", 3, &[]).await?;
    cluster.node_mut(victim).kill()?;
    timed("Fail over", wait_replaced(cluster, "witness", victim)).await?;
    wait_replaced(cluster, TOPIC, victim).await?;
    cluster.spawn(victim).await?;
    timed("Restart after a crash, until in sync", cluster.wait_whole()).await?;
    show(
        "Peak MiB, of the largest broker",
        most(cluster, |it| it.peak_mib)?,
    );
    Ok(())
}

async fn lengthen(cluster: &mut Cluster, gigabytes: usize) -> Result<()> {
    cluster.create_topic(TOPIC, LOG_PARTITIONS, &[]).await?;
    let record = batch(&vec![7; LOG_BATCH_BYTES]).freeze();
    let batches = gigabytes * 1_000_000_000 / LOG_BATCH_BYTES;
    timed("Write", write(cluster, &record, LOG_PARTITIONS, batches)).await?;
    show("Peak MiB", most(cluster, |it| it.peak_mib)?);
    cluster.node_mut(1).kill()?;
    cluster.spawn(1).await?;
    let serving = eventually("the log to be served", async || {
        let (mut client, mut held) = (cluster.client(), 0);
        for index in 0..LOG_PARTITIONS {
            let end = client.offset(TOPIC, index, Position::End, Isolation::Uncommitted);
            held += end.await?.0;
        }
        ensure!(held == batches as i64, "it has {held} of {batches} records");
        Ok(())
    });
    timed("Restart after a crash, until it serves", serving).await?;
    show_rest(cluster).await
}

/// Writes `record` this many times, to one partition after another.
async fn write(cluster: &Cluster, record: &Bytes, partitions: i32, times: usize) -> Result<()> {
    let writers = (0..WRITERS).map(async |first| {
        let mut client = cluster.client();
        for turn in (first..times).step_by(WRITERS) {
            let index = turn as i32 % partitions;
            client.produce(TOPIC, index, record.clone()).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(writers).await.map(drop)
}

fn usages(cluster: &Cluster) -> Result<Vec<Usage>> {
    let usage = |id| Usage::of(cluster.node(id).pid()?);
    cluster.ids().map(usage).collect()
}

fn most(cluster: &Cluster, figure: impl Fn(&Usage) -> f64) -> Result<f64> {
    Ok(usages(cluster)?.iter().map(figure).fold(0.0, f64::max))
}

/// What the most costly broker takes while no client is connected.
async fn show_rest(cluster: &Cluster) -> Result<()> {
    // Lets it write out what it was last given.
    sleep(Duration::from_secs(3)).await;
    let before = usages(cluster)?;
    sleep(IDLE).await;
    let spent = usages(cluster)?.into_iter().zip(before);
    let spent = spent.map(|(after, before)| after.cpu - before.cpu).max();
    let share = spent.unwrap_or_default().div_duration_f64(IDLE);
    show("Idle, % of a core", 100.0 * share);
    show("Idle, MiB", most(cluster, |it| it.resident_mib)?);
    show("Open files", most(cluster, |it| it.open_files as f64)?);
    Ok(())
}

/// Each write is timed from when it was due, so that a stall counts against all that it holds up.
async fn produce_p99(cluster: &Cluster, record: &Bytes) -> Result<f64> {
    let mut client = cluster.client();
    for index in 0..3 {
        client.produce(TOPIC, index, record.clone()).await?;
    }
    let (began, mut waits) = (tokio::time::Instant::now(), Vec::new());
    for turn in 0..PROBE.div_duration_f64(PROBE_PACE) as u32 {
        let due = began + PROBE_PACE * turn;
        sleep_until(due).await;
        client
            .produce(TOPIC, turn as i32 % 3, record.clone())
            .await?;
        waits.push(due.elapsed());
    }
    waits.sort();
    Ok(waits[waits.len() * 99 / 100].as_secs_f64() * 1e3)
}

async fn scrape(cluster: &Cluster) -> Result<()> {
    for _ in 0..PROBE.as_secs() {
        sleep(Duration::from_secs(1)).await;
        for id in cluster.ids() {
            let (status, body) = cluster.node(id).http("/metrics").await?;
            ensure!(status == 200, "node {id} answered a scrape with {body}");
        }
    }
    Ok(())
}
