//! The life of an installation, by the commands in `docs/install.md`, around one running cluster.

use std::fs;

use anyhow::{Context, Result, ensure};
use ottla_e2e::kube::{LAB_IMAGE, OPERATOR_NAMESPACE};
use ottla_e2e::process::{command, run, run_with};
use ottla_e2e::{PATIENCE, eventually};
use serde_json::{Value, json};

use super::{Turn, assert_says, lab};
use crate::manual::{block, blocks, in_repository};
use crate::monitoring::check_exposition;
use crate::monitoring::prometheus::{Prometheus, dashboard_queries, needs_operator};

pub const GUIDE: &str = "docs/install.md";
const WITH_HELM: &str = "The operator, with Helm";
const OLD_IMAGE: &str = "lab.local/ottla:old";
const OPERATOR_DOWN: &[&str] = &["OttlaOperatorDown"];

#[tokio::test]
async fn the_chart_and_its_manifests_install_upgrade_and_uninstall_around_a_running_cluster()
-> Result<()> {
    let turn = Turn::take("default").await?;
    turn.install_older_release().await?;
    turn.apply(&block("README.md", "Run it on Kubernetes", "yaml")?)
        .await?;
    let prometheus = Prometheus::on_kubernetes(&turn, turn.files.path()).await?;
    turn.every_example_is_accepted().await?;
    turn.wait_ready("kc/demo topic/orders").await?;
    let pods = turn.pod_uids().await?;
    turn.stage("an older package runs the README's cluster");

    turn.upgrade().await?;
    turn.operator_is_monitored(&prometheus).await?;
    turn.stage("the upgraded operator is scraped");

    turn.follow("Removing the operator", "").await?;
    turn.kubectl_with("exec -i demo-broker-0 -- ottla produce orders", "alone\n")
        .await?;
    assert_eq!(turn.ottla("consume orders").await?, "alone\n");
    prometheus
        .expect_alerts(OPERATOR_DOWN, OPERATOR_DOWN)
        .await?;
    turn.apply_examples().await?;
    turn.health_is("kc/demo kafkauser/shop", "InProgress Progressing")
        .await?;
    turn.stage("the cluster runs with no operator");

    turn.follow("The operator, with kubectl", "").await?;
    let printed = turn.follow("A cluster, a topic and a user", "").await?;
    assert_says(&printed, "\nhello\n");
    turn.health_follows_the_conditions().await?;
    turn.exported_topics_are_adopted().await?;
    prometheus.expect_alerts(OPERATOR_DOWN, &[]).await?;
    turn.stage("plain manifests run the examples");

    turn.follow("If kubectl installed it", "").await?;
    turn.demo().await?;
    turn.stage("the demo has installed the chart again");
    assert_eq!(turn.pod_uids().await?, pods);
    let restarts = turn.each("pods", "status..restartCount").await?;
    assert_eq!(restarts, ["0"; 6]);
    assert_eq!(turn.each("pods", "spec..image").await?, [OLD_IMAGE; 6]);
    Ok(())
}

impl Turn {
    /// Runs the commands under one of the guide's headings, with `flags` added to the last.
    async fn follow(&self, heading: &str, flags: &str) -> Result<String> {
        self.follow_with(LAB_IMAGE, heading, flags).await
    }

    async fn follow_with(&self, image: &str, heading: &str, flags: &str) -> Result<String> {
        let (registry, tag) = image.split_once("/ottla:").context("not Ottla's image")?;
        let script = format!("{} {flags}", block(GUIDE, heading, "sh")?);
        let mut bash = self.command("bash");
        bash.args(["-eo", "pipefail", "-c", &script]);
        bash.env("REGISTRY", registry).env("TAG", tag);
        run_with(bash.current_dir(&self.files), b"", PATIENCE * 3).await
    }

    /// Copies all that the guide's commands may use of the repository.
    async fn copy_sources(&self) -> Result<()> {
        let sources = ["charts", "examples"].map(in_repository);
        let mut copy = command("cp");
        run(copy.arg("-r").args(sources).arg(self.files.path())).await?;
        Ok(())
    }

    async fn topic_columns(&self) -> Result<String> {
        self.kubectl("get crd topics.ottla.dev -o jsonpath={..additionalPrinterColumns[*].name}")
            .await
    }

