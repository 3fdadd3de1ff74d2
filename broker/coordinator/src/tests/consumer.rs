//! The `consumer` protocol.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest};
use ottla_metadata::Record;
use ottla_wire::{ErrorCode, PartitionId, TopicId};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::classic::Member;
use super::offsets::{commit, commit_error, group};
use super::world::*;
use crate::names::text;
use crate::partitions;

/// A client that gives up at once what it is told to, and says so in its next heartbeat.
#[derive(Clone)]
pub struct Consumer {
    request: ConsumerGroupHeartbeatRequest,
    owned: BTreeSet<PartitionId>,
}

impl Consumer {
    pub fn new(id: &str) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![text(TOPIC).into()]));
        Self {
            request,
            owned: BTreeSet::new(),
        }
    }

    pub fn beat(&mut self, world: &mut World) -> Option<ErrorCode> {
        let owned = partitions::pack(&self.owned).into_iter().map(|topic| {
            TopicPartitions::default()
                .with_topic_id(topic.topic().0)
                .with_partitions(topic.indexes)
        });
        self.request.topic_partitions = Some(owned.collect());
        let reply = world.call(1, &self.request);
        self.request.member_epoch = reply.member_epoch;
        let assigned = reply
            .assignment
            .iter()
            .flat_map(|all| &all.topic_partitions);
        self.owned = assigned
            .flat_map(|topic| partitions::of_topic(TopicId(topic.topic_id), &topic.partitions))
            .collect();
        error(reply.error_code)
    }

    fn commit(&self, world: &mut World, partition: i32) -> Option<ErrorCode> {
        let request = commit(partition, 1)
            .with_member_id(self.request.member_id.clone())
            .with_generation_id_or_member_epoch(self.request.member_epoch);
        commit_error(&world.call(9, &request))
    }

    fn indexes(&self) -> Vec<i32> {
        self.owned.iter().map(|partition| partition.index).collect()
    }
}

fn describe(world: &mut World) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()]);
    world.call(1, &request).groups.remove(0)
}

fn settle<'a>(world: &mut World, members: impl IntoIterator<Item = &'a mut Consumer>) {
    let mut members: Vec<_> = members.into_iter().collect();
    for _ in 0..4 {
        for member in &mut members {
            member.beat(world);
        }
    }
}

#[test]
fn a_partition_changes_hands_only_after_its_owner_confirms_even_across_coordinators() {
    let mut world = World::new();
    let [mut first, mut second] = ["a", "b"].map(Consumer::new);
    first.beat(&mut world);
    second.beat(&mut world);
    first.beat(&mut world);
    assert_eq!(first.indexes(), [0, 1]);
    world.compact();
    world.fail_over();
    second.beat(&mut world);
    assert!(second.owned.is_empty());
    first.beat(&mut world);
    second.beat(&mut world);
    assert_eq!(second.indexes(), [2, 3]);
}

#[test]
fn a_fenced_member_can_always_join_again() {
    for instance in [None, Some(text("static"))] {
        let mut world = World::new();
        let mut member = Consumer::new("a");
        member.request.instance_id = instance;
        member.beat(&mut world);
        member.request.member_epoch += 1;
        assert_eq!(member.beat(&mut world), Some(ErrorCode::FencedMemberEpoch));
        assert_eq!(member.beat(&mut world), None);
        assert_eq!(member.indexes(), [0, 1, 2, 3]);
    }
}

#[test]
fn a_commit_that_crosses_an_epoch_bump_is_good_for_partitions_held_all_along() {
    let mut world = World::new();
    let [mut first, mut second] = ["a", "b"].map(Consumer::new);
    first.beat(&mut world);
    let stale = first.clone();
    settle(&mut world, [&mut second, &mut first]);
    world.fail_over();
    assert_eq!(stale.commit(&mut world, 0), None);
    assert_eq!(
        stale.commit(&mut world, 3),
        Some(ErrorCode::StaleMemberEpoch)
    );
    second.request.member_epoch = -1;
    second.beat(&mut world);
    first.beat(&mut world);
    assert_eq!(first.commit(&mut world, 3), None);
    assert_eq!(
        stale.commit(&mut world, 3),
        Some(ErrorCode::StaleMemberEpoch)
    );
}

#[test]
fn a_member_that_clings_to_a_partition_is_removed_after_its_rebalance_timeout() {
    let mut world = World::new();
    let [mut clinging, mut second] = ["a", "b"].map(Consumer::new);
    clinging.beat(&mut world);
    for _ in 0..6 {
        second.beat(&mut world);
        assert_eq!(
            (clinging.clone().beat(&mut world), second.indexes()),
            (None, vec![])
        );
        world.pass(seconds(10));
    }
    assert_eq!(clinging.beat(&mut world), Some(ErrorCode::UnknownMemberId));
    second.beat(&mut world);
    assert_eq!(second.indexes(), [0, 1, 2, 3]);
}

#[test]
fn a_static_members_partitions_wait_for_it_until_its_session_ends() {
    let mut world = World::new();
    let [mut away, mut other] = ["a", "b"].map(Consumer::new);
    away.request.instance_id = Some(text("static"));
    settle(&mut world, [&mut away, &mut other]);
    away.request.member_epoch = -2;
    away.beat(&mut world);
    for count in [2, 4] {
        world.pass(seconds(30));
        other.beat(&mut world);
        assert_eq!(other.owned.len(), count);
    }
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut world = World::new();
    let mut member = Consumer::new("a");
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex = Some(text("ord.rs|refund"));
    let changes = [
        (new_topic(8, "refunds", 1, LEADER), 4),
        (new_topic(9, "refund", 2, LEADER), 6),
        (Record::Partition(partition(4), led_by(LEADER, 0)), 7),
        (Record::DeleteTopic(TOPIC_ID), 2),
    ];
    for (change, count) in changes {
        world.apply(change);
        member.beat(&mut world);
        assert_eq!(member.owned.len(), count);
    }
}

