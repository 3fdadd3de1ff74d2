//! A real Prometheus, and its `promtool`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ottla_e2e::kube::Kube;
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run};
use ottla_e2e::{Cluster, eventually, programs};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::manual::{block, page};

pub const NAMESPACE: &str = "tests";
const CLUSTER: &str = "demo";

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
    page(&format!("charts/ottla/files/{name}"))
}

/// The dashboard's queries, with its variables filled in as Grafana would.
pub fn dashboard_queries(namespace: &str) -> Result<Vec<String>> {
    let dashboard = (shipped("dashboard.json")?.replace("$namespace", namespace))
        .replace("$cluster", CLUSTER)
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels.iter().filter_map(|it| it["targets"].as_array());
    let queries = targets.flatten().filter_map(|it| it["expr"].as_str());
    Ok(queries.map(str::to_owned).collect())
}

/// Whether the query is about the operator, or about the certificates that it issues.
pub fn needs_operator(query: &str) -> bool {
    query.contains("ottla_operator_") || query.contains("ottla_certificate_")
}

pub struct Prometheus {
    _process: Process,
    promtool: PathBuf,
    port: Port,
    /// The cluster in whose network it runs.
    kube: Option<Kube>,
}

impl Prometheus {
    /// Scrapes each (node, address) under the labels that the chart's PodMonitor gives.
    pub async fn start(cluster: &Cluster, targets: &[(i32, String)]) -> Result<Self> {
        let targets = targets.iter().map(|(node, address)| {
            let pod = format!("{CLUSTER}-broker-{node}");
            let labels = json!({"namespace": NAMESPACE, "ottla_dev_cluster": CLUSTER, "pod": pod});
            json!({"targets": [address], "labels": labels})
        });
        let jobs = json!([{"job_name": "ottla", "static_configs": targets.collect::<Value>()}]);
        Self::with_jobs(&jobs.to_string(), cluster.dir(), None).await
    }

    /// Finds its targets with the job that the manual gives for a plain Prometheus.
    pub async fn on_kubernetes(kube: &Kube, dir: &Path) -> Result<Self> {
        fs::write(
            dir.join("kubeconfig"),
            kube.kubectl("config view --raw").await?,
        )?;
        let jobs = block("docs/monitoring.md", "Setting it up", "yaml")?;
        let jobs = jobs.replace("role: pod", "role: pod, kubeconfig_file: kubeconfig");
        Self::with_jobs(&format!("\n{jobs}"), dir, Some(kube.clone())).await
    }

    async fn with_jobs(jobs: &str, dir: &Path, kube: Option<Kube>) -> Result<Self> {
        let config = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 500ms}}\n\
             rule_files: [alerts.yaml]\n\
             scrape_configs: {jobs}"
        );
        fs::write(dir.join("prometheus.yaml"), config)?;
        fs::write(dir.join("alerts.yaml"), hurried(&shipped("alerts.yaml")?))?;
        let server = match kube {
            // Debian builds it without Kubernetes discovery.
            Some(_) => (programs::setup("prometheus-upstream").await?).join("env/bin/prometheus"),
            None => path_of("prometheus").await?,
        };
        let (mut prometheus, port) = (command(server), Port::reserve()?);
        prometheus.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=prometheus",
            &format!("--web.listen-address={}", port.address()),
        ]);
        let mut prometheus = placed(prometheus, kube.as_ref());
        let mut process = Process::spawn(prometheus.current_dir(dir), &dir.join("prometheus.log"))?;
        process.wait_for("Server is ready").await?;
        Ok(Self {
            _process: process,
            promtool: path_of("promtool").await?,
            port,
            kube,
        })
    }

    async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let server = format!("http://{}", self.port.address());
        let mut promtool = command(&self.promtool);
        promtool.args(["query", "instant", "--format=json", &server, expression]);
        let answer = run(&mut placed(promtool, self.kube.as_ref())).await?;
        Ok(serde_json::from_str(&answer)?)
    }

    pub async fn has_data(&self, expression: &str) -> Result<()> {
        let samples = self.query(expression).await?;
        ensure!(samples.iter().any(|it| it["value"][1] != "NaN"), "no data");
        Ok(())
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

fn placed(program: Command, kube: Option<&Kube>) -> Command {
    kube.map(|kube| kube.inside(&program)).unwrap_or(program)
}

/// The rules with each wait cut to a second, and each threshold in minutes to tenths of a second.
fn hurried(rules: &str) -> String {
    let lines = rules.lines().map(|line| match line.split_once("for: ") {
        Some((indent, _)) if indent.trim().is_empty() => format!("{indent}for: 1s\n"),
        _ => line.replace(" * 60", " / 10") + "\n",
    });
    lines.collect()
}
