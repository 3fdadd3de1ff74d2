//! One cluster's volumes, which are file systems of 512 MiB.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::Process;
use ottla_e2e::{eventually, stored};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::kube::{Turn, assert_says, lab, manifest, plain_listener};
use crate::storage::flip_a_bit;

const VOLUME_BYTES: usize = 512 << 20;
/// How librdkafka words `KAFKA_STORAGE_ERROR`.
const REFUSAL: &str = "Disk error";

/// Records of `letter`, each a line of 250,000 bytes.
fn lines(letter: &str, count: usize) -> String {
    (letter.repeat(250_000) + "\n").repeat(count)
}

#[tokio::test]
async fn a_volume_fills_without_an_outage_is_repaired_and_then_grows_ahead_of_need() -> Result<()> {
    let turn = Turn::take("volumes").await?;
    let spec = json!({"storage": {"size": "512Mi"}, "listeners": plain_listener()});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    let (shell, precious) = (turn.shell(), turn.files.path().join("precious"));
    fs::write(&precious, lines("p", 16))?;
    let topics = format!(
        "ottla topic create bulk -p 1 -r 1; ottla topic create spread -p 3 -r 1
        ottla topic create precious -p 1 --set segment.bytes=1048576
        kcat -P -t precious <{}",
        precious.display()
    );
    shell.run(&topics).await?;
    let pod = leaders(&turn, "bulk").await?.remove(0);
    turn.stage("Ready");
    a_full_disk_stops_only_its_own_writes(&turn, &pod).await?;
    a_flipped_bit_is_found_and_repaired(&turn, &pod).await?;
    three_times_the_volume_is_written(&turn).await
}

/// The pod that leads each partition.
async fn leaders(turn: &Turn, topic: &str) -> Result<Vec<String>> {
    let listed = turn.shell().run(&format!("kcat -L -J -t {topic}")).await?;
    let listed: Value = serde_json::from_str(&listed)?;
    let pod = |partition: &Value| {
        let mut brokers = listed["brokers"].as_array()?.iter();
        let broker = brokers.find(|broker| broker["id"] == partition["leader"])?;
        Some(broker["name"].as_str()?.split_once('.')?.0.to_owned())
    };
    let partitions = listed["topics"][0]["partitions"].as_array();
    let pods = partitions.and_then(|all| all.iter().map(pod).collect());
    pods.with_context(|| listed.to_string())
}

async fn a_full_disk_stops_only_its_own_writes(turn: &Turn, pod: &str) -> Result<()> {
    let (shell, pods) = (turn.shell(), turn.pod_uids().await?);
    let file = turn.files.path().join("bulk");
    fs::write(&file, lines("x", 80))?;
    let write = format!("kcat -P <{}", file.display());
    let fill = format!("for _ in $(seq 30); do {write} -t bulk -X retries=0 2>&1 || break; done");
    assert_says(&shell.run(&fill).await?, REFUSAL);
    turn.stage("the disk is full");

    let spread = leaders(turn, "spread").await?;
    let elsewhere = spread.iter().position(|leader| leader != pod);
    let elsewhere = elsewhere.context("one broker leads all")?;
    let all_else = format!(
        "{write} -t spread -p {elsewhere} -X retries=0
        ottla group reset shop --topic bulk --to end --yes
        ottla topic delete spread --yes"
    );
    shell.run(&all_else).await?;
    turn.await_condition("StorageHealthy", "False", pod).await?;
    assert_eq!(turn.pod_uids().await?, pods);
    assert_eq!(turn.broker_restarts().await?, ["0"; 3]);

    turn.kubectl(&format!("delete pod {pod} --grace-period=1"))
        .await?;
    let oldest = shell
        .run("kcat -C -q -t bulk -o beginning -c 1 -f '%o %S'")
        .await?;
    assert_eq!(oldest, "0 250000");
    turn.stage("the broker has started on it, and serves its oldest record");

    let log = turn.files.path().join("patient.log");
    let mut patient = shell.command(&format!("{write} -t bulk -d msg"))?;
    let mut patient = Process::spawn(&mut patient, &log)?;
    patient.wait_for(REFUSAL).await?;
    shell
        .run("ottla topic alter bulk --set retention.ms=1000")
        .await?;
    patient.finish().await?;
    turn.stage("a shorter retention has let a waiting producer finish");
    shell.run("ottla topic delete bulk --yes").await.map(drop)
}

