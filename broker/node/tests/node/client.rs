//! Requests as a test writes them.

use std::marker::PhantomData;
use std::net::Ipv4Addr;

use bytes::BytesMut;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use ottla_node::ConnId;
use ottla_wire::api::{self, Header};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, batches};

use crate::cluster::{Cluster, TOPIC};

/// A request whose reply may not have come yet.
pub struct Asked<R> {
    pub node: i32,
    pub connection: ConnId,
    version: i16,
    request: PhantomData<R>,
}

pub fn topic_name() -> TopicName {
    TopicName(StrBytes::from_static_str(TOPIC))
}

pub fn batch(builder: BatchBuilder, value: &str) -> BytesMut {
    let mut builder = builder;
    builder.push(1_000_000, Some(b"key"), Some(value.as_bytes()));
    builder.finish()
}

pub fn produce(index: i32, acks: i16, value: &str) -> ProduceRequest {
    produce_batch(
        index,
        acks,
        batch(BatchBuilder::new(Compression::None), value),
    )
}

pub fn produce_batch(index: i32, acks: i16, batch: BytesMut) -> ProduceRequest {
    let data = PartitionProduceData::default()
        .with_index(index)
        .with_records(Some(batch.freeze()));
    let topic = TopicProduceData::default()
        .with_name(topic_name())
        .with_partition_data(vec![data]);
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic])
}

/// A fetch of (partition, offset) pairs that does not wait, and keeps no session.
pub fn fetch(wanted: &[(i32, i64)]) -> FetchRequest {
    let partitions = wanted.iter().map(|&(index, offset)| {
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset);
        partition.with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name())
        .with_partitions(partitions.collect());
    let topics = Some(topic)
        .filter(|_| !wanted.is_empty())
        .into_iter()
        .collect();
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(topics)
}

pub fn values(partition: &PartitionData) -> Vec<String> {
    let mut values = Vec::new();
    for batch in batches(partition.records.as_ref().unwrap()) {
        for record in batch.unwrap().records().unwrap().iter() {
            values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
        }
    }
    values
}

pub fn outcome<T>(code: i16, value: T) -> Result<T, ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(value), Err)
}

impl Cluster {
    pub fn connect(&mut self, node: i32) -> ConnId {
        let now = self.now;
        self.member(node)
            .node
            .handle_connect(now, "plain".into(), Ipv4Addr::LOCALHOST.into())
    }

    pub fn send<R: Request>(
        &mut self,
        node: i32,
        connection: ConnId,
        version: i16,
        request: &R,
    ) -> Asked<R> {
        let header = Header {
            key: R::KEY,
            version,
            correlation_id: 0,
            client_id: StrBytes::default(),
        };
        let (now, frame) = (
            self.now,
            api::request(&header, request).unwrap().split_off(4),
        );
        assert!(self.member(node).node.accepts_requests(connection));
        self.member(node)
            .node
            .handle_request(now, connection, frame);
        self.run();
        Asked {
            node,
            connection,
            version,
            request: PhantomData,
        }
    }

    /// Sends on a new connection.
    pub fn ask<R: Request>(&mut self, node: i32, version: i16, request: &R) -> Asked<R> {
        let connection = self.connect(node);
        self.send(node, connection, version, request)
    }

    pub fn reply<R: Request>(&mut self, asked: &Asked<R>) -> Option<R::Response> {
        let frame = self
            .member(asked.node)
            .replies
            .get_mut(&asked.connection)?
            .pop_front()?;
        Some(api::decode_reply::<R>(frame, asked.version).unwrap().1)
    }

    pub fn call<R: Request>(&mut self, node: i32, version: i16, request: &R) -> R::Response {
        let asked = self.ask(node, version, request);
        self.reply(&asked).expect("an immediate reply")
    }

    pub fn write(&mut self, node: i32, acks: i16, value: &str) -> Asked<ProduceRequest> {
        self.ask(node, 11, &produce(0, acks, value))
    }

    /// The offset that a write was given, once it has been answered.
    pub fn written(&mut self, asked: &Asked<ProduceRequest>) -> Option<Result<i64, ErrorCode>> {
        let reply = self.reply(asked)?;
        let partition = &reply.responses[0].partition_responses[0];
        Some(outcome(partition.error_code, partition.base_offset))
    }

    /// Writes with `acks=all`, and expects that to be acknowledged at once.
    pub fn commit_value(&mut self, node: i32, value: &str) {
        let asked = self.write(node, -1, value);
        assert!(
            matches!(self.written(&asked), Some(Ok(_))),
            "{value} was not acknowledged"
        );
    }

    pub fn read(&mut self, node: i32, offset: i64) -> Result<Vec<String>, ErrorCode> {
        let reply = self.call(node, 12, &fetch(&[(0, offset)]));
        let partition = &reply.responses[0].partitions[0];
        outcome(partition.error_code, values(partition))
    }

    pub fn latest(&mut self, node: i32) -> Result<i64, ErrorCode> {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(-1)];
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name())
            .with_partitions(partitions);
        let reply = self.call(
            node,
            7,
            &ListOffsetsRequest::default().with_topics(vec![topic]),
        );
        let partition = &reply.topics[0].partitions[0];
        outcome(partition.error_code, partition.offset)
    }
}
