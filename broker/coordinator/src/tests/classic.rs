//! The classic protocol, where time and failures come in. The differential test has the rest.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, SyncGroupRequest,
};
use ottla_wire::{ErrorCode, api};

use super::offsets::{commit, commit_error, group};
use super::world::*;
use crate::names::text;

/// A consumer with a session of 30 seconds and a rebalance timeout of 60.
#[derive(Clone)]
pub struct Member {
    pub request: JoinGroupRequest,
    pub generation: i32,
}

impl Member {
    pub fn new() -> Self {
        let request = JoinGroupRequest::default()
            .with_group_id(group())
            .with_session_timeout_ms(30_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type("consumer".into());
        let mut member = Self {
            request,
            generation: -1,
        };
        member.subscribe(TOPIC);
        member
    }

    fn of_instance(id: &str) -> Self {
        let mut member = Self::new();
        member.request.group_instance_id = Some(text(id));
        member
    }

    pub fn subscribe(&mut self, topic: &str) {
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]);
        let metadata = [&[0, 0], &api::encode(&subscription, 0).unwrap()[..]].concat();
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
        self.request.protocols = vec![protocol.with_metadata(metadata.into())];
    }

    pub fn invited(world: &mut World) -> Self {
        let mut member = Self::new();
        assert_eq!(
            error(member.rejoin(world).error_code),
            Some(ErrorCode::MemberIdRequired)
        );
        member
    }

    /// The only member of a stable group.
    pub fn stable(world: &mut World) -> Self {
        let mut member = Self::invited(world);
        member.rejoin(world);
        member.sync(world, b"all");
        member
    }

    pub fn join(&self, world: &mut World) -> Sent<JoinGroupRequest> {
        world.send(9, &self.request)
    }

    #[track_caller]
    fn joined(&mut self, world: &mut World, sent: &Sent<JoinGroupRequest>) -> JoinGroupResponse {
        let reply = world.reply(sent).expect("the join has ended");
        (self.request.member_id, self.generation) = (reply.member_id.clone(), reply.generation_id);
        reply
    }

    /// A join that does not have to wait.
    #[track_caller]
    pub fn rejoin(&mut self, world: &mut World) -> JoinGroupResponse {
        let sent = self.join(world);
        self.joined(world, &sent)
    }

    fn sync_request(&self, own_share: &[u8]) -> SyncGroupRequest {
        let share = SyncGroupRequestAssignment::default()
            .with_member_id(self.request.member_id.clone())
            .with_assignment(Bytes::copy_from_slice(own_share));
        SyncGroupRequest::default()
            .with_group_id(group())
            .with_member_id(self.request.member_id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some("range".into()))
            .with_assignments(vec![share])
    }

    #[track_caller]
    pub fn sync(&self, world: &mut World, own_share: &[u8]) -> Bytes {
        let reply = world.call(5, &self.sync_request(own_share));
        assert_eq!(error(reply.error_code), None);
        reply.assignment
    }

    pub fn heartbeat(&self, world: &mut World) -> Option<ErrorCode> {
        let request = HeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(self.request.member_id.clone())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation);
        error(world.call(4, &request).error_code)
    }

    /// Lets time pass, with a heartbeat every ten seconds.
    pub fn stay(&self, world: &mut World, time: Duration) {
        for _ in 0..time.as_secs() / 10 {
            self.heartbeat(world);
            world.pass(seconds(10));
        }
    }

    pub fn commit(&self, world: &mut World, offset: i64) {
        let request = commit(0, offset)
            .with_member_id(self.request.member_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        assert_eq!(commit_error(&world.call(9, &request)), None);
    }

    pub fn leave(&self, world: &mut World) {
        let request = LeaveGroupRequest::default().with_group_id(group());
        world.call(2, &request.with_member_id(self.request.member_id.clone()));
    }
}

#[test]
fn a_hundred_members_rebalance_with_one_write_and_no_waiting() {
    let mut world = World::new();
    let mut leader = Member::stable(&mut world);
    let mut others: Vec<_> = (1..100).map(|_| Member::invited(&mut world)).collect();
    let joins: Vec<_> = others
        .iter()
        .map(|member| member.join(&mut world))
        .collect();
    let writes = world.logs[&GROUPS].len();
    assert_eq!(leader.rejoin(&mut world).members.len(), 100);
    leader.sync(&mut world, b"all");
    for (member, join) in others.iter_mut().zip(&joins) {
        assert_eq!(member.joined(&mut world, join).generation_id, 2);
        assert_eq!(member.sync(&mut world, b""), "");
    }
    assert_eq!(world.logs[&GROUPS].len(), writes + 1);
}

#[test]
fn the_first_rebalance_waits_until_no_new_member_has_come_for_the_delay() {
    let mut world = World::new();
    world.settings.group_initial_rebalance_delay = seconds(3);
    let first = Member::invited(&mut world).join(&mut world);
    world.pass(seconds(2));
    Member::invited(&mut world).join(&mut world);
    world.pass(seconds(2));
    assert!(world.reply(&first).is_none());
    world.pass(seconds(1));
    assert_eq!(world.reply(&first).unwrap().members.len(), 2);
}

