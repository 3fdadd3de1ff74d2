//! Changes and faults under continuous traffic, of which no record may fail or go astray.

use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_e2e::kube::{LAB_IMAGE, OPERATOR_NAMESPACE};
use serde_json::{Value, json};

use super::{Turn, assert_says, lab};

const NEXT_IMAGE: &str = "lab.local/ottla:next";
const DRAIN_TAINT: &str = "karpenter.sh/disrupted:NoSchedule";
const NODES: [&str; 3] = ["node1", "node2", "node3"];

#[tokio::test]
async fn upgrades_drains_and_dead_nodes_fail_no_record() -> Result<()> {
    let turn = Turn::take("upgrades").await?;
    for node in NODES {
        let tag = [
            "enter", node, "ctr", "-n", "k8s.io", "images", "tag", LAB_IMAGE, NEXT_IMAGE,
        ];
        lab().control(&tag).await?;
    }
    turn.start_examples().await?;
    let mut load = turn.load().await?;

    // The pause image has no broker in it.
    let before = turn.pod_uids().await?;
    turn.kubectl(&format!("taint nodes --all {DRAIN_TAINT}"))
        .await?;
    turn.edit("kc/demo", json!({"image": "lab.local/pause:1"}))
        .await?;
    let waiting = turn
        .held_up("kc/demo", "Reconciling", "WaitingForDrain")
        .await;
    let hosts = turn.each("pods", "spec.nodeName").await?;
    turn.kubectl(&format!("taint node {} {DRAIN_TAINT}-", hosts[2]))
        .await?;
    let failure = turn.held_up("kc/demo", "Stalled", "UpgradeFailed").await;
    turn.kubectl(&format!(
        "taint node {} {} {DRAIN_TAINT}-",
        hosts[0], hosts[1]
    ))
    .await?;
    assert_says(&waiting?, "is drained or uncordoned");
    assert_says(&failure?, "/usr/local/bin/ottla");
    turn.settle().await?;
    assert_eq!(
        turn.each("pods", "spec.containers[0].image").await?,
        [LAB_IMAGE; 3]
    );
    let after = turn.pod_uids().await?;
    let touched: Vec<_> = (0..3).filter(|pod| after[*pod] != before[*pod]).collect();
    assert_eq!(touched, [2], "the one pod that no drain was about to take");
    assert_says(
        &turn
            .kubectl("get events --field-selector reason=Evicted")
            .await?,
        "evicted Pod demo-broker-2, because the image changed",
    );
    turn.stage("a failed upgrade is put back");

    turn.upgrade_amid_drains().await?;
    assert_eq!(
        turn.each("pods", "spec.containers[0].image").await?,
        [NEXT_IMAGE; 3]
    );
    load.advance().await?;

    lab().control(&["stop-node", "2"]).await?;
    load.advance().await?;
    lab().control(&["start-node", "2"]).await?;
    turn.settle().await?;
    turn.wait_ready("kc/demo").await?;
    turn.stage("a dead node is back");
    assert_eq!(turn.health().await?["fallsUnderMinIsr"], 0);
    turn.wait_for("jsonpath={.status.disruptionsAllowed}=1", "pdb/demo")
        .await?;
    load.advance().await?;
    load.finish().await.map(drop)
}

#[tokio::test]
async fn scaling_a_lost_volume_and_a_move_to_another_pool_fail_no_record() -> Result<()> {
    let turn = Turn::take("scaling").await?;
    turn.start_examples().await?;
    let mut load = turn.load().await?;
    let first = turn.pod_uids().await?;

    let status = turn
        .change("kc/demo", json!({"replicas": 5, "controllers": 5}))
        .await?;
    assert_eq!(status["quorum"]["voters"], json!([0, 1, 2, 3, 4]));
    let status = turn
        .change("topic/orders", json!({"replicationFactor": 4}))
        .await?;
    assert_eq!(status["replicationFactor"], 4);
    turn.edit("kc/demo", json!({"replicas": 3, "controllers": 3}))
        .await?;
    assert_says(
        &turn.held_up("kc/demo", "Stalled", "TooFewBrokers").await?,
        "topic orders",
    );
    turn.change("topic/orders", json!({"replicationFactor": 3}))
        .await?;
    turn.wait_ready("kc/demo").await?;
    turn.stage("three brokers are left");
    assert_eq!(
        turn.status("kc/demo").await?["quorum"]["voters"],
        json!([0, 1, 2])
    );
    assert_eq!(turn.pod_uids().await?, first, "scaling restarts nothing");
    assert_eq!(turn.each("pvc", "metadata.name").await?.len(), 3);
    load.advance().await?;

    turn.lose_volume("demo-broker-1").await?;
    load.advance().await?;

    let storage = json!({"storageClassName": "lab"});
    let pools = json!([
        {"name": "data", "replicas": 3, "roles": ["broker"], "storage": storage},
        {"name": "vote", "replicas": 1, "roles": ["controller"]},
    ]);
    let status = turn
        .change(
            "kc/demo",
            json!({"replicas": 0, "controllers": 1, "pools": pools}),
        )
        .await?;
    assert_eq!(status["quorum"]["voters"], json!([2000]));
    assert_eq!(
        turn.each("statefulsets", "metadata.name").await?,
        ["demo-data", "demo-vote"]
    );
    assert_eq!(turn.each("pvc", "metadata.name").await?.len(), 4);
    assert_eq!(turn.health().await?["fallsUnderMinIsr"], 0);
    load.advance().await?;
    load.finish().await.map(drop)
}

impl Turn {
    /// Deletes a broker's claim, and waits until the broker is whole again on a new one.
    pub(super) async fn lose_volume(&self, pod: &str) -> Result<()> {
        self.kubectl(&format!("delete pvc/data-{pod} --timeout=240s"))
            .await?;
        self.settle().await?;
        self.wait_ready("kc/demo").await?;
        self.stage("a lost volume is replaced");
        Ok(())
    }

    /// Waits until the brokers themselves say that all three are there and in sync.
    async fn settle(&self) -> Result<()> {
        ottla_e2e::eventually("three brokers in sync", async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let ready = self
                .each("pods", "status.containerStatuses[0].ready")
                .await?;
            ensure!(ready == ["true"; 3], "the pods' readiness is {ready:?}");
            self.health().await.map(drop)
        })
        .await
    }

    /// Starts a roll, kills the operator, and drains each node in turn meanwhile.
    async fn upgrade_amid_drains(&self) -> Result<()> {
        self.edit("kc/demo", json!({"image": NEXT_IMAGE})).await?;
        self.wait_for("jsonpath={.status.conditions[0].reason}=Rolling", "kc/demo")
            .await?;
        let system = self.within(OPERATOR_NAMESPACE);
        system
            .kubectl("delete pods --all --grace-period=0 --force")
            .await?;
        for node in NODES {
            let drained = self.kubectl(&format!("drain {node} --timeout=240s")).await;
            self.kubectl(&format!("uncordon {node}")).await?;
            drained?;
            self.stage(&format!("{node} is drained"));
        }
        self.settle().await?;
        self.wait_ready("kc/demo").await?;
        self.stage("the upgrade is done");
        Ok(())
    }

    /// What `ottla status` says, which is an error unless all is well.
    pub(super) async fn health(&self) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.ottla("status --output json").await?,
        )?)
    }
}
