//! Bad input gets Kafka's error or a closed connection. Nothing crashes, and nothing is harmed.

use std::io::ErrorKind;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest};
use ottla_client::text;
use ottla_e2e::stored::{self, batch};
use ottla_e2e::{Cluster, PATIENCE};
use ottla_wire::{ErrorCode, Offset};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const TOPIC: &str = "kept";

/// The last version of Produce that names its topics.
const PRODUCE_BY_NAME: i16 = 12;

async fn start() -> Result<Cluster> {
    let cluster = Cluster::under_test(1).start().await?;
    cluster
        .create_topic(TOPIC, 1, &[("retention.ms", "-1")])
        .await?;
    cluster
        .client()
        .produce(TOPIC, 0, batch(b"before").freeze())
        .await?;
    Ok(cluster)
}

/// The broker still takes writes, and what it has on disk is those and the earlier one alone.
async fn check_unharmed(mut cluster: Cluster) -> Result<()> {
    assert_eq!(
        cluster
            .client()
            .produce(TOPIC, 0, batch(b"after").freeze())
            .await?,
        Offset(1)
    );
    cluster.node_mut(1).stop().await?;
    cluster.restart(1).await?;
    let records = stored::records(&mut cluster.client(), TOPIC).await?;
    let values: Vec<_> = records.iter().map(|record| &record.value[..]).collect();
    assert_eq!(values, [&b"before"[..], b"after"]);
    Ok(())
}

async fn refusal(cluster: &Cluster, topic: &str, records: Bytes) -> Result<Option<ErrorCode>> {
    let data = PartitionProduceData::default().with_records(Some(records));
    let data = TopicProduceData::default()
        .with_name(text(topic))
        .with_partition_data(vec![data]);
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![data]);
    let reply = cluster
        .connect(1)
        .await?
        .call_at(PRODUCE_BY_NAME, &request)
        .await?;
    let code = reply.responses[0].partition_responses[0].error_code;
    Ok(ErrorCode::try_from_code(code))
}

#[tokio::test]
async fn a_bad_batch_or_an_unknown_topic_gets_kafkas_error() -> Result<()> {
    let cluster = start().await?;
    let good = batch(b"value");
    let mut flipped = good.clone();
    flipped[good.len() - 2] ^= 1;
    let cut_short = Bytes::copy_from_slice(&good[..good.len() - 1]);
    for (topic, records, code) in [
        (TOPIC, flipped.freeze(), ErrorCode::CorruptMessage),
        (TOPIC, cut_short, ErrorCode::InvalidRecord),
        (TOPIC, Bytes::new(), ErrorCode::InvalidRecord),
        (
            TOPIC,
            batch(&vec![0; 2 << 20]).freeze(),
            ErrorCode::MessageTooLarge,
        ),
        ("unknown", good.freeze(), ErrorCode::UnknownTopicOrPartition),
    ] {
        assert_eq!(refusal(&cluster, topic, records).await?, Some(code));
    }
    check_unharmed(cluster).await
}

#[tokio::test]
async fn a_frame_that_makes_no_sense_closes_only_its_connection() -> Result<()> {
    let cluster = start().await?;
    let mut bystander = cluster.connect(1).await?;
    let frames: [(&str, &[u8]); 8] = [
        ("over the size limit", b"\x7f\xff\xff\xff"),
        ("of a negative size", b"\xff\xff\xff\xff"),
        ("of HTTP", b"GET / HTTP/1.1\r\n\r\n"),
        ("with half a header", b"\0\0\0\x02\0\x03"),
        (
            "with an unknown key",
            b"\0\0\0\x0a\x03\xe7\0\0\0\0\0\x01\xff\xff",
        ),
        (
            "with an unknown version",
            b"\0\0\0\x0a\0\x03\0\x63\0\0\0\x01\xff\xff",
        ),
        ("without a body", b"\0\0\0\x0a\0\0\0\x03\0\0\0\x01\xff\xff"),
        (
            "with two billion topics",
            b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff",
        ),
    ];
    for (what, frame) in frames {
        let mut stream = TcpStream::connect(cluster.node(1).address()).await?;
        stream.write_all(frame).await?;
        assert!(is_closed(stream).await?, "a frame {what} was answered");
    }

    let mut stream = TcpStream::connect(cluster.node(1).address()).await?;
    stream
        .write_all(b"\0\0\x10\0\0\0\0\x03 and the sender goes")
        .await?;
    stream.shutdown().await?;
    assert!(
        is_closed(stream).await?,
        "a frame that was cut short was answered"
    );

    assert_eq!(
        bystander
            .call_at(0, &ApiVersionsRequest::default())
            .await?
            .error_code,
        0
    );
    check_unharmed(cluster).await
}

async fn is_closed(mut stream: TcpStream) -> Result<bool> {
    match timeout(PATIENCE, stream.read(&mut [0])).await? {
        Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(true),
        read => Ok(read? == 0),
    }
}
