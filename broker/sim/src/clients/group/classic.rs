//! The classic protocol, with eager rebalances: a member gives up everything before it joins.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, GroupId, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::Encodable;
use ottla_wire::{ErrorCode, api};

use super::{Member, NAME, REBALANCE_TIMEOUT_MS, expect_outdated};
use crate::clients::topic_name;
use crate::scenario::Topic;
use crate::world::World;

const SESSION_TIMEOUT_MS: i32 = 2500;

pub(super) async fn step(member: &mut Member<'_>) {
    let outcome = match member.epoch {
        Some(generation) => heartbeat(member, generation).await,
        None => {
            // JoinGroup is answered only when the others have joined too.
            let patient = Duration::from_millis(2 * REBALANCE_TIMEOUT_MS as u64);
            let usual = std::mem::replace(&mut member.client.connections.timeout, patient);
            let outcome = join(member).await;
            member.client.connections.timeout = usual;
            outcome
        }
    };
    if let Some(Err(error)) = outcome {
        expect_outdated(error);
        match error {
            ErrorCode::UnknownMemberId => member.start_over(),
            _ => member.give_up_partitions(),
        }
    }
}

async fn heartbeat(member: &mut Member<'_>, generation: i32) -> Option<Result<(), ErrorCode>> {
    let request = HeartbeatRequest::default()
        .with_group_id(GroupId(NAME))
        .with_member_id(member.id.clone())
        .with_generation_id(generation);
    let answer = member
        .client
        .ask(&member.coordinator, (&request, 4), |it| it.error_code)
        .await?;
    Some(answer.map(drop))
}

async fn join(member: &mut Member<'_>) -> Option<Result<(), ErrorCode>> {
    let topics = vec![topic_name(Topic::Events).0];
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(versioned(
            &ConsumerProtocolSubscription::default().with_topics(topics),
        ));
    let request = JoinGroupRequest::default()
        .with_group_id(GroupId(NAME))
        .with_member_id(member.id.clone())
        .with_session_timeout_ms(SESSION_TIMEOUT_MS)
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let version = member.client.world.dice.pick(&[2, 9]);
    let needs_id = ErrorCode::MemberIdRequired.code();
    let code = |it: &JoinGroupResponse| {
        if it.error_code == needs_id {
            0
        } else {
            it.error_code
        }
    };
    let joined = match member
        .client
        .ask(&member.coordinator, (&request, version), code)
        .await?
    {
        Ok(joined) => joined,
        Err(error) => return Some(Err(error)),
    };
    member.id = joined.member_id.clone();
    if joined.error_code == needs_id {
        return None;
    }
    let request = SyncGroupRequest::default()
        .with_group_id(GroupId(NAME))
        .with_member_id(member.id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(deal(member.client.world, &joined));
    let answer = member
        .client
        .ask(&member.coordinator, (&request, 4), |it| it.error_code)
        .await?;
    Some(answer.map(|synced| member.assign(joined.generation_id, partitions(synced.assignment))))
}

/// The leader's assignment, which differs each time. Others are told of no members.
fn deal(world: &World, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
    let hands = world.dice.shuffled(&joined.members).into_iter().zip(0..);
    let hand = hands.map(|(member, first)| {
        let partitions = (first..world.scenario.partitions).step_by(joined.members.len());
        let topic = TopicPartition::default().with_topic(topic_name(Topic::Events));
        let topics = vec![topic.with_partitions(partitions.collect())];
        let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics);
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(versioned(&assignment))
    });
    hand.collect()
}

fn versioned(message: &impl Encodable) -> Bytes {
    let body = api::encode(message, 0).expect("version 0 has these fields");
    [&[0, 0], &body[..]].concat().into()
}

fn partitions(mut assignment: Bytes) -> Vec<i32> {
    let version = assignment
        .try_get_i16()
        .expect("a member that has synced has an assignment");
    let assignment = api::decode::<ConsumerProtocolAssignment>(assignment, version);
    let topics = assignment
        .expect("the assignment is well formed")
        .assigned_partitions;
    topics
        .into_iter()
        .flat_map(|topic| topic.partitions)
        .collect()
}

pub(super) async fn leave(member: &mut Member<'_>) {
    let request = LeaveGroupRequest::default()
        .with_group_id(GroupId(NAME))
        .with_member_id(member.id.clone());
    member.start_over();
    member
        .client
        .ask(&member.coordinator, (&request, 2), |it| it.error_code)
        .await;
}
