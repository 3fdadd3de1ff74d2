use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, DeleteTopicsRequest, MetadataRequest,
};
use ottla_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ottla_wire::ErrorCode::*;

use super::{Cluster, OK, code};
use crate::reply::topic_name;

fn metadata(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

fn growth(name: &str, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default().with_name(topic_name(name));
    let topic = topic.with_count(count).with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

#[test]
fn the_default_replication_factor_is_three_or_the_size_of_the_cluster() {
    for (size, factor) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        let mut cluster = Cluster::of(size);
        for name in ["orders", OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
            cluster.ensure(name);
            assert_eq!(cluster.first_partition(name).replicas.len(), factor);
        }
    }
}

#[test]
fn an_internal_topic_is_compacted_and_can_be_neither_grown_nor_deleted() {
    let mut cluster = Cluster::of(3);
    cluster.ensure(OFFSETS_TOPIC);
    let topic = cluster.image.topic_named(OFFSETS_TOPIC).unwrap();
    assert_eq!(
        (topic.partitions.len(), &*topic.settings["cleanup.policy"]),
        (50, "compact")
    );

    let grown = cluster.call(&growth(OFFSETS_TOPIC, 51));
    assert_eq!(grown.results[0].error_code, code(PolicyViolation));
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![topic_name(OFFSETS_TOPIC)]);
    assert_eq!(
        cluster.call_at(5, &deletion).responses[0].error_code,
        code(PolicyViolation)
    );
    assert_eq!(cluster.image.partition_count(), 50);
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide_even_in_one_request() {
    let mut cluster = Cluster::of(1);
    let collides = code(InvalidTopicException);
    assert_eq!(
        cluster.create(&[("a.b_c", 1, 1), ("a_b.c", 1, 1)]),
        [OK, collides]
    );
    let later = [
        ("a_b_c", 1, 1),
        ("a.b", 1, 1),
        ("a.b_c.", 1, 1),
        ("a-b_c", 1, 1),
    ];
    assert_eq!(cluster.create(&later), [collides, OK, OK, OK]);
}

#[test]
fn a_request_for_too_many_partitions_is_refused_whole() {
    let mut cluster = Cluster::of(1);
    let refused = code(PolicyViolation);
    assert_eq!(
        cluster.create(&[("a", 1, 1), ("b", 10_000, 1)]),
        [refused; 2]
    );
    assert_eq!(
        cluster.create(&[("a", i32::MAX, 1), ("b", i32::MAX, 1)]),
        [refused; 2]
    );
    assert_eq!(cluster.create(&[("a", 1, 1)]), [OK]);
    assert_eq!(
        cluster.call(&growth("a", i32::MAX)).results[0].error_code,
        refused
    );
    assert_eq!(cluster.image.partition_count(), 1);
}

#[test]
fn the_topics_of_one_request_get_different_leaders() {
    let mut cluster = Cluster::of(3);
    cluster.create(&[("a", 1, 1), ("b", 1, 1), ("c", 1, 1)]);
    let mut leaders = ["a", "b", "c"].map(|name| cluster.first_partition(name).leader.unwrap().0);
    leaders.sort_unstable();
    assert_eq!(leaders, [1, 2, 3]);
}

#[test]
fn deletion_can_be_turned_off() {
    let mut cluster = Cluster::of(1);
    cluster.create(&[("a", 1, 1)]);
    cluster.settings = cluster
        .settings
        .with(&[("delete.topic.enable".into(), "false".into())].into());
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("a")]);
    let codes = [2, 3].map(|version| cluster.call_at(version, &deletion).responses[0].error_code);
    assert_eq!(codes, [InvalidRequest, TopicDeletionDisabled].map(code));
    assert!(cluster.image.topic_named("a").is_some());
}

#[test]
fn a_topic_is_created_unasked_only_if_client_and_broker_both_allow_it() {
    let mut cluster = Cluster::of(1);
    cluster.call(&metadata("new"));
    assert_eq!(cluster.missing, ["new"]);
    for request in [
        metadata("new").with_allow_auto_topic_creation(false),
        metadata("not valid"),
    ] {
        cluster.call(&request);
        assert!(cluster.missing.is_empty());
    }
    let off = [("auto.create.topics.enable".into(), "false".into())];
    cluster.settings = cluster.settings.with(&off.into());
    cluster.call(&metadata("new"));
    assert!(cluster.missing.is_empty());
}

#[test]
fn a_fenced_broker_is_an_offline_replica_which_version_0_leaves_out() {
    let mut cluster = Cluster::of(3);
    cluster.create(&[("a", 1, 3)]);
    cluster.fence(3);
    let reply = cluster.call(&metadata("a"));
    let partition = &reply.topics[0].partitions[0];
    assert_eq!((reply.brokers.len(), partition.replica_nodes.len()), (2, 3));
    assert_eq!(
        (partition.error_code, &partition.offline_replicas[..]),
        (OK, &[BrokerId(3)][..])
    );

    let partition = &cluster.call_at(0, &metadata("a")).topics[0].partitions[0];
    assert_eq!(
        (partition.error_code, partition.replica_nodes.len()),
        (code(ReplicaNotAvailable), 2)
    );
}

#[test]
fn a_leader_that_the_client_cannot_reach_is_not_named() {
    let mut cluster = Cluster::of(2);
    cluster.create(&[("a", 1, 1)]);
    let leader = cluster.first_partition("a").leader.unwrap().0;
    let answer = |cluster: &mut Cluster, version| {
        let partition = &cluster.call_at(version, &metadata("a")).topics[0].partitions[0];
        (partition.leader_id.0, partition.error_code)
    };
    cluster.change_broker(leader, |broker| broker.listeners.clear());
    assert_eq!(answer(&mut cluster, 6), (-1, code(ListenerNotFound)));
    assert_eq!(answer(&mut cluster, 5), (-1, code(LeaderNotAvailable)));
    cluster.fence(leader);
    assert_eq!(answer(&mut cluster, 6), (-1, code(LeaderNotAvailable)));
}

#[test]
fn the_controller_that_clients_are_given_is_always_a_broker_that_they_can_reach() {
    let mut cluster = Cluster::of(3);
    cluster.quorum.leader = Some(ottla_wire::NodeId(3));
    assert_eq!(cluster.call(&metadata("a")).controller_id.0, 3);
    cluster.change_broker(3, |node| node.roles.broker = false);
    assert_eq!(cluster.call(&metadata("a")).controller_id.0, 1);
    cluster.fence(1);
    assert_eq!(cluster.call(&metadata("a")).controller_id.0, 2);
}
