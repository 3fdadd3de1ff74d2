//! What the chart makes for monitoring, with and without the Prometheus Operator.

use std::path::Path;

use anyhow::Result;
use ottla_e2e::process::{command, run};
use ottla_e2e::programs;

use super::prometheus::shipped;

async fn rendered(flags: &[&str]) -> Result<String> {
    let tools = run(command(programs::sources().join("lab/lab")).arg("tools")).await?;
    let mut helm = command(Path::new(tools.trim_end()).join("helm"));
    helm.args(["template", "ottla", "--set=image.repository=ottla"]);
    helm.args(["--show-only=templates/monitoring.yaml"])
        .args(flags);
    run(helm.arg(programs::sources().join("../charts/ottla"))).await
}

fn kinds(manifests: &str) -> Vec<&str> {
    manifests
        .lines()
        .filter_map(|line| line.strip_prefix("kind: "))
        .collect()
}

#[tokio::test]
async fn without_the_prometheus_operator_only_the_dashboard_is_made() -> Result<()> {
    assert_eq!(kinds(&rendered(&[]).await?), ["ConfigMap"]);
    Ok(())
}

#[tokio::test]
async fn with_it_there_are_monitors_and_every_alert_that_is_not_disabled() -> Result<()> {
    let manifests = rendered(&[
        "--api-versions=monitoring.coreos.com/v1/PodMonitor",
        "--api-versions=monitoring.coreos.com/v1/PrometheusRule",
        "--set=monitoring.disabledAlerts={OttlaVolumeSlow}",
        "--set=monitoring.runbookUrl=https://docs.example/ottla",
    ])
    .await?;
    assert_eq!(
        kinds(&manifests),
        ["ConfigMap", "PodMonitor", "PodMonitor", "PrometheusRule"]
    );
    let kept = shipped("alerts.yaml")?.matches("- alert: ").count() - 1;
    assert_eq!(
        manifests
            .matches("runbook_url: https://docs.example/ottla#ottla")
            .count(),
        kept
    );
    assert!(!manifests.contains("OttlaVolumeSlow"));
    Ok(())
}