/// A pod's volume, as the lab's control plane has it mounted.
async fn volume_of(turn: &Turn, pod: &str) -> Result<PathBuf> {
    let claim = turn.get(&format!("pvc data-{pod}")).await?;
    let name = claim["spec"]["volumeName"]
        .as_str()
        .context("it is unbound")?;
    let pid = fs::read_to_string(lab().0.join("control.pid"))?;
    let lab = format!("/proc/{}/root{}", pid.trim(), lab().0.display());
    Ok(Path::new(&lab).join("volumes").join(name))
}

/// The segments of the topic `precious`, and the checksums of their batches, which must be sound.
fn precious(volume: &Path) -> Result<(Vec<PathBuf>, Vec<u32>)> {
    let is_precious = |path: &PathBuf| {
        let mut sample = [0; 8];
        let read = fs::File::open(path).and_then(|file| file.read_exact_at(&mut sample, 1_000));
        read.is_ok() && sample == [b'p'; 8]
    };
    let (mut segments, mut checksums) = (stored::batch_files(volume)?, Vec::new());
    segments.retain(is_precious);
    for segment in &segments {
        for batch in ottla_wire::batches(&fs::read(segment)?).map_while(Result::ok) {
            batch.verify_crc()?;
            checksums.push(batch.crc());
        }
    }
    Ok((segments, checksums))
}

async fn a_flipped_bit_is_found_and_repaired(turn: &Turn, pod: &str) -> Result<()> {
    turn.wait_ready("kc/demo").await?;
    let volume = volume_of(turn, pod).await?;
    let (segments, sound) = eventually("the deleted topic's files to go", async || {
        precious(&volume)
    })
    .await?;
    ensure!(segments.len() > 2, "{segments:?}");
    flip_a_bit(&segments[1], 500)?;
    // No client reads the topic. A sidecar begins a pass when it starts, and the next after a day.
    turn.kill_sidecar(pod).await?;
    eventually("the damage to be repaired", async || {
        ensure!(precious(&volume)?.1 == sound, "some batches are missing");
        Ok(())
    })
    .await?;
    eventually("an event", async || {
        let events = turn
            .kubectl("get events --field-selector reason=DamageFound")
            .await?;
        ensure!(events.contains(pod), "{events}");
        Ok(())
    })
    .await?;
    turn.stage("a flipped bit is repaired, and an event says so");
    Ok(())
}

async fn three_times_the_volume_is_written(turn: &Turn) -> Result<()> {
    const TICK: Duration = Duration::from_millis(100);
    const RECORDS_A_TICK: usize = 6;
    let shell = turn.shell();
    turn.change("kc/demo", json!({"storage": {"maxSize": "4Gi"}}))
        .await?;
    turn.await_condition("StorageHealthy", "True", "").await?;
    shell.run("ottla topic create growth -p 1 -r 1").await?;
    let pods = turn.pod_uids().await?;

    let (tick, started) = (lines("x", RECORDS_A_TICK), Instant::now());
    let ticks = (3 * VOLUME_BYTES).div_ceil(tick.len());
    let mut kcat = shell.command("kcat -P -t growth -X retries=0")?;
    let mut kcat = kcat.stdin(Stdio::piped()).spawn()?;
    let mut input = kcat.stdin.take().context("its input is a pipe")?;
    let mut clock = tokio::time::interval(TICK);
    for _ in 0..ticks {
        clock.tick().await;
        input.write_all(tick.as_bytes()).await?;
    }
    drop(input);
    ensure!(kcat.wait().await?.success(), "a write was refused");
    let megabytes = (ticks * tick.len()) as f64 / 1e6;
    let rate = megabytes / started.elapsed().as_secs_f64();
    let sizes = turn.each("pvc", "status.capacity.storage").await?;
    turn.stage(&format!(
        "{megabytes:.0} MB are written at {rate:.1} MB/s, to {sizes:?}"
    ));

    let end = shell.run("kcat -Q -t growth:0:-1").await?;
    assert_says(&end, &format!("offset {}\n", ticks * RECORDS_A_TICK));
    assert_eq!(turn.pod_uids().await?, pods);
    assert_eq!(turn.broker_restarts().await?, ["0"; 3]);
    Ok(())
}
