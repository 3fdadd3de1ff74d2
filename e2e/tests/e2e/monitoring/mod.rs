//! The metrics, the alerts and the dashboard, with a real Prometheus scraping real processes.

mod chart;
mod prometheus;

use std::fs;

use anyhow::{Context, Result, ensure};
use ottla_client::NewTopic;
use ottla_e2e::process::{run, run_with};
use ottla_e2e::{Cluster, PATIENCE, eventually, programs, stored};
use ottla_wire::{BatchBuilder, Compression};
use serde_json::Value;

use self::prometheus::{CLUSTER, NAMESPACE, Prometheus, program, shipped};
use crate::command_line::ask;
use crate::storage::Sidecar;

const RULE_TESTS: &str = "tests/e2e/monitoring/alerts.test.yaml";

const BEHIND: &str = "OttlaConsumerGroupBehind";
const BROKER_DOWN: &str = "OttlaBrokerDown";
const CLUSTER_DOWN: &str = "OttlaClusterDown";
const OFFLINE: &str = "OttlaPartitionsOffline";
const UNDER_MIN_ISR: &str = "OttlaPartitionsUnderMinIsr";
const UNDER_REPLICATED: &str = "OttlaPartitionsUnderReplicated";
/// The alerts that don't depend on the disk of the machine that runs the test.
const WATCHED: &[&str] = &[
    BEHIND,
    BROKER_DOWN,
    CLUSTER_DOWN,
    OFFLINE,
    UNDER_MIN_ISR,
    UNDER_REPLICATED,
];

fn page(name: &str) -> Result<String> {
    Ok(fs::read_to_string(
        programs::sources().join("../docs").join(name),
    )?)
}

#[tokio::test]
async fn every_alert_has_a_passing_rule_test_and_a_section_in_the_manual() -> Result<()> {
    let path = programs::sources().join(RULE_TESTS);
    run(program("promtool")
        .await?
        .args(["test", "rules"])
        .arg(&path))
    .await?;
    let (rules, tests, manual) = (
        shipped("alerts.yaml")?,
        fs::read_to_string(path)?,
        page("monitoring.md")?,
    );
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("alertname: {alert},")),
            "{alert} has no test"
        );
        assert!(
            manual.contains(&format!("### {alert}\n")),
            "{alert} is not in the manual"
        );
        let link = format!("monitoring.md#{}\n", alert.to_lowercase());
        assert!(rules.contains(&link), "{alert} has no link to its section");
    }
    Ok(())
}

