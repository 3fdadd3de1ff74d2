use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use ottla_wire::api::{self, ApiKey};
use ottla_wire::fetch::{Aborted, Bounds, Outcome, Partition, Reply, Request};
use ottla_wire::{Chunk, ErrorCode, LeaderEpoch, Offset, Payload, ProducerId, Topic};

use crate::samples::{self, LEADER, TOPIC_ID, canonical_reply, topic_name, topic_ref};

pub fn body(version: i16) -> BytesMut {
    let partition = FetchPartition::default()
        .with_partition(3)
        .with_current_leader_epoch(8)
        .with_fetch_offset(1 << 40)
        .with_last_fetched_epoch(if version >= 12 { 7 } else { -1 })
        .with_partition_max_bytes(4096)
        .with_high_watermark(5);
    let topic = FetchTopic::default()
        .with_topic(topic_name())
        .with_topic_id(TOPIC_ID);
    let mut request = FetchRequest::default()
        .with_max_wait_ms(500)
        .with_min_bytes(1)
        .with_max_bytes(9000)
        .with_isolation_level(1)
        .with_session_id(11)
        .with_session_epoch(12)
        .with_rack_id("a".into())
        .with_topics(vec![topic.with_partitions(vec![partition; 2])]);
    match version {
        15.. => request.replica_state.replica_id = 6.into(),
        _ => request.replica_id = 6.into(),
    }
    if version >= 7 {
        let topic = ForgottenTopic::default()
            .with_topic(topic_name())
            .with_topic_id(TOPIC_ID);
        request
            .forgotten_topics_data
            .push(topic.with_partitions(vec![1, 2]));
    }
    api::encode(&request, version).unwrap().into()
}

#[test]
fn a_request_parses_at_every_version() {
    for version in api::versions(ApiKey::Fetch) {
        let since = |first, value, default| if version >= first { value } else { default };
        let partition = Partition {
            index: 3,
            current_leader_epoch: LeaderEpoch(since(9, 8, -1)),
            offset: Offset(1 << 40),
            last_fetched_epoch: LeaderEpoch(since(12, 7, -1)),
            max_bytes: 4096,
        };
        let forgotten = Topic {
            topic: topic_ref(version),
            partitions: vec![1, 2],
        };
        let expected = Request {
            replica_id: 6,
            max_wait_ms: 500,
            min_bytes: 1,
            max_bytes: 9000,
            read_committed: true,
            session_id: since(7, 11, 0),
            session_epoch: since(7, 12, -1),
            topics: vec![Topic {
                topic: topic_ref(version),
                partitions: vec![partition; 2],
            }],
            forgotten: if version >= 7 {
                vec![forgotten]
            } else {
                vec![]
            },
            rack: if version >= 11 { "a" } else { "" }.into(),
        };
        assert_eq!(Request::parse(body(version), version), Ok(expected));
    }
}

fn reply(version: i16, records: &[Bytes]) -> Reply {
    let bounds = Bounds {
        log_start: Offset(1),
        last_stable: Offset(2),
        high_watermark: Offset(3),
    };
    let mut payload = Payload::default();
    records
        .iter()
        .for_each(|bytes| payload.push(Chunk::Bytes(bytes.clone())));
    let aborted = Some(vec![Aborted {
        producer: ProducerId(8),
        first: Offset(9),
    }]);
    let partitions = vec![
        Outcome {
            aborted,
            ..Outcome::new(0, bounds, payload)
        },
        Outcome {
            leader: Some(LEADER),
            ..Outcome::error(1, ErrorCode::FencedLeaderEpoch)
        },
        Outcome::error(2, ErrorCode::KafkaStorageError),
    ];
    Reply {
        throttle_time_ms: 12,
        error: None,
        session_id: 13,
        topics: vec![Topic {
            topic: topic_ref(version),
            partitions,
        }],
        endpoints: vec![samples::endpoint()],
    }
}

#[test]
fn a_reply_is_what_kafka_protocol_writes_at_every_version() {
    let records = [vec![1; 10], vec![2; 5000], vec![3; 6000], vec![4; 20]].map(Bytes::from);
    for version in api::versions(ApiKey::Fetch) {
        let header = samples::header(ApiKey::Fetch, version);
        let frame = reply(version, &records).encode(&header);
        let reply = canonical_reply::<FetchRequest>(&header, &frame);
        let [good, moved, broken] = &reply.responses[0].partitions[..] else {
            panic!("{reply:?}");
        };
        assert_eq!(good.records, Some(records.concat().into()));
        assert_eq!((good.last_stable_offset, good.high_watermark), (2, 3));
        assert_eq!(good.log_start_offset, if version >= 5 { 1 } else { -1 });
        assert_eq!(good.preferred_read_replica.0, -1);
        let aborted = &good.aborted_transactions.as_ref().unwrap()[0];
        assert_eq!((aborted.producer_id.0, aborted.first_offset), (8, 9));
        assert_eq!((moved.error_code, moved.high_watermark), (74, -1));
        assert_eq!(
            (&moved.records, &moved.aborted_transactions),
            (&Some(Bytes::new()), &None)
        );
        assert_eq!(broken.error_code, if version >= 6 { 56 } else { 6 });
        assert_eq!(reply.session_id, if version >= 7 { 13 } else { 0 });
        if version >= 16 {
            assert_eq!(
                (
                    moved.current_leader.leader_id.0,
                    moved.current_leader.leader_epoch
                ),
                (2, 9)
            );
            assert_eq!(reply.node_endpoints[0].rack.as_deref(), Some("b"));
        }
    }
}

#[test]
fn small_chunks_are_copied_into_the_frame_and_large_ones_are_shared() {
    let records = [vec![1; 100], vec![2; 50_000], vec![3; 100]].map(Bytes::from);
    let frame = reply(18, &records).encode(&samples::header(ApiKey::Fetch, 18));
    let [_, Chunk::Bytes(shared), _] = frame.chunks() else {
        panic!("{} chunks", frame.chunks().len());
    };
    assert_eq!(shared.as_ptr(), records[1].as_ptr());
}
