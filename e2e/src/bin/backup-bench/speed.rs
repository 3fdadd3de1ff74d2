//! How fast the same records go to the store and back, by Ottla and by `curl`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, ObjectStore, stored};

use crate::{Bench, PARTITIONS, noise};

const TOPIC: &str = "bulk";
const BATCH_BYTES: usize = 1_000_000;

pub async fn measure(bench: &mut Bench, megabytes: usize) -> Result<()> {
    let old = bench.cluster().await?;
    let batches = megabytes.div_ceil(PARTITIONS as usize);
    fill(&old, batches).await?;
    let ends = stored::end_offsets(&mut old.client(), TOPIC).await?;
    let speed = |took: Duration| (batches * PARTITIONS as usize) as f64 / took.as_secs_f64();

    let mut sidecar = bench.sidecar(&old, 1, Some((ObjectStore::URL, "1h")))?;
    let backup = speed(timed(sidecar.await_points(1)).await?);
    bench.retire(sidecar)?;
    let (upload, download) = copy_plainly(&bench.store, &old).await?;
    let (upload, download) = (speed(upload), speed(download));
    drop(old);
    println!("plain copy: {upload:.0} MB/s to the store, {download:.0} MB/s back to disk");
    println!(
        "backup: {backup:.0} MB/s, {:.2} of the copy to the store",
        backup / upload
    );

    for replicas in [1, 3] {
        let new = bench.cluster().await?;
        let mut restore = command(&bench.ottla);
        restore.args([
            "backup",
            "restore",
            ObjectStore::URL,
            "--bootstrap",
            &new.bootstrap(),
        ]);
        restore.arg(format!("--max-replication-factor={replicas}"));
        settle().await?;
        let restore = speed(timed(run(restore.args(bench.store.flags()))).await?);
        ensure!(stored::end_offsets(&mut new.client(), TOPIC).await? == ends);
        println!(
            "restore, replication factor {replicas}: {restore:.0} MB/s, \
             {:.2} of the copy to the store, {:.2} of the copy back",
            restore / upload,
            restore / download,
        );
    }
    Ok(())
}

async fn fill(cluster: &Cluster, batches: usize) -> Result<()> {
    cluster.create_topic(TOPIC, PARTITIONS, &[]).await?;
    let batch = stored::batch(&noise(BATCH_BYTES)).freeze();
    let write = async |index| {
        let mut client = cluster.client();
        for _ in 0..batches {
            client.produce(TOPIC, index, batch.clone()).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..PARTITIONS).map(write)).await?;
    settle().await
}

/// Copies one broker's segments, all at once and with no checksum, to the store and back to disk.
async fn copy_plainly(store: &ObjectStore, cluster: &Cluster) -> Result<(Duration, Duration)> {
    let (mut upload, mut download) = (store.curl(), store.curl());
    let mut sync = command("sync");
    for (number, segment) in stored::batch_files(cluster.node(1).data_dir())?
        .iter()
        .enumerate()
    {
        let url = store.address(&format!("/plain/{number}"));
        let copy = cluster.dir().join(format!("copy-{number}"));
        upload.arg("-T").arg(segment).arg(&url);
        download.arg("-o").arg(&copy).arg(&url);
        sync.arg(copy);
    }
    let at_once = ["--parallel", "--parallel-immediate"];
    settle().await?;
    let uploaded = timed(run(upload.args(at_once))).await?;
    settle().await?;
    let downloaded = timed(run(download.args(at_once))).await? + timed(run(&mut sync)).await?;
    Ok((uploaded, downloaded))
}

/// Leaves no dirty pages for the next measurement to pay for.
async fn settle() -> Result<()> {
    run(command("sync").arg("-f").arg(std::env::temp_dir()))
        .await
        .map(drop)
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed())
}
