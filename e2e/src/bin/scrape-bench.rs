//! Whether scrapes show in client latency, on three brokers with many partitions.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{CreateTopicsRequest, OffsetCommitRequest};
use ottla_client::{Client, Coordinator, check, text};
use ottla_e2e::programs::{self, Profile};
use ottla_e2e::{Cluster, eventually, stored};
use tokio::sync::oneshot;

const GROUP: &str = "readers";
const TOPICS_A_CALL: usize = 500;
/// The last version that names topics and not their ids.
const COMMIT_VERSION: i16 = 9;
const PAUSE: Duration = Duration::from_millis(500);
/// The producer waits this long after each answer.
const GAP: Duration = Duration::from_millis(1);

/// Times acks=all writes while one broker after another is scraped, and between the scrapes.
/// Each partition is a topic that a group has read, which makes the most series.
#[derive(Parser)]
struct Flags {
    #[arg(long, default_value_t = 10_000)]
    partitions: usize,
    #[arg(long, default_value_t = 60)]
    scrapes: usize,
}

/// When something began, and how long it took.
type Span = (Instant, Duration);

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let program = programs::build_ottla(Profile::Release)?;
    let cluster = Cluster::ottla(3).program(program).quiet().start().await?;
    let names: Vec<_> = (0..flags.partitions).map(|n| format!("t{n}")).collect();
    for names in names.chunks(TOPICS_A_CALL) {
        create(&mut cluster.client(), names).await?;
        eventually("a commit", async || {
            commit(&mut cluster.client(), names).await
        })
        .await?;
    }
    cluster.wait_in_sync().await?;
    let series = eventually("every lag", async || {
        all_series(&cluster, names.len()).await
    })
    .await?;

    let (stop, stopped) = oneshot::channel();
    let writer = tokio::spawn(write(cluster.client(), stopped));
    let mut scrapes = Vec::new();
    for id in (1..=3).cycle().take(flags.scrapes) {
        tokio::time::sleep(PAUSE).await;
        let began = Instant::now();
        cluster.node(id).http("/metrics").await?;
        scrapes.push((began, began.elapsed()));
    }
    drop(stop);
    let overlaps = |(sent, took): &Span| {
        (scrapes.iter()).any(|(began, lasted)| *sent < *began + *lasted && *began < *sent + *took)
    };
    let (during, between) = writer.await??.into_iter().partition(overlaps);
    println!(
        "{} partitions, {series} series on three brokers",
        names.len()
    );
    print("writes between scrapes", between);
    print("writes during a scrape", during);
    print("scrapes", scrapes);
    Ok(())
}

async fn create(client: &mut Client, names: &[String]) -> Result<()> {
    let topics = names.iter().map(|name| {
        CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(1)
            .with_replication_factor(3)
    });
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    for topic in client.call(&request).await?.topics {
        check(&topic.name, topic.error_code, topic.error_message.as_ref())?;
    }
    Ok(())
}

async fn commit(client: &mut Client, names: &[String]) -> Result<()> {
    let topics = names.iter().map(|name| {
        OffsetCommitRequestTopic::default()
            .with_name(text(name))
            .with_partitions(vec![OffsetCommitRequestPartition::default()])
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(text(GROUP))
        .with_topics(topics.collect());
    let coordinator = client.coordinator(Coordinator::Group, GROUP).await?;
    for topic in coordinator.call_at(COMMIT_VERSION, &request).await?.topics {
        check(&topic.name, topic.partitions[0].error_code, None)?;
    }
    Ok(())
}

/// How many series there are, once they include the group's lag in every topic.
async fn all_series(cluster: &Cluster, topics: usize) -> Result<usize> {
    let pages = try_join_all(cluster.ids().map(|id| cluster.node(id).http("/metrics"))).await?;
    let count = |prefix| {
        let lines = pages.iter().flat_map(|(_, page)| page.lines());
        lines.filter(|line| line.starts_with(prefix)).count()
    };
    let lags = count("ottla_consumer_group_lag_records");
    ensure!(lags >= topics.min(10_000), "{lags} so far");
    Ok(count("ottla_"))
}

async fn write(mut client: Client, mut stopped: oneshot::Receiver<()>) -> Result<Vec<Span>> {
    let batch = stored::batch(&[0; 100]).freeze();
    client.produce("t0", 0, batch.clone()).await?;
    let mut spans = Vec::new();
    loop {
        let sent = tokio::select! {
            () = tokio::time::sleep(GAP) => Instant::now(),
            _ = &mut stopped => return Ok(spans),
        };
        client.produce("t0", 0, batch.clone()).await?;
        spans.push((sent, sent.elapsed()));
    }
}

fn print(what: &str, mut spans: Vec<Span>) {
    spans.sort_by_key(|(_, took)| *took);
    let rank = |share: usize| spans.get(spans.len().saturating_sub(1) * share / 100);
    let [p50, p99, max] = [50, 99, 100].map(|share| rank(share).map_or(Duration::ZERO, |it| it.1));
    let count = spans.len();
    println!("{what:24}{count:>7}  p50 {p50:>8.1?}  p99 {p99:>8.1?}  max {max:>8.1?}");
}
