//! Registration, fencing and elections.

use ottla_metadata::codec::Encoded;
use ottla_metadata::{Reply, Request};
use ottla_wire::{ClusterId, ErrorCode, LeaderEpoch, NodeId};
use uuid::Uuid;

use super::cluster::{Cluster, State};
use super::script::ids;
use crate::message::Message;
use crate::session::Session;
use crate::{LinkEvent, NotReady};

/// Six nodes, so that the replicas of `t` can all die without taking the quorum with them.
pub fn roomy() -> Cluster {
    let mut cluster = Cluster::new(6);
    cluster.replicating = false;
    cluster.create("t", &[4, 5, 6]);
    cluster
}

#[test]
fn a_new_cluster_registers_every_node_and_then_writes_nothing() {
    let mut cluster = Cluster::new(3);
    for node in cluster.nodes.values() {
        assert_eq!(node.plane.readiness(), Ok(()));
        assert_eq!(&node.image, cluster.image());
    }
    assert_eq!(cluster.image().default_replication_factor(), 3);
    let entries = cluster.log.len();
    cluster.pass(60_000);
    assert_eq!(cluster.log.len(), entries);
}

#[test]
fn a_refused_redial_fences_at_once() {
    let mut cluster = roomy();
    cluster.kill(4);
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
}

#[test]
fn silence_fences_only_after_the_session_timeout() {
    let mut cluster = roomy();
    cluster.node(4).state = State::Frozen;
    cluster.pass(2_900);
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5, 6");
    cluster.pass(100);
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
    cluster.node(4).state = State::Running;
    cluster.pass(100);
    assert!(cluster.fenced().is_empty());
}

#[test]
fn a_reset_shortens_the_wait_but_does_not_fence_a_node_that_goes_on() {
    let mut cluster = roomy();
    cluster.node(4).state = State::Frozen;
    for node in [4, 5] {
        cluster.tell(1, |it, now| {
            it.handle_link(now, NodeId(node), LinkEvent::Reset)
        });
    }
    cluster.pass(1_050);
    assert_eq!(cluster.fenced(), [4]);
}

#[test]
fn a_live_node_that_cannot_be_dialled_is_not_fenced_over_and_over() {
    let mut cluster = roomy();
    let refuse = |cluster: &mut Cluster| {
        cluster.tell(1, |it, now| {
            it.handle_link(now, NodeId(4), LinkEvent::Refused)
        });
        cluster.pass(1_000);
    };
    refuse(&mut cluster);
    let entries = cluster.log.len();
    (0..3).for_each(|_| refuse(&mut cluster));
    assert_eq!((cluster.fenced(), cluster.log.len()), (vec![], entries));
}

#[test]
fn a_hung_data_thread_stops_the_heartbeats() {
    let mut cluster = roomy();
    cluster.node(4).hung = true;
    cluster.pass(3_000);
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
}

#[test]
fn a_controller_whose_disk_hangs_hands_over_and_is_fenced_within_one_session() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", &[1, 2, 3]);
    cluster.node(1).hung = true;
    cluster.pass(3_000);
    assert_ne!(cluster.leader, 1);
    assert_eq!(cluster.state("t"), "leader 2; isr 2, 3");
}

#[test]
fn a_node_that_gets_no_metadata_is_fenced_and_stays_so_until_it_has_caught_up() {
    let mut cluster = roomy();
    cluster.node(4).starved = true;
    cluster.call(1, Request::AllocateProducerIds);
    cluster.pass(10_000);
    assert_eq!(cluster.fenced(), [4]);
    cluster.node(4).starved = false;
    cluster.settle();
    assert!(cluster.fenced().is_empty());
}

#[test]
fn a_new_controller_fences_a_killed_predecessor_at_once() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", &[1, 2, 3]);
    cluster.kill(1);
    cluster.elect(2);
    assert_eq!(cluster.state("t"), "leader 2; isr 2, 3");
}

#[test]
fn a_new_controller_counts_its_predecessors_silence_from_before_the_election() {
    let mut cluster = Cluster::new(3);
    cluster.pass(500);
    cluster.node(1).state = State::Frozen;
    cluster.pass(1_500);
    cluster.elect(2);
    cluster.pass(1_500);
    assert_eq!(cluster.fenced(), [1]);
}

#[test]
fn a_controller_that_was_paused_fences_nobody_for_it() {
    let mut cluster = Cluster::new(3);
    let entries = cluster.log.len();
    cluster.node(1).state = State::Frozen;
    cluster.pass(20_000);
    cluster.node(1).state = State::Running;
    cluster.tell(1, |plane, now| plane.handle_timeout(now));
    cluster.pass(5_000);
    assert_eq!(cluster.log.len(), entries);
}

