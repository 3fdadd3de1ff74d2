//! Kafka's clients work unchanged: with each codec and `acks`, in groups and in transactions.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ottla_e2e::process::{command, run, run_with};
use ottla_e2e::{Cluster, Driver, PATIENCE, eventually, stored};
use ottla_wire::{Compression, Offset};

const SOURCE: &str = "source";
const TARGET: &str = "target";
const COUNT: usize = 200;

const EVERY_CODEC: &[&str] = &[
    "0:none",
    "1:none",
    "all:none",
    "all:gzip",
    "all:snappy",
    "all:lz4",
    "all:zstd",
];
const BOTH_PROTOCOLS: &[&str] = &["classic", "consumer"];

/// Lines of `KEY VALUE HEADER` by their key. One key's records share a partition, and so an order.
type ByKey = BTreeMap<String, Vec<String>>;

#[tokio::test]
async fn java_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::Java, EVERY_CODEC, BOTH_PROTOCOLS).await
}

#[tokio::test]
async fn java_3_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::Java3, EVERY_CODEC, &["classic"]).await
}

#[tokio::test]
async fn librdkafka_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::Librdkafka, EVERY_CODEC, BOTH_PROTOCOLS).await
}

#[tokio::test]
async fn franz_go_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::FranzGo, EVERY_CODEC, BOTH_PROTOCOLS).await
}

#[tokio::test]
async fn sarama_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::Sarama, EVERY_CODEC, &["classic"]).await
}

#[tokio::test]
async fn kafka_python_produces_consumes_and_transacts() -> Result<()> {
    exercise(Driver::KafkaPython, EVERY_CODEC, &["classic"]).await
}

#[tokio::test]
async fn kafkajs_produces_consumes_and_transacts() -> Result<()> {
    exercise(
        Driver::KafkaJs,
        &["0:none", "1:none", "all:none", "all:gzip"],
        &["classic"],
    )
    .await
}

/// The distribution's kcat is built on an old librdkafka, which asks for old versions.
#[tokio::test]
async fn kcat_produces_consumes_and_transacts() -> Result<()> {
    let cluster = start().await?;
    let kcat = |args: &[&str]| {
        let mut kcat = command("kcat");
        kcat.args([
            "-q",
            "-b",
            &cluster.bootstrap(),
            "-X",
            "auto.offset.reset=earliest",
        ])
        .args(args);
        kcat
    };
    let values: String = (0..COUNT).map(|n| format!("{n:0100}\n")).collect();
    // kcat gives all of one run's records the same headers.
    let expected = expected(EVERY_CODEC, |_| "kcat".to_owned());
    for writer in EVERY_CODEC {
        let (acks, codec) = writer.split_once(':').expect("ACKS:CODEC");
        let mut produce = kcat(&[
            "-P", "-t", SOURCE, "-k", writer, "-H", "n=kcat", "-z", codec,
        ]);
        produce
            .arg(format!("-Xacks={acks}"))
            .arg(format!("-Xenable.idempotence={}", acks == "all"));
        run_with(&mut produce, values.as_bytes(), PATIENCE).await?;
    }
    check_stored(&cluster, &expected).await?;

    let printed = |text: String| by_key(text.replace(" n=", " ").lines());
    let assigned = run(&mut kcat(&["-C", "-t", SOURCE, "-e", "-f", "%k %s %h\n"])).await?;
    assert_eq!(printed(assigned), expected);
    let in_group = run(&mut kcat(&[
        "-e",
        "-f",
        "%k %s %h\n",
        "-G",
        "readers",
        SOURCE,
    ]))
    .await?;
    assert_eq!(printed(in_group), expected);
    check_committed(&cluster, "readers").await?;

    let mut transact = kcat(&["-P", "-t", TARGET, "-k", "key", "-Xtransactional.id=kcat"]);
    run_with(&mut transact, values.as_bytes(), PATIENCE).await?;
    let copied = run(&mut kcat(&["-C", "-t", TARGET, "-c", &COUNT.to_string()])).await?;
    assert_eq!(copied, values);
    Ok(())
}

