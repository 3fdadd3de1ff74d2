//! Volumes that fill up or rot.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use ottla_client::{Client, ConfigResource};
use ottla_e2e::{Cluster, Volume, eventually, stored};
use ottla_wire::{ErrorCode, Offset};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::{Sidecar, batch_files, flip_a_bit};

const SMALL_SEGMENTS: [(&str, &str); 1] = [("segment.bytes", "2097152")];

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
async fn a_full_disk_refuses_writes_until_retention_is_shortened_and_a_broker_starts_on_it()
-> Result<()> {
    let volume = Volume::new().await?;
    let mut cluster = Cluster::ottla(1)
        .data_dirs(vec![volume.path().join("data")])
        .start()
        .await?;
    cluster.create_topic("bulk", 1, &SMALL_SEGMENTS).await?;
    let (mut client, mut written) = (cluster.client(), 0);
    leave_free(&volume.path(), 200 << 20)?;
    let refusal = loop {
        match write(&mut client).await {
            Ok(_) => written += 1,
            Err(error) => break error,
        }
    };
    assert!(
        written > 100 && refusal.code() == Some(ErrorCode::KafkaStorageError),
        "{written}: {refusal}"
    );

    cluster.node_mut(1).kill()?;
    let mut sidecar = Sidecar::start(&cluster, 1, &[])?;
    let status = eventually("the sidecar to see the volume", async || {
        let status = sidecar.status().await?;
        ensure!(status["volume"]["disk"].is_string(), "{status}");
        Ok(status)
    });
    let status = status.await?;
    assert!(
        status["brokerUp"] == false && status["volume"]["freeBytes"].as_u64() < Some(100 << 20)
    );

    leave_free(&volume.path(), 0)?;
    cluster.restart(1).await?;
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

#[tokio::test]
async fn a_flipped_bit_in_a_sealed_segment_is_found_and_repaired_from_a_replica() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    cluster.create_topic("bulk", 1, &SMALL_SEGMENTS).await?;
    let mut client = cluster.client();
    for _ in 0..6 {
        write(&mut client).await?;
    }
    let records = stored::records(&mut client, "bulk").await?;
    let id = client.topic("bulk").await?.partitions[0].leader_id.0;
    // A restart empties the broker's memory, which would otherwise still serve the sound bytes.
    cluster.node_mut(id).stop().await?;
    let segments = || batch_files(cluster.node(id).data_dir().join("records"));
    let damaged = segments()?.remove(1);
    flip_a_bit(&damaged, 500)?;
    cluster.restart(id).await?;

    let mut sidecar = Sidecar::start(&cluster, id, &[])?;
    eventually("the damage to be found and repaired", async || {
        let scrub = sidecar.status().await?["scrub"].take();
        ensure!(
            scrub["faults"] == 1 && scrub["damagedPartitions"] == 0 && !damaged.exists(),
            "{scrub}"
        );
        Ok(())
    })
    .await?;
    cluster.wait_in_sync().await?;
    cluster.node_mut(id).stop().await?;
    let mut values = Vec::new();
    for segment in batch_files(cluster.node(id).data_dir().join("records"))? {
        for batch in ottla_wire::batches(&std::fs::read(segment)?).map_while(Result::ok) {
            batch.verify_crc()?;
            values.push(batch.base_offset().0);
        }
    }
    assert!(
        values
            .iter()
            .eq(records.iter().map(|record| &record.offset)),
        "{values:?}"
    );
    Ok(())
}
