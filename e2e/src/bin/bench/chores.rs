//! Work on a stored log, timed beside live traffic: a cold read, a refill and a compaction.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest,
};
use ottla_client::{Client, ConfigResource, check, text};
use ottla_e2e::{Cluster, Product, eventually};
use ottla_wire::NodeId;
use tokio::time::sleep;

use crate::clients::{Action, Clients, Load, Readers, Spread, p99};
use crate::meter::Meter;
use crate::results::{Figures, Measure};
use crate::stage::{CLEANER_BACKOFF_MS, Stage};
use crate::{Args, disk};

/// What fills a log, once it is given a number of records.
const FILL: Load = Load {
    partitions: 6,
    rate: 0,
    batch_size: 64 << 10,
    readers: Readers::None,
    ..Load::STREAM
};

/// A chore lasts a second or two, so its probe is denser than the usual.
const LIVE: Load = Load {
    rate: 300,
    ..Load::PROBE
};

const SEGMENT_BYTES: i64 = 8 << 20;

/// A load that writes `megabytes` for each second of `--seconds`.
pub fn filling(record_bytes: u32, megabytes: f64, args: &Args) -> Load {
    let bytes = megabytes * 1e6 * args.seconds.as_secs_f64();
    Load {
        record_bytes,
        records: (bytes / f64::from(record_bytes)).ceil() as u64,
        ..FILL
    }
}

pub async fn fill(cluster: &Cluster, topic: &str, load: Load) -> Result<()> {
    Clients::start(cluster, topic, load)
        .await?
        .finish()
        .await
        .map(drop)
}

pub async fn read_cold(stage: &mut Stage, args: &Args, figures: &mut Figures) -> Result<()> {
    let load = filling(1_000, 300.0, args);
    let topic = stage.topic(load.partitions, &[]).await?;
    fill(&stage.cluster, &topic, load).await?;
    let replay = Load {
        action: Action::Replay,
        readers: Readers::Afterwards,
        ..load
    };
    for pass in Pass::pairs(args.runs) {
        let reader = Clients::start(&stage.cluster, &topic, replay).await?;
        let read = async |_: &Cluster| reader.finish().await.map(drop);
        time(stage, load, pass, args, figures, read).await?;
    }
    Ok(())
}

/// The replica is one that a reassignment adds: a wiped broker would come back with a cold JVM.
pub async fn refill(stage: &mut Stage, args: &Args, figures: &mut Figures) -> Result<()> {
    let load = filling(1_000, 120.0, args);
    let topic = stage.topic(load.partitions, &[]).await?;
    replicate(&stage.cluster, &topic, 2).await?;
    fill(&stage.cluster, &topic, load).await?;
    for pass in Pass::pairs(args.runs) {
        replicate(&stage.cluster, &topic, 2).await?;
        stage.await_deletions().await?;
        let copy = async |cluster: &Cluster| replicate(cluster, &topic, 3).await;
        time(stage, load, pass, args, figures, copy).await?;
    }
    Ok(())
}

pub async fn compact(stage: &mut Stage, args: &Args, figures: &mut Figures) -> Result<()> {
    let load = Load {
        partitions: 3,
        spread: Spread::HalfReplaced,
        ..filling(200, 80.0, args)
    };
    let backoff = CLEANER_BACKOFF_MS.to_string();
    hurry_cleaner(stage, Some(&backoff)).await?;
    for _ in 0..args.runs {
        let config = [("segment.bytes", &*SEGMENT_BYTES.to_string())];
        let topic = stage.topic(load.partitions, &config).await?;
        fill(&stage.cluster, &topic, load).await?;
        let before = sizes(&mut stage.cluster.client(), &topic, load.partitions).await?;
        let clean = async |cluster: &Cluster| halve(cluster, &topic, &before).await;
        time(stage, load, Pass::Both, args, figures, clean).await?;
        stage.clear().await?;
    }
    hurry_cleaner(stage, None).await
}

/// What one timing of a chore is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    /// Speed and CPU, without live traffic, whose own CPU would drown a light chore's.
    Cost,
    /// The p99 of live traffic.
    Delay,
    Both,
}

impl Pass {
    fn pairs(runs: u32) -> impl Iterator<Item = Self> {
        (0..runs).flat_map(|_| [Self::Cost, Self::Delay])
    }
}