#[test]
fn a_stream_of_new_members_delays_the_first_rebalance_only_up_to_its_timeout() {
    let mut world = World::new();
    world.settings.group_initial_rebalance_delay = seconds(3);
    let joins: Vec<_> = (0..30)
        .map(|_| {
            (
                Member::invited(&mut world).join(&mut world),
                world.pass(seconds(2)),
            )
        })
        .collect();
    assert_eq!(world.reply(&joins[0].0).unwrap().members.len(), 30);
}

#[test]
fn a_group_carries_on_under_a_new_coordinator_until_a_member_goes_silent() {
    let mut world = World::new();
    let member = Member::stable(&mut world);
    world.pass(seconds(29));
    world.compact();
    world.fail_over();
    world.pass(seconds(29));
    assert_eq!(member.heartbeat(&mut world), None);
    assert_eq!(member.sync(&mut world, b""), "all");
    world.pass(seconds(30));
    assert_eq!(
        member.heartbeat(&mut world),
        Some(ErrorCode::UnknownMemberId)
    );
}

#[test]
fn no_member_gets_an_assignment_that_is_not_committed() {
    let mut world = World::new();
    let mut member = Member::invited(&mut world);
    member.rejoin(&mut world);
    world.hold(|holds| holds.commits = true);
    let syncs = [(); 2].map(|()| world.send(5, &member.sync_request(b"all")));
    assert!(syncs.iter().all(|sync| world.reply(sync).is_none()));
    world.release();
    assert!(
        syncs
            .iter()
            .all(|sync| world.reply(sync).unwrap().assignment == "all")
    );
}

#[test]
fn a_member_that_waits_for_a_slow_one_outlives_its_session() {
    let mut world = World::new();
    let slow = Member::stable(&mut world);
    let mut waiting = Member::invited(&mut world);
    let join = waiting.join(&mut world);
    slow.stay(&mut world, seconds(60));
    assert_eq!(waiting.joined(&mut world, &join).members.len(), 1);
    assert_eq!(slow.heartbeat(&mut world), Some(ErrorCode::UnknownMemberId));
    assert_eq!(waiting.heartbeat(&mut world), None);
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_up_for_one_session() {
    let mut world = World::new();
    let member = Member::stable(&mut world);
    Member::invited(&mut world);
    let join = member.join(&mut world);
    assert!(world.reply(&join).is_none());
    world.pass(seconds(30));
    assert_eq!(world.reply(&join).unwrap().generation_id, 2);
}

#[test]
fn a_leader_that_never_assigns_is_removed_and_the_others_join_again() {
    let mut world = World::new();
    let mut leader = Member::stable(&mut world);
    let mut follower = Member::invited(&mut world);
    let join = follower.join(&mut world);
    leader.rejoin(&mut world);
    follower.joined(&mut world, &join);
    let sync = world.send(5, &follower.sync_request(b""));
    leader.stay(&mut world, seconds(60));
    assert_eq!(
        error(world.reply(&sync).unwrap().error_code),
        Some(ErrorCode::RebalanceInProgress)
    );
    assert_eq!(follower.rejoin(&mut world).members.len(), 1);
}

#[test]
fn a_join_that_is_sent_again_ends_the_first_one() {
    let mut world = World::new();
    Member::stable(&mut world);
    let member = Member::invited(&mut world);
    let (first, second) = (member.join(&mut world), member.join(&mut world));
    assert_eq!(
        error(world.reply(&first).unwrap().error_code),
        Some(ErrorCode::RebalanceInProgress)
    );
    assert!(world.reply(&second).is_none());
}

#[test]
fn a_static_members_old_process_stays_fenced_under_a_new_coordinator() {
    let mut world = World::new();
    let [mut old, mut new] = ["a", "a"].map(Member::of_instance);
    old.rejoin(&mut world);
    old.sync(&mut world, b"all");
    assert!(new.rejoin(&mut world).skip_assignment);
    world.fail_over();
    assert_eq!(old.heartbeat(&mut world), Some(ErrorCode::FencedInstanceId));
    assert_eq!(
        (new.generation, new.sync(&mut world, b"")),
        (1, "all".into())
    );
}

#[test]
fn a_group_refuses_members_past_its_limits() {
    let mut world = World::new();
    let mut huge = Member::new();
    huge.request.protocols[0].metadata = vec![0; 17 << 20].into();
    let full = Some(ErrorCode::GroupMaxSizeReached);
    assert_eq!(error(huge.rejoin(&mut world).error_code), full);
    world.settings.group_max_size = 1;
    let mut only = Member::stable(&mut world);
    assert_eq!(error(Member::new().rejoin(&mut world).error_code), full);
    assert_eq!(error(only.rejoin(&mut world).error_code), None);
}
