//! A backup through faults, the loss of the cluster, and its restore.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use ottla_e2e::{ObjectStore, Site, eventually};
use serde_json::{Value, json};

use crate::kube::{Turn, manifest, plain_listener};
use crate::storage::bank::Bank;

/// Enough that the first upload takes several objects.
const BALLAST_BYTES: u64 = 24 << 20;
const JOBS_PODS: &str = "-l ottla.dev/restore";

#[tokio::test]
async fn transfers_that_are_backed_up_through_faults_survive_the_loss_of_all_volumes() -> Result<()>
{
    let turn = Turn::take("backups").await?;
    let mut store = ObjectStore::start(Site::Lab(turn.kube.clone())).await?;
    let endpoint = store.secure_endpoint();
    let archive = json!({"url": ObjectStore::URL, "endpoint": endpoint, "credentialsSecret": "s3"});
    let mut backup = archive.clone();
    backup["interval"] = json!("2s");
    let storage = json!({"size": "512Mi"});
    let spec = json!({"storage": storage, "listeners": plain_listener(), "backup": backup});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    let shell = turn.shell();
    let mut bank = Bank::open(&shell).await?;
    let noise = format!("head -c {BALLAST_BYTES} /dev/urandom | base64 -w 100000");
    shell
        .run(&format!(
            "ottla topic create ballast -p 1; {noise} | kcat -P -t ballast"
        ))
        .await?;
    turn.stage("transfers are under way");

    kill_the_first_upload(&turn, &mut store).await?;
    bank.advance().await?;
    turn.await_condition("BackupHealthy", "False", "Connection refused")
        .await?;
    turn.stage("transfers go on without the store, and a condition says why backups don't");
    store.restart().await?;
    turn.wait_ready("kc/demo").await?;
    let before = shell.records("accounts").await?;
    await_point_after(&turn, SystemTime::now()).await?;
    turn.await_condition("BackupHealthy", "True", "").await?;
    // So the latest point is one that was cut while the tellers were at work.
    store.kill();
    drop(bank);
    let (after, ballast) = (
        shell.records("accounts").await?,
        shell.records("ballast").await?,
    );
    assert_eq!(turn.broker_restarts().await?, ["0"; 3]);
    turn.stage("backed up");

    tokio::try_join!(delete_everything(&turn), store.restart())?;
    restore(&turn, archive).await?;
    let restored = shell.records("accounts").await?;
    assert!(restored.starts_with(&before) && after.starts_with(&restored));
    assert!(shell.records("ballast").await? == ballast);
    Bank::audit(&shell).await?;
    turn.stage("the books balance, and the tellers have resumed");
    Ok(())
}

/// Without its Secret the cluster runs, and says why it has no backup.
async fn kill_the_first_upload(turn: &Turn, store: &mut ObjectStore) -> Result<()> {
    turn.await_condition("BackupHealthy", "False", "AWS_ACCESS_KEY_ID")
        .await?;
    let files = [store.keys_dir(), store.ca_file()];
    let files = files.map(|path| format!("--from-file={}", path.display()));
    turn.kubectl(&format!("create secret generic s3 {}", files.join(" ")))
        .await?;
    // Any change to a pod makes its kubelet look at Secrets now, and not within a minute.
    turn.kubectl("annotate pods --all looked=1").await?;
    eventually("an upload to begin", async || {
        ensure!(store.stored_bytes()? > BALLAST_BYTES / 4);
        Ok(())
    })
    .await?;
    store.kill();
    for pod in turn.each("pods", "metadata.name").await? {
        turn.kill_sidecar(&pod).await?;
    }
    let megabytes = store.stored_bytes()? / 1_000_000;
    turn.stage(&format!(
        "the store and the sidecars are killed after {megabytes} MB"
    ));
    Ok(())
}

async fn await_point_after(turn: &Turn, time: SystemTime) -> Result<()> {
    eventually("a new restore point", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let status = turn.status("kc/demo").await?;
        let cut = status["backup"]["lastCompleted"].as_str();
        let cut = cut.with_context(|| status.to_string())?;
        ensure!(humantime::parse_rfc3339(cut)? > time, "{status}");
        Ok(())
    })
    .await
}

async fn delete_everything(turn: &Turn) -> Result<()> {
    turn.kubectl("delete kc/demo sts/demo-broker cm/demo-ledger --ignore-not-found")
        .await?;
    turn.kubectl("delete pods -l ottla.dev/cluster --grace-period=1")
        .await?;
    turn.kubectl("delete pvc --all").await.map(drop)
}

/// Into a cluster of one broker. The Job must succeed with its first pod.
async fn restore(turn: &Turn, mut from: Value) -> Result<()> {
    from["maxReplicationFactor"] = json!(1);
    let spec = json!({"replicas": 1, "listeners": plain_listener(), "restoreFrom": from});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    // The Job goes with its success, but a pod that fails stays for the ten seconds until the next.
    let watch = async {
        let mut shown = String::new();
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let phases = format!("get pods {JOBS_PODS} -o jsonpath={{..status.phase}}");
            let phases = turn.kubectl(&phases).await?;
            let log = turn.kubectl(&format!("logs {JOBS_PODS} --tail=-1")).await;
            let log = log.unwrap_or_default();
            ensure!(
                !phases.contains("Failed"),
                "a pod of the restore failed: {log}"
            );
            if let Some(news) = log.strip_prefix(&shown) {
                print!("{news}");
                shown = log;
            }
        }
    };
    tokio::select! {
        ready = turn.wait_ready("kc/demo") => ready?,
        failure = watch => return failure,
    }
    turn.stage("restored");
    assert!(turn.each("jobs", "metadata.name").await?.is_empty());
    // For up to 30 seconds, DNS gives the addresses of the Services that were deleted.
    let reach = async || turn.shell().run("kcat -L -m 1").await;
    eventually("the new Services' names", reach).await.map(drop)
}
