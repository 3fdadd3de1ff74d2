//! SIGTERM.

use std::time::Duration;

use super::cluster::{Cluster, State};
use crate::ControlPlane;

fn running(cluster: &Cluster) -> Vec<i32> {
    let running = cluster
        .nodes
        .iter()
        .filter(|(_, it)| it.state != State::Dead);
    running.map(|(id, _)| *id).collect()
}

fn under_an_operator() -> Cluster {
    let mut cluster = Cluster::with(3, |config| config.stop_grace = Duration::from_secs(60));
    cluster.create("t", &[1, 2, 3]);
    cluster
}

#[test]
fn a_node_hands_over_its_partitions_and_the_quorum_before_it_exits() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", &[1, 2, 3]);
    cluster.tell(1, ControlPlane::handle_stop);
    assert_eq!(running(&cluster), [2, 3]);
    assert_ne!(cluster.leader, 1);
    let last_seen = cluster.nodes[&1].image.topic_named("t").unwrap();
    assert_eq!(&last_seen.partitions[0], cluster.partition("t").1);
    assert_eq!(cluster.state("t"), "leader 2; isr 2, 3");
}

#[test]
fn a_stopping_node_keeps_what_nobody_can_take_and_joins_no_isr() {
    let mut cluster = Cluster::new(3);
    cluster.create("alone", &[3]);
    cluster.create("t", &[2, 3]);
    cluster.node(3).hung = true;
    cluster.tell(3, ControlPlane::handle_stop);
    assert_eq!(cluster.state("alone"), "leader 3; isr 3");
    assert!(cluster.set_isr("t", &[2, 3]).is_some());
    cluster.pass(1_050);
    assert_eq!(cluster.state("alone"), "elr 3");
}

#[test]
fn a_whole_cluster_that_is_stopped_at_once_exits_promptly_in_any_order() {
    for grace in [0, 60].map(Duration::from_secs) {
        for order in [[1, 2, 3], [2, 1, 3], [2, 3, 1]] {
            let mut cluster = Cluster::with(3, |config| config.stop_grace = grace);
            cluster.create("t", &[1, 2, 3]);
            for node in order {
                cluster.tell(node, ControlPlane::handle_stop);
            }
            cluster.pass(400);
            assert!(running(&cluster).is_empty(), "{grace:?} {order:?}");
        }
    }
}

#[test]
fn a_cluster_of_one_exits_at_once() {
    let mut cluster = Cluster::new(1);
    cluster.create("t", &[1]);
    cluster.tell(1, ControlPlane::handle_stop);
    assert!(running(&cluster).is_empty());
}

#[test]
fn under_an_operator_a_node_serves_on_until_its_stop_is_safe() {
    let mut cluster = under_an_operator();
    cluster.kill(3);
    cluster.tell(2, ControlPlane::handle_stop);
    cluster.pass(20_000);
    assert_eq!(cluster.state("t"), "leader 1; isr 1, 2");
    cluster.restart(3, |_| {});
    cluster.pass(200);
    assert_eq!(cluster.state("t"), "leader 1; isr 1, 3");
    assert_eq!(running(&cluster), [1, 3]);
}

#[test]
fn a_stop_that_never_becomes_safe_still_hands_over_within_the_grace_period() {
    let mut cluster = under_an_operator();
    cluster.replicating = false;
    cluster.set_isr("t", &[1, 2]);
    cluster.tell(1, ControlPlane::handle_stop);
    cluster.pass(54_000);
    assert_eq!(running(&cluster), [1, 2, 3]);
    cluster.pass(2_000);
    assert_eq!(running(&cluster), [2, 3]);
    assert_eq!(cluster.state("t"), "leader 2; isr 2; elr 1");
}

#[test]
fn a_node_that_can_reach_no_controller_gives_up_on_the_handover() {
    let mut cluster = under_an_operator();
    cluster.node(1).state = State::Frozen;
    cluster.tell(2, ControlPlane::handle_stop);
    cluster.pass(4_100);
    assert_eq!(running(&cluster), [1, 3]);
}
