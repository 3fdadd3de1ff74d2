use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ottla_metadata::{FormatVersion, Record};
use ottla_wire::ErrorCode::*;
use ottla_wire::{NodeId, api};

use super::{Cluster, OK, broker, code};
use crate::refuse;
use crate::reply::{broker_ids, topic_name};

fn reassign(cluster: &mut Cluster, replicas: Option<&[i32]>) -> i16 {
    let replicas = replicas.map(|ids| ids.iter().map(|id| BrokerId(*id)).collect());
    let topic = ReassignableTopic::default()
        .with_name(topic_name("a"))
        .with_partitions(vec![
            ReassignablePartition::default().with_replicas(replicas),
        ]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    cluster.call(&request).responses[0].partitions[0].error_code
}

fn elect_all(cluster: &mut Cluster, election_type: i8) -> Vec<i16> {
    let request = ElectLeadersRequest::default().with_topic_partitions(None);
    let reply = cluster.call(&request.with_election_type(election_type));
    let results = reply
        .replica_election_results
        .iter()
        .flat_map(|it| &it.partition_result);
    results.map(|result| result.error_code).collect()
}

#[test]
fn a_move_is_listed_until_it_is_cancelled() {
    let mut cluster = Cluster::of(3);
    cluster.create(&[("a", 1, 1)]);
    let before = cluster.first_partition("a").replicas.clone();
    assert_eq!(reassign(&mut cluster, Some(&[3])), OK);
    let list = ListPartitionReassignmentsRequest::default();
    let listed = &cluster.call(&list).topics[0].partitions[0];
    assert_eq!(listed.adding_replicas, [BrokerId(3)]);
    assert_eq!(listed.removing_replicas, broker_ids(&before));

    assert_eq!(reassign(&mut cluster, None), OK);
    assert!(cluster.call(&list).topics.is_empty());
    assert_eq!(cluster.first_partition("a").replicas, before);
}

#[test]
fn a_preferred_election_needs_the_first_replica_in_sync() {
    let mut cluster = Cluster::of(2);
    cluster.create(&[("a", 1, 2)]);
    assert_eq!(reassign(&mut cluster, Some(&[2, 1])), OK);
    assert_eq!(elect_all(&mut cluster, 0), [OK]);
    assert_eq!(cluster.first_partition("a").leader, Some(NodeId(2)));
    assert_eq!(elect_all(&mut cluster, 0), []);
    cluster.fence(2);
    assert_eq!(
        elect_all(&mut cluster, 0),
        [code(PreferredLeaderNotAvailable)]
    );
}

#[test]
fn an_unclean_election_takes_any_replica_that_runs() {
    let mut cluster = Cluster::of(2);
    cluster.create(&[("a", 1, 2)]);
    cluster.fence(2);
    cluster.fence(1);
    assert_eq!(
        elect_all(&mut cluster, 1),
        [code(EligibleLeadersNotAvailable)]
    );
    cluster.change_broker(2, |broker| broker.fenced = false);
    assert_eq!(cluster.first_partition("a").leader, None);
    assert_eq!(elect_all(&mut cluster, 1), [OK]);
    assert_eq!(cluster.first_partition("a").leader, Some(NodeId(2)));
}

#[test]
fn only_a_stopped_and_empty_broker_is_unregistered() {
    let mut cluster = Cluster::of(4);
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(4));
    assert_eq!(cluster.call(&request).error_code, code(InvalidRequest));
    cluster.fence(4);
    assert_eq!(cluster.call(&request).error_code, OK);
    assert_eq!(cluster.records, [Record::Unregister(NodeId(4))]);
}

#[test]
fn the_quorum_is_described_with_its_learners_and_their_lag() {
    let topic = TopicData::default()
        .with_topic_name(topic_name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let reply = Cluster::of(4).call(&DescribeQuorumRequest::default().with_topics(vec![topic]));
    let log = &reply.topics[0].partitions[0];
    let voters = log
        .current_voters
        .iter()
        .map(|it| (it.log_end_offset, it.last_caught_up_timestamp));
    assert_eq!(voters.collect::<Vec<_>>(), [(10, 1000), (9, 1000), (8, -1)]);
    assert_eq!((log.high_watermark, log.observers[0].replica_id.0), (9, 4));
    let listener = &reply.nodes[1].listeners[0];
    assert_eq!((listener.host.as_str(), listener.port), ("fd00::2", 9093));
}

#[test]
fn voters_are_added_and_removed_by_node_and_disk_but_the_last_one_stays() {
    let mut cluster = Cluster::of(4);
    let mut add = |id, disk| {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(id);
        cluster
            .call(&request.with_voter_directory_id(broker(disk).disk.0))
            .error_code
    };
    let added = [add(3, 3), add(5, 5), add(4, 9), add(4, 4)];
    assert_eq!(
        added,
        [
            code(DuplicateVoter),
            code(InvalidRequest),
            code(InvalidRequest),
            OK
        ]
    );
    assert_eq!(cluster.image.layout().voters, 4);

    let mut cluster = Cluster::of(2);
    let mut remove = |id, disk| {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(id);
        cluster
            .call(&request.with_voter_directory_id(broker(disk).disk.0))
            .error_code
    };
    let removed = [remove(1, 9), remove(1, 1), remove(2, 2)];
    assert_eq!(removed, [code(VoterNotFound), OK, code(InvalidRequest)]);
    assert_eq!(cluster.image.layout().pinned, [(NodeId(1), false)].into());
}

#[test]
fn the_format_rises_only_when_every_node_can_read_it_and_never_falls() {
    let mut cluster = Cluster::of(2);
    let update = |cluster: &mut Cluster, level| {
        let format = FeatureUpdateKey::default().with_feature("ottla.format.version".into());
        let updates = vec![format.with_max_version_level(level)];
        cluster
            .call(&UpdateFeaturesRequest::default().with_feature_updates(updates))
            .error_code
    };
    let next = FormatVersion(FormatVersion::NEWEST.0 + 1);
    for (node, expected) in [(1, code(InvalidUpdateVersion)), (2, OK)] {
        cluster.change_broker(node, |broker| broker.newest_format = next);
        assert_eq!(update(&mut cluster, next.0 as i16), expected);
    }
    assert_eq!(
        update(&mut cluster, next.0 as i16 - 1),
        code(InvalidUpdateVersion)
    );
    assert_eq!(cluster.image.format(), next);
}

fn refused<R: Request>(request: &R) -> Vec<R::Response> {
    let key = ApiKey::try_from(R::KEY).unwrap();
    let each = (R::VERSIONS.min..=R::VERSIONS.max).map(|version| {
        let body = api::encode(request, version).unwrap();
        let reply = refuse(key, version, body, RequestTimedOut).unwrap();
        api::decode(reply, version).unwrap()
    });
    each.collect()
}

#[test]
fn a_refusal_reaches_each_part_of_a_request_at_every_version() {
    let timed_out = code(RequestTimedOut);
    let creation = CreateTopicsRequest::default().with_topics(vec![Default::default()]);
    assert!(
        refused(&creation)
            .iter()
            .all(|it| it.topics[0].error_code == timed_out)
    );

    let topic = elect_leaders_request::TopicPartitions::default().with_partitions(vec![0]);
    let election = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
    for reply in refused(&election) {
        assert_eq!(
            reply.replica_election_results[0].partition_result[0].error_code,
            timed_out
        );
    }
    let quorum = refused(&DescribeQuorumRequest::default());
    assert!(quorum.iter().all(|it| it.error_code == timed_out));
}
