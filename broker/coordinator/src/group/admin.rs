//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response as consumer;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::{ErrorCode, PartitionId};

use super::classic::{ClassicGroup, Phase};
use super::consumer::{ConsumerGroup, Member};
use super::{Group, Groups, embedded};
use crate::context::Call;
use crate::message::code;
use crate::names::text;
use crate::runtime::{Response, Scope, refused_by_code};
use crate::{Context, Coordinators, Kind, Shard, partitions};

const FIRST_DESCRIBE_VERSION_WITH_NOT_FOUND: i16 = 6;

/// Read, Delete, Describe, DescribeConfigs and AlterConfigs: all that can be done to a group.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

refused_by_code!(ListGroupsResponse);

impl Response for DescribeGroupsResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, _version: i16) {
        let group = &mut self.groups[entry];
        let refused = DescribedGroup::default().with_error_code(error.code());
        *group = refused.with_group_id(group.group_id.clone());
    }
}

impl Response for ConsumerGroupDescribeResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, _version: i16) {
        let group = &mut self.groups[entry];
        let refused = consumer::DescribedGroup::default().with_error_code(error.code());
        *group = refused.with_group_id(group.group_id.clone());
    }
}

impl Response for DeleteGroupsResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, _version: i16) {
        self.results[entry].error_code = error.code();
    }
}

/// Why a request for one kind of group finds none.
fn not_found(group: Option<&Group>) -> Option<StrBytes> {
    Some(StrBytes::from_static_str(match group {
        None => "there is no such group",
        Some(Group::Classic(_)) => "the group uses the classic protocol",
        Some(Group::Consumer(_)) => "the group uses the consumer protocol",
    }))
}

fn listed(group: &Group) -> ListedGroup {
    let (kind, protocol_type, state) = match group {
        Group::Classic(group) => (
            "classic",
            group.generation.protocol_type.as_deref().unwrap_or(""),
            group.state_name(),
        ),
        Group::Consumer(group) => ("consumer", embedded::CONSUMER, group.state_name()),
    };
    ListedGroup::default()
        .with_group_type(kind.into())
        .with_protocol_type(text(protocol_type))
        .with_group_state(state.into())
}

fn describe_classic(group: &ClassicGroup) -> DescribedGroup {
    let protocol = group
        .generation
        .protocol
        .as_deref()
        .filter(|_| group.phase == Phase::Stable);
    let members = group.members.iter().map(|(id, member)| {
        let metadata = protocol.map(|name| member.offer.metadata(name));
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(member.client.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client.client_id))
            .with_client_host(text(&member.client.host))
            .with_member_metadata(metadata.unwrap_or_default())
            .with_member_assignment(member.assignment.clone())
    });
    DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_protocol_type(text(
            group.generation.protocol_type.as_deref().unwrap_or(""),
        ))
        .with_protocol_data(text(protocol.unwrap_or("")))
        .with_members(members.collect())
}

fn describe_assignment<'a>(
    cx: &Context<'_>,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> consumer::Assignment {
    let topics = partitions::pack(partitions).into_iter().filter_map(|held| {
        let topic = cx.image.topic(held.topic())?;
        let described = consumer::TopicPartitions::default().with_partitions(held.indexes);
        Some(
            described
                .with_topic_id(topic.id.0)
                .with_topic_name(text(&topic.name).into()),
        )
    });
    consumer::Assignment::default().with_topic_partitions(topics.collect())
}