#[test]
fn a_leader_without_a_confirmed_majority_decides_nothing() {
    let mut cluster = roomy();
    let (term, entries) = (cluster.term, cluster.log.len());
    cluster.tell(1, |it, now| {
        it.handle_leadership(now, term, Some(NodeId(1)), false)
    });
    let call = cluster.begin(2, Request::AllocateProducerIds);
    cluster.pass(5_000);
    assert_eq!(cluster.log.len(), entries);
    cluster.announce();
    cluster.pass(5_000);
    assert!(cluster.replies[&call].is_ok());
    assert_eq!(cluster.log.len(), entries + 1);
}

#[test]
fn a_restarted_leader_never_resumes_its_epoch() {
    let mut cluster = roomy();
    cluster.create("alone", &[4]);
    cluster.restart(4, |_| {});
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
    assert_eq!(cluster.state("alone"), "leader 4; isr 4");
    assert!(cluster.partition("alone").1.leader_epoch > LeaderEpoch(0));
}

#[test]
fn a_node_is_ready_only_once_it_is_back_in_its_isrs() {
    let mut cluster = roomy();
    cluster.restart(4, |_| {});
    let reason = cluster.node(4).plane.readiness().unwrap_err().to_string();
    assert_eq!(
        reason,
        "replicas on this node are catching up: 1, such as t-0"
    );
    cluster.catch_up();
    assert_eq!(cluster.node(4).plane.readiness(), Ok(()));
}

#[test]
fn a_node_that_is_cut_off_stops_being_ready() {
    let mut cluster = roomy();
    cluster.node(4).starved = true;
    cluster.loses = |from, to, _| from == 4 || to == 4;
    cluster.pass(7_000);
    assert_eq!(
        cluster.node(4).plane.readiness(),
        Err(NotReady::NoController)
    );
}

#[test]
fn the_isr_changes_only_by_compare_and_set() {
    let mut cluster = roomy();
    let (id, _) = cluster.partition("t");
    let late = cluster.wish(id, &ids(&[4, 5]));
    assert_eq!(cluster.set_isr("t", &[4, 5, 6]), None);
    assert_eq!(cluster.ask(4, late), Some(ErrorCode::InvalidUpdateVersion));
    let current = cluster.wish(id, &ids(&[4, 5]));
    assert_eq!(cluster.ask(5, current), Some(ErrorCode::FencedLeaderEpoch));
    assert_eq!(
        cluster.set_isr("t", &[5, 6]),
        Some(ErrorCode::InvalidRequest)
    );
    assert_eq!(
        cluster.set_isr("t", &[4, 1]),
        Some(ErrorCode::InvalidRequest)
    );
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5, 6");
}

#[test]
fn a_controller_that_is_behind_the_leader_says_that_it_is_not_the_controller() {
    let mut cluster = roomy();
    let mut wish = cluster.wish(cluster.partition("t").0, &ids(&[4]));
    wish.partition_epoch.0 += 1;
    assert_eq!(cluster.ask(4, wish), Some(ErrorCode::NotController));
}

#[test]
fn a_fenced_node_cannot_join_the_isr() {
    let mut cluster = roomy();
    cluster.kill(6);
    assert_eq!(
        cluster.set_isr("t", &[4, 5, 6]),
        Some(ErrorCode::IneligibleReplica)
    );
}

#[test]
fn a_delayed_wish_does_not_add_a_node_that_has_restarted_since() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4, 5]);
    let delayed = cluster.wish(cluster.partition("t").0, &ids(&[4, 5, 6]));
    cluster.restart(6, |_| {});
    assert_eq!(cluster.ask(4, delayed), Some(ErrorCode::IneligibleReplica));
}

#[test]
fn the_last_replica_standing_cannot_destroy_what_the_others_hold() {
    let mut cluster = roomy();
    cluster.kill(6);
    cluster.kill(5);
    assert_eq!(cluster.state("t"), "leader 4; isr 4; elr 5");
    cluster.kill(4);
    assert_eq!(cluster.state("t"), "elr 4, 5");
    cluster.restart(4, |config| config.damaged = true);
    cluster.restart(6, |_| {});
    assert_eq!(cluster.state("t"), "elr 5");
    cluster.restart(5, |_| {});
    assert_eq!(cluster.state("t"), "leader 5; isr 5");
}

#[test]
fn a_crash_alone_keeps_a_replica_eligible() {
    let mut cluster = roomy();
    [6, 5, 4].into_iter().for_each(|node| cluster.kill(node));
    cluster.restart(5, |_| {});
    assert_eq!(cluster.state("t"), "leader 5; isr 5; elr 4");
    cluster.restart(6, |_| {});
    cluster.catch_up();
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
}

#[test]
fn lowering_the_minimum_isr_voids_the_elr() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4]);
    assert_eq!(cluster.state("t"), "leader 4; isr 4; elr 5, 6");
    cluster.configure("t", "min.insync.replicas", "1");
    assert_eq!(cluster.state("t"), "leader 4; isr 4");
}