#[test]
fn a_groups_own_session_timeout_outranks_the_brokers() {
    let mut world = World::new();
    let overrides = [("consumer.session.timeout.ms".to_owned(), "50000".to_owned())];
    world.apply(Record::GroupSettings(group().to_string(), overrides.into()));
    Consumer::new("a").beat(&mut world);
    for (wait, state) in [(49, "Stable"), (1, "Empty")] {
        world.pass(seconds(wait));
        assert_eq!(describe(&mut world).group_state.as_str(), state);
    }
}

#[test]
fn a_downgraded_group_still_rebalances_under_a_new_coordinator() {
    let mut world = World::new();
    let mut classic = Member::invited(&mut world);
    classic.rejoin(&mut world);
    classic.sync(&mut world, b"");
    Consumer::new("a").beat(&mut world);
    assert_eq!(
        classic.heartbeat(&mut world),
        Some(ErrorCode::RebalanceInProgress)
    );
    classic.rejoin(&mut world);
    classic.sync(&mut world, b"");
    classic.stay(&mut world, seconds(50));
    world.compact();
    world.fail_over();
    assert_eq!(
        error(describe(&mut world).error_code),
        Some(ErrorCode::GroupIdNotFound)
    );
    assert_eq!(classic.rejoin(&mut world).members.len(), 1);
    assert_eq!(classic.generation, 3);
}

#[test]
fn a_running_classic_group_is_not_upgraded_against_the_policy() {
    let mut world = World::new();
    world.settings.consumer_migration_policy = "disabled".to_owned();
    Member::invited(&mut world).rejoin(&mut world);
    assert_eq!(
        Consumer::new("a").beat(&mut world),
        Some(ErrorCode::GroupIdNotFound)
    );
}

#[test]
fn the_uniform_assignor_is_even_and_moves_only_what_a_newcomer_gets() {
    let mut world = World::new();
    world.apply(new_topic(9, "wide", 57, LEADER));
    let mut members: Vec<Consumer> = Vec::new();
    for count in 1..=12 {
        let before = members.clone();
        members.push(Consumer::new(&count.to_string()));
        members[count - 1].request.subscribed_topic_regex = Some(text("wide"));
        settle(&mut world, members.iter_mut().rev());
        assert!(
            before
                .iter()
                .zip(&members)
                .all(|(was, is)| is.owned.is_subset(&was.owned))
        );
        assert!(
            members
                .iter()
                .all(|one| (61 / count..=61 / count + 1).contains(&one.owned.len()))
        );
    }
}

fn random_consumer(rng: &mut SmallRng, id: usize) -> Consumer {
    let mut member = Consumer::new(&id.to_string());
    let topics = [TOPIC, "second", "third"]
        .into_iter()
        .filter(|_| rng.random_bool(0.7));
    member.request.subscribed_topic_names = Some(topics.map(|name| text(name).into()).collect());
    member.request.server_assignor = [None, None, Some(text("range"))]
        .choose(rng)
        .unwrap()
        .clone();
    member
}

#[test]
fn random_churn_never_gives_a_partition_two_owners_and_always_settles() {
    for seed in 0..20 {
        let (mut rng, mut world) = (SmallRng::seed_from_u64(seed), World::new());
        world.apply(new_topic(8, "second", 7, LEADER));
        world.apply(new_topic(9, "third", 1, LEADER));
        let mut members: BTreeMap<usize, Consumer> = BTreeMap::new();
        for _ in 0..120 {
            let id = rng.random_range(0..6);
            let member = members
                .entry(id)
                .or_insert_with(|| random_consumer(&mut rng, id));
            match rng.random_range(0..20) {
                0 => member.request.member_epoch = -1,
                1 => *member = random_consumer(&mut rng, id),
                // The reply is lost.
                2 | 3 => _ = member.clone().beat(&mut world),
                _ => {}
            }
            member.beat(&mut world);
            members.retain(|_, member| member.request.member_epoch >= 0);
            let mut owned = BTreeSet::new();
            assert!(
                members
                    .values()
                    .flat_map(|one| &one.owned)
                    .all(|p| owned.insert(p)),
                "{seed}"
            );
            if rng.random_bool(0.05) {
                let before = describe(&mut world);
                world.compact();
                world.fail_over();
                assert_eq!(describe(&mut world), before, "seed {seed}");
            }
        }
        settle(&mut world, members.values_mut());
        assert_eq!(
            describe(&mut world).group_state.as_str(),
            "Stable",
            "seed {seed}"
        );
        let names = members
            .values()
            .flat_map(|one| one.request.subscribed_topic_names.iter().flatten());
        let topics = names.map(|name| world.image.topic_named(name).unwrap());
        let wanted: BTreeSet<_> = topics
            .flat_map(|topic| topic.iter().map(|(id, _)| id))
            .collect();
        assert_eq!(
            wanted,
            members.into_values().flat_map(|one| one.owned).collect(),
            "seed {seed}"
        );
    }
}
