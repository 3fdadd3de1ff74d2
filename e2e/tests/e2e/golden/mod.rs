//! A broker serves a whole data directory of each stored format, as a crash left it.
//!
//! `OTTLA_WRITE_GOLDEN=1` writes the directory of a new format. A released one never changes.

mod write;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{DescribeTransactionsRequest, ListGroupsRequest};
use ottla_client::{Client, ConfigResource, Isolation, text};
use ottla_e2e::{Cluster, Plan, eventually, stored};
use ottla_metadata::access::{Acl, Operation, PatternType, Permission, Quota, ResourceType, Rule};
use ottla_wire::{BatchBuilder, Compression, NodeId, Offset, ProducerId};

/// Each names a topic, a group, a user and a transactional id. The first is in the quorum's
/// snapshot and the store's manifest, and the second in the quorum's log and the store's journal.
const ERAS: [&str; 2] = ["checkpointed", "journaled"];
/// The transactional id whose transaction the crash left open, in the last era's topic.
const OPEN: &str = "open";
const QUOTA: Quota = Quota {
    produce: Some(1 << 20),
    fetch: None,
};
const IDEMPOTENT: ProducerId = ProducerId(900);

fn plan() -> Plan {
    Cluster::ottla(1)
        .set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1)
        .set("group.initial.rebalance.delay.ms", 0)
        // By now the producers are old, and the cleaner would expire them.
        .set("log.cleaner.backoff.ms", i32::MAX)
}

fn settings(era: &str) -> [(ConfigResource<'_>, &str, &str); 4] {
    use ConfigResource::{Broker, Cluster, Group, Topic};
    [
        (Topic(era), "retention.ms", "-1"),
        (Group(era), "consumer.session.timeout.ms", "50000"),
        (Broker(NodeId(1)), "max.connections", "777"),
        (Cluster, "max.connections.per.ip", "555"),
    ]
}

fn acl(era: &str) -> Acl {
    Acl {
        principal: format!("User:{era}"),
        resource: ResourceType::Topic,
        pattern: PatternType::Prefixed,
        name: era.to_owned(),
        rule: Rule {
            operation: Operation::Read,
            permission: Permission::Allow,
            host: "*".to_owned(),
        },
    }
}

fn batch(producer: ProducerId, is_transactional: bool, sequence: i32, value: &str) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::Lz4).producer(producer, 0, sequence);
    if is_transactional {
        builder = builder.transactional();
    }
    builder.push(1, None, Some(value.as_bytes()));
    builder.finish().freeze()
}

/// Leaves out the reserve, and the blank blocks at the end of a journal.
fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_dir() {
            copy(&path, &to.join(name))?;
        } else if name != "reserve" {
            let mut bytes = fs::read(path)?;
            while name.to_string_lossy().starts_with("journal") && bytes.ends_with(&[0; 4096]) {
                bytes.truncate(bytes.len() - 4096);
            }
            fs::write(to.join(name), bytes)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_broker_serves_a_data_directory_of_format_one() -> Result<()> {
    let golden = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/golden/1");
    if std::env::var_os("OTTLA_WRITE_GOLDEN").is_some() {
        copy(write::crashed().await?.node(1).data_dir(), &golden)?;
    }
    let mut cluster = plan().prepare()?;
    copy(&golden, cluster.node(1).data_dir())?;
    cluster.start().await?;
    let client = &mut cluster.client();
    check_open_transaction(client).await?;
    for era in ERAS {
        check_metadata(client, era).await?;
        check_records(client, era).await?;
        check_groups(client, era).await?;
    }
    Ok(())
}

/// Its time ran out long ago, so the coordinator must find it and abort it.
async fn check_open_transaction(client: &mut Client) -> Result<()> {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(OPEN)]);
    eventually("the open transaction to be aborted", async || {
        let states = client.call(&request).await?.transaction_states;
        ensure!(
            &*states[0].transaction_state == "CompleteAbort",
            "{states:?}"
        );
        Ok(())
    })
    .await
}

async fn check_metadata(client: &mut Client, era: &str) -> Result<()> {
    assert_eq!(client.topic(era).await?.partitions.len(), 2);
    assert!(client.topic(&format!("{era}-deleted")).await.is_err());
    for (resource, name, value) in settings(era) {
        let all = client.config(resource).await?;
        let found = all.into_iter().find(|setting| &*setting.name == name);
        assert_eq!(found.and_then(|it| it.value).as_deref(), Some(value));
    }
    assert!(client.users().await?.contains_key(era));
    assert_eq!(client.acls(Some(&acl(era).principal)).await?, [acl(era)]);
    assert_eq!(client.user_quotas().await?.get(era), Some(&QUOTA));
    Ok(())
}

async fn check_records(client: &mut Client, era: &str) -> Result<()> {
    let retry = batch(IDEMPOTENT, false, 0, "plain");
    assert_eq!(client.produce(era, 0, retry).await?, Offset::ZERO);
    let records = stored::records(client, era).await?;
    let first = records.iter().filter(|record| record.partition == 0);
    let values = Vec::from_iter(first.map(|record| &record.value[..]));
    assert_eq!(values, ["plain", "committed", "aborted"].map(str::as_bytes));
    let fetched = client.fetch(era, 0, Offset(3), Isolation::Committed, Duration::ZERO);
    let fetched = fetched.await?;
    let aborted = fetched.aborted_transactions.iter().flatten();
    let aborted = Vec::from_iter(aborted.map(|it| it.first_offset));
    assert_eq!((aborted, fetched.last_stable_offset), (vec![3], 5));
    Ok(())
}

async fn check_groups(client: &mut Client, era: &str) -> Result<()> {
    let committed = stored::committed(client, era, era).await?;
    assert_eq!(committed, [(0, Offset(2))].into());
    let groups = client.call(&ListGroupsRequest::default()).await?.groups;
    for kind in ["classic", "consumer"] {
        let id = format!("{era}-{kind}");
        let group = groups.iter().find(|group| **group.group_id == *id);
        assert_eq!(group.map(|group| &*group.group_type), Some(kind));
    }
    Ok(())
}
