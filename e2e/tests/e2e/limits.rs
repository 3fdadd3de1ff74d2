//! Heavy clients meet the stated limits, on a broker that would die if it took more than its cap.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::{Bytes, BytesMut};
use futures::future::{try_join, try_join_all};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FindCoordinatorRequest, OffsetCommitRequest, ProduceRequest,
};
use ottla_client::{Connection, text};
use ottla_e2e::stored::{batch, end_offsets};
use ottla_e2e::{Cluster, PATIENCE, Plan, Usage, Volume, eventually};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, ProducerId};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const MIB: usize = 1 << 20;
/// For all that the broker has allocated, touched or not, and its threads' stacks.
const CAP: u64 = 512 << 20;
const TOPIC: &str = "heavy";
const PARTITIONS: i32 = 100;

async fn capped() -> Result<Cluster> {
    capped_with(Cluster::ottla(1)).await
}

async fn capped_with(plan: Plan) -> Result<Cluster> {
    let cluster = plan.set("offsets.topic.num.partitions", 1).start().await?;
    let cap = Rlimit {
        current: Some(CAP),
        maximum: Some(CAP),
    };
    prlimit(Some(cluster.node(1).pid()?), Resource::Data, cap)?;
    cluster.create_topic(TOPIC, PARTITIONS, &[]).await?;
    Ok(cluster)
}

/// Another client can still write. Prints the most memory that the broker has used.
async fn check_serving(cluster: &mut Cluster) -> Result<()> {
    cluster.check_running()?;
    cluster
        .client()
        .produce(TOPIC, 1, batch(b"bystander").freeze())
        .await?;
    println!("{:?}", Usage::of(cluster.node(1).pid()?)?);
    Ok(())
}

/// The same batch for each of the first `partitions`.
fn produce(batch: &Bytes, partitions: i32) -> ProduceRequest {
    let data = PartitionProduceData::default().with_records(Some(batch.clone()));
    let data = (0..partitions).map(|index| data.clone().with_index(index));
    let topic = TopicProduceData::default()
        .with_name(text(TOPIC))
        .with_partition_data(data.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(60_000)
        .with_topic_data(vec![topic])
}

async fn refusal(
    connection: &mut Connection,
    request: &ProduceRequest,
) -> Result<Option<ErrorCode>> {
    let reply = connection.call_at(12, request).await?;
    let mut partitions = reply.responses[0].partition_responses.iter();
    Ok(partitions.find_map(|partition| ErrorCode::try_from_code(partition.error_code)))
}

fn one_record(mut builder: BatchBuilder, value: &[u8]) -> BytesMut {
    builder.push(0, None, Some(value));
    builder.finish()
}

const API_VERSIONS: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff";

/// Sends `bytes` on a new connection, and gives that back unless it is closed in answer.
async fn answered(cluster: &Cluster, bytes: &[u8]) -> Result<Option<TcpStream>> {
    let mut stream = TcpStream::connect(cluster.node(1).address()).await?;
    let exchange = async {
        stream.write_all(bytes).await?;
        stream.read_u32().await
    };
    match timeout(PATIENCE, exchange).await?.map_err(|it| it.kind()) {
        Ok(_) => Ok(Some(stream)),
        Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
            Ok(None)
        }
        Err(other) => Err(std::io::Error::from(other).into()),
    }
}

