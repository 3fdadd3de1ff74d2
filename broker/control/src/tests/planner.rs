//! Properties of placement and of the planner, over seeded clusters.

use std::collections::BTreeSet;

use ottla_metadata::ops::Move;
use ottla_metadata::placement::Placer;
use ottla_metadata::{Image, Overrides, Record, Topic, election};
use ottla_wire::{NodeId, TopicId};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::cluster::config;
use crate::message::Message;
use crate::planner::{Planner, Sizes};
use crate::session::Session;

/// Adds brokers, dealt in turn over `racks` racks, or without racks if that is zero.
fn add_brokers(image: &mut Image, count: usize, racks: usize) {
    for index in (image.brokers().count()..).take(count) {
        let config = config(index as i32, 1);
        let Message::Register(mut it) = Session::default().report(&config, image, 0, None) else {
            unreachable!("a new session registers");
        };
        it.broker.fenced = false;
        it.broker.rack = index.checked_rem(racks).map(|rack| rack.to_string());
        image.apply(&Record::Broker(Box::new(it.broker)));
    }
}

/// A cluster with topics of the given partition counts and, where they fit, replication factors.
fn cluster(brokers: usize, racks: usize, topics: &[(usize, usize)]) -> Image {
    let mut image = Image::default();
    add_brokers(&mut image, brokers, racks);
    for (index, (count, factor)) in topics.iter().enumerate() {
        let partitions = Placer::new(&image).place(&[], *count, brokers.min(*factor));
        image.apply(&Record::CreateTopic(Topic {
            id: TopicId(Uuid::from_u128(index as u128)),
            name: format!("t{index}").into(),
            settings: Overrides::new(),
            partitions: partitions.unwrap(),
        }));
    }
    image
}

/// Rebalances, carries the plan out, and gives the number of replicas that were copied.
fn rebalance(image: &mut Image, sizes: &Sizes, empty: &[NodeId]) -> usize {
    let mut planner = Planner::new(image, sizes, empty);
    assert!(planner.evacuate().is_none());
    planner.balance();
    let mut copies = 0;
    for Move {
        partition,
        from,
        to,
        ..
    } in planner.moves()
    {
        assert_eq!(from.len(), to.len());
        copies += to.iter().filter(|node| !from.contains(node)).count();
        image.apply(&Record::Partition(
            partition,
            election::create(image, to).unwrap(),
        ));
    }
    copies
}

/// The difference between the most and the least that any broker has.
fn skew(image: &Image, measure: impl Fn(NodeId) -> usize) -> usize {
    let all: Vec<usize> = image.brokers().map(|it| measure(it.id)).collect();
    all.iter().max().unwrap() - all.iter().min().unwrap()
}

/// Each topic's replicas are within one, and all replicas and all leaders within what is given.
fn assert_balanced(image: &Image, replicas: usize, leaders: usize) {
    assert!(
        skew(image, |node| image.load(node).replicas) <= replicas,
        "replicas"
    );
    assert!(
        skew(image, |node| image.load(node).leaders) <= leaders,
        "leaders"
    );
    for topic in image.topics() {
        let partitions = || topic.partitions.iter();
        let held = |node| {
            partitions()
                .filter(|it| it.replicas.contains(&node))
                .count()
        };
        let led = |node| partitions().filter(|it| it.replicas[0] == node).count();
        assert!(skew(image, held) <= 1, "replicas of {}", topic.name);
        assert!(skew(image, led) <= leaders, "leaders of {}", topic.name);
    }
}

fn assert_spread_over_racks(image: &Image) {
    let rack = |node: &NodeId| image.broker(*node).unwrap().rack.clone();
    let all: BTreeSet<_> = image.brokers().map(|it| it.rack.clone()).collect();
    for (_, _, partition) in image.partitions() {
        let used: BTreeSet<_> = partition.replicas.iter().map(rack).collect();
        assert_eq!(used.len(), all.len().min(partition.replicas.len()));
    }
}

fn topics() -> impl Strategy<Value = Vec<(usize, usize)>> {
    vec((1..25usize, 1..=3usize), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn placement_evens_out_each_topic_and_the_total(brokers in 1..9usize, topics in topics()) {
        // A leader is a replica, and the broker whose turn it is may have a spare one already.
        assert_balanced(&cluster(brokers, 0, &topics), 2, 1);
    }

    #[test]
    fn placement_spreads_over_racks_however_uneven_they_are(
        brokers in 1..9usize,
        racks in 1..5usize,
        topics in topics(),
    ) {
        assert_spread_over_racks(&cluster(brokers, racks, &topics));
    }

    #[test]
    fn new_brokers_get_their_share_and_little_else_moves(
        brokers in 1..6usize,
        added in 1..4usize,
        topics in topics(),
    ) {
        let mut image = cluster(brokers, 0, &topics);
        add_brokers(&mut image, added, 0);
        let copies = rebalance(&mut image, &Sizes::new(), &[]);
        assert_balanced(&image, 1, 2);
        let new = image.brokers().skip(brokers);
        let needed: usize = new.map(|it| image.load(it.id).replicas).sum();
        prop_assert!(copies <= needed + topics.len(), "{copies} copies for {needed}");
        let balanced = image.clone();
        rebalance(&mut image, &Sizes::new(), &[]);
        prop_assert_eq!(image, balanced);
    }

    #[test]
    fn a_rebalance_spreads_over_racks_that_came_later(racks in 2..5usize, topics in topics()) {
        let mut image = cluster(3, 1, &topics);
        add_brokers(&mut image, 4, racks);
        rebalance(&mut image, &Sizes::new(), &[]);
        assert_spread_over_racks(&image);
    }

    #[test]
    fn an_emptied_broker_keeps_nothing(
        brokers in 4..9usize,
        racks in 0..4usize,
        topics in topics(),
    ) {
        let mut image = cluster(brokers, racks, &topics);
        rebalance(&mut image, &Sizes::new(), &[NodeId(0)]);
        prop_assert_eq!(image.load(NodeId(0)).replicas, 0);
    }
}

#[test]
fn large_partitions_that_share_a_broker_are_traded_for_small_ones() {
    let mut image = cluster(3, 0, &[(18, 1)]);
    let size = |node: NodeId| if node == NodeId(0) { 10 << 30 } else { 1 << 20 };
    let sizes: Sizes = (image
        .partitions()
        .map(|(id, _, it)| (id, size(it.replicas[0]))))
    .collect();
    rebalance(&mut image, &sizes, &[]);
    assert_balanced(&image, 1, 1);
    let gibibytes = |node| {
        let held = image.partitions().filter(|(.., it)| it.replicas[0] == node);
        (held.map(|(id, ..)| sizes[&id]).sum::<u64>() >> 30) as usize
    };
    assert_eq!(skew(&image, gibibytes), 0);
    assert_eq!(rebalance(&mut image, &sizes, &[]), 0);
}

#[test]
fn the_limits_on_a_plans_work_leave_room_to_balance_ten_thousand_partitions() {
    for (brokers, added, racks, partitions) in [(3, 2, 0, 10_000), (6, 6, 3, 1)] {
        let mut image = cluster(brokers, racks, &vec![(partitions, 3); 10_000 / partitions]);
        add_brokers(&mut image, added, racks);
        let ranked = image.partitions().zip(1..);
        let sizes = ranked.map(|((id, ..), rank)| (id, (1 << 40) / rank));
        let sizes: Sizes = sizes.collect();
        rebalance(&mut image, &sizes, &[]);
        assert_eq!(skew(&image, |node| image.load(node).replicas), 0);
        assert!(skew(&image, |node| image.load(node).leaders) <= 1);
    }
}
