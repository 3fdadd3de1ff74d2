//! Calls about the cluster, and about settings.

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::*;
use ottla_metadata::Refusal;
use ottla_metadata::access::Operation::{self, Alter, AlterConfigs, Describe, DescribeConfigs};
use ottla_metadata::access::{CLUSTER_RESOURCE, ResourceType};
use ottla_metadata::backup::Answer;
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{Op, Outcome};
use ottla_wire::ErrorCode;
use ottla_wire::api::DecodeError;

use self::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use super::{GuardError, Ruling, Verdict, cut, each};
use crate::Caller;

const TOPIC_CONFIG: i8 = 2;
const GROUP_CONFIG: i8 = 32;

pub(super) fn ottla_op(caller: &Caller<'_>, body: &[u8]) -> Result<Verdict, GuardError> {
    let op = Op::decode(body).map_err(|error| DecodeError::Malformed(error.to_string()))?;
    let operation = if op == Op::Status { Describe } else { Alter };
    let Err(code) = caller.cluster(operation) else {
        return Ok(Verdict::Pass);
    };
    let message = format!("{} needs {operation:?} on the cluster", caller.principal);
    Ok(Verdict::Refuse(
        Outcome::Refused(Refusal::new(code, message)).encode(),
    ))
}

/// These read password hashes and write to any partition, so they are for a broker's equals.
pub(super) fn backup_call(caller: &Caller<'_>) -> Verdict {
    caller
        .cluster(Operation::ClusterAction)
        .err()
        .map_or(Verdict::Pass, |code| {
            let message = format!("{} needs ClusterAction on the cluster", caller.principal);
            Verdict::Refuse(Answer::from(Refusal::new(code, message)).to_bytes())
        })
}

/// What the caller may do with the cluster, which only one that may describe it is told.
pub(super) fn operations(caller: &Caller<'_>) -> i32 {
    match caller.may_cluster(Describe) {
        true => caller.operations(ResourceType::Cluster, CLUSTER_RESOURCE),
        false => 0,
    }
}

pub(super) fn describe(
    request: &mut DescribeClusterRequest,
    _: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeClusterResponse> {
    if !request.include_cluster_authorized_operations {
        return Ruling::Pass;
    }
    Ruling::amend(|reply: &mut DescribeClusterResponse, caller| {
        reply.cluster_authorized_operations = operations(caller);
    })
}

/// Rules for calls that need one operation on the cluster, and have one error for all.
macro_rules! on_cluster {
    ($($rule:ident: $request:ty => $reply:ty, $operation:ident;)+) => {$(
        pub(super) fn $rule(_: &mut $request, caller: &Caller<'_>, _: i16) -> Ruling<$reply> {
            let refusal = |code| <$reply>::default().with_error_code(code);
            Ruling::whole(caller.cluster($operation), refusal)
        }
    )+};
}

on_cluster! {
    describe_log_dirs: DescribeLogDirsRequest => DescribeLogDirsResponse, Describe;
    describe_acls: DescribeAclsRequest => DescribeAclsResponse, Describe;
    list_reassignments:
        ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, Describe;
    list_config_resources:
        ListConfigResourcesRequest => ListConfigResourcesResponse, DescribeConfigs;
}

pub(super) fn describe_credentials(
    request: &mut DescribeUserScramCredentialsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeUserScramCredentialsResponse> {
    Ruling::whole(caller.cluster(Describe), |code| {
        // Kafka repeats the error for each user that was asked about, and names none of them.
        let failed = DescribeUserScramCredentialsResult::default().with_error_code(code);
        let results = vec![failed; request.users.as_ref().map_or(0, Vec::len)];
        let reply = DescribeUserScramCredentialsResponse::default().with_error_code(code);
        reply.with_results(results)
    })
}

pub(super) fn describe_quotas(
    _: &mut DescribeClientQuotasRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeClientQuotasResponse> {
    Ruling::whole(caller.cluster(DescribeConfigs), |code| {
        let reply = DescribeClientQuotasResponse::default().with_error_code(code);
        reply.with_entries(None)
    })
}

pub(super) fn alter_log_dirs(
    request: &mut AlterReplicaLogDirsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<AlterReplicaLogDirsResponse> {
    Ruling::whole(caller.cluster(Alter), |code| {
        let topics = request.dirs.iter().flat_map(|dir| &dir.topics);
        let results = topics.map(|topic| {
            let failed = AlterReplicaLogDirPartitionResult::default().with_error_code(code);
            let partitions = each(&topic.partitions, |it| {
                failed.clone().with_partition_index(*it)
            });
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(topic.name.clone())
                .with_partitions(partitions)
        });
        AlterReplicaLogDirsResponse::default().with_results(results.collect())
    })
}

fn check_config(
    caller: &Caller<'_>,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<(), ErrorCode> {
    match kind {
        TOPIC_CONFIG => caller.topic(operation, name),
        GROUP_CONFIG => caller.group(operation, name),
        _ => caller.cluster(operation),
    }
}

/// Rules for calls that name resources with settings.
macro_rules! on_configs {
    ($($rule:ident: $request:ty => $reply:ty, $list:ident: $part:ty, $operation:ident;)+) => {$(
        pub(super) fn $rule(request: &mut $request, caller: &Caller<'_>, _: i16) -> Ruling<$reply> {
            let denied = cut(
                &mut request.resources,
                |it| check_config(caller, $operation, it.resource_type, &it.resource_name),
                |it, code| {
                    (<$part>::default().with_error_code(code).with_error_message(None))
                        .with_resource_type(it.resource_type)
                        .with_resource_name(it.resource_name.clone())
                },
            );
            Ruling::adding(denied, |reply| &mut reply.$list)
        }
    )+};
}

on_configs! {
    describe_configs: DescribeConfigsRequest => DescribeConfigsResponse,
        results: DescribeConfigsResult, DescribeConfigs;
    alter_configs: AlterConfigsRequest => AlterConfigsResponse,
        responses: alter_configs_response::AlterConfigsResourceResponse, AlterConfigs;
    alter_configs_incrementally: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
        responses: incremental_alter_configs_response::AlterConfigsResourceResponse, AlterConfigs;
}
