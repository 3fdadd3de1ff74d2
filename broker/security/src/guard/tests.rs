//! Every call at every version, from a client that may do nothing.

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use ottla_metadata::Image;
use ottla_wire::ErrorCode;
use ottla_wire::api::{self, Header};

use super::{Rule, Verdict, guard, rule};
use crate::{Audit, Caller};

const NAME: &str = "forbidden";

/// A message with these fields, and the defaults for the rest.
macro_rules! with {
    ($type:ty $(, $field:ident: $value:expr)* $(,)?) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn name<T: From<StrBytes>>() -> T {
    StrBytes::from_static_str(NAME).into()
}

/// `value` from that version on, and else the default.
fn since<T: Default>(first: i16, version: i16, value: T) -> T {
    if version >= first {
        value
    } else {
        T::default()
    }
}

fn before<T: Default>(end: i16, version: i16, value: T) -> T {
    if version < end { value } else { T::default() }
}

#[derive(Default)]
struct Walk(BTreeSet<i16>);

impl Walk {
    /// What the client gets if the handler gives `served`, and what the handler was asked.
    fn judge<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        served: &R::Response,
    ) -> (String, String)
    where
        R::Response: Debug,
    {
        self.0.insert(R::KEY);
        let (image, audit) = (Image::default(), Audit::default());
        let caller = Caller {
            image: &image,
            principal: "User:nobody",
            host: [127, 0, 0, 1].into(),
            auto_creates: true,
            protected: None,
            audit: &audit,
        };
        let header = Header {
            key: R::KEY,
            version,
            correlation_id: 0,
            client_id: StrBytes::default(),
        };
        let body = api::encode(request, version).unwrap();
        let (asked, reply) = match guard(&caller, &header, &body).unwrap() {
            Verdict::Refuse(reply) => (Default::default(), reply),
            Verdict::Amend(asked, amendment) => {
                let served = api::encode(served, version).unwrap();
                (asked, amendment.apply(served, &caller).unwrap())
            }
            _ => panic!("version {version} of {:?} is let through", header.api()),
        };
        let reply: R::Response = api::decode(reply, version).unwrap();
        (format!("{reply:?}"), format!("{asked:?}"))
    }

    /// No handler hears of the name, and the client gets the error.
    fn denies<R: Request>(&mut self, code: impl Fn(i16) -> ErrorCode, request: impl Fn(i16) -> R)
    where
        R::Response: Debug + Default,
    {
        for version in api::versions(ApiKey::try_from(R::KEY).unwrap()) {
            let (reply, asked) = self.judge(version, &request(version), &Default::default());
            let error = format!("error_code: {},", code(version).code());
            assert!(reply.contains(&error), "version {version}: {reply}");
            assert!(!asked.contains(NAME), "version {version}: {asked}");
        }
    }

    /// The client does not get to see `secret`, which is in what the handler gives.
    fn hides<R: Request>(
        &mut self,
        secret: &str,
        request: impl Fn(i16) -> R,
        served: impl Fn(i16) -> R::Response,
    ) where
        R::Response: Debug,
    {
        for version in api::versions(ApiKey::try_from(R::KEY).unwrap()) {
            let served = served(version);
            let (reply, _) = self.judge(version, &request(version), &served);
            assert!(
                format!("{served:?}").contains(secret) && !reply.contains(secret),
                "{reply}"
            );
        }
    }
}

const TOPIC: fn(i16) -> ErrorCode = |_| ErrorCode::TopicAuthorizationFailed;
const GROUP: fn(i16) -> ErrorCode = |_| ErrorCode::GroupAuthorizationFailed;
const CLUSTER: fn(i16) -> ErrorCode = |_| ErrorCode::ClusterAuthorizationFailed;
const TRANSACTION: fn(i16) -> ErrorCode = |_| ErrorCode::TransactionalIdAuthorizationFailed;

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

#[test]
fn a_client_without_acls_can_do_nothing_and_see_nothing_through_any_call() {
    let mut walk = Walk::default();
    for part in [topics, logs, cluster, groups, offsets, transactions] {
        part(&mut walk);
    }
    let ruled = ApiKey::iter().filter(|key| matches!(rule(*key), Some(Rule::Parts(_))));
    assert_eq!(walk.0, ruled.map(|key| key as i16).collect());
}

