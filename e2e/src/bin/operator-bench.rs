//! Measures the operator on the lab: time to Ready, a roll under load, and many Topics.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ottla_e2e::kube::{Access, Kube, LAB_IMAGE, Lab, OPERATOR_NAMESPACE};
use ottla_e2e::{Driver, Load};
use serde_json::json;

/// Long enough for every periodic pass to run.
const REST: Duration = Duration::from_secs(40);
const WRITES: &str = "ottla_operator_api_writes_total";

/// Measures the operator on a private Kubernetes. Needs root.
#[derive(Parser)]
struct Flags {
    /// The folder that holds ottla and ottla-operator.
    #[arg(long, value_name = "DIR", default_value = "target/release")]
    programs: PathBuf,
    /// The numbers of Topics to measure at, rising.
    #[arg(
        long,
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "1000,10000"
    )]
    topics: Vec<usize>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let lab = Lab::for_tests();
    let _keeper = lab.hold()?;
    lab.load_image(&flags.programs).await?;
    let kube = Kube {
        access: Access::Lab(lab.clone()),
        namespace: "default".to_owned(),
    };
    kube.install_chart(LAB_IMAGE).await?;

    let started = Instant::now();
    kube.apply_plaintext_examples().await?;
    kube.wait_ready("kafkacluster/demo topic/orders").await?;
    println!(
        "three brokers and a topic are Ready {:.1?} after the apply",
        started.elapsed()
    );
    roll(&kube).await?;

    let mut present = 0;
    for count in flags.topics {
        let (creating, waiting) = add_topics(&kube, present, count).await?;
        present = count;
        let peak = peak_memory(&kube, &lab).await?;
        println!(
            "{count} Topics: applied in {creating:.1?}, all Ready {waiting:.1?} later; \
             the operator's peak memory is {peak}"
        );
    }

    // The cluster's status catches up with the last of the new partitions first.
    tokio::time::sleep(REST / 2).await;
    let before = kube.operator_metric(WRITES).await?;
    tokio::time::sleep(REST).await;
    let writes = kube.operator_metric(WRITES).await? - before;
    let peak = peak_memory(&kube, &lab).await?;
    println!("{REST:?} at rest: {writes} writes beside its Lease; its peak memory is {peak}");
    Ok(())
}

async fn roll(kube: &Kube) -> Result<()> {
    let files = tempfile::tempdir()?;
    let bootstrap = "demo-bootstrap.default.svc.cluster.local:9092";
    let client = Driver::Librdkafka
        .command("load", bootstrap, "orders")
        .await?;
    let mut load = Load::spawn(&mut kube.inside(&client), &files.path().join("load.log")).await?;
    let started = Instant::now();
    kube.kubectl("annotate kafkacluster/demo ottla.dev/restart=1")
        .await?;
    kube.wait_for("jsonpath={.status.restarted}=1", "kafkacluster/demo")
        .await?;
    let took = started.elapsed();
    load.advance().await?;
    let longest = load.finish().await?.longest_wait;
    println!("three brokers roll in {took:.1?}; the longest produce waits {longest:?}");
    Ok(())
}

/// Returns how long creating them took, and how long after that the last one was Ready.
async fn add_topics(kube: &Kube, from: usize, to: usize) -> Result<(Duration, Duration)> {
    let topics = (from..to).map(|number| {
        let topic = json!({
            "apiVersion": "ottla.dev/v1alpha1",
            "kind": "Topic",
            "metadata": {"name": format!("topic-{number}"), "labels": {"bench": "yes"}},
            "spec": {"clusterRef": {"name": "demo"}, "config": {"retention.ms": 604800000}},
        });
        topic.to_string()
    });
    let started = Instant::now();
    kube.kubectl_with("create --validate=false -f -", &topics.collect::<String>())
        .await?;
    let created = Instant::now();
    // Listing thousands takes seconds, so wait for the last one, and only then check the rest.
    kube.wait_ready(&format!("topic/topic-{}", to - 1)).await?;
    loop {
        let waited = created.elapsed();
        let table = kube.kubectl("get topics -l bench --no-headers").await?;
        if table.lines().filter(|line| line.contains(" True ")).count() == to {
            return Ok((created - started, waited));
        }
        ensure!(
            waited < Duration::from_secs(600),
            "some Topics never became Ready"
        );
    }
}

async fn peak_memory(kube: &Kube, lab: &Lab) -> Result<String> {
    let pods = kube.within(OPERATOR_NAMESPACE).get("pods").await?;
    let pod = &pods["items"][0];
    ensure!(
        pod["status"]["containerStatuses"][0]["restartCount"] == 0,
        "the operator restarted"
    );
    let node = pod["spec"]["nodeName"]
        .as_str()
        .context("the operator has no node")?;
    let pid = lab
        .control(&["enter", node, "pidof", "ottla-operator"])
        .await?;
    let status = lab
        .control(&[
            "enter",
            node,
            "cat",
            &format!("/proc/{}/status", pid.trim()),
        ])
        .await?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kib: u64 = peak.context("no peak in its status")?.trim().parse()?;
    Ok(format!("{} MiB", kib / 1024))
}
