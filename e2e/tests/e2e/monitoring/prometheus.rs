//! A real Prometheus, and its `promtool`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run};
use ottla_e2e::{Cluster, eventually, programs};
use serde_json::{Value, json};
use tokio::process::Command;

pub const NAMESPACE: &str = "tests";
pub const CLUSTER: &str = "demo";

async fn path_of(name: &str) -> Result<PathBuf> {
    Ok(programs::setup("prometheus")
        .await?
        .join("usr/bin")
        .join(name))
}

pub async fn program(name: &str) -> Result<Command> {
    Ok(command(path_of(name).await?))
}

/// One of the files that the chart ships.
pub fn shipped(name: &str) -> Result<String> {
    Ok(fs::read_to_string(
        programs::sources().join("../charts/ottla/files").join(name),
    )?)
}

pub struct Prometheus {
    _process: Process,
    promtool: PathBuf,
    port: Port,
}

impl Prometheus {
    /// Scrapes each (node, address) under the labels that the chart's PodMonitor gives.
    pub async fn start(cluster: &Cluster, targets: &[(i32, String)]) -> Result<Self> {
        let targets = targets.iter().map(|(node, address)| {
            let pod = format!("{CLUSTER}-broker-{node}");
            let labels = json!({"namespace": NAMESPACE, "ottla_dev_cluster": CLUSTER, "pod": pod});
            json!({"targets": [address], "labels": labels})
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [{"job_name": "ottla", "static_configs": targets.collect::<Value>()}],
        });
        let (dir, port) = (cluster.dir(), Port::reserve()?);
        fs::write(dir.join("prometheus.yaml"), config.to_string())?;
        fs::write(dir.join("alerts.yaml"), hurried(&shipped("alerts.yaml")?))?;
        let mut prometheus = program("prometheus").await?;
        prometheus.current_dir(dir).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=prometheus",
            &format!("--web.listen-address={}", port.address()),
        ]);
        Ok(Self {
            _process: Process::spawn(&mut prometheus, &dir.join("prometheus.log"))?,
            promtool: path_of("promtool").await?,
            port,
        })
    }

    pub async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let server = format!("http://{}", self.port.address());
        let arguments = ["query", "instant", "--format=json", &server, expression];
        Ok(serde_json::from_str(
            &run(command(&self.promtool).args(arguments)).await?,
        )?)
    }

    /// Waits until `expression` has the one value `expected`.
    pub async fn expect(&self, expression: &str, expected: u64) -> Result<()> {
        eventually(expression, async || {
            let samples = self.query(expression).await?;
            let value = &samples.first().context("no data")?["value"][1];
            ensure!(
                value.as_str() == Some(&expected.to_string()),
                "it is {value}, not {expected}"
            );
            Ok(())
        })
        .await
    }

    /// Waits until exactly these of the alerts in `among` fire.
    pub async fn expect_alerts(&self, among: &[&str], expected: &[&str]) -> Result<()> {
        let firing = format!(
            r#"ALERTS{{alertstate="firing", alertname=~"{}"}}"#,
            among.join("|")
        );
        eventually("the alerts", async || {
            let samples = self
                .query(&format!("count by (alertname) ({firing})"))
                .await?;
            let mut names: Vec<_> = samples
                .iter()
                .filter_map(|it| it["metric"]["alertname"].as_str())
                .collect();
            names.sort_unstable();
            ensure!(names == expected, "{names:?} fire, not {expected:?}");
            Ok(())
        })
        .await
    }
}

/// The rules with each wait cut to a second, and each threshold in minutes to tenths of a second.
fn hurried(rules: &str) -> String {
    let lines = rules.lines().map(|line| match line.split_once("for: ") {
        Some((indent, _)) if indent.trim().is_empty() => format!("{indent}for: 1s\n"),
        _ => line.replace(" * 60", " / 10") + "\n",
    });
    lines.collect()
}
