//! How long `acks=all` writes take, with continuous backup and without.
//!
//! A real store has machines of its own, so here it gets only idle CPU time, and keeps its data
//! in memory and off the brokers' disk. The sidecars get about the share that their pod's
//! request gives them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, stored};
use rustix::process::setpriority_process;
use tokio::time::{Instant, interval_at};

use crate::{Bench, PARTITIONS, noise, warm_store};

const TOPIC: &str = "steady";
const ROUNDS: usize = 3;
/// Together they write 1,000 batches and 10 MB a second.
const PRODUCERS: u32 = 12;
const PERIOD: Duration = Duration::from_millis(12);
const BATCH_BYTES: usize = 10_000;
/// Connecting, and a partition's first write, are left out.
const WARM_UP: usize = 20;
const LOWEST_PRIORITY: i32 = 19;

pub async fn measure(bench: &mut Bench, length: Duration) -> Result<()> {
    bench.store = warm_store("/dev/shm".as_ref()).await?;
    let store = bench.store.pid()?.to_string();
    run(command("chrt").args(["--idle", "--all-tasks", "--pid", "0", &store])).await?;
    let cluster = bench.cluster().await?;
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let archive = format!("s3://backups/round-{round}");
        without.push(p99(bench, &cluster, None, length).await?);
        with.push(p99(bench, &cluster, Some((&archive, "2s")), length).await?);
    }
    println!("produce p99 of each run: {without:.2?} without backup, {with:.2?} with");
    let [without, with] = [without, with].map(|runs| percentile(runs, 50));
    let added = (with.div_duration_f64(without) - 1.0) * 100.0;
    println!("their medians: {without:.2?} and {with:.2?}, so backup adds {added:.0}%");
    Ok(())
}

async fn p99(
    bench: &mut Bench,
    cluster: &Cluster,
    backup: Option<(&str, &str)>,
    length: Duration,
) -> Result<Duration> {
    cluster.create_topic(TOPIC, PARTITIONS, &[]).await?;
    let sidecars = cluster.ids().map(|id| bench.sidecar(cluster, id, backup));
    let sidecars = sidecars.collect::<Result<Vec<_>>>()?;
    for sidecar in &sidecars {
        setpriority_process(Some(sidecar.process.pid()), LOWEST_PRIORITY)?;
    }
    let waits = try_join_all((0..PRODUCERS).map(|number| produce(cluster, number, length))).await?;
    let waits = waits.concat();
    let mut uploaded = 0;
    for mut sidecar in sidecars {
        let status = sidecar.status().await?;
        uploaded += status["backup"]["uploadedBytes"].as_u64().unwrap_or(0) as usize;
        bench.retire(sidecar)?;
    }
    let written = waits.len() * BATCH_BYTES;
    ensure!(
        backup.is_none() || uploaded > written / 2,
        "backups fell behind, at {uploaded} of {written} bytes: is the machine busy?"
    );
    cluster.client().delete_topic(TOPIC).await?;
    Ok(percentile(waits, 99))
}

async fn produce(cluster: &Cluster, number: u32, length: Duration) -> Result<Vec<Duration>> {
    let (mut client, index) = (cluster.client(), number.cast_signed() % PARTITIONS);
    let batch = stored::batch(&noise(BATCH_BYTES)).freeze();
    let start = Instant::now() + Duration::from_millis(200) + PERIOD * number / PRODUCERS;
    let (mut ticks, mut waits) = (interval_at(start, PERIOD), Vec::new());
    while ticks.tick().await < start + length {
        let sent = Instant::now();
        client.produce(TOPIC, index, batch.clone()).await?;
        waits.push(sent.elapsed());
    }
    Ok(waits.split_off(WARM_UP))
}

fn percentile(mut waits: Vec<Duration>, percent: usize) -> Duration {
    waits.sort_unstable();
    waits[waits.len() * percent / 100]
}
