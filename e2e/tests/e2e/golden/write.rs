//! Fills a data directory with some of all that a broker stores.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, ConsumerGroupHeartbeatRequest, EndTxnRequest, InitProducerIdRequest,
    JoinGroupRequest, OffsetCommitRequest, ProduceRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::Request;
use ottla_client::{Client, ConfigResource, Coordinator, check, text};
use ottla_e2e::{Cluster, eventually};
use ottla_metadata::ops::Op;
use ottla_wire::{NodeId, ProducerId};

use super::{ERAS, IDEMPOTENT, OPEN, QUOTA, acl, batch, plan, settings};

/// A node that has been killed.
pub async fn crashed() -> Result<Cluster> {
    let mut cluster = plan().start().await?;
    write_era(&cluster, ERAS[0]).await?;
    force_snapshot(&cluster).await?;
    cluster.node_mut(1).stop().await?;
    cluster.start().await?;
    write_era(&cluster, ERAS[1]).await?;
    let client = &mut cluster.client();
    let producer = initialize(client, OPEN).await?;
    transact(client, (OPEN, producer), (ERAS[1], 1), 0, OPEN).await?;
    cluster.node_mut(1).kill()?;
    Ok(cluster)
}

async fn write_era(cluster: &Cluster, era: &str) -> Result<()> {
    let client = &mut cluster.client();
    write_metadata(cluster, era).await?;
    let plain = batch(IDEMPOTENT, false, 0, "plain");
    client.produce(era, 0, plain).await?;
    let producer = initialize(client, era).await?;
    for (sequence, value) in (0..).zip(["committed", "aborted"]) {
        transact(client, (era, producer), (era, 0), sequence, value).await?;
        let end = EndTxnRequest::default()
            .with_transactional_id(text(era))
            .with_producer_id(producer.0.into())
            .with_committed(sequence == 0);
        insist(client, 3, &end, |reply| reply.error_code).await?;
    }
    write_groups(client, era).await
}

async fn write_metadata(cluster: &Cluster, era: &str) -> Result<()> {
    let (client, deleted) = (&mut cluster.client(), format!("{era}-deleted"));
    cluster.create_topic(era, 1, &[]).await?;
    client.grow_topic(era, 2).await?;
    cluster.create_topic(&deleted, 1, &[]).await?;
    client.delete_topic(&deleted).await?;
    for (resource, name, value) in settings(era) {
        set(client, resource, name, value.to_owned()).await?;
    }
    client.set_password(era, "golden").await?;
    client.create_acls(&[acl(era)]).await?;
    client.set_user_quota(era, QUOTA).await?;
    let lease = Op::AcquireLease {
        holder: "golden".to_owned(),
        nodes: vec![NodeId(1)],
        ttl_ms: 1_000,
        dry_run: false,
    };
    client.op(&lease).await?;
    Ok(())
}

/// The quorum takes one when its log has grown by some megabytes, or by enough entries.
async fn force_snapshot(cluster: &Cluster) -> Result<()> {
    let snapshot = cluster.node(1).data_dir().join("quorum/snapshot");
    let client = &mut cluster.client();
    for value in (1_000..10_000).take_while(|_| !snapshot.exists()) {
        let cluster = ConfigResource::Cluster;
        set(client, cluster, "max.connections", value.to_string()).await?;
    }
    ensure!(snapshot.exists(), "the quorum took no snapshot");
    Ok(())
}

async fn set(client: &mut Client, of: ConfigResource<'_>, name: &str, to: String) -> Result<()> {
    let change = BTreeMap::from([(name.to_owned(), Some(to))]);
    Ok(client.alter_config(of, &change).await?)
}

/// Asks the only broker until it agrees, as a coordinator may be loading or busy.
async fn insist<R: Request>(
    client: &mut Client,
    version: i16,
    request: &R,
    code: impl Fn(&R::Response) -> i16,
) -> Result<R::Response> {
    eventually("the broker to agree", async || {
        let reply = client.any().await?.call_at(version, request).await?;
        check(&format!("API {}", R::KEY), code(&reply), None)?;
        Ok(reply)
    })
    .await
}

async fn initialize(client: &mut Client, id: &str) -> Result<ProducerId> {
    find(client, Coordinator::Transaction).await?;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(20_000);
    let reply = insist(client, 4, &request, |reply| reply.error_code).await?;
    Ok(ProducerId(reply.producer_id.0))
}

/// Asking creates the coordinator's topic.
async fn find(client: &mut Client, kind: Coordinator) -> Result<()> {
    let find = async || Ok(client.coordinator(kind, "any").await.map(drop)?);
    eventually("a coordinator", find).await
}

async fn transact(
    client: &mut Client,
    (id, producer): (&str, ProducerId),
    (topic, index): (&str, i32),
    sequence: i32,
    value: &str,
) -> Result<()> {
    let added = AddPartitionsToTxnTopic::default().with_name(text(topic));
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id))
        .with_v3_and_below_producer_id(producer.0.into())
        .with_v3_and_below_topics(vec![added.with_partitions(vec![index])]);
    insist(client, 3, &add, |reply| {
        reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
    })
    .await?;
    let data = PartitionProduceData::default()
        .with_index(index)
        .with_records(Some(batch(producer, true, sequence, value)));
    let data = TopicProduceData::default()
        .with_name(text(topic))
        .with_partition_data(vec![data]);
    let produce = ProduceRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![data]);
    let produced = insist(client, 10, &produce, |reply| {
        reply.responses[0].partition_responses[0].error_code
    });
    produced.await.map(drop)
}

async fn write_groups(client: &mut Client, era: &str) -> Result<()> {
    find(client, Coordinator::Group).await?;
    let offset = OffsetCommitRequestPartition::default().with_committed_offset(2);
    let topic = OffsetCommitRequestTopic::default().with_name(text(era));
    let commit = OffsetCommitRequest::default()
        .with_group_id(text(era))
        .with_topics(vec![topic.with_partitions(vec![offset])]);
    insist(client, 8, &commit, |it| {
        it.topics[0].partitions[0].error_code
    })
    .await?;

    let join = JoinGroupRequest::default()
        .with_group_id(text(&format!("{era}-classic")))
        .with_session_timeout_ms(600_000)
        .with_protocol_type(text("golden"))
        .with_protocols(vec![
            JoinGroupRequestProtocol::default().with_name(text("any")),
        ]);
    let joined = insist(client, 3, &join, |reply| reply.error_code).await?;
    let sync = SyncGroupRequest::default()
        .with_group_id(join.group_id)
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id);
    insist(client, 3, &sync, |reply| reply.error_code).await?;

    let heartbeat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(&format!("{era}-consumer")))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![text(era)]))
        .with_topic_partitions(Some(Vec::new()));
    let joined = insist(client, 1, &heartbeat, |reply| reply.error_code);
    joined.await.map(drop)
}
