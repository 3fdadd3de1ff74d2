//! Backup and restore.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use ottla_client::{Client, ConfigResource, Isolation, Position, text};
use ottla_e2e::{Cluster, Sidecar, Site, eventually, stored};
use ottla_metadata::access::{Acl, Operation, PatternType, Permission, ResourceType, Rule};
use ottla_wire::Offset;
use tempfile::TempDir;

use super::bank::{Bank, Shell};
use super::{fails, flip_a_bit, words};
use crate::command_line::ask;

const MESSAGE_BYTES: &str = "message.max.bytes";
const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";

fn shell(cluster: &Cluster) -> Shell {
    Shell {
        site: Site::Loopback,
        bootstrap: cluster.bootstrap(),
    }
}

pub async fn setting(client: &mut Client, of: ConfigResource<'_>, name: &str) -> Result<String> {
    let mut all = client.config(of).await?.into_iter();
    let value = all
        .find(|setting| setting.name.as_str() == name)
        .and_then(|it| it.value);
    Ok(value.context("it has no such setting")?.to_string())
}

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
    let group = ConfigResource::Group("shop");
    let longer = [(SESSION_TIMEOUT.to_owned(), Some("50000".to_owned()))].into();
    old.client().alter_config(group, &longer).await?;
    let larger = [(MESSAGE_BYTES.to_owned(), Some("2000000".to_owned()))].into();
    old.client()
        .alter_config(ConfigResource::Cluster, &larger)
        .await?;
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
    let retention = setting(&mut client, ConfigResource::Topic("orders"), "retention.ms");
    assert_eq!(retention.await?, "86400000");
    assert_eq!(setting(&mut client, group, SESSION_TIMEOUT).await?, "50000");
    let largest = setting(&mut client, ConfigResource::Cluster, MESSAGE_BYTES);
    assert_eq!(largest.await?, "2000000");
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

    let runs = stored::batch_files(dir.path())?;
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

#[tokio::test]
async fn a_key_whose_tombstone_was_compacted_away_between_points_stays_deleted() -> Result<()> {
    let dir = TempDir::with_prefix("ottla-archive-")?;
    let create = format!("backup create {}", dir.path().display());
    let cluster = Cluster::ottla(1)
        .set("log.cleaner.backoff.ms", 50)
        .start()
        .await?;
    let eager = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "1"),
    ];
    cluster.create_topic("prices", 1, &eager).await?;
    let (shell, mut client) = (shell(&cluster), cluster.client());
    shell
        .run(r"printf 'a:1\nb:2\n' | kcat -P -t prices -K:")
        .await?;
    ask(&cluster, &create).await?;
    shell.run("echo a: | kcat -P -t prices -K: -Z").await?;
    let left = eventually("the tombstone to go", async || {
        let records = stored::records(&mut client, "prices").await?;
        ensure!(records.len() == 1, "{records:?}");
        Ok(records)
    });
    let left = left.await?;
    ask(&cluster, &create).await?;

    client.delete_topic("prices").await?;
    ask(
        &cluster,
        &format!("backup restore {}", dir.path().display()),
    )
    .await?;
    assert_eq!(stored::records(&mut client, "prices").await?, left);
    assert_eq!(
        stored::end_offsets(&mut client, "prices").await?[&0],
        Offset(3)
    );
    Ok(())
}

#[tokio::test]
async fn points_cut_while_brokers_and_sidecars_die_hold_whole_transactions() -> Result<()> {
    // Of three points that a sidecar knows in turn, the last was cut after it knew the first.
    const FRESH: usize = 3;
    let dir = TempDir::with_prefix("ottla-archive-")?;
    let archive = dir.path().display();
    let mut old = Cluster::ottla(3).start().await?;
    let mut bank = Bank::open(&shell(&old)).await?;
    let flags = words(&format!("--backup-url {archive} --backup-interval 1s"));
    let mut first = Sidecar::start(&old, 1, &flags)?;
    let mut second = Sidecar::start(&old, 2, &flags)?;
    let mut points = vec![first.await_points(2).await?];
    drop(first);
    old.node_mut(1).kill()?;
    points.push(second.await_points(FRESH).await?);
    old.restart(1).await?;
    bank.advance().await?;
    points.push(Sidecar::start(&old, 1, &flags)?.await_points(FRESH).await?);
    drop((bank, second));
    let originals = shell(&old).records("accounts").await?;
    drop(old);

    for point in points {
        let new = Cluster::ottla(2).start().await?;
        let restore = format!("backup restore {archive} --point {point}");
        fails(&new, &restore, "replica").await?;
        ask(&new, &format!("{restore} --max-replication-factor 2")).await?;
        assert!(originals.starts_with(&shell(&new).records("accounts").await?));
        Bank::audit(&shell(&new)).await?;
    }
    Ok(())
}