fn topics(walk: &mut Walk) {
    let topic = with!(metadata_request::MetadataRequestTopic, name: Some(name()));
    walk.denies(
        TOPIC,
        |_| with!(MetadataRequest, topics: Some(vec![topic.clone()])),
    );
    let topic = with!(metadata_response::MetadataResponseTopic, name: Some(name()));
    walk.hides(
        NAME,
        |v| with!(MetadataRequest, topics: before(1, v, Some(Vec::new()))),
        |_| with!(MetadataResponse, topics: vec![topic.clone()]),
    );
    let topic = with!(describe_topic_partitions_request::TopicRequest, name: name());
    walk.denies(
        TOPIC,
        |_| with!(DescribeTopicPartitionsRequest, topics: vec![topic.clone()]),
    );
    let topic = with!(create_topics_request::CreatableTopic, name: name());
    walk.denies(
        TOPIC,
        |_| with!(CreateTopicsRequest, topics: vec![topic.clone()]),
    );
    let topic = with!(delete_topics_request::DeleteTopicState, name: Some(name()));
    walk.denies(TOPIC, |v| {
        let (topics, names) = (since(6, v, vec![topic.clone()]), before(6, v, vec![name()]));
        with!(DeleteTopicsRequest, topics: topics, topic_names: names)
    });
    let topic = with!(create_partitions_request::CreatePartitionsTopic, name: name());
    walk.denies(
        TOPIC,
        |_| with!(CreatePartitionsRequest, topics: vec![topic.clone()]),
    );
}

fn logs(walk: &mut Walk) {
    let topic = with!(list_offsets_request::ListOffsetsTopic, name: name(), partitions: one());
    walk.denies(
        TOPIC,
        |_| with!(ListOffsetsRequest, topics: vec![topic.clone()]),
    );
    use offset_for_leader_epoch_request::OffsetForLeaderTopic;
    let topic = with!(OffsetForLeaderTopic, topic: name(), partitions: one());
    walk.denies(
        TOPIC,
        |_| with!(OffsetForLeaderEpochRequest, topics: vec![topic.clone()]),
    );
    let topic = with!(delete_records_request::DeleteRecordsTopic, name: name(), partitions: one());
    walk.denies(
        TOPIC,
        |_| with!(DeleteRecordsRequest, topics: vec![topic.clone()]),
    );
    use describe_producers_request::TopicRequest;
    let topic = with!(TopicRequest, name: name(), partition_indexes: one());
    walk.denies(
        TOPIC,
        |_| with!(DescribeProducersRequest, topics: vec![topic.clone()]),
    );
    let dir = with!(describe_log_dirs_response::DescribeLogDirsResult, log_dir: name());
    let served = |_| with!(DescribeLogDirsResponse, results: vec![dir.clone()]);
    walk.hides(NAME, |_| DescribeLogDirsRequest::default(), served);
    use alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
    let topics = vec![with!(AlterReplicaLogDirTopic, name: name(), partitions: one())];
    let dir = with!(AlterReplicaLogDir, topics: topics);
    walk.denies(
        CLUSTER,
        |_| with!(AlterReplicaLogDirsRequest, dirs: vec![dir.clone()]),
    );
}

fn cluster(walk: &mut Walk) {
    walk.hides(
        "8096",
        |_| with!(DescribeClusterRequest, include_cluster_authorized_operations: true),
        |_| with!(DescribeClusterResponse, cluster_authorized_operations: 8096),
    );
    walk.denies(CLUSTER, |_| ListPartitionReassignmentsRequest::default());
    walk.denies(CLUSTER, |_| ListConfigResourcesRequest::default());
    walk.denies(CLUSTER, |_| DescribeAclsRequest::default());
    walk.denies(CLUSTER, |_| DescribeUserScramCredentialsRequest::default());
    walk.denies(CLUSTER, |_| DescribeClientQuotasRequest::default());
    macro_rules! configs {
        ($request:ty, $resource:ty) => {
            for (kind, code) in [(2, TOPIC), (4, CLUSTER), (32, GROUP), (99, CLUSTER)] {
                let resource = with!($resource, resource_type: kind, resource_name: name());
                walk.denies(code, |_| with!($request, resources: vec![resource.clone()]));
            }
        };
    }
    use incremental_alter_configs_request as incremental;
    configs!(
        DescribeConfigsRequest,
        describe_configs_request::DescribeConfigsResource
    );
    configs!(
        AlterConfigsRequest,
        alter_configs_request::AlterConfigsResource
    );
    configs!(
        IncrementalAlterConfigsRequest,
        incremental::AlterConfigsResource
    );
}

