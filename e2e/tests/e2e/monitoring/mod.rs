//! The metrics, the alerts and the dashboard, with a real Prometheus scraping real processes.

mod chart;
pub mod prometheus;

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_client::NewTopic;
use ottla_e2e::process::{run, run_with};
use ottla_e2e::{Cluster, PATIENCE, Sidecar, eventually, programs, stored};
use ottla_wire::{BatchBuilder, Compression};

use self::prometheus::{
    NAMESPACE, Prometheus, dashboard_queries, needs_operator, program, shipped,
};
use crate::command_line::ask;
use crate::manual::page;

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
        page("docs/monitoring.md")?,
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

    tokio::try_join!(
        logs_stay_quiet(&cluster),
        sums_count_each_thing_once(&cluster, &prometheus),
        errors_are_counted(&cluster, &prometheus)
    )?;
    prometheus.expect_alerts(WATCHED, &[BEHIND]).await?;
    ask(
        &cluster,
        "group reset billing --topic orders --to end --yes",
    )
    .await?;
    prometheus.expect_alerts(WATCHED, &[]).await?;

    outages_fire_and_clear(&mut cluster, &prometheus).await?;

    ask(&cluster, "group reset audit --topic strict --to end --yes").await?;
    let audit = r#"ottla_consumer_group_lag_records{group="audit"}"#;
    prometheus.expect(&format!("count({audit})"), 1).await?;
    ask(&cluster, "group delete audit --yes").await?;
    cluster.client().delete_topic("orders").await?;
    prometheus.expect(&format!("absent({audit})"), 1).await?;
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
    let queries = dashboard_queries(NAMESPACE)?;
    for query in queries.iter().filter(|query| !needs_operator(query)) {
        eventually(query, async || {
            traffic(cluster).await?;
            prometheus.has_data(query).await
        })
        .await?;
    }
    Ok(())
}

/// Metrics keep to Prometheus' naming rules, and the manual lists each.
pub async fn check_exposition(text: &str) -> Result<()> {
    run_with(
        program("promtool").await?.args(["check", "metrics"]),
        text.as_bytes(),
        PATIENCE,
    )
    .await?;
    let manual = page("docs/monitoring.md")? + &page("docs/storage.md")?;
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

/// An error of the image, of the controller and of a coordinator.
async fn errors_are_counted(cluster: &Cluster, prometheus: &Prometheus) -> Result<()> {
    let mistakes = [
        (
            "topic alter nothing --set retention.ms=1",
            "IncrementalAlterConfigs",
        ),
        ("topic create orders", "CreateTopics"),
        ("group delete nobody --yes", "DeleteGroups"),
        ("topic describe nothing", "Metadata"),
    ];
    for (line, api) in mistakes {
        ensure!(ask(cluster, line).await.is_err(), "{line} succeeded");
        let lasting = "UnknownTopicOrPartition|TopicAlreadyExists|GroupIdNotFound";
        let errors = format!(r#"ottla_request_errors_total{{api="{api}", error=~"{lasting}"}}"#);
        eventually(&errors, async || prometheus.has_data(&errors).await).await?;
    }
    Ok(())
}

fn logs(cluster: &Cluster) -> Result<String> {
    cluster.ids().map(|id| cluster.node(id).log()).collect()
}

/// Scrapes, heartbeats and the surveys of lag all happen within the spell.
async fn logs_stay_quiet(cluster: &Cluster) -> Result<()> {
    eventually("a quiet spell", async || {
        let before = logs(cluster)?;
        tokio::time::sleep(Duration::from_secs(6)).await;
        ensure!(logs(cluster)? == before, "a broker logged");
        Ok(())
    })
    .await
}

async fn outages_fire_and_clear(cluster: &mut Cluster, prometheus: &Prometheus) -> Result<()> {
    cluster.node_mut(3).kill()?;
    prometheus.expect_alerts(WATCHED, &[BROKER_DOWN]).await?;
    cluster.restart(3).await?;
    prometheus.expect_alerts(WATCHED, &[]).await?;
    let logs = logs(cluster)?;
    for parts in [
        &["fencing a node: ", "node=3"][..],
        &["ISR [", "because node 3 was fenced", "topic=", "partition="],
        &["ISR [", "because node 3 caught up"],
    ] {
        let says = |line: &str| parts.iter().all(|part| line.contains(part));
        ensure!(logs.lines().any(says), "no line has {parts:?}:\n{logs}");
    }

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
