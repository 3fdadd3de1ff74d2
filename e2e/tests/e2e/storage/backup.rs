//! Backup and restore.

use std::cell::Cell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use ottla_client::{ConfigResource, Isolation, Position, text};
use ottla_e2e::process::command;
use ottla_e2e::{Cluster, eventually, programs, stored};
use ottla_metadata::access::{Acl, Operation, PatternType, Permission, ResourceType, Rule};
use ottla_wire::{BatchBuilder, Compression, Offset};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::object_store::{ObjectStore, URL};
use super::transfers::{ACCOUNTS, PARTITIONS, REQUESTS, Teller};
use super::{Sidecar, batch_files, flip_a_bit, words};
use crate::command_line::{ask, pipe, refused};

const TELLERS: [&str; 3] = ["ada", "bo", "cy"];

async fn write(cluster: &Cluster, topic: &str, index: i32, count: usize, len: usize) -> Result<()> {
    let mut client = cluster.client();
    for n in 0..count {
        client
            .produce(topic, index, stored::batch(&vec![n as u8; len]).freeze())
            .await?;
    }
    Ok(())
}

async fn trim(cluster: &Cluster, topic: &str, index: i32, offset: i64) -> Result<()> {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(index)
        .with_offset(offset);
    let topics = vec![
        DeleteRecordsTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![partition]),
    ];
    let request = DeleteRecordsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(30_000);
    let reply = cluster
        .client()
        .leader(topic, index)
        .await?
        .0
        .call(&request)
        .await?;
    ensure!(reply.topics[0].partitions[0].low_watermark == offset);
    Ok(())
}

async fn fails(cluster: &Cluster, line: &str, cause: &str) -> Result<()> {
    let mut ottla = command(programs::ottla()?);
    refused(
        ottla
            .args(words(line))
            .env("OTTLA_BOOTSTRAP", cluster.bootstrap()),
        1,
        cause,
    )
    .await
}

#[tokio::test]
async fn a_folder_is_backed_up_to_step_by_step_and_restored_with_the_same_offsets() -> Result<()> {
    let dir = TempDir::with_prefix("ottla-archive-")?;
    let archive = dir.path().display();
    let old = Cluster::ottla(1).start().await?;
    old.create_topic("orders", 3, &[("retention.ms", "86400000")])
        .await?;
    write(&old, "orders", 0, 12, 500_000).await?;
    write(&old, "orders", 1, 5, 10).await?;
    let rule = Rule {
        operation: Operation::Read,
        permission: Permission::Allow,
        host: "*".into(),
    };
    let (resource, pattern) = (ResourceType::Topic, PatternType::Literal);
    let acls = [Acl {
        principal: "User:shop".into(),
        resource,
        pattern,
        name: "orders".into(),
        rule,
    }];
    old.client().create_acls(&acls).await?;
    old.client().set_password("shop", "a password").await?;
    let first = ask(&old, &format!("backup create {archive}")).await?;
    let before = stored::records(&mut old.client(), "orders").await?;

    write(&old, "orders", 0, 1, 1_000).await?;
    trim(&old, "orders", 0, 3).await?;
    trim(&old, "orders", 1, 5).await?;
    let second = ask(&old, &format!("backup create {archive}")).await?;
    assert_eq!(second["uploadedBytes"], stored::batch(&[0; 1_000]).len());

    let new = Cluster::ottla(3).start().await?;
    fails(
        &new,
        &format!("backup create {archive}"),
        "belongs to cluster",
    )
    .await?;
    ask(&new, &format!("backup restore {archive}")).await?;
    fails(&new, &format!("backup restore {archive}"), "exists already").await?;
    ask(&new, &format!("backup restore {archive} --resume")).await?;
    let mut client = new.client();
    assert!(
        stored::records(&mut client, "orders").await?
            == stored::records(&mut old.client(), "orders").await?
    );
    assert_eq!(
        client
            .offset("orders", 1, Position::Start, Isolation::Committed)
            .await?,
        Offset(5)
    );
    assert_eq!(
        client
            .produce("orders", 1, stored::batch(b"next").freeze())
            .await?,
        Offset(5)
    );
    let settings = client.config(ConfigResource::Topic("orders")).await?;
    let retention = settings
        .iter()
        .find(|setting| setting.name.as_str() == "retention.ms");
    assert_eq!(
        retention.and_then(|setting| setting.value.as_deref()),
        Some("86400000")
    );

    assert!(client.acls(None).await? == acls && client.users().await?.contains_key("shop"));

    client.delete_topic("orders").await?;
    new.create_topic("orders", 3, &[]).await?;
    write(&new, "orders", 0, 5, 10).await?;
    fails(
        &new,
        &format!("backup restore {archive} --resume"),
        "not the restore point's",
    )
    .await?;
    client.delete_topic("orders").await?;
    let first = format!(
        "{archive} --point {}",
        first["point"].as_str().context("no point")?
    );
    ask(&new, &format!("backup restore {first}")).await?;
    assert!(stored::records(&mut client, "orders").await? == before);

    let runs = batch_files(dir.path().into())?;
    flip_a_bit(&runs[0], 100)?;
    let name = runs[0].file_name().context("no name")?.to_string_lossy();
    fails(
        &new,
        &format!("backup verify {first}"),
        &format!("{name}: its checksum does not match"),
    )
    .await?;
    std::fs::remove_file(&runs[0])?;
    fails(&new, &format!("backup restore {first}"), "are missing").await
}