fn groups(walk: &mut Walk) {
    walk.denies(GROUP, |v| {
        let (key, keys) = (before(4, v, name()), since(4, v, vec![name()]));
        with!(FindCoordinatorRequest, key: key, coordinator_keys: keys)
    });
    walk.denies(GROUP, |_| with!(JoinGroupRequest, group_id: name()));
    walk.denies(GROUP, |_| with!(SyncGroupRequest, group_id: name()));
    walk.denies(GROUP, |_| with!(HeartbeatRequest, group_id: name()));
    walk.denies(GROUP, |_| with!(LeaveGroupRequest, group_id: name()));
    walk.denies(
        GROUP,
        |_| with!(DescribeGroupsRequest, groups: vec![name()]),
    );
    walk.denies(
        GROUP,
        |_| with!(DeleteGroupsRequest, groups_names: vec![name()]),
    );
    walk.denies(
        GROUP,
        |_| with!(ConsumerGroupHeartbeatRequest, group_id: name()),
    );
    walk.denies(
        GROUP,
        |_| with!(ConsumerGroupDescribeRequest, group_ids: vec![name()]),
    );
    let group = with!(list_groups_response::ListedGroup, group_id: name());
    let served = |_| with!(ListGroupsResponse, groups: vec![group.clone()]);
    walk.hides(NAME, |_| ListGroupsRequest::default(), served);
}

fn offsets(walk: &mut Walk) {
    let topic = with!(offset_commit_request::OffsetCommitRequestTopic, partitions: one());
    walk.denies(
        GROUP,
        |_| with!(OffsetCommitRequest, topics: vec![topic.clone()]),
    );
    let topic = with!(txn_offset_commit_request::TxnOffsetCommitRequestTopic, partitions: one());
    walk.denies(
        TRANSACTION,
        |_| with!(TxnOffsetCommitRequest, topics: vec![topic.clone()]),
    );
    walk.denies(GROUP, |_| with!(OffsetDeleteRequest, group_id: name()));

    use offset_fetch_response::*;
    let partition = with!(OffsetFetchResponsePartition, committed_offset: 4242);
    let topic = with!(OffsetFetchResponseTopic, partitions: vec![partition]);
    let partition = with!(OffsetFetchResponsePartitions, committed_offset: 4242);
    let topics = vec![with!(OffsetFetchResponseTopics, partitions: vec![partition])];
    let group = with!(OffsetFetchResponseGroup, topics: topics);
    let served = |v| {
        let (topics, groups) = (
            before(8, v, vec![topic.clone()]),
            since(8, v, vec![group.clone()]),
        );
        with!(OffsetFetchResponse, topics: topics, groups: groups)
    };
    walk.hides("4242", |_| OffsetFetchRequest::default(), served);
}

fn transactions(walk: &mut Walk) {
    walk.denies(
        CLUSTER,
        |_| with!(InitProducerIdRequest, transactional_id: None),
    );
    walk.denies(
        TRANSACTION,
        |_| with!(InitProducerIdRequest, transactional_id: Some(name())),
    );
    let topic = with!(add_partitions_to_txn_request::AddPartitionsToTxnTopic, partitions: one());
    walk.denies(
        |v| if v < 4 { TRANSACTION(v) } else { CLUSTER(v) },
        |v| {
            let topics = before(4, v, vec![topic.clone()]);
            with!(AddPartitionsToTxnRequest, v3_and_below_topics: topics)
        },
    );
    walk.denies(TRANSACTION, |_| AddOffsetsToTxnRequest::default());
    walk.denies(TRANSACTION, |_| EndTxnRequest::default());
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topics = vec![with!(WritableTxnMarkerTopic, partition_indexes: one())];
    let marker = with!(WritableTxnMarker, topics: topics);
    walk.denies(
        CLUSTER,
        |_| with!(WriteTxnMarkersRequest, markers: vec![marker.clone()]),
    );
    let described = |_| with!(DescribeTransactionsRequest, transactional_ids: vec![name()]);
    walk.denies(TRANSACTION, described);
    let state = with!(list_transactions_response::TransactionState, transactional_id: name());
    let served = |_| with!(ListTransactionsResponse, transaction_states: vec![state.clone()]);
    walk.hides(NAME, |_| ListTransactionsRequest::default(), served);
}
