use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TransactionalId};
use ottla_wire::api::{self, ApiKey, DecodeError};
use ottla_wire::produce::{Outcome, Partition, Reply, Request};
use ottla_wire::{ErrorCode, Offset, RecordError, Refusal, Topic};

use crate::samples::{self, LEADER, TOPIC_ID, canonical_reply, topic_name, topic_ref};

pub fn body(version: i16) -> BytesMut {
    let mut first = PartitionProduceData::default().with_records(Some(vec![9; 200].into()));
    first.unknown_tagged_fields.insert(7, Bytes::from("later"));
    let null = PartitionProduceData::default()
        .with_index(4)
        .with_records(None);
    let topic = TopicProduceData::default()
        .with_name(topic_name())
        .with_topic_id(TOPIC_ID)
        .with_partition_data(vec![first, null]);
    let request = ProduceRequest::default()
        .with_transactional_id(Some(TransactionalId("t".into())))
        .with_acks(-1)
        .with_timeout_ms(1500)
        .with_topic_data(vec![topic; 2]);
    api::encode(&request, version).unwrap().into()
}

#[test]
fn a_request_parses_at_every_version_without_copying_its_records() {
    for version in api::versions(ApiKey::Produce) {
        let mut body = body(version);
        body.put_slice(b"trailing");
        let buffer = body.as_ptr_range();
        let request = Request::parse(body, version).unwrap();
        let partitions = vec![
            Partition {
                index: 0,
                records: [9; 200][..].into(),
            },
            Partition {
                index: 4,
                records: BytesMut::new(),
            },
        ];
        let topics = vec![
            Topic {
                topic: topic_ref(version),
                partitions
            };
            2
        ];
        let transactional_id = Some("t".into());
        assert_eq!(
            request,
            Request {
                transactional_id,
                acks: -1,
                timeout_ms: 1500,
                topics
            }
        );
        assert!(buffer.contains(&request.topics[1].partitions[0].records.as_ptr()));
    }
}

#[test]
fn a_request_cut_anywhere_is_an_error() {
    for version in api::versions(ApiKey::Produce) {
        let body = body(version);
        for length in 0..body.len() {
            assert_eq!(
                Request::parse(body[..length].into(), version),
                Err(DecodeError::Truncated)
            );
        }
    }
}

#[test]
fn a_request_with_too_many_topics_is_refused_before_they_are_read() {
    let mut body = BytesMut::from(&[0xff, 0xff, 0, 1, 0, 0, 0, 0][..]);
    body.put_u32(api::MAX_ELEMENTS as u32 + 1);
    body.put_bytes(0, 2 << 20);
    assert_eq!(Request::parse(body, 3), Err(DecodeError::TooComplex));
}

fn reply(version: i16) -> Reply {
    let refusal = Refusal {
        record_errors: vec![RecordError {
            index: 6,
            message: "no key".into(),
        }],
        ..Refusal::new(ErrorCode::InvalidRecord, "bad")
    };
    let partitions = vec![
        Outcome {
            append_time_ms: Some(5),
            ..Outcome::appended(0, Offset(70), Offset(3))
        },
        Outcome::refused(1, refusal),
        Outcome {
            leader: Some(LEADER),
            ..Outcome::error(2, ErrorCode::NotLeaderOrFollower)
        },
        Outcome::error(3, ErrorCode::KafkaStorageError),
    ];
    Reply {
        topics: vec![Topic {
            topic: topic_ref(version),
            partitions,
        }],
        throttle_time_ms: 12,
        endpoints: vec![samples::endpoint()],
    }
}

#[test]
fn a_reply_is_what_kafka_protocol_writes_at_every_version() {
    for version in api::versions(ApiKey::Produce) {
        let header = samples::header(ApiKey::Produce, version);
        let reply = canonical_reply::<ProduceRequest>(&header, &reply(version).encode(&header));
        let topic = &reply.responses[0];
        assert!(if version < 13 {
            topic.name == topic_name()
        } else {
            topic.topic_id == TOPIC_ID
        });
        let [good, bad, moved, broken] = &topic.partition_responses[..] else {
            panic!("{reply:?}");
        };
        assert_eq!(
            (good.error_code, good.base_offset, good.log_append_time_ms),
            (0, 70, 5)
        );
        assert_eq!(good.log_start_offset, if version >= 5 { 3 } else { -1 });
        assert_eq!((bad.index, bad.error_code, bad.base_offset), (1, 87, -1));
        assert_eq!(broken.error_code, if version >= 4 { 56 } else { 6 });
        assert_eq!((reply.throttle_time_ms, &moved.error_message), (12, &None));
        if version >= 8 {
            assert_eq!(bad.error_message.as_deref(), Some("bad"));
            assert_eq!(bad.record_errors[0].batch_index, 6);
        }
        if version >= 10 {
            let (leader, endpoint) = (&moved.current_leader, &reply.node_endpoints[0]);
            assert_eq!((leader.leader_id.0, leader.leader_epoch), (2, 9));
            assert_eq!((endpoint.host.as_str(), endpoint.port), ("two", 40_000));
        }
    }
}
