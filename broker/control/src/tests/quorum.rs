//! Who votes.

use ottla_metadata::ops::{Op, Outcome};
use ottla_metadata::{Layout, Request, Roles};
use ottla_wire::NodeId;

use super::cluster::{Cluster, State, config};

fn settled_voters(cluster: &mut Cluster) -> Vec<i32> {
    cluster.pass(3_000);
    assert!(cluster.status().quorum_settled);
    cluster.voters()
}

#[test]
fn the_voters_follow_the_layout_up_and_down() {
    let mut cluster = Cluster::new(5);
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3]);
    cluster.lay_out(5, 5, &[]);
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3, 4, 5]);
    cluster.elect(5);
    cluster.lay_out(3, 3, &[4, 5]);
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3]);
    cluster.lay_out(3, 1, &[4, 5]);
    assert_eq!(settled_voters(&mut cluster), [cluster.leader]);
}

#[test]
fn a_cluster_that_grows_from_one_gets_three_voters_and_never_two() {
    let mut cluster = Cluster::new(1);
    cluster.start(config(2, 1));
    assert_eq!(settled_voters(&mut cluster), [1]);
    cluster.start(config(3, 1));
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3]);
}

#[test]
fn a_wiped_voter_regains_its_vote_and_a_dead_one_keeps_it() {
    let mut cluster = Cluster::new(4);
    cluster.kill(3);
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3]);
    cluster.wipe(3);
    assert!(!cluster.status().quorum_settled);
    assert_eq!(settled_voters(&mut cluster), [1, 2, 3]);
    assert_eq!(cluster.voters[2].1, cluster.nodes[&3].config.disk);
}

#[test]
fn a_retiring_voter_keeps_its_seat_until_another_can_take_it() {
    let mut cluster = Cluster::new(3);
    cluster.lay_out(3, 3, &[1]);
    cluster.pass(3_000);
    assert_eq!(cluster.voters(), [1, 2, 3]);
    cluster.start(config(4, 3));
    assert_eq!(settled_voters(&mut cluster), [2, 3, 4]);
}

#[test]
fn the_whole_quorum_can_move_to_another_pool() {
    let mut cluster = Cluster::new(6);
    cluster.lay_out(3, 3, &[1, 2, 3]);
    assert_eq!(settled_voters(&mut cluster), [4, 5, 6]);
}

#[test]
fn nodes_that_are_slow_to_find_a_controller_that_was_handed_the_quorum_are_not_fenced() {
    let mut cluster = Cluster::new(4);
    cluster.pass(1_000);
    cluster.loses = |from, to, _| to == 4 && from != 4;
    cluster.voters = vec![(cluster.node(4).config.node, cluster.node(4).config.disk)];
    cluster.elect(4);
    cluster.pass(5_900);
    assert_eq!(cluster.fenced(), [0; 0]);
    cluster.pass(200);
    assert_eq!(cluster.fenced(), [1, 2, 3]);
}

#[test]
fn voters_are_spread_over_racks() {
    let mut cluster = Cluster::new(5);
    let racks = (1..)
        .map(NodeId)
        .zip(["a", "a", "b", "b", "c"].map(String::from));
    let layout = Layout {
        racks: racks.collect(),
        ..cluster.image().layout().clone()
    };
    assert_eq!(cluster.op(Op::SetLayout(layout)), Outcome::Done);
    assert_eq!(settled_voters(&mut cluster), [1, 3, 5]);
}

#[test]
fn dedicated_controllers_vote_and_hold_no_replicas() {
    let mut cluster = Cluster::with(6, |config| {
        config.roles = Roles {
            broker: config.node.0 <= 3,
            controller: true,
        };
    });
    assert_eq!(settled_voters(&mut cluster), [4, 5, 6]);
    cluster.create_placed("t", 6, 3);
    let held: Vec<_> = cluster
        .status()
        .nodes
        .iter()
        .map(|it| it.replicas)
        .collect();
    assert_eq!(held, [6, 6, 6, 0, 0, 0]);
}

#[test]
fn an_administrator_can_pin_a_vote() {
    let mut cluster = Cluster::new(5);
    let layout = Layout {
        pinned: [(NodeId(5), true), (NodeId(1), false)].into(),
        ..cluster.image().layout().clone()
    };
    cluster.op(Op::SetLayout(layout));
    assert_eq!(settled_voters(&mut cluster), [2, 3, 5]);
}

#[test]
fn a_rebuilt_quorum_reuses_no_epoch_or_producer_id_that_its_lost_entries_gave_out() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", &[1, 2, 3]);
    let survived = cluster.log.len();
    cluster.call(1, Request::AllocateProducerIds);
    (0..3).for_each(|_| cluster.restart(1, |_| {}));
    let lost = cluster.image().clone();

    (1..=3).for_each(|node| cluster.node(node).state = State::Dead);
    cluster.log.truncate(survived);
    cluster.log.push(crate::rebuilt_entry());
    cluster.voters.retain(|(node, _)| *node == NodeId(3));
    (cluster.term, cluster.leader) = (cluster.term + 1, 3);
    cluster.restart(3, |_| {});

    assert_eq!(cluster.state("t"), "leader 3; isr 3; elr 1, 2");
    let (id, partition) = cluster.partition("t");
    assert!(partition.leader_epoch > lost.partition(id).unwrap().leader_epoch);
    assert!(cluster.image().next_producer_id() > lost.next_producer_id());
    assert!(cluster.nodes[&3].epoch > Some(lost.next_broker_epoch()));
}