#[tokio::test]
async fn requests_just_under_the_size_limit_are_served_and_a_larger_one_is_not_awaited()
-> Result<()> {
    let mut cluster = capped().await?;
    let request = produce(&batch(&vec![7; MIB - 200]).freeze(), PARTITIONS);
    let senders = (0..2).map(async |_| refusal(&mut cluster.connect(1).await?, &request).await);
    assert_eq!(try_join_all(senders).await?, [None; 2]);
    let too_large = (100 * MIB as u32 + 1).to_be_bytes();
    assert!(answered(&cluster, &too_large).await?.is_none());
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_and_the_others_are_served() -> Result<()> {
    const LIMIT: usize = 20;
    for setting in ["max.connections", "max.connections.per.ip"] {
        let mut cluster = capped_with(Cluster::ottla(1).set(setting, LIMIT)).await?;
        let mut held = Vec::new();
        // The broker may not have seen yet that the harness's own connections have closed.
        eventually("the limit to be reached", async || {
            while let Some(stream) = answered(&cluster, API_VERSIONS).await? {
                held.push(stream);
                assert!(held.len() <= LIMIT, "{setting} is exceeded");
            }
            ensure!(held.len() == LIMIT, "{} are open", held.len());
            Ok(())
        })
        .await?;
        drop(held);
        eventually("room again", async || check_serving(&mut cluster).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn partitions_past_the_clusters_limit_are_refused() -> Result<()> {
    let mut cluster = capped().await?;
    for topic in 0..19 {
        cluster
            .create_topic(&topic.to_string(), 10_000, &[])
            .await?;
    }
    cluster
        .create_topic("last", 10_000 - PARTITIONS, &[])
        .await?;
    let error = cluster.create_topic("more", 1, &[]).await.unwrap_err();
    assert!(format!("{error:#}").contains("200000"), "{error:#}");
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn producers_that_outrun_the_disk_are_held_back_and_lose_nothing() -> Result<()> {
    let volume = Volume::new().await?;
    let plan = Cluster::ottla(1).data_dirs(vec![volume.path()]);
    let mut cluster = capped_with(plan.set("broker.session.timeout.ms", 600_000)).await?;
    let request = produce(&batch(&vec![7; 500_000]).freeze(), 1).with_acks(0);
    let connections = try_join_all((0..8).map(|_| cluster.connect(1))).await?;
    let hang = volume.hang().await?;
    let floods = connections.into_iter().map(async |mut connection| {
        // Together these are twice the cap, so the broker dies unless it stops reading.
        for sent in 0..250 {
            let send = timeout(Duration::from_secs(1), connection.send(12, &request));
            if send.await.is_err() {
                return Ok((sent, connection));
            }
        }
        anyhow::bail!("a producer was never held back")
    });
    let floods = try_join_all(floods).await?;
    drop(hang);
    let sent: i64 = floods.iter().map(|(sent, _)| sent).sum();
    eventually("all that was sent to be stored", async || {
        let stored = end_offsets(&mut cluster.client(), TOPIC).await?[&0].0;
        ensure!(stored >= sent, "{stored} of {sent} are");
        Ok(())
    })
    .await?;
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn ten_thousand_connections_that_stall_inside_a_request_leave_others_served() -> Result<()> {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files,
            maximum: files,
        },
    )?;
    let mut cluster = capped().await?;
    let mut streams = Vec::new();
    for announced in [60_000_u32, 50_000_000].into_iter().cycle().take(10_000) {
        let stalled = [API_VERSIONS, &announced.to_be_bytes()[..], b"\0\0"].concat();
        streams.push(answered(&cluster, &stalled).await?.expect("it is served"));
    }
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn consumers_that_never_read_their_replies_leave_others_served() -> Result<()> {
    let mut cluster = capped().await?;
    let records = batch(&[7; 3000]).freeze();
    for _ in 0..10 {
        assert_eq!(
            refusal(
                &mut cluster.connect(1).await?,
                &produce(&records, PARTITIONS)
            )
            .await?,
            None
        );
    }
    let wanted = FetchPartition::default().with_partition_max_bytes(MIB as i32);
    let wanted = (0..PARTITIONS).map(|index| wanted.clone().with_partition(index));
    let topic = FetchTopic::default()
        .with_topic(text(TOPIC))
        .with_partitions(wanted.collect());
    let fetch = FetchRequest::default().with_topics(vec![topic]);
    let mut deaf = Vec::new();
    for _ in 0..300 {
        let mut connection = cluster.connect(1).await?;
        for _ in 0..4 {
            connection.send(12, &fetch).await?;
        }
        deaf.push(connection);
    }
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn producers_that_together_send_more_than_the_cap_at_once_are_all_served() -> Result<()> {
    let mut cluster = capped().await?;
    let request = produce(&batch(&vec![7; 900_000]).freeze(), 20);
    let flood = (0..32).map(async |_| refusal(&mut cluster.connect(1).await?, &request).await);
    let bystander = async {
        let mut client = cluster.client();
        for _ in 0..10 {
            client
                .produce(TOPIC, 99, batch(b"meanwhile").freeze())
                .await?;
        }
        Ok(())
    };
    assert_eq!(
        try_join(try_join_all(flood), bystander).await?.0,
        [None; 32]
    );
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn a_batch_that_unpacks_past_the_limit_and_a_topic_too_wide_are_refused() -> Result<()> {
    let mut cluster = capped().await?;
    let bomb = one_record(BatchBuilder::new(Compression::Zstd), &vec![0; 101 * MIB]).freeze();
    let refused = refusal(&mut cluster.connect(1).await?, &produce(&bomb, 1)).await?;
    assert_eq!(refused, Some(ErrorCode::MessageTooLarge));
    let error = cluster.create_topic("wide", 10_001, &[]).await.unwrap_err();
    assert!(format!("{error:#}").contains("10000"), "{error:#}");
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn small_requests_that_unpack_to_gigabytes_do_not_get_the_broker_fenced() -> Result<()> {
    let mut cluster = capped().await?;
    let dense = one_record(BatchBuilder::new(Compression::Zstd), &vec![0; 20 * MIB]).freeze();
    let (wide, narrow) = (produce(&dense, PARTITIONS), produce(&dense, 1));
    let refused = refusal(&mut cluster.connect(1).await?, &wide).await?;
    assert!(matches!(refused, None | Some(ErrorCode::RequestTimedOut)));
    let mut connections = try_join_all((0..40).map(|_| cluster.connect(1))).await?;
    let together = connections.iter_mut().map(|it| refusal(it, &narrow));
    assert_eq!(try_join_all(together).await?, [None; 40]);
    let partitions = cluster.client().topic(TOPIC).await?.partitions;
    assert_eq!(partitions[0].leader_epoch, 0, "the broker was fenced");
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn new_producers_past_the_limit_are_told_to_retry() -> Result<()> {
    let mut cluster = capped().await?;
    let mut connection = cluster.connect(1).await?;
    let from = |producer, sequence| {
        let builder =
            BatchBuilder::new(Compression::None).producer(ProducerId(producer), 0, sequence);
        produce(&one_record(builder, b"").freeze(), PARTITIONS)
    };
    let limit = 200_000 / i64::from(PARTITIONS);
    for producer in 0..limit {
        assert_eq!(refusal(&mut connection, &from(producer, 0)).await?, None);
    }
    assert!(
        refusal(&mut connection, &from(limit, 0))
            .await?
            .is_some_and(|code| code.is_retriable())
    );
    assert_eq!(refusal(&mut connection, &from(0, 1)).await?, None);
    check_serving(&mut cluster).await
}

#[tokio::test]
async fn new_groups_past_the_limit_are_refused_and_old_ones_still_commit() -> Result<()> {
    let mut cluster = capped().await?;
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_metadata(Some(text(&"m".repeat(4000))));
    let partitions = (0..PARTITIONS).map(|index| partition.clone().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC));
    let request = OffsetCommitRequest::default()
        .with_topics(vec![topic.with_partitions(partitions.collect())]);
    let commit = async |connection: &mut Connection, group: usize| -> Result<_> {
        let reply = connection
            .call_at(9, &request.clone().with_group_id(text(&group.to_string())))
            .await?;
        Ok(ErrorCode::try_from_code(
            reply.topics[0].partitions[0].error_code,
        ))
    };
    eventually("a group coordinator", async || {
        let mut connection = cluster.connect(1).await?;
        connection
            .call_at(0, &FindCoordinatorRequest::default())
            .await?;
        ensure!(commit(&mut connection, 0).await?.is_none());
        Ok(())
    })
    .await?;
    let (mut connection, mut groups) = (cluster.connect(1).await?, 1);
    while groups < 1000 && commit(&mut connection, groups).await?.is_none() {
        groups += 1;
    }
    assert_eq!(
        commit(&mut connection, groups).await?,
        Some(ErrorCode::PolicyViolation)
    );
    assert_eq!(commit(&mut connection, 0).await?, None);
    check_serving(&mut cluster).await
}