async fn exercise(driver: Driver, writers: &[&str], protocols: &[&str]) -> Result<()> {
    let mut cluster = start().await?;
    let bootstrap = cluster.bootstrap();
    let act = async |action: &str, topic: &str, count: usize, args: &[&str]| {
        let mut command = driver.command(action, &bootstrap, topic).await?;
        run(command.arg(count.to_string()).args(args)).await
    };
    let expected = expected(writers, |n| n.to_string());
    let total = COUNT * writers.len();

    act("produce", SOURCE, COUNT, writers).await?;
    check_stored(&cluster, &expected).await?;

    for protocol in protocols {
        let printed = act("consume", SOURCE, total, &[protocol, protocol]).await?;
        assert_eq!(
            by_key(printed.lines()),
            expected,
            "by the {protocol} protocol"
        );
        check_committed(&cluster, protocol).await?;
    }

    act("transact", SOURCE, total, &["copier", TARGET]).await?;
    check_committed(&cluster, "copier").await?;
    let both_copies = stored::records(&mut cluster.client(), TARGET).await?;
    assert_eq!(both_copies.len(), 2 * total);
    let printed = act("consume", TARGET, total, &["checker", "classic"]).await?;
    assert_eq!(by_key(printed.lines()), expected);
    // The copies are alike, so only where the reader got to shows that it skipped the aborted one.
    let reached = stored::committed(&mut cluster.client(), "checker", TARGET).await?;
    for record in both_copies {
        assert!(
            reached[&record.partition] > Offset(record.offset),
            "it read an aborted record"
        );
    }
    cluster.check_running()
}

async fn start() -> Result<Cluster> {
    let cluster = Cluster::under_test(3)
        .set("group.initial.rebalance.delay.ms", 0)
        .start()
        .await?;
    cluster.create_topic(SOURCE, 3, &[]).await?;
    cluster.create_topic(TARGET, 3, &[]).await?;
    Ok(cluster)
}

fn expected(writers: &[&str], header: impl Fn(usize) -> String) -> ByKey {
    let lines = |key| {
        (0..COUNT)
            .map(|n| format!("{key} {n:0100} {}", header(n)))
            .collect()
    };
    writers
        .iter()
        .map(|key| (key.to_string(), lines(key)))
        .collect()
}

fn by_key(lines: impl Iterator<Item = impl Into<String>>) -> ByKey {
    let mut grouped = ByKey::new();
    for line in lines.map(Into::into) {
        let key = line.split(' ').next().unwrap_or_default();
        grouped.entry(key.to_owned()).or_default().push(line);
    }
    grouped
}

/// The records are stored whole, and in the codec that their key names.
async fn check_stored(cluster: &Cluster, expected: &ByKey) -> Result<()> {
    // A producer with acks=0 or acks=1 ends before its records can be read.
    let records = eventually("the records to arrive", async || {
        let records = stored::records(&mut cluster.client(), SOURCE).await?;
        ensure!(
            records.len() >= COUNT * expected.len(),
            "{} have",
            records.len()
        );
        Ok(records)
    });
    let records = records.await?;
    let lines = records.iter().map(|record| {
        let header = record.headers.iter().find(|(name, _)| name == b"n");
        let words = [
            &record.key[..],
            &record.value,
            header.map_or(b"", |(_, value)| value),
        ];
        String::from_utf8_lossy(&words.join(&b' ')).into_owned()
    });
    assert_eq!(by_key(lines), *expected);

    for key in expected.keys() {
        let of_key = records.iter().filter(|record| record.key == key.as_bytes());
        // Some clients send a small batch plain, if it would not shrink.
        let codec = of_key
            .map(|record| record.compression)
            .find(|&c| c != Compression::None);
        let codec = format!(":{:?}", codec.unwrap_or_default()).to_lowercase();
        assert!(key.ends_with(&codec), "{key} is stored as {codec}");
    }
    Ok(())
}

/// The group has committed the end of every partition of the source that has records.
async fn check_committed(cluster: &Cluster, group: &str) -> Result<()> {
    let mut client = cluster.client();
    let mut committed = stored::committed(&mut client, group, SOURCE).await?;
    let mut ends = stored::end_offsets(&mut client, SOURCE).await?;
    committed.retain(|_, offset| *offset > Offset::ZERO);
    ends.retain(|_, offset| *offset > Offset::ZERO);
    assert_eq!(committed, ends, "the offsets of group {group}");
    Ok(())
}