    /// The chart, with another image and another definition of Topic.
    async fn install_older_release(&self) -> Result<()> {
        for node in ["node1", "node2", "node3"] {
            let ctr = ["enter", node, "ctr", "-n", "k8s.io", "images", "tag"];
            lab()
                .control(&[&ctr[..], &[LAB_IMAGE, OLD_IMAGE]].concat())
                .await?;
        }
        self.copy_sources().await?;
        let definition = self
            .files
            .path()
            .join("charts/ottla/templates/crd-topics.yaml");
        let older = fs::read_to_string(&definition)?.replace("name: Partitions", "name: Shards");
        fs::write(definition, older)?;
        self.follow_with(OLD_IMAGE, WITH_HELM, "").await?;
        assert_says(&self.topic_columns().await?, "Shards");
        self.only_operator_is(OLD_IMAGE).await
    }

    async fn upgrade(&self) -> Result<()> {
        self.copy_sources().await?;
        self.follow(WITH_HELM, "--set logFormat=json").await?;
        assert_says(&self.topic_columns().await?, "Partitions");
        self.only_operator_is(LAB_IMAGE).await?;
        self.change("kc/demo", json!({"config": {"num.partitions": 2}}))
            .await
            .map(drop)
    }

    async fn only_operator_is(&self, image: &str) -> Result<()> {
        let system = self.within(OPERATOR_NAMESPACE);
        eventually("the operator before it to go", async || {
            let images = system
                .kubectl("get pods -o jsonpath={..spec..image}")
                .await?;
            ensure!(images == image, "{images}");
            Ok(())
        })
        .await
    }

    async fn operator_is_monitored(&self, prometheus: &Prometheus) -> Result<()> {
        let system = self.within(OPERATOR_NAMESPACE);
        let log = async || system.kubectl("logs deployment/ottla-operator").await;
        // Three brokers, their sidecars and the operator.
        prometheus.expect("sum(up)", 7).await?;
        prometheus
            .expect("sum(ottla_operator_is_leader)", 1)
            .await?;
        for expression in dashboard_queries(&self.namespace)? {
            if needs_operator(&expression) {
                eventually(&expression, async || prometheus.has_data(&expression).await).await?;
            }
        }
        check_exposition(&self.operator_metrics().await?).await?;

        let passes = r#"ottla_operator_reconciles_total{kind="KafkaCluster""#;
        eventually("a pass that logs nothing", async || {
            let (before, count) = (log().await?, self.operator_metric(passes).await?);
            self.kubectl(&format!("annotate kc/demo --overwrite poke={count}"))
                .await?;
            ensure!(self.operator_metric(passes).await? > count, "no pass yet");
            ensure!(log().await? == before, "it logged");
            Ok(())
        })
        .await?;
        let lines = log().await?;
        let lines = lines.lines().map(serde_json::from_str::<Value>);
        let lines = lines.collect::<Result<Vec<_>, _>>()?;
        assert!(lines.iter().any(|line| line["message"] == "leading"));
        Ok(())
    }

    /// Has the API server judge every file in `examples/`, and every whole manifest in the manual.
    async fn every_example_is_accepted(&self) -> Result<()> {
        let create = "--namespace kube-public create --dry-run=server --recursive -f";
        let examples = in_repository("examples");
        self.kubectl(&format!("{create} {}", examples.display()))
            .await?;
        for page in fs::read_dir(in_repository("docs"))? {
            let page = format!("docs/{}", page?.file_name().display());
            for (heading, yaml) in blocks(&page, "yaml")? {
                if yaml.contains("apiVersion: ottla.dev") {
                    let created = self.kubectl_with(&format!("{create} -"), &yaml).await;
                    created.with_context(|| format!("{page}, under {heading:?}"))?;
                }
            }
        }
        Ok(())
    }

    async fn exported_topics_are_adopted(&self) -> Result<()> {
        // To kubectl, a bare `no` is a boolean.
        self.ottla("topic create no --set cleanup.policy=compact")
            .await?;
        self.apply(&self.ottla("topic export --cluster demo").await?)
            .await?;
        self.wait_ready("topic/no topic/orders").await
    }

    /// The README's `cargo demo`, on this lab and not on one of its own.
    async fn demo(&self) -> Result<()> {
        let mut demo = self.command(env!("CARGO_BIN_EXE_demo"));
        demo.args(["--image", LAB_IMAGE, "--kubeconfig"]);
        let printed = run_with(demo.arg(lab().0.join("kubeconfig")), b"", PATIENCE * 3).await?;
        assert_says(&printed, "came back");
        Ok(())
    }
}