#[test]
fn with_no_complete_copy_a_partition_stays_offline_until_someone_decides() {
    let mut cluster = roomy();
    [6, 5, 4].into_iter().for_each(|node| cluster.kill(node));
    cluster.wipe(4);
    cluster.wipe(5);
    cluster.restart(6, |_| {});
    assert_eq!(cluster.state("t"), "");
    assert!(
        cluster.status().troubled[0]
            .reason
            .contains("no copy is sure")
    );
    cluster.elect_uncleanly();
    assert_eq!(cluster.state("t"), "leader 6; isr 6");
}

#[test]
fn an_empty_disk_wins_no_election_unless_every_copy_is_gone_and_someone_orders_it() {
    let mut cluster = roomy();
    cluster.configure("t", "unclean.leader.election.enable", "true");
    [6, 5, 4].into_iter().for_each(|node| cluster.kill(node));
    cluster.wipe(4);
    cluster.elect_uncleanly();
    assert_eq!(cluster.state("t"), "elr 5");
    cluster.wipe(5);
    cluster.wipe(6);
    assert_eq!(cluster.state("t"), "");
    assert!(
        cluster.status().troubled[0]
            .reason
            .contains("every copy is gone")
    );
    cluster.elect_uncleanly();
    assert_eq!(cluster.state("t"), "leader 4; isr 4");
}

#[test]
fn allowing_unclean_elections_brings_an_offline_partition_back() {
    let mut cluster = roomy();
    [6, 5, 4].into_iter().for_each(|node| cluster.kill(node));
    cluster.restart(6, |_| {});
    assert_eq!(cluster.state("t"), "elr 4, 5");
    cluster.configure("t", "unclean.leader.election.enable", "true");
    assert_eq!(cluster.state("t"), "leader 6; isr 6");
}

#[test]
fn a_corrupt_copy_is_dropped_only_while_another_is_in_sync() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4, 5]);
    let damaged = vec![cluster.partition("t").0];
    let report = Request::Damaged(damaged.clone());
    assert_eq!(cluster.call(5, report.clone()), Reply::Damaged(damaged));
    assert_eq!(cluster.state("t"), "leader 4; isr 4");
    assert_eq!(cluster.partition("t").1.leader_epoch, LeaderEpoch(1));
    assert_eq!(cluster.call(4, report), Reply::Damaged(vec![]));
}

#[test]
fn a_corrupt_leader_that_is_alone_in_the_isr_gives_way_to_an_eligible_replica() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4, 5]);
    cluster.set_isr("t", &[4]);
    let damaged = vec![cluster.partition("t").0];
    let report = Request::Damaged(damaged.clone());
    assert_eq!(cluster.call(4, report), Reply::Damaged(damaged));
    assert_eq!(cluster.state("t"), "leader 5; isr 5");
}

#[test]
fn leadership_returns_once_the_preferred_replica_has_stayed_up() {
    let mut cluster = roomy();
    cluster.replicating = true;
    cluster.restart(4, |_| {});
    cluster.pass(4_000);
    assert_eq!(cluster.state("t"), "leader 5; isr 4, 5, 6");
    cluster.pass(2_000);
    assert_eq!(cluster.state("t"), "leader 4; isr 4, 5, 6");
}

#[test]
fn another_disk_cannot_take_an_id_while_its_session_lives() {
    let mut cluster = roomy();
    cluster.wipe(4);
    let reason = cluster.node(4).plane.readiness().unwrap_err().to_string();
    assert!(
        reason.ends_with("node 4 is still alive at node-4:9093"),
        "{reason}"
    );
    cluster.pass(3_600);
    assert!(cluster.node(4).epoch.is_some());
    assert_eq!(cluster.state("t"), "leader 5; isr 5, 6");
}

#[test]
fn a_late_or_repeated_registration_displaces_nobody() {
    let mut cluster = roomy();
    let register = |cluster: &Cluster| -> Message {
        Session::default().report(&cluster.nodes[&4].config, cluster.image(), 0, None)
    };
    let late = register(&cluster);
    cluster.restart(4, |_| {});
    let entries = cluster.log.len();
    for message in [late, register(&cluster)] {
        cluster.tell(1, |it, now| {
            it.handle_message(now, NodeId(4), &message.encode())
        });
    }
    assert_eq!(cluster.log.len(), entries);
}

#[test]
fn a_node_stops_at_metadata_of_another_cluster() {
    let mut cluster = roomy();
    cluster.restart(4, |config| {
        config.cluster_id = ClusterId(Uuid::from_u128(2))
    });
    assert!(
        cluster
            .node(4)
            .fatal
            .as_ref()
            .unwrap()
            .contains("belongs to")
    );
}
