//! How long brokers take to serve: from blank disks, and after a crash.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ottla_client::NewTopic;
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, PATIENCE, Product, stored};
use tokio::time::sleep;

use crate::Args;
use crate::chores::{fill, filling};
use crate::results::{Figures, Measure};
use crate::stage::Stage;

const PARTITIONS: i32 = 3;

/// From starting three brokers until a new topic has a record on every replica.
pub async fn from_blank(stage: &mut Stage, runs: u32, figures: &mut Figures) -> Result<()> {
    let cluster = &mut stage.cluster;
    let blank = |cluster: &Cluster, id| cluster.dir().join(format!("blank-{id}"));
    for id in cluster.ids() {
        // Kafka's disks must be formatted first, and that is not timed.
        if stage.side == Product::Kafka {
            cluster.spawn(id).await?;
            cluster.node_mut(id).kill()?;
        }
        let mut copy = command("cp");
        run(copy
            .arg("-aT")
            .arg(cluster.node(id).data_dir())
            .arg(blank(cluster, id)))
        .await?;
    }
    let topic = NewTopic {
        name: "first".to_owned(),
        partitions: Some(PARTITIONS),
        replication_factor: Some(3),
        ..NewTopic::default()
    };
    for _ in 0..runs {
        let started = Instant::now();
        for id in cluster.ids() {
            cluster.spawn(id).await?;
        }
        promptly(started, async || {
            Ok(cluster.client().create_topic(&topic).await.map(drop)?)
        })
        .await?;
        await_whole(cluster, &topic.name, started).await?;
        figures.add(Measure::Time, started.elapsed().as_secs_f64() * 1e3);
        for id in cluster.ids() {
            cluster.node_mut(id).kill()?;
            cluster.wipe(id)?;
            let mut copy = command("cp");
            run(copy
                .arg("-aT")
                .arg(blank(cluster, id))
                .arg(cluster.node(id).data_dir()))
            .await?;
        }
    }
    Ok(())
}

/// From `kill -9` of a broker that has just been written to, and its start at once, until it
/// holds a new record of every partition. Each run takes another broker.
pub async fn after_crash(stage: &mut Stage, args: &Args, figures: &mut Figures) -> Result<()> {
    let topic = stage.topic(PARTITIONS, &[]).await?;
    let cluster = &mut stage.cluster;
    for run in 0..args.runs {
        fill(cluster, &topic, filling(1_000, 40.0, args)).await?;
        let id = 1 + run.cast_signed() % 3;
        cluster.node_mut(id).kill()?;
        let started = Instant::now();
        cluster.spawn(id).await?;
        await_whole(cluster, &topic, started).await?;
        figures.add(Measure::Time, started.elapsed().as_secs_f64() * 1e3);
        cluster.wait_in_sync().await?;
    }
    Ok(())
}

/// Writes to each partition, and then waits until every broker says that all replicas are in
/// sync. Without the writes, that could be what they knew before a crash.
async fn await_whole(cluster: &Cluster, topic: &str, started: Instant) -> Result<()> {
    let batch = stored::batch(b"serving").freeze();
    for index in 0..PARTITIONS {
        let write = async || {
            Ok(cluster
                .client()
                .produce(topic, index, batch.clone())
                .await?)
        };
        promptly(started, async || write().await.map(drop)).await?;
    }
    promptly(started, async || {
        for id in cluster.ids() {
            for partition in cluster.node(id).client().topic(topic).await?.partitions {
                ensure!(partition.isr_nodes.len() == 3, "{partition:?}");
            }
        }
        Ok(())
    })
    .await
}

/// Tries until `attempt` succeeds, with pauses of a fiftieth of the time so far: the trying must
/// neither blur a short time nor take the CPU of a long one.
async fn promptly(started: Instant, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        let result = attempt().await;
        if result.is_ok() || started.elapsed() > PATIENCE {
            return result;
        }
        sleep((started.elapsed() / 50).max(Duration::from_millis(5))).await;
    }
}
