//! With `--threads`, connections move between shards under load, and no record is harmed.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use ottla_client::Client;
use ottla_e2e::{Cluster, Driver, Load, eventually};
use ottla_wire::{BatchBuilder, Compression, Offset};

const HEAVY_CLIENTS: i32 = 12;
const RECORDS_A_BATCH: i64 = 20_000;

/// A batch that costs far more to check than to send.
fn heavy_batch() -> Bytes {
    let mut batch = BatchBuilder::new(Compression::Zstd);
    (0..RECORDS_A_BATCH).for_each(|_| batch.push(1, None, Some(b"again")));
    batch.finish().freeze()
}

/// Each batch must land right behind the one before.
async fn write(
    mut client: Client,
    partition: i32,
    batch: &Bytes,
    enough: &AtomicBool,
) -> Result<()> {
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

    let (batch, enough) = (heavy_batch(), AtomicBool::new(false));
    let mut writers = Vec::new();
    for partition in 0..HEAVY_CLIENTS {
        let mut client = cluster.client();
        client.leader("heavy", partition).await?;
        writers.push(write(client, partition, &batch, &enough));
    }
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