fn describe_consumer(cx: &Context<'_>, group: &ConsumerGroup) -> consumer::DescribedGroup {
    let members = group.members.iter().map(
        |(
            id,
            Member {
                profile,
                target,
                holding,
            },
        )| {
            consumer::Member::default()
                .with_member_id(text(id))
                .with_instance_id(profile.client.instance_id.as_deref().map(text))
                .with_rack_id(profile.rack.as_deref().map(text))
                .with_member_epoch(holding.epoch)
                .with_client_id(text(&profile.client.client_id))
                .with_client_host(text(&profile.client.host))
                .with_subscribed_topic_names(
                    profile.topics.iter().map(|t| text(t).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(text(&profile.pattern)))
                .with_assignment(describe_assignment(
                    cx,
                    &holding.partitions().copied().collect::<BTreeSet<_>>(),
                ))
                .with_target_assignment(describe_assignment(cx, target))
                .with_member_type(profile.offer.is_none().into())
        },
    );
    consumer::DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_group_epoch(group.epochs.group)
        .with_assignment_epoch(group.epochs.assignment)
        .with_assignor_name(text(group.assignor(cx)))
        .with_members(members.collect())
}

impl Coordinators {
    /// Visits each group once, however often it is named. Gives the results, and the shards that
    /// they depend on.
    fn visit_groups<T>(
        &mut self,
        cx: &Context<'_>,
        ids: Vec<GroupId>,
        mut visit: impl FnMut(Result<(&mut Groups, Scope<'_>), ErrorCode>, GroupId) -> T,
    ) -> (Vec<T>, Vec<(Shard, usize)>) {
        let (mut results, mut shards, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for id in ids.into_iter().filter(|id| seen.insert(id.clone())) {
            let found = self.shard_of_group(cx, &id);
            shards.extend(
                found
                    .as_ref()
                    .map(|(_, scope)| (scope.shard, results.len())),
            );
            results.push(visit(found, id));
        }
        (results, shards)
    }

    pub(crate) fn list_groups(&mut self, cx: &Context<'_>, call: Call, request: ListGroupsRequest) {
        let shards = match self.runtime.loaded_shards(Kind::Groups) {
            Ok(shards) => shards,
            Err(error) => return self.runtime.refuse::<ListGroupsResponse>(call, error),
        };
        let fold = |names: &[StrBytes]| -> BTreeSet<String> {
            names
                .iter()
                .map(|name| name.trim().to_lowercase())
                .collect()
        };
        let (states, kinds) = (fold(&request.states_filter), fold(&request.types_filter));
        let passes = |filter: &BTreeSet<String>, name: &str| {
            filter.is_empty() || filter.contains(&name.to_lowercase())
        };
        let all = self.groups.values().flat_map(|shard| &shard.groups);
        let groups = all
            .map(|(id, group)| listed(group).with_group_id(text(id).into()))
            .filter(|group| {
                passes(&states, &group.group_state) && passes(&kinds, &group.group_type)
            });
        let response = ListGroupsResponse::default().with_groups(groups.collect());
        self.runtime.respond(
            cx,
            call,
            response,
            shards.into_iter().map(|shard| (shard, 0)),
        );
    }

    pub(crate) fn describe_groups(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: DescribeGroupsRequest,
    ) {
        let (groups, shards) = self.visit_groups(cx, request.groups, |found, id| {
            let dead = DescribedGroup::default().with_group_state("Dead".into());
            let mut group = match found.map(|(groups, _)| groups.groups.get(id.as_str())) {
                Ok(Some(Group::Classic(group))) => describe_classic(group),
                Ok(_) if call.version() < FIRST_DESCRIBE_VERSION_WITH_NOT_FOUND => dead,
                Ok(other) => dead
                    .with_error_code(ErrorCode::GroupIdNotFound.code())
                    .with_error_message(not_found(other)),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = ALL_OPERATIONS;
            }
            group.with_group_id(id)
        });
        self.runtime.respond(
            cx,
            call,
            DescribeGroupsResponse::default().with_groups(groups),
            shards,
        );
    }

    pub(crate) fn describe_consumer_groups(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: ConsumerGroupDescribeRequest,
    ) {
        let (groups, shards) = self.visit_groups(cx, request.group_ids, |found, id| {
            let failed = |error: ErrorCode| {
                consumer::DescribedGroup::default().with_error_code(error.code())
            };
            let mut group = match found.map(|(groups, _)| groups.groups.get(id.as_str())) {
                _ if id.is_empty() => failed(ErrorCode::InvalidGroupId),
                Ok(Some(Group::Consumer(group))) => describe_consumer(cx, group),
                Ok(other) => {
                    failed(ErrorCode::GroupIdNotFound).with_error_message(not_found(other))
                }
                Err(error) => failed(error),
            };
            if request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = ALL_OPERATIONS;
            }
            group.with_group_id(id)
        });
        let response = ConsumerGroupDescribeResponse::default().with_groups(groups);
        self.runtime.respond(cx, call, response, shards);
    }

    pub(crate) fn delete_groups(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: DeleteGroupsRequest,
    ) {
        let (results, shards) = self.visit_groups(cx, request.groups_names, |found, id| {
            let deleted =
                found.and_then(|(groups, mut scope)| match groups.groups.get(id.as_str()) {
                    None => Err(ErrorCode::GroupIdNotFound),
                    Some(group) if !group.is_empty() => Err(ErrorCode::NonEmptyGroup),
                    Some(_) => {
                        groups.delete(&mut scope, &id);
                        Ok(())
                    }
                });
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(code(deleted.err()))
        });
        self.runtime.respond(
            cx,
            call,
            DeleteGroupsResponse::default().with_results(results),
            shards,
        );
    }
}
