//! Stopping one broker or all of them, as steps for the scenarios that have a cluster at hand.

use anyhow::Result;
use ottla_e2e::Load;
use ottla_e2e::kube::LAB_IMAGE;
use serde_json::{Value, json};

use super::{Turn, assert_says};
use crate::manual::block;

impl Turn {
    /// Stops one broker, changes the cluster and its topic while that is away, and starts it again.
    pub(super) async fn stop_one_pod(&self, load: &mut Load) -> Result<()> {
        let others = self.pod_uids().await?[1..].to_vec();
        self.edit("kc/demo", json!({"stoppedPods": ["demo-broker-0"]}))
            .await?;
        let stopped = self.held_up("kc/demo", "Stalled", "PodsStopped").await?;
        assert_says(&stopped, "demo-broker-0");
        self.stage("a pod is stopped");
        load.advance().await?;
        let pod = self.get("pod/demo-broker-0").await?;
        assert_eq!(pod["spec"]["nodeName"], Value::Null, "its volume is free");
        self.wait_for("jsonpath={.status.disruptionsAllowed}=0", "pdb/demo")
            .await?;

        self.edit("kc/demo", json!({"config": {"num.partitions": 7}}))
            .await?;
        let config = json!({"config": {"retention.ms": -1}});
        let topic = self.change("topic/orders", config).await?;
        assert_eq!(topic["partitions"]["underReplicated"], 6);
        assert_eq!(topic["partitions"]["underMinIsr"], 0);

        self.edit("kc/demo", json!({"stoppedPods": [], "paused": true}))
            .await?;
        self.held_up("kc/demo", "Stalled", "Paused").await?;
        assert_eq!(self.get("pod/demo-broker-0").await?, pod);
        self.change("kc/demo", json!({"paused": false})).await?;
        assert_eq!(self.pod_uids().await?[1..], others);
        load.advance().await
    }

    pub(super) async fn hibernate(&self) -> Result<()> {
        self.edit("kc/demo", json!({"hibernate": true})).await?;
        self.held_up("kc/demo", "Stalled", "Hibernated").await?;
        assert_eq!(self.pod_uids().await?, [""; 0]);
        self.stage("the cluster is hibernated");
        Ok(())
    }

    /// Loses two of three volumes at once, and follows the manual from there.
    pub(super) async fn rebuild_the_quorum(&self) -> Result<()> {
        let lost = [0, 1].map(|n| format!("pvc/data-demo-broker-{n} pod/demo-broker-{n}"));
        self.kubectl(&format!("delete {} --grace-period=1", lost.join(" ")))
            .await?;
        self.held_up("kc/demo", "Reconciling", "QuorumUnavailable")
            .await?;
        self.hibernate().await?;
        let pod = block("docs/operations.md", "Rebuild the quorum", "yaml")?;
        self.apply(&pod.replace("REGISTRY/ottla:0.1.0", LAB_IMAGE))
            .await?;
        self.wait_for("jsonpath={.status.phase}=Succeeded", "pod/rebuild")
            .await?;
        self.kubectl("delete pod/rebuild").await?;
        let status = self.change("kc/demo", json!({"hibernate": false})).await?;
        assert_eq!(status["quorum"]["voters"], json!([0, 1, 2]));
        Ok(())
    }
}