/// Times `chore` on the log that `load` wrote, which is first dropped from the page cache. The
/// CPU that the brokers took just before it is not charged to it.
async fn time(
    stage: &mut Stage,
    load: Load,
    pass: Pass,
    args: &Args,
    figures: &mut Figures,
    chore: impl AsyncFnOnce(&Cluster) -> Result<()>,
) -> Result<()> {
    disk::evict(&stage.cluster)?;
    let mut live = None;
    if pass != Pass::Cost {
        live.insert(stage.begin(LIVE).await?).tally().await?;
    }
    let cluster = &stage.cluster;
    let first = Meter::of(cluster)?;
    sleep(args.seconds / if live.is_some() { 2 } else { 8 }).await;
    let (before, second) = (p99(&mut live).await?, Meter::of(cluster)?);
    chore(cluster).await?;
    let used = Meter::of(cluster)?.since(&second);

    if let Some((before, meanwhile)) = before.zip(p99(&mut live).await?) {
        figures.add(Measure::P99Before, before);
        figures.add(Measure::P99, meanwhile);
        figures.add(Measure::P99Growth, meanwhile / before);
    }
    if pass != Pass::Delay {
        let bytes = load.records as f64 * f64::from(load.record_bytes);
        let cores = used.cores() - second.since(&first).cores();
        figures.add(Measure::Speed, bytes / used.seconds / 1e6);
        figures.add(Measure::Cpu, cores * used.seconds / bytes * 1e9);
    }
    match live {
        Some(live) => live.finish().await.map(drop),
        None => Ok(()),
    }
}

/// Puts every partition on the first `count` brokers, led by 1 or 2, and waits until it is so.
async fn replicate(cluster: &Cluster, topic: &str, count: usize) -> Result<()> {
    let partitions = (0..FILL.partitions).map(|index| {
        let replicas = [1 + index % 2, 2 - index % 2, 3].map(BrokerId);
        ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(Some(replicas[..count].to_vec()))
    });
    let moves = ReassignableTopic::default()
        .with_name(text(topic))
        .with_partitions(partitions.collect());
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![moves]);
    let mut client = cluster.client();
    let reply = client.call(&request).await?;
    check(topic, reply.error_code, reply.error_message.as_ref())?;
    for result in reply.responses.iter().flat_map(|topic| &topic.partitions) {
        check(topic, result.error_code, result.error_message.as_ref())?;
    }
    eventually("the replicas to be in sync", async || {
        for partition in client.topic(topic).await?.partitions {
            let counts = [partition.replica_nodes.len(), partition.isr_nodes.len()];
            ensure!(counts == [count; 2], "{partition:?}");
        }
        Ok(())
    })
    .await?;
    Ok(())
}

/// Turns compaction on, and waits until each replica has lost half of its closed segments.
async fn halve(cluster: &Cluster, topic: &str, before: &[i64]) -> Result<()> {
    let mut client = cluster.client();
    let resource = ConfigResource::Topic(topic);
    set(&mut client, resource, "cleanup.policy", Some("compact")).await?;
    eventually("every replica to be compacted", async || {
        let now = sizes(&mut client, topic, before.len() as i32 / 3).await?;
        for (now, before) in now.iter().zip(before) {
            let goal = (before + SEGMENT_BYTES) / 2 + before / 100;
            ensure!(*now <= goal, "a replica of {before} bytes still has {now}");
        }
        Ok(())
    })
    .await
}

/// The size of each replica, by broker and partition.
async fn sizes(client: &mut Client, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    let wanted = DescribableLogDirTopic::default()
        .with_topic(text(topic))
        .with_partitions((0..partitions).collect());
    let request = DescribeLogDirsRequest::default().with_topics(Some(vec![wanted]));
    let mut sizes = BTreeMap::new();
    for id in 1..=3 {
        let reply = client.broker(NodeId(id)).await?.call(&request).await?;
        let topics = reply.results.into_iter().flat_map(|dir| dir.topics);
        for replica in topics.flat_map(|topic| topic.partitions) {
            sizes.insert((id, replica.partition_index), replica.partition_size);
        }
    }
    ensure!(
        sizes.len() as i32 == partitions * 3,
        "only {sizes:?} were described"
    );
    Ok(sizes.into_values().collect())
}

async fn hurry_cleaner(stage: &Stage, backoff: Option<&str>) -> Result<()> {
    if stage.side == Product::Kafka {
        let (client, all) = (&mut stage.cluster.client(), ConfigResource::Cluster);
        set(client, all, "log.cleaner.backoff.ms", backoff).await?;
    }
    Ok(())
}

async fn set(
    client: &mut Client,
    resource: ConfigResource<'_>,
    name: &str,
    value: Option<&str>,
) -> Result<()> {
    let change = BTreeMap::from([(name.to_owned(), value.map(str::to_owned))]);
    Ok(client.alter_config(resource, &change).await?)
}
