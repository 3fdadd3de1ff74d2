//! A volume with no byte left, and what the sidecar says of it while the broker is down.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use ottla_client::{Client, ConfigResource};
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, Sidecar, Volume, eventually, stored};
use ottla_wire::{ErrorCode, Offset};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

async fn write(client: &mut Client) -> ottla_client::Result<Offset> {
    client
        .produce("bulk", 0, stored::batch(&[7; 900_000]).freeze())
        .await
}

/// Takes all of a volume's free space but `bytes`, as far as the file system allows.
fn leave_free(dir: &Path, bytes: u64) -> Result<()> {
    let filler = File::options()
        .append(true)
        .create(true)
        .open(dir.join("filler"))?;
    for step in [256 << 20, 4 << 20, 4 << 10] {
        while statvfs(dir).is_ok_and(|volume| volume.f_bavail * volume.f_frsize >= bytes + step)
            && fallocate(
                &filler,
                FallocateFlags::empty(),
                filler.metadata()?.len(),
                step,
            )
            .is_ok()
        {}
    }
    Ok(())
}

#[tokio::test]
async fn a_broker_starts_on_a_volume_with_no_byte_left_and_the_sidecar_reports_meanwhile()
-> Result<()> {
    let volume = Volume::new().await?;
    let data = volume.path().join("data");
    let mut cluster = Cluster::ottla(1)
        .data_dirs(vec![data.clone()])
        .start()
        .await?;
    cluster
        .create_topic("bulk", 1, &[("segment.bytes", "2097152")])
        .await?;
    let (mut client, mut written) = (cluster.client(), 0);
    leave_free(&volume.path(), 200 << 20)?;
    let refusal = loop {
        match write(&mut client).await {
            Ok(_) => written += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.code(), Some(ErrorCode::KafkaStorageError));
    assert!(written > 100, "{written}");

    cluster.node_mut(1).kill()?;
    let remount = async |how| run(command("mount").args(["-o", how]).arg(volume.path())).await;
    remount("remount,ro").await?;
    let mut sidecar = Sidecar::start(&cluster, 1, &[])?;
    sidecar
        .expect(&[
            "broker_up 0",
            "volume_read_only 1",
            "volume_failing 1",
            "volume_info{",
        ])
        .await?;
    let free = statvfs(&data).map(|it| it.f_bavail * it.f_frsize)?;
    sidecar
        .expect(&[&format!("volume_free_bytes {free}\n")])
        .await?;
    remount("remount,rw").await?;

    // A recovery that fails stays where it was.
    fs::rename(data.join("records"), data.join(".away"))?;
    assert!(cluster.restart(1).await.is_err());
    cluster.node_mut(1).take_process()?;
    sidecar
        .expect(&["recovery_progress_ratio 0\n", "volume_read_only 0"])
        .await?;
    fs::rename(data.join(".away"), data.join("records"))?;

    leave_free(&volume.path(), 0)?;
    cluster.restart(1).await?;
    sidecar.expect(&["recovery_progress_ratio 1\n"]).await?;
    assert_eq!(
        stored::end_offsets(&mut client, "bulk").await?[&0],
        Offset(written)
    );
    let shorter = [("retention.bytes".to_owned(), Some("1".to_owned()))].into();
    client
        .alter_config(ConfigResource::Topic("bulk"), &shorter)
        .await?;
    let resumed = eventually("writes to resume", async || Ok(write(&mut client).await?)).await?;
    assert_eq!(resumed, Offset(written));
    Ok(())
}
