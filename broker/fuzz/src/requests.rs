//! Clients' frames, from their headers to whatever serves them: log, coordinator or controller.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, CreateTopicsRequest, FetchRequest, FindCoordinatorRequest,
    InitProducerIdRequest, JoinGroupRequest, ListOffsetsRequest, OffsetCommitRequest,
    ProduceRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use ottla_wire::Compression;
use ottla_wire::api::{self, ApiKey, Header};

use crate::cluster::Cluster;
use crate::{SEPARATOR, batches, frames};

/// Also the group and the transactional id. It is short, so that a fuzzer hits on it.
pub(crate) const TOPIC: &str = "t";

/// The input is frames without their lengths.
pub fn run(input: &[u8]) {
    let mut cluster = Cluster::new(1);
    cluster.request(0, &produce(9));
    for kind in [0, 1] {
        let find = FindCoordinatorRequest::default().with_key_type(kind);
        cluster.request(0, &frame(3, &find.with_key(name())));
    }
    frames(input).for_each(|frame| cluster.request(0, frame));
    cluster.pass(2);
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = vec![
        [3, 12].map(produce).join(SEPARATOR),
        [4, 12].map(fetch).join(SEPARATOR),
        [1, 10].map(list_offsets).join(SEPARATOR),
        [join_group(), commit_offset()].join(SEPARATOR),
        [heartbeat(), commit_offset()].join(SEPARATOR),
        create_topic(1),
    ];
    let init = InitProducerIdRequest::default().with_transactional_id(Some(name()));
    let init = frame(4, &init.with_transaction_timeout_ms(700));
    for key in ApiKey::iter() {
        let versions = api::versions(key);
        for version in [*versions.start(), *versions.end()] {
            samples.push([&init[..], &filled(key as i16, version)].join(SEPARATOR));
        }
    }
    samples.extend(api::PRIVATE_KEYS.map(|key| filled(key, 0)));
    samples
}

/// A frame that mostly reads as arrays of one element, and as short strings.
fn filled(key: i16, version: i16) -> Vec<u8> {
    let is_flexible =
        ApiKey::try_from(key).is_ok_and(|key| key.request_header_version(version) > 1);
    let mut frame = [key, version, 0, 0, 0].map(i16::to_be_bytes).concat();
    if is_flexible {
        frame.push(0);
        frame.extend([2; 120]);
    } else {
        frame.extend(b"\0\0\0\x01\0\x01t".repeat(12));
    }
    frame
}

fn name<T: From<StrBytes>>() -> T {
    StrBytes::from_static_str(TOPIC).into()
}

fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = Header {
        key: R::KEY,
        version,
        correlation_id: 0,
        client_id: StrBytes::default(),
    };
    api::request(&header, request).expect("it fits its version")[4..].to_vec()
}

/// With a partition for each broker to lead.
pub(crate) fn create_topic(brokers: i32) -> Vec<u8> {
    let topic = CreatableTopic::default()
        .with_name(name())
        .with_num_partitions(brokers)
        .with_replication_factor(brokers as i16);
    frame(7, &CreateTopicsRequest::default().with_topics(vec![topic]))
}

/// To the first two partitions.
pub(crate) fn produce(version: i16) -> Vec<u8> {
    let partitions = [0, 1].map(|index| {
        let data = PartitionProduceData::default().with_index(index);
        data.with_records(Some(batches::sample(Compression::None).finish().freeze()))
    });
    let topic = TopicProduceData::default()
        .with_name(name())
        .with_partition_data(partitions.into());
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(700);
    frame(version, &request.with_topic_data(vec![topic]))
}

fn fetch(version: i16) -> Vec<u8> {
    let partitions = vec![FetchPartition::default().with_partition_max_bytes(999)];
    let topic = FetchTopic::default().with_topic(name());
    let topics = vec![topic.with_partitions(partitions)];
    frame(version, &FetchRequest::default().with_topics(topics))
}

fn list_offsets(version: i16) -> Vec<u8> {
    let topic = ListOffsetsTopic::default().with_name(name());
    let topics = vec![topic.with_partitions(vec![ListOffsetsPartition::default()])];
    frame(version, &ListOffsetsRequest::default().with_topics(topics))
}

fn join_group() -> Vec<u8> {
    let subscription = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";
    let protocol = JoinGroupRequestProtocol::default().with_metadata(subscription[..].into());
    let request = JoinGroupRequest::default()
        .with_group_id(name())
        .with_session_timeout_ms(6_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol.with_name(name())]);
    frame(3, &request)
}

fn heartbeat() -> Vec<u8> {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(name())
        .with_member_id(name())
        .with_rebalance_timeout_ms(700)
        .with_subscribed_topic_names(Some(vec![name()]))
        .with_topic_partitions(Some(Vec::new()));
    frame(1, &request)
}

fn commit_offset() -> Vec<u8> {
    let topic = OffsetCommitRequestTopic::default().with_name(name());
    let topics = vec![topic.with_partitions(vec![OffsetCommitRequestPartition::default()])];
    let request = OffsetCommitRequest::default().with_group_id(name());
    frame(8, &request.with_topics(topics))
}