#[tokio::test]
async fn prometheus_fills_the_dashboard_and_alerts_while_something_is_wrong() -> Result<()> {
    let mut cluster = Cluster::ottla(3)
        .set("offsets.topic.num.partitions", 3)
        .start()
        .await?;
    let archive = cluster.dir().join("archive");
    fs::create_dir(&archive)?;
    let flags = ["--backup-url".to_owned(), archive.display().to_string()];
    let mut sidecar = Sidecar::start(&cluster, 1, &flags)?;
    let mut targets: Vec<_> = cluster
        .ids()
        .map(|id| (id, cluster.node(id).http_address()))
        .collect();
    targets.push((1, sidecar.port.address()));
    let prometheus = Prometheus::start(&cluster, &targets).await?;

    cluster.create_topic("orders", 3, &[]).await?;
    ask(
        &cluster,
        "group reset billing --topic orders --to start --yes",
    )
    .await?;
    dashboard_has_data(&cluster, &prometheus).await?;
    for id in cluster.ids() {
        check_exposition(&cluster.node(id).http("/metrics").await?.1).await?;
    }
    check_exposition(&sidecar.get("/metrics").await?).await?;

    sums_count_each_thing_once(&cluster, &prometheus).await?;
    prometheus.expect_alerts(WATCHED, &[BEHIND]).await?;
    ask(
        &cluster,
        "group reset billing --topic orders --to end --yes",
    )
    .await?;
    prometheus.expect_alerts(WATCHED, &[]).await?;

    outages_fire_and_clear(&mut cluster, &prometheus).await?;

    cluster.client().delete_topic("orders").await?;
    prometheus.expect(r#"absent({topic="orders"})"#, 1).await
}

async fn traffic(cluster: &Cluster) -> Result<()> {
    let mut client = cluster.client();
    for partition in 0..3 {
        client
            .produce("orders", partition, stored::batch(b"an order").freeze())
            .await?;
    }
    let empty = BatchBuilder::new(Compression::None).finish().freeze();
    ensure!(
        client.produce("orders", 0, empty).await.is_err(),
        "an empty batch was accepted"
    );
    stored::records(&mut client, "orders").await.map(drop)
}

async fn dashboard_has_data(cluster: &Cluster, prometheus: &Prometheus) -> Result<()> {
    let dashboard = (shipped("dashboard.json")?.replace("$namespace", NAMESPACE))
        .replace("$cluster", CLUSTER)
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    for expression in targets.filter_map(|target| target["expr"].as_str()) {
        eventually(expression, async || {
            traffic(cluster).await?;
            let samples = prometheus.query(expression).await?;
            ensure!(
                samples.iter().any(|sample| sample["value"][1] != "NaN"),
                "no data"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Metrics keep to Prometheus' naming rules, and the manual lists each.
async fn check_exposition(text: &str) -> Result<()> {
    run_with(
        program("promtool").await?.args(["check", "metrics"]),
        text.as_bytes(),
        PATIENCE,
    )
    .await?;
    let manual = page("monitoring.md")? + &page("storage.md")?;
    let names = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ottla_")?.split(' ').next());
    let unlisted: Vec<_> = names
        .filter(|name| {
            !["`", "{"]
                .iter()
                .any(|end| manual.contains(&format!("`{name}{end}")))
        })
        .collect();
    ensure!(unlisted.is_empty(), "the manual lacks {unlisted:?}");
    Ok(())
}

async fn sums_count_each_thing_once(cluster: &Cluster, prometheus: &Prometheus) -> Result<()> {
    let mut client = cluster.client();
    let mut records = 0;
    for partition in 0..3 {
        let last = client
            .produce("orders", partition, stored::batch(b"the last").freeze())
            .await?;
        records += last.0 as u64 + 1;
    }
    for metric in [
        "ottla_topic_received_records_total",
        "ottla_consumer_group_lag_records",
    ] {
        prometheus
            .expect(&format!(r#"sum({metric}{{topic="orders"}})"#), records)
            .await?;
    }
    prometheus.expect("sum(ottla_quorum_is_leader)", 1).await
}

async fn outages_fire_and_clear(cluster: &mut Cluster, prometheus: &Prometheus) -> Result<()> {
    cluster.node_mut(3).kill()?;
    prometheus.expect_alerts(WATCHED, &[BROKER_DOWN]).await?;
    cluster.restart(3).await?;
    prometheus.expect_alerts(WATCHED, &[]).await?;

    cluster
        .create_topic("strict", 1, &[("min.insync.replicas", "3")])
        .await?;
    let fragile = NewTopic {
        name: "fragile".into(),
        partitions: Some(3),
        replication_factor: Some(1),
        ..NewTopic::default()
    };
    cluster.client().create_topic(&fragile).await?;
    cluster.node_mut(3).kill()?;
    prometheus
        .expect_alerts(WATCHED, &[BROKER_DOWN, OFFLINE, UNDER_MIN_ISR])
        .await?;
    cluster.node_mut(2).kill()?;
    prometheus
        .expect_alerts(&[CLUSTER_DOWN], &[CLUSTER_DOWN])
        .await?;
    cluster.spawn(2).await?;
    cluster.restart(3).await?;
    prometheus.expect_alerts(WATCHED, &[]).await
}
