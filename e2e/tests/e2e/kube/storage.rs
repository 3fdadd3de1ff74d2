//! Volumes that grow by themselves, and a cluster that is restored from its backup.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use ottla_e2e::eventually;
use ottla_e2e::process::{command, run_with};
use serde_json::{Value, json};

use super::{Turn, assert_says, manifest, plain_listener};
use crate::storage::object_store::{KEYS, ObjectStore, URL};

const CONTROL_PLANE: &str = "10.200.0.1";
const LIMIT: std::time::Duration = std::time::Duration::from_secs(600);

impl Turn {
    /// Runs a shell script inside the lab. `$1` is the cluster's address, and `$2` a folder.
    async fn script(&self, script: &str) -> Result<String> {
        let mut shell = command("sh");
        let bootstrap = format!("demo-bootstrap.{}.svc.cluster.local:9092", self.namespace);
        shell
            .args(["-ec", script, "sh", &bootstrap])
            .arg(self.files.path());
        run_with(&mut self.inside(&shell), b"", LIMIT).await
    }

    async fn condition(&self, type_: &str, status: &str) -> Result<Value> {
        self.wait_for(&format!("condition={type_}={status}"), "kc/demo")
            .await?;
        let mut conditions = self.status("kc/demo").await?["conditions"].take();
        let found = conditions
            .as_array_mut()
            .into_iter()
            .flatten()
            .find(|it| it["type"] == type_);
        Ok(found.context("it is gone")?.take())
    }
}

#[tokio::test]
async fn three_times_a_volumes_size_is_written_with_no_refusal_and_no_restart() -> Result<()> {
    let turn = Turn::take("growth").await?;
    let storage = json!({"size": "512Mi", "maxSize": "4Gi"});
    let spec = json!({"replicas": 1, "storage": storage, "listeners": plain_listener()});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    turn.ottla("topic create bulk").await?;
    let pods = turn.pod_uids().await?;

    // 15 MB a second, and no retry.
    std::fs::write(
        turn.files.path().join("second"),
        ("x".repeat(99_999) + "\n").repeat(150),
    )?;
    let seconds = r#"for _ in $(seq 108); do sleep 1 & cat "$2/second"; wait; done"#;
    turn.script(&format!(
        r#"{seconds} | kcat -P -b "$1" -t bulk -X retries=0"#
    ))
    .await?;
    assert_says(
        &turn.script(r#"kcat -Q -b "$1" -t bulk:0:-1"#).await?,
        "offset 16200",
    );
    assert_eq!(turn.pod_uids().await?, pods);
    assert_eq!(
        turn.each("pods", "status.containerStatuses[0].restartCount")
            .await?,
        ["0"]
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_deleted_with_its_volumes_is_restored_from_its_backup() -> Result<()> {
    let turn = Turn::take("backups").await?;
    let store = ObjectStore::start_at(CONTROL_PLANE, |program| turn.inside(&program)).await?;
    let archive = json!({"url": URL, "endpoint": store.endpoint(), "credentialsSecret": "s3"});
    let mut backup = archive.clone();
    backup["interval"] = json!("2s");
    let spec =
        json!({"storage": {"size": "512Mi"}, "listeners": plain_listener(), "backup": backup});

    // Without its Secret the cluster runs, and says why it has no backup.
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    eventually("the backup to ask for its keys", async || {
        let condition = turn.condition("BackupHealthy", "False").await?;
        ensure!(
            condition.to_string().contains("AWS_ACCESS_KEY_ID"),
            "{condition}"
        );
        Ok(())
    })
    .await?;
    let keys = KEYS
        .map(|(name, value)| format!("--from-literal={name}={value}"))
        .join(" ");
    turn.kubectl(&format!("create secret generic s3 {keys}"))
        .await?;
    // Any change to a pod makes its kubelet look at Secrets now, and not within a minute.
    turn.kubectl("annotate pods --all looked=1").await?;
    turn.ottla("topic create orders --partitions 3").await?;
    turn.script(r#"seq 1000 | kcat -P -b "$1" -t orders"#)
        .await?;
    let consume = r#"kcat -C -e -q -b "$1" -t orders -f '%p %o %T %s\n' | sort"#;
    let records = turn.script(consume).await?;
    turn.ottla("group reset shop --topic orders --to end --yes")
        .await?;
    let written = SystemTime::now();
    eventually("a restore point with the records", async || {
        let status = turn.status("kc/demo").await?;
        let time = status["backup"]["lastCompleted"]
            .as_str()
            .context("there is none")?;
        ensure!(humantime::parse_rfc3339(time)? > written, "{status}");
        Ok(())
    })
    .await?;
    turn.condition("BackupHealthy", "True").await?;
    turn.stage("backed up");

    turn.kubectl("delete kc/demo sts/demo-broker cm/demo-ledger --ignore-not-found")
        .await?;
    turn.kubectl("delete pods -l ottla.dev/cluster --grace-period=1")
        .await?;
    turn.kubectl("delete pvc --all").await?;
    let mut from = archive;
    from["maxReplicationFactor"] = json!(1);
    let spec = json!({"replicas": 1, "listeners": plain_listener(), "restoreFrom": from});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    turn.stage("restored");
    assert!(turn.script(consume).await? == records && records.lines().count() == 1000);
    let group: Value = serde_json::from_str(&turn.ottla("group describe shop -o json").await?)?;
    assert_eq!(group["lag"], 0, "{group}");
    assert!(turn.each("jobs", "metadata.name").await?.is_empty());
    Ok(())
}
