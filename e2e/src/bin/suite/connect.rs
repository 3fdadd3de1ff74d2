//! Kafka Connect, and MirrorMaker 2, which is built on it.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use ottla_client::ConfigResource;
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run, tail};
use ottla_e2e::programs::{SHORT_LIVED_JVM, java};
use ottla_e2e::{Cluster, Driver, eventually, stored};
use serde_json::{Value, json};

const TOPIC: &str = "lines";
const GUIDE: &str = include_str!("../../../../docs/migration.md");

const WORKER: &str = "
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
consumer.isolation.level=read_committed
offset.flush.interval.ms=500
scheduled.rebalance.max.delay.ms=0
plugin.discovery=service_load
";

/// Copies a file into a topic and out to another. The second worker knows of the connectors, and
/// how far they have got, only from the compacted topics.
pub async fn workers(mut cluster: Cluster) -> Result<()> {
    cluster.create_topic(TOPIC, 1, &[]).await?;
    let (input, output) = (cluster.dir().join("input"), cluster.dir().join("output"));
    let lines = |range: Range<u32>| range.map(|n| format!("line {n}\n")).collect::<String>();
    let copied = async |count, worker: &Process| {
        eventually("the lines to be copied", async || {
            let text = fs::read_to_string(&output).unwrap_or_default();
            let seen = text.lines().count();
            ensure!(
                text == lines(0..count),
                "{seen} lines\n{}",
                tail(&worker.output()?)
            );
            Ok(())
        })
        .await
    };
    let mut file = File::create(&input)?;
    file.write_all(lines(0..1000).as_bytes())?;

    let (mut first, port) = worker(&cluster).await?;
    let source = json!({"connector.class": "FileStreamSource", "file": input, "topic": TOPIC});
    let sink = json!({"connector.class": "FileStreamSink", "file": output, "topics": TOPIC});
    put(&port, "source", &source).await?;
    put(&port, "sink", &sink).await?;
    copied(1000, &first).await?;

    let (second, _port) = worker(&cluster).await?;
    first.signal(rustix::process::Signal::TERM)?;
    first.wait().await?;
    file.write_all(lines(1000..2000).as_bytes())?;
    copied(2000, &second).await?;
    cluster.check_running()
}

async fn worker(cluster: &Cluster) -> Result<(Process, Port)> {
    let port = Port::reserve()?;
    let (bootstrap, address) = (cluster.bootstrap(), port.address());
    let config = format!("{WORKER}bootstrap.servers={bootstrap}\nlisteners=http://{address}\n");
    let name = format!("worker-{}", port.number());
    let process = start(cluster, "cli.ConnectDistributed", &name, &config, &[]).await?;
    let health = format!("http://{address}/health");
    eventually("the worker to be healthy", async || {
        let answer = run(command("curl").args(["-sS", "--fail-with-body", &health])).await;
        answer.context(tail(&process.output()?))
    })
    .await?;
    Ok((process, port))
}

async fn put(worker: &Port, connector: &str, config: &Value) -> Result<()> {
    let url = format!("http://{}/connectors/{connector}/config", worker.address());
    let mut curl = command("curl");
    curl.args([
        "-sS",
        "--fail-with-body",
        "-X",
        "PUT",
        "--json",
        &config.to_string(),
        &url,
    ]);
    run(&mut curl).await.map(drop)
}

async fn start(
    cluster: &Cluster,
    class: &str,
    name: &str,
    config: &str,
    args: &[&str],
) -> Result<Process> {
    let path = cluster.dir().join(name).with_extension("properties");
    fs::write(&path, config)?;
    let class = format!("org.apache.kafka.connect.{class}");
    let mut java = java(&SHORT_LIVED_JVM, &["connect"], &class).await?;
    Process::spawn(java.arg(&path).args(args), &path.with_extension("log"))
}

/// Follows the guide, with its settings.
pub async fn mirror(mut ottla: Cluster) -> Result<()> {
    let kafka = Cluster::kafka(1).quiet().start().await?;
    kafka
        .create_topic(TOPIC, 3, &[("retention.ms", "123456789")])
        .await?;
    let act = async |cluster: &Cluster, action: &str, args: &[&str]| {
        run(Driver::Librdkafka
            .command(action, &cluster.bootstrap(), TOPIC)
            .await?
            .args(args))
        .await
    };
    act(
        &kafka,
        "produce",
        &["500", "all:none", "all:gzip", "all:lz4"],
    )
    .await?;
    act(&kafka, "consume", &["1500", "readers", "classic"]).await?;

    let settings = GUIDE
        .split("```")
        .find_map(|block| block.strip_prefix("properties"));
    let config = settings.context("the guide has no settings")?;
    let config = config.replace("kafka:9092", &kafka.bootstrap());
    let config = config.replace("demo-bootstrap:9092", &ottla.bootstrap());
    let args = ["--clusters", "ottla"];
    let mirror = start(&ottla, "mirror.MirrorMaker", "mirror", &config, &args).await?;
    let mirrored = async || {
        eventually("the records and offsets to be mirrored", async || {
            let same = is_mirrored(&kafka, &ottla).await;
            same.context(tail(&mirror.output()?))
        })
        .await
    };
    mirrored().await?;
    act(&kafka, "produce", &["500", "all:zstd"]).await?;
    mirrored().await?;

    let config = ottla.client().config(ConfigResource::Topic(TOPIC)).await?;
    let retention = config
        .into_iter()
        .find(|setting| setting.name == *"retention.ms");
    ensure!(retention.and_then(|setting| setting.value).as_deref() == Some("123456789"));
    let resumed = act(&ottla, "consume", &["500", "readers", "classic"]).await?;
    let new = resumed
        .lines()
        .filter(|line| line.starts_with("all:zstd"))
        .count();
    ensure!(
        (new, resumed.lines().count()) == (500, 500),
        "the group did not resume in place"
    );
    ottla.check_running()
}

/// The topic has no gaps and is copied from its start, so even the offsets are the same.
async fn is_mirrored(kafka: &Cluster, ottla: &Cluster) -> Result<()> {
    let contents = async |cluster: &Cluster| {
        let mut records = stored::records(&mut cluster.client(), TOPIC).await?;
        records
            .iter_mut()
            .for_each(|record| record.compression = Default::default());
        anyhow::Ok((
            records,
            stored::committed(&mut cluster.client(), "readers", TOPIC).await?,
        ))
    };
    ottla.client().topic(TOPIC).await?;
    let (theirs, ours) = (contents(kafka).await?, contents(ottla).await?);
    ensure!(
        ours.0 == theirs.0,
        "{} records differ from {}",
        ours.0.len(),
        theirs.0.len()
    );
    ensure!(
        ours.1 == theirs.1,
        "the group is at {:?}, not {:?}",
        ours.1,
        theirs.1
    );
    Ok(())
}
