//! Committed offsets and their expiry.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    DeleteGroupsRequest, GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetCommitResponse,
    OffsetFetchRequest,
};
use ottla_metadata::Record;
use ottla_wire::ErrorCode;

use super::classic::Member;
use super::world::*;
use crate::names::text;

pub fn group() -> GroupId {
    text("billing").into()
}

/// A commit by a tool, which is no member.
pub fn commit(partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC).into());
    let topics = vec![topic.with_partitions(vec![partition])];
    OffsetCommitRequest::default()
        .with_group_id(group())
        .with_topics(topics)
}

pub fn commit_error(reply: &OffsetCommitResponse) -> Option<ErrorCode> {
    error(reply.topics[0].partitions[0].error_code)
}

pub fn fetch(partition: i32) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC).into());
    let topics = vec![topic.with_partition_indexes(vec![partition])];
    OffsetFetchRequest::default()
        .with_group_id(group())
        .with_topics(Some(topics))
}

/// The stable offset of a partition.
pub fn committed(world: &mut World, partition: i32) -> Result<i64, ErrorCode> {
    let reply = world.call(7, &fetch(partition).with_require_stable(true));
    let found = &reply.topics[0].partitions[0];
    error(found.error_code).map_or(Ok(found.committed_offset), Err)
}

fn group_count(world: &mut World) -> usize {
    world.call(5, &ListGroupsRequest::default()).groups.len()
}

/// Offsets are kept for ten minutes, and looked at every minute.
fn forgetful() -> World {
    let mut world = World::new();
    world.settings.offsets_retention = seconds(600);
    world.settings.offsets_retention_check_interval = seconds(60);
    world
}

#[test]
fn offsets_and_their_leader_epochs_survive_compaction_and_a_new_coordinator() {
    let mut world = World::new();
    world.call(9, &commit(0, 5));
    let mut request = commit(0, 3);
    request.topics[0].partitions[0].committed_leader_epoch = 4;
    world.call(9, &request);
    world.compact();
    world.fail_over();
    let found = &world.call(7, &fetch(0)).topics[0].partitions[0];
    assert_eq!(
        (found.committed_offset, found.committed_leader_epoch),
        (3, 4)
    );
    assert_eq!(group_count(&mut world), 1);
}

#[test]
fn a_deleted_group_stays_deleted() {
    let mut world = World::new();
    let member = Member::stable(&mut world);
    member.commit(&mut world, 5);
    member.leave(&mut world);
    world.call(
        2,
        &DeleteGroupsRequest::default().with_groups_names(vec![group()]),
    );
    world.fail_over();
    assert_eq!(
        (group_count(&mut world), committed(&mut world, 0)),
        (0, Ok(-1))
    );
}

#[test]
fn a_topic_made_anew_has_no_offsets_even_if_no_coordinator_saw_the_old_one_go() {
    for is_watched in [true, false] {
        let mut world = World::new();
        world.call(9, &commit(0, 5));
        if !is_watched {
            world.nodes[0].resign(GROUPS);
        }
        world.apply(Record::DeleteTopic(TOPIC_ID));
        world.apply(new_topic(9, TOPIC, 1, LEADER));
        world.fail_over();
        assert_eq!(committed(&mut world, 0), Ok(-1));
        assert_eq!(world.nodes[0].committed_offsets().count(), 0);
    }
}

#[test]
fn a_tools_offsets_expire_one_by_one_and_then_their_group() {
    let mut world = forgetful();
    world.call(9, &commit(0, 5));
    world.pass(seconds(300));
    world.call(9, &commit(1, 6));
    world.pass(seconds(300));
    assert_eq!(
        [0, 1].map(|index| committed(&mut world, index)),
        [Ok(-1), Ok(6)]
    );
    world.pass(seconds(300));
    world.fail_over();
    assert_eq!(group_count(&mut world), 0);
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let mut world = forgetful();
    world.call(4, &commit(0, 5).with_retention_time_ms(30_000));
    world.pass(seconds(60));
    assert_eq!(committed(&mut world, 0), Ok(-1));
}

#[test]
fn offsets_of_a_subscribed_topic_age_only_from_when_the_group_empties() {
    let mut world = forgetful();
    let member = Member::stable(&mut world);
    member.commit(&mut world, 5);
    member.stay(&mut world, seconds(1200));
    member.leave(&mut world);
    world.fail_over();
    world.pass(seconds(540));
    assert_eq!(committed(&mut world, 0), Ok(5));
    world.pass(seconds(120));
    assert_eq!(committed(&mut world, 0), Ok(-1));
}

#[test]
fn offsets_of_an_unsubscribed_topic_expire_but_never_during_a_rebalance() {
    let mut world = forgetful();
    let mut member = Member::stable(&mut world);
    member.commit(&mut world, 5);
    member.request.rebalance_timeout_ms = 3_600_000;
    member.subscribe("other");
    member.rejoin(&mut world);
    member.stay(&mut world, seconds(1200));
    assert_eq!(committed(&mut world, 0), Ok(5));
    member.sync(&mut world, &[]);
    member.stay(&mut world, seconds(60));
    assert_eq!(committed(&mut world, 0), Ok(-1));
}

#[test]
fn a_commit_that_would_write_too_much_is_refused_whole() {
    let mut world = World::new();
    let mut request = commit(0, 5).with_group_id(text(&"g".repeat(30_000)).into());
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); 300];
    assert_eq!(
        commit_error(&world.call(9, &request)),
        Some(ErrorCode::InvalidCommitOffsetSize)
    );
    let too_long = commit(0, 5).with_group_id(text(&"g".repeat(70_000)).into());
    assert_eq!(
        commit_error(&world.call(9, &too_long)),
        Some(ErrorCode::InvalidGroupId)
    );
    assert!(world.logs[&GROUPS].is_empty());
}
