//! Reassignment and scaling.

use ottla_metadata::ops::{Op, Outcome};
use ottla_metadata::{OFFSETS_TOPIC, Request};
use ottla_wire::{ErrorCode, NodeId};

use super::cluster::{Cluster, config};
use super::failures::roomy;
use super::script::ids;

fn rebalance(dry_run: bool) -> Op {
    let empty = Vec::new();
    Op::Rebalance { empty, dry_run }
}

fn set_factor(topic: &str, factor: u32) -> Op {
    Op::SetReplicationFactor {
        topic: topic.to_owned(),
        factor,
        dry_run: false,
    }
}

fn replicas(cluster: &mut Cluster) -> Vec<u32> {
    cluster
        .status()
        .nodes
        .iter()
        .map(|it| it.replicas)
        .collect()
}

#[test]
fn a_move_adds_then_catches_up_then_removes() {
    let mut cluster = roomy();
    assert_eq!(cluster.reassign("t", Some(&[1, 2, 6])), None);
    assert_eq!(
        cluster.state("t"),
        "leader 4; isr 4, 5, 6; adding 1, 2; removing 4, 5"
    );
    cluster.set_isr("t", &[1, 4, 5, 6]);
    assert_eq!(
        cluster.state("t"),
        "leader 4; isr 1, 6, 4, 5; adding 1, 2; removing 4, 5"
    );
    cluster.catch_up();
    assert_eq!(cluster.state("t"), "leader 1; isr 1, 2, 6");
    assert_eq!(cluster.partition("t").1.replicas, ids(&[1, 2, 6]));
}

#[test]
fn a_move_drops_no_replica_while_that_would_leave_fewer_in_sync() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4, 6]);
    cluster.reassign("t", Some(&[4, 5]));
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 6; removing 6");
    cluster.catch_up();
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5");
}

#[test]
fn a_move_can_be_cancelled_unless_only_its_new_replicas_are_in_sync() {
    let mut cluster = roomy();
    cluster.configure("t", "min.insync.replicas", "1");
    cluster.reassign("t", Some(&[1, 2, 3]));
    assert_eq!(cluster.reassign("t", None), None);
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5, 6");
    assert_eq!(
        cluster.reassign("t", None),
        Some(ErrorCode::NoReassignmentInProgress)
    );

    cluster.reassign("t", Some(&[1, 2, 3]));
    cluster.set_isr("t", &[1, 4]);
    cluster.kill(4);
    assert_eq!(
        cluster.reassign("t", None),
        Some(ErrorCode::InvalidReplicaAssignment)
    );
    cluster.reassign("t", Some(&[5, 6]));
    assert_eq!(
        cluster.state("t"),
        "leader 1; isr 1; adding 1; removing 1, 4"
    );
    cluster.catch_up();
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
}

#[test]
fn a_cluster_goes_from_three_brokers_to_five_and_back() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("t", 100, 3);
    cluster.start(config(4, 3));
    cluster.start(config(5, 3));
    let Outcome::Plan(plan) = cluster.op(rebalance(true)) else {
        panic!("no plan");
    };
    assert_eq!(replicas(&mut cluster), [100, 100, 100, 0, 0]);
    assert_eq!(cluster.op(rebalance(false)), Outcome::Plan(plan));
    assert_eq!(replicas(&mut cluster), [100, 100, 100, 32, 32]);
    assert_eq!(cluster.op(rebalance(false)), Outcome::Plan(vec![]));
    cluster.pass(11_000);
    assert_eq!(replicas(&mut cluster), [60; 5]);
    let leaders = cluster.status().nodes.into_iter().map(|it| it.leaders);
    assert!(leaders.into_iter().all(|led| led.abs_diff(20) <= 1));

    cluster.lay_out(3, 3, &[4, 5]);
    assert!(
        cluster
            .refusal(Op::Unregister(NodeId(5)))
            .contains("holds a replica")
    );
    cluster.pass(2_000);
    assert_eq!(replicas(&mut cluster), [100, 100, 100, 0, 0]);
    assert!(
        cluster
            .refusal(Op::Unregister(NodeId(5)))
            .contains("is running")
    );
    cluster.kill(5);
    assert_eq!(cluster.op(Op::Unregister(NodeId(5))), Outcome::Done);
    assert_eq!(replicas(&mut cluster), [100, 100, 100, 0]);
}