/// Waits for a point that was cut after this call began.
async fn next_point(sidecar: &mut Sidecar) -> Result<String> {
    let mut seen = Vec::new();
    eventually("a new restore point", async || {
        let backup = sidecar.status().await?["backup"].take();
        seen.extend(backup["lastCompleted"].as_str().map(str::to_owned));
        seen.dedup();
        seen.get(2).cloned().with_context(|| backup.to_string())
    })
    .await
}

/// Kills the sidecar that makes the points and freezes the store. Returns points from all along.
async fn back_up_through_faults(cluster: &Cluster, store: &mut ObjectStore) -> Result<Vec<String>> {
    let flags = [
        store.flags(),
        words(&format!("--backup-url {URL} --backup-interval 1s")),
    ]
    .concat();
    let (mut first, mut second) = (
        Sidecar::start(cluster, 1, &flags)?,
        Sidecar::start(cluster, 2, &flags)?,
    );
    let mut points = vec![next_point(&mut first).await?];
    first.process.signal(Signal::KILL)?;
    points.push(next_point(&mut second).await?);

    store.process.signal(Signal::STOP)?;
    let mut client = cluster.client();
    let frozen_at = stored::end_offsets(&mut client, ACCOUNTS).await?[&0];
    eventually("transfers to go on without the store", async || {
        ensure!(stored::end_offsets(&mut client, ACCOUNTS).await?[&0] > frozen_at + 30);
        Ok(())
    })
    .await?;
    store.process.signal(Signal::CONT)?;
    points.push(next_point(&mut Sidecar::start(cluster, 1, &flags)?).await?);
    assert!(
        second
            .get("/metrics")
            .await?
            .contains("\nottla_backup_age_seconds ")
    );
    Ok(points)
}

/// Each teller's transfers must be whole, and be exactly those before its group's offset.
async fn check_books(cluster: &Cluster) -> Result<()> {
    let mut books: BTreeMap<String, BTreeMap<i64, Vec<i64>>> = BTreeMap::new();
    for line in pipe(cluster, &format!("consume {ACCOUNTS}"), "")
        .await?
        .lines()
    {
        let [name, request, amount] = &words(line)[..] else {
            anyhow::bail!("{line:?} is no transfer");
        };
        books
            .entry(name.clone())
            .or_default()
            .entry(request.parse()?)
            .or_default()
            .push(amount.parse()?);
    }
    for name in TELLERS {
        let next = stored::committed(&mut cluster.client(), name, REQUESTS).await?[&0];
        let book = &books[name];
        ensure!(
            book.keys().copied().eq(0..next.0),
            "{name} resumes at {next}, and has {book:?}"
        );
        ensure!(
            book.values()
                .all(|sides| sides.len() == 2 && sides[0] == -sides[1]),
            "{book:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn points_cut_during_transfers_and_faults_hold_whole_transactions_and_their_offsets()
-> Result<()> {
    let mut store = ObjectStore::start().await?;
    let old = Cluster::ottla(3).start().await?;
    old.create_topic(ACCOUNTS, PARTITIONS as i32, &[]).await?;
    old.create_topic(REQUESTS, 1, &[]).await?;
    let mut requests = BatchBuilder::new(Compression::Lz4);
    (0..100_000).for_each(|_| requests.push(-1, None, None));
    old.client()
        .produce(REQUESTS, 0, requests.finish().freeze())
        .await?;

    let mut tellers = Vec::new();
    for name in TELLERS {
        let mut teller = Teller::new(old.client(), name).await?;
        teller.transfer(0, true).await?;
        tellers.push(teller);
    }
    let must_stop = Cell::new(false);
    let working =
        futures::future::try_join_all(tellers.iter_mut().map(|teller| teller.work(1, &must_stop)));
    let backing_up = async {
        let points = back_up_through_faults(&old, &mut store).await;
        must_stop.set(true);
        points
    };
    let (_, points) = tokio::try_join!(working, backing_up)?;
    let originals = stored::records(&mut old.client(), ACCOUNTS).await?;
    drop(old);

    let new = Cluster::ottla(2).start().await?;
    for point in points {
        let choice = format!("{URL} {} --point {point}", store.flags().join(" "));
        let verified: Value = ask(&new, &format!("backup verify {choice}")).await?;
        assert_eq!(verified["groups"], TELLERS.len());
        fails(&new, &format!("backup restore {choice}"), "replica").await?;
        ask(
            &new,
            &format!("backup restore {choice} --max-replication-factor 2"),
        )
        .await?;
        check_books(&new).await?;
        let restored = stored::records(&mut new.client(), ACCOUNTS).await?;
        for index in 0..PARTITIONS as i32 {
            let of = |records: &[stored::Record]| -> Vec<_> {
                records
                    .iter()
                    .filter(|record| record.partition == index)
                    .cloned()
                    .collect()
            };
            assert!(of(&originals).starts_with(&of(&restored)));
        }

        // The application goes on where it was, under a producer id that no restored batch has.
        let next = stored::committed(&mut new.client(), TELLERS[0], REQUESTS).await?[&0];
        Teller::new(new.client(), TELLERS[0])
            .await?
            .transfer(next.0, true)
            .await?;
        eventually("the books to balance again", async || {
            check_books(&new).await
        })
        .await?;
        for topic in [ACCOUNTS, REQUESTS] {
            new.client().delete_topic(topic).await?;
        }
    }
    Ok(())
}
