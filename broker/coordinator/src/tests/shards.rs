//! Commits, loading and the loss of leadership.

use kafka_protocol::messages::{
    DeleteGroupsRequest, GroupId, InitProducerIdRequest, ListGroupsRequest,
};
use ottla_wire::{ErrorCode, LeaderEpoch};

use super::classic::Member;
use super::offsets::{commit, commit_error, committed, fetch};
use super::world::*;
use crate::names::text;

#[test]
fn a_reply_waits_for_its_records_and_so_does_a_read_of_them() {
    let mut world = World::new();
    world.hold(|holds| holds.commits = true);
    let (write, read) = (world.send(9, &commit(0, 7)), world.send(7, &fetch(0)));
    assert!(world.reply(&write).is_none() && world.reply(&read).is_none());
    world.release();
    assert_eq!(commit_error(&world.reply(&write).unwrap()), None);
    assert_eq!(
        world.reply(&read).unwrap().topics[0].partitions[0].committed_offset,
        7
    );
}

#[test]
fn commits_of_one_turn_share_a_batch() {
    let mut world = World::new();
    let sent = [0, 1, 2].map(|index| world.queue(COORDINATOR, 9, &commit(index, 7)));
    assert!(sent.iter().all(|sent| world.reply(sent).is_some()));
    assert_eq!(world.logs[&GROUPS].len(), 1);
}

#[test]
fn a_write_that_does_not_commit_in_time_gets_a_retriable_error() {
    let mut world = World::new();
    world.hold(|holds| holds.commits = true);
    let first = world.send(9, &commit(0, 7));
    world.pass(seconds(3));
    let second = world.send(9, &commit(0, 8));
    world.pass(seconds(2));
    let timed_out = Some(ErrorCode::CoordinatorNotAvailable);
    assert_eq!(commit_error(&world.reply(&first).unwrap()), timed_out);
    assert!(world.reply(&second).is_none());
    world.pass(seconds(3));
    assert_eq!(commit_error(&world.reply(&second).unwrap()), timed_out);
}

#[test]
fn a_deposed_coordinator_fails_everyone_who_waits_and_keeps_no_timer() {
    let mut world = World::new();
    Member::stable(&mut world);
    let joiner = Member::invited(&mut world).join(&mut world);
    world.hold(|holds| holds.commits = true);
    let write = world.send(9, &commit(0, 7).with_group_id(text("other").into()));
    world.nodes[0].resign(GROUPS);
    let deposed = Some(ErrorCode::NotCoordinator);
    assert_eq!(commit_error(&world.reply(&write).unwrap()), deposed);
    assert_eq!(error(world.reply(&joiner).unwrap().error_code), deposed);
    assert_eq!(error(world.call(7, &fetch(0)).error_code), deposed);
    assert_eq!(world.nodes[0].next_deadline(), None);
}

#[test]
fn records_that_were_not_appended_yet_are_dropped_with_the_leadership() {
    let mut world = World::new();
    let write = world.queue(COORDINATOR, 9, &commit(0, 7));
    world.on(COORDINATOR, |node, cx| node.finish_turn(cx));
    world.fail_over();
    assert_eq!(
        commit_error(&world.reply(&write).unwrap()),
        Some(ErrorCode::NotCoordinator)
    );
    assert!(world.logs[&GROUPS].is_empty());
    assert_eq!(committed(&mut world, 0), Ok(-1));
}

#[test]
fn a_loading_coordinator_never_says_that_there_is_no_offset() {
    let mut world = World::new();
    world.call(9, &commit(0, 7));
    world.nodes[0].elect(GROUPS, LeaderEpoch(9));
    let loading = Some(ErrorCode::CoordinatorLoadInProgress);
    assert_eq!(error(world.call(7, &fetch(0)).error_code), loading);
    assert_eq!(
        error(world.call(1, &fetch(0)).topics[0].partitions[0].error_code),
        loading
    );
    assert_eq!(
        error(world.call(5, &ListGroupsRequest::default()).error_code),
        loading
    );
}

#[test]
fn what_a_new_coordinator_has_loaded_is_served_only_once_it_is_committed() {
    let mut world = World::new();
    world.hold(|holds| holds.commits = true);
    world.send(9, &commit(0, 7));
    world.fail_over();
    let read = world.send(7, &fetch(0));
    assert!(world.reply(&read).is_none());
    world.release();
    assert!(world.reply(&read).is_some());
}

#[test]
fn producer_ids_are_unique_and_the_next_block_is_fetched_ahead() {
    let mut world = World::new();
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let take = |world: &mut World, ids: std::ops::Range<i64>| {
        ids.for_each(|id| assert_eq!(world.call(5, &request).producer_id.0, id));
    };
    take(&mut world, 0..950);
    world.hold(|holds| holds.producer_ids = true);
    take(&mut world, 950..2000);
    let starved = world.send(5, &request);
    world.pass(seconds(4));
    let reply = world.reply(&starved).unwrap();
    assert_eq!(
        error(reply.error_code),
        Some(ErrorCode::CoordinatorLoadInProgress)
    );
    assert_eq!((reply.producer_id.0, reply.producer_epoch), (-1, -1));
    let waiting = world.send(5, &request);
    world.release();
    assert_eq!(world.reply(&waiting).unwrap().producer_id.0, 2000);
}

#[test]
fn a_full_coordinator_refuses_what_is_new_serves_what_is_there_and_recovers() {
    let mut world = World::new();
    world.settings.coordinator_max_bytes = 1 << 20;
    let mut member = Member::stable(&mut world);
    member.commit(&mut world, 1);
    let names: Vec<GroupId> = (0..400)
        .map(|name| text(&name.to_string()).into())
        .collect();
    let store = |world: &mut World, name: &GroupId| {
        commit_error(&world.call(9, &commit(0, 1).with_group_id(name.clone())))
    };
    let stored = names
        .iter()
        .take_while(|name| store(&mut world, name).is_none())
        .count();
    assert!((200..300).contains(&stored), "{stored} groups fitted");
    world.fail_over();
    assert_eq!(
        store(&mut world, &names[stored]),
        Some(ErrorCode::PolicyViolation)
    );
    let start = InitProducerIdRequest::default()
        .with_transactional_id(Some(text("new").into()))
        .with_transaction_timeout_ms(1000);
    assert_eq!(
        error(world.call(5, &start).error_code),
        Some(ErrorCode::PolicyViolation)
    );

    member.commit(&mut world, 2);
    let newcomer = Member::invited(&mut world).join(&mut world);
    member.rejoin(&mut world);
    assert_eq!(error(world.reply(&newcomer).unwrap().error_code), None);

    world.call(
        2,
        &DeleteGroupsRequest::default().with_groups_names(names[..10].to_vec()),
    );
    assert_eq!(store(&mut world, &names[stored]), None);
}
