//! Calls about groups and their members.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::*;
use ottla_metadata::access::Operation::{ClusterAction, Delete, Describe, Read};
use ottla_metadata::access::ResourceType::Group;
use ottla_wire::ErrorCode;

use super::{Ruling, cut};
use crate::Caller;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const NOBODY: BrokerId = BrokerId(-1);

pub(super) fn find_coordinator(
    request: &mut FindCoordinatorRequest,
    caller: &Caller<'_>,
    version: i16,
) -> Ruling<FindCoordinatorResponse> {
    let check = |key: &str| match request.key_type {
        GROUP_KEY => caller.group(Describe, key),
        TRANSACTION_KEY => caller.transaction(Describe, key),
        _ => caller.cluster(ClusterAction),
    };
    if version < 4 {
        return Ruling::whole(check(&request.key), |code| {
            let reply = FindCoordinatorResponse::default().with_error_code(code);
            // librdkafka prints this in place of the code.
            let why = match request.key_type {
                GROUP_KEY => "not authorized to describe this group",
                TRANSACTION_KEY => "not authorized to describe this transactional id",
                _ => "not authorized to act for the cluster",
            };
            let reply = reply.with_error_message(Some(why.into()));
            reply.with_node_id(NOBODY).with_port(-1)
        });
    }
    let denied = cut(
        &mut request.coordinator_keys,
        |key| check(key),
        |key, code| {
            let entry = Coordinator::default().with_key(key.clone());
            entry
                .with_error_code(code)
                .with_node_id(NOBODY)
                .with_port(-1)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.coordinators)
}

pub(super) fn join(
    request: &mut JoinGroupRequest,
    caller: &Caller<'_>,
    version: i16,
) -> Ruling<JoinGroupResponse> {
    Ruling::whole(caller.group(Read, &request.group_id), |code| {
        let reply = JoinGroupResponse::default().with_error_code(code);
        reply.with_protocol_name((version < 7).then(Default::default))
    })
}

/// Rules for a member's calls that have one error for all.
macro_rules! as_member {
    ($($rule:ident: $request:ty => $reply:ty;)+) => {$(
        pub(super) fn $rule(request: &mut $request, caller: &Caller<'_>, _: i16) -> Ruling<$reply> {
            let refusal = |code| <$reply>::default().with_error_code(code);
            Ruling::whole(caller.group(Read, &request.group_id), refusal)
        }
    )+};
}

as_member! {
    sync: SyncGroupRequest => SyncGroupResponse;
    heartbeat: HeartbeatRequest => HeartbeatResponse;
    leave: LeaveGroupRequest => LeaveGroupResponse;
}

pub(super) fn describe(
    request: &mut DescribeGroupsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeGroupsResponse> {
    let failed = |code| describe_groups_response::DescribedGroup::default().with_error_code(code);
    let denied = cut(
        &mut request.groups,
        |id| caller.group(Describe, id),
        |id, code| failed(code).with_group_id(id.clone()),
    );
    let with_operations = request.include_authorized_operations;
    Ruling::amend(move |reply: &mut DescribeGroupsResponse, caller| {
        for group in (reply.groups.iter_mut()).filter(|it| with_operations && it.error_code == 0) {
            group.authorized_operations = caller.operations(Group, &group.group_id);
        }
        reply.groups.splice(..0, denied);
    })
}

pub(super) fn list(
    _: &mut ListGroupsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<ListGroupsResponse> {
    if caller.may_cluster(Describe) {
        return Ruling::Pass;
    }
    Ruling::amend(|reply: &mut ListGroupsResponse, caller| {
        (reply.groups).retain(|it| caller.may(Describe, Group, &it.group_id));
    })
}

pub(super) fn delete(
    request: &mut DeleteGroupsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DeleteGroupsResponse> {
    let failed = |code| DeletableGroupResult::default().with_error_code(code);
    let denied = cut(
        &mut request.groups_names,
        |id| caller.group(Delete, id),
        |id, code| failed(code).with_group_id(id.clone()),
    );
    Ruling::adding(denied, |reply| &mut reply.results)
}

pub(super) fn consumer_heartbeat(
    request: &mut ConsumerGroupHeartbeatRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<ConsumerGroupHeartbeatResponse> {
    let mut subscribed = request.subscribed_topic_names.iter().flatten();
    let check = (caller.group(Read, &request.group_id))
        .and_then(|()| subscribed.try_for_each(|name| caller.topic(Describe, name)));
    if let Err(code) = check {
        let reply = ConsumerGroupHeartbeatResponse::default();
        return Ruling::Refuse(reply.with_error_code(code.code()));
    }
    // A pattern can match topics that the member may not know of.
    Ruling::amend(|reply: &mut ConsumerGroupHeartbeatResponse, caller| {
        if let Some(assignment) = &mut reply.assignment {
            (assignment.topic_partitions).retain(|it| caller.sees_topic_or_id("", it.topic_id));
        }
    })
}

pub(super) fn describe_consumers(
    request: &mut ConsumerGroupDescribeRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<ConsumerGroupDescribeResponse> {
    let failed = |id: &GroupId, code| {
        let group = consumer_group_describe_response::DescribedGroup::default();
        group.with_group_id(id.clone()).with_error_code(code)
    };
    let denied = cut(
        &mut request.group_ids,
        |id| caller.group(Describe, id),
        failed,
    );
    let with_operations = request.include_authorized_operations;
    Ruling::amend(move |reply: &mut ConsumerGroupDescribeResponse, caller| {
        for group in reply.groups.iter_mut().filter(|it| it.error_code == 0) {
            let sees_all = (group.members.iter())
                .flat_map(|member| [&member.assignment, &member.target_assignment])
                .flat_map(|assignment| &assignment.topic_partitions)
                .all(|it| caller.sees_topic(&it.topic_name));
            if !sees_all {
                *group = failed(&group.group_id, ErrorCode::TopicAuthorizationFailed.code());
            } else if with_operations {
                group.authorized_operations = caller.operations(Group, &group.group_id);
            }
        }
        reply.groups.splice(..0, denied);
    })
}
