//! With `--threads`, connections move between shards under load, and no record is harmed.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use ottla_e2e::{Cluster, Driver, Load, eventually};
use ottla_wire::{BatchBuilder, Compression, Offset};

const HEAVY_CLIENTS: i32 = 12;
const RECORDS_A_BATCH: i64 = 100_000;

/// Writes batches that cost far more to check than to send, each right behind the one before.
async fn write_heavily(cluster: &Cluster, partition: i32, enough: &AtomicBool) -> Result<()> {
    let mut batch = BatchBuilder::new(Compression::Zstd);
    (0..RECORDS_A_BATCH).for_each(|_| batch.push(1, None, Some(b"again")));
    let (batch, mut client) = (batch.finish().freeze(), cluster.client());
    for expected in (0..).step_by(RECORDS_A_BATCH as usize) {
        let offset = client.produce("heavy", partition, batch.clone()).await?;
        ensure!(offset == Offset(expected), "{offset} is not {expected}");
        if enough.load(Ordering::Relaxed) {
            break;
        }
    }
    Ok(())
}

/// Waits until every shard has done a fair amount of work.
async fn spread(cluster: &Cluster) -> Result<()> {
    eventually("other shards to take up work", async || {
        let (_, metrics) = cluster.node(1).http("/metrics").await?;
        let busy = metrics.lines().filter_map(|line| {
            let line = line.strip_prefix("ottla_shard_busy_seconds_total{")?;
            line.rsplit(' ').next()?.parse::<f64>().ok()
        });
        let busy: Vec<_> = busy.collect();
        ensure!(
            busy.len() == 3 && busy.iter().all(|it| *it > 0.5),
            "{busy:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_busy_broker_spreads_its_connections_over_its_shards() -> Result<()> {
    let mut cluster = Cluster::ottla(1).prepare()?;
    cluster.spawn_with(1, &[("--threads", "3")])?;
    cluster.wait_ready().await?;
    cluster.create_topic("heavy", HEAVY_CLIENTS, &[]).await?;
    cluster.create_topic("numbers", 3, &[]).await?;
    let mut load = Load::start(&cluster, Driver::Librdkafka, "numbers").await?;

    let enough = AtomicBool::new(false);
    let writers = (0..HEAVY_CLIENTS).map(|index| write_heavily(&cluster, index, &enough));
    let watch = async {
        spread(&cluster).await?;
        load.advance().await?;
        enough.store(true, Ordering::Relaxed);
        anyhow::Ok(())
    };
    tokio::try_join!(try_join_all(writers), watch)?;

    load.advance().await?;
    let history = load.finish().await?;
    history
        .check_stored(&mut cluster.client(), "numbers")
        .await?;
    cluster.node_mut(1).stop().await
}
