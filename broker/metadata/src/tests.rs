//! The stored formats, and the limits of placement. `ottla-control` tests the rules in scenarios.

use std::fmt::Debug;

use ottla_wire::{
    BrokerEpoch, ClusterId, DiskId, ErrorCode, LeaderEpoch, NodeId, PartitionId, ProducerId,
    TopicId,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use uuid::Uuid;

use crate::access::*;
use crate::codec::Encoded;
use crate::ops::{Op, Outcome};
use crate::placement::{MAX_TOPIC_PARTITIONS, Placer};
use crate::*;

const TOPIC: TopicId = TopicId(Uuid::from_u128(2));

fn broker(id: i32) -> Broker {
    Broker {
        id: NodeId(id),
        epoch: BrokerEpoch(2),
        incarnation: Incarnation(3),
        disk: DiskId(Uuid::from_u128(4)),
        rack: Some("r".into()),
        listeners: vec![Listener {
            name: "n".into(),
            host: "h".into(),
            port: 9092,
        }],
        peer_address: "p".into(),
        roles: Roles::BOTH,
        newest_format: FormatVersion(1),
        fenced: false,
        stopping: false,
    }
}

/// One of each kind, in an order in which each leaves a trace in the image.
fn records() -> Vec<Record> {
    let settings = || Overrides::from([("k".to_owned(), "v".to_owned())]);
    let (topic, node) = (TOPIC, NodeId(1));
    let partition = Partition {
        replicas: [1, 2, 3].map(NodeId).into(),
        isr: vec![node],
        elr: vec![NodeId(3)],
        adding: vec![NodeId(2)],
        removing: vec![NodeId(3)],
        wiped: vec![NodeId(2)],
        leader: Some(node),
        leader_epoch: LeaderEpoch(4),
        partition_epoch: PartitionEpoch(5),
    };
    let layout = Layout {
        size: 3,
        voters: 1,
        racks: [(node, "r".into())].into(),
        retiring: [NodeId(3)].into(),
        pinned: [(node, true)].into(),
        advertised: [(node, [(9092, ("x".into(), 1))].into())].into(),
    };
    let lease = Lease {
        holder: "h".into(),
        ttl_ms: 9,
    };
    let created = Topic {
        id: topic,
        name: "t".into(),
        settings: settings(),
        partitions: Vec::new(),
    };
    [
        Record::Cluster(ClusterId(Uuid::from_u128(1)), FormatVersion(1)),
        Record::Layout(layout),
        Record::Unregister(node),
        Record::Broker(Box::new(broker(1))),
        Record::DeleteTopic(topic),
        Record::CreateTopic(created),
        Record::TopicSettings(topic, settings()),
        Record::BrokerSettings(None, settings()),
        Record::BrokerSettings(Some(node), settings()),
        Record::GroupSettings("g".into(), settings()),
        Record::SharedSettings(settings()),
        Record::Partition(PartitionId { topic, index: 0 }, partition),
        Record::NextProducerId(ProducerId(1000)),
        Record::Lease(node, Some(lease)),
        Record::PlannedMove(PartitionId { topic, index: 0 }, vec![node]),
    ]
    .into_iter()
    .chain(access_changes().map(Record::Access))
    .collect()
}

fn access_changes() -> [AccessChange; 4] {
    let acl = Acl {
        principal: "p".into(),
        resource: ResourceType::Topic,
        pattern: PatternType::Prefixed,
        name: "n".into(),
        rule: Rule {
            operation: Operation::Describe,
            permission: Permission::Allow,
            host: "*".into(),
        },
    };
    let credential = Credential {
        salt: "s".into(),
        iterations: 4096,
        stored_key: "a".into(),
        server_key: "b".into(),
    };
    let entity = QuotaEntity {
        user: Party::Named("u".into()),
        client_id: Party::Default,
    };
    let (produce, fetch) = (Some(1), Some(2));
    [
        AccessChange::RemoveAcl(acl.clone()),
        AccessChange::AddAcl(acl),
        AccessChange::Credential("u".into(), ScramHash::Sha512, Some(credential)),
        AccessChange::Quota(entity, Quota { produce, fetch }),
    ]
}

fn image() -> Image {
    let mut image = Image::default();
    records().iter().for_each(|record| image.apply(record));
    image
}

/// Checks values against a file that holds the bytes of each on a line, in hex.
#[track_caller]
fn assert_golden<T: Encoded + PartialEq + Debug>(values: &[T], golden: &str) {
    let lines = values.iter().map(|it| format!("{:x}\n", it.encode()));
    assert_eq!(lines.collect::<String>(), golden);
    for value in values {
        assert_eq!(&T::decode(&value.encode()).unwrap(), value);
    }
}

#[test]
fn records_keep_their_bytes() {
    assert_golden(&records(), include_str!("../golden/records-1.hex"));
}

#[test]
fn an_image_keeps_its_bytes_and_rebuilds_its_indexes_from_them() {
    assert_golden(&[image()], include_str!("../golden/image-1.hex"));
}

#[test]
fn the_encoding_is_protocol_buffers_and_skips_fields_that_it_does_not_know() {
    #[derive(Clone, PartialEq, Message)]
    struct Newer {
        #[prost(bytes = "vec", tag = "1")]
        topic: Vec<u8>,
        #[prost(int32, tag = "2")]
        index: i32,
        #[prost(string, tag = "3")]
        added: String,
    }
    let id = PartitionId {
        topic: TOPIC,
        index: -1,
    };
    let mut newer = Newer::decode(id.encode()).unwrap();
    assert_eq!(
        (&newer.topic[..], newer.index),
        (&TOPIC.0.as_bytes()[..], -1)
    );
    newer.added = "x".repeat(300);
    assert_eq!(PartitionId::decode(&newer.encode_to_vec()).unwrap(), id);
}

#[test]
fn deleting_a_topic_forgets_its_name_its_load_and_its_planned_moves() {
    let mut image = image();
    assert_eq!(image.load(NodeId(2)).replicas, 1);
    image.apply(&Record::DeleteTopic(TOPIC));
    assert_eq!(image.topic_named("t"), None);
    assert_eq!(
        (image.load(NodeId(2)), image.partition_count()),
        (Load::default(), 0)
    );
    assert!(image.planned_moves().is_empty());
}

#[test]
fn the_minimum_isr_comes_from_the_nearest_setting_and_fits_the_replicas() {
    let mut image = image();
    let min_isr = |value: &str| Overrides::from([(SHARED_SETTINGS[0].into(), value.into())]);
    let of = |image: &Image| [1, 2, 3, 5].map(|n| image.min_isr_of(image.topic(TOPIC).unwrap(), n));
    assert_eq!(of(&image), [1, 1, 2, 2]);
    image.apply(&Record::SharedSettings(min_isr("4")));
    assert_eq!(of(&image), [1, 2, 3, 4]);
    image.apply(&Record::BrokerSettings(None, min_isr("3")));
    assert_eq!(of(&image), [1, 2, 3, 3]);
    image.apply(&Record::TopicSettings(TOPIC, min_isr("1")));
    assert_eq!(of(&image), [1; 4]);
}

#[test]
fn placement_refuses_what_cannot_fit_before_it_does_any_work() {
    let image = image();
    let code = |count, factor| {
        Placer::new(&image)
            .place(&[], count, factor)
            .unwrap_err()
            .code
    };
    assert_eq!(code(1, 0), ErrorCode::InvalidReplicationFactor);
    assert_eq!(code(1, 2), ErrorCode::InvalidReplicationFactor);
    assert_eq!(
        code(MAX_TOPIC_PARTITIONS + 1, 1),
        ErrorCode::PolicyViolation
    );
    assert_eq!(code(usize::MAX, 1), ErrorCode::PolicyViolation);
}

#[test]
fn a_broker_that_is_down_gets_a_replica_only_if_it_must_and_never_leads() {
    let mut image = image();
    let (fenced, rest) = (true, broker(2));
    image.apply(&Record::Broker(Box::new(Broker { fenced, ..rest })));
    for (factor, replicas) in [(1, &[NodeId(1)][..]), (2, &[NodeId(1), NodeId(2)])] {
        for partition in Placer::new(&image).place(&[], 4, factor).unwrap() {
            assert_eq!(
                (&partition.replicas[..], &partition.isr[..]),
                (replicas, &replicas[..1])
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_bytes_are_refused_or_read_as_something_that_can_be_written_again(
        at in any::<prop::sample::Index>(),
        byte: u8,
    ) {
        let mut bytes = image().encode().to_vec();
        let at = at.index(bytes.len());
        bytes[at] = byte;
        for bytes in [&bytes[..], &bytes[..at], &bytes[at..]] {
            assert_stable::<Image>(bytes);
            assert_stable::<Op>(bytes);
            assert_stable::<Outcome>(bytes);
        }
    }
}

fn assert_stable<T: Encoded + PartialEq + Debug>(bytes: &[u8]) {
    if let Ok(value) = T::decode(bytes) {
        assert_eq!(T::decode(&value.encode()).unwrap(), value);
    }
}

#[test]
fn the_layout_gives_a_node_another_address_for_only_as_long_as_it_says_so() {
    let mut image = image();
    let address = |image: &Image| {
        let listener = image.broker(NodeId(1)).unwrap().listener("n").unwrap();
        format!("{}:{}", listener.host, listener.port)
    };
    assert_eq!(address(&image), "x:1");
    image.apply(&Record::Layout(Layout::default()));
    assert_eq!(address(&image), "h:9092");
}