#[test]
fn queued_moves_outlive_the_controller_and_can_be_cancelled() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("t", 300, 1);
    cluster.op(set_factor("t", 3));
    cluster.elect(2);
    let counts = cluster.status().partitions;
    assert!(counts.queued > 0 && counts.moving + counts.queued == 300);
    cluster.op(Op::CancelMoves);
    cluster.pass(1_000);
    assert_eq!(replicas(&mut cluster), [100; 3]);
}

#[test]
fn a_replication_factor_goes_up_and_down() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("t", 6, 1);
    for factor in [3, 2, 1] {
        cluster.op(set_factor("t", factor));
        cluster.pass(200);
        assert_eq!(replicas(&mut cluster), [2 * factor; 3]);
    }
    assert!(
        cluster
            .refusal(set_factor("t", 4))
            .contains("the number of brokers, 3")
    );
    assert_eq!(
        cluster.refusal(set_factor("u", 1)),
        "there is no topic \"u\""
    );
}

#[test]
fn a_size_that_cannot_hold_a_topic_is_refused_by_its_name() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("wide", 1, 3);
    let refusal = cluster.refusal(cluster.layout(2, 1, &[3]));
    assert!(
        refusal.starts_with("topic wide has 3 replicas, which 2 brokers"),
        "{refusal}"
    );
}

#[test]
fn a_pool_is_emptied_only_once_all_of_its_successors_are_there() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("t", 9, 1);
    cluster.lay_out(3, 3, &[1, 2, 3]);
    for node in 4..=6 {
        cluster.start(config(node, 3));
        cluster.pass(2_000);
    }
    assert_eq!(replicas(&mut cluster), [0, 0, 0, 3, 3, 3]);
}

#[test]
fn a_dead_broker_can_be_retired_and_blocks_a_rebalance_until_then() {
    let mut cluster = roomy();
    cluster.replicating = true;
    cluster.kill(6);
    assert_eq!(
        cluster.refusal(rebalance(true)),
        "broker 6 is down: start it, or empty it"
    );
    cluster.lay_out(5, 3, &[6]);
    cluster.pass(1_000);
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5, 1");
}

#[test]
fn internal_topics_grow_and_shrink_with_the_cluster() {
    let mut cluster = Cluster::new(1);
    cluster.call(1, Request::EnsureTopic(OFFSETS_TOPIC.to_owned()));
    cluster.start(config(2, 1));
    cluster.start(config(3, 1));
    cluster.pass(2_000);
    assert_eq!(replicas(&mut cluster), [50; 3]);
    let topic = cluster.image().topic_named(OFFSETS_TOPIC).unwrap();
    assert_eq!(cluster.image().min_isr(topic, &topic.partitions[0]), 2);

    cluster.lay_out(1, 1, &[1, 2]);
    cluster.pass(2_000);
    assert_eq!(replicas(&mut cluster), [0, 0, 50]);
}

#[test]
fn a_replica_that_leaves_ends_the_leader_epoch_so_that_its_progress_is_forgotten() {
    let mut cluster = roomy();
    let mut epochs = Vec::new();
    for target in [Some(&[4, 5][..]), Some(&[4, 5, 6]), Some(&[4, 5, 1]), None] {
        cluster.reassign("t", target);
        epochs.push(cluster.partition("t").1.leader_epoch.0);
    }
    assert_eq!(epochs, [1, 1, 2, 3]);
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5");
}
