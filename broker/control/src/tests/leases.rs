//! The disruption lease.

use ottla_metadata::ops::{Op, Outcome, Verdict};

use super::cluster::Cluster;
use super::failures::roomy;
use super::script::ids;

fn request(holder: &str, nodes: &[i32], ttl_ms: u64, dry_run: bool) -> Op {
    Op::AcquireLease {
        holder: holder.to_owned(),
        nodes: ids(nodes),
        ttl_ms,
        dry_run,
    }
}

fn acquire(cluster: &mut Cluster, holder: &str, nodes: &[i32]) -> Verdict {
    match cluster.op(request(holder, nodes, 10_000, false)) {
        Outcome::Lease(verdict) => verdict,
        other => panic!("not a verdict: {other:?}"),
    }
}

fn is_granted(cluster: &mut Cluster, holder: &str, nodes: &[i32]) -> bool {
    acquire(cluster, holder, nodes).refusal.is_none()
}

#[test]
fn a_refusal_names_the_partitions_in_the_way_and_reserves_nothing() {
    let mut cluster = roomy();
    let verdict = acquire(&mut cluster, "roll", &[4, 5]);
    let expected = "stopping node 4, 5 would take t-0 under the minimum ISR";
    assert_eq!(verdict.refusal.as_deref(), Some(expected));
    assert_eq!((verdict.blocked, &*verdict.blockers[0].topic), (1, "t"));
    assert!(cluster.image().leases().is_empty());
}

#[test]
fn a_leased_node_counts_as_stopped_until_it_is_released() {
    let mut cluster = roomy();
    cluster.op(request("drain", &[5], 10_000, true));
    assert!(is_granted(&mut cluster, "roll", &[4]));
    assert!(is_granted(&mut cluster, "roll", &[4]));
    assert!(!is_granted(&mut cluster, "drain", &[4]));
    assert!(!is_granted(&mut cluster, "drain", &[5]));
    cluster.op(Op::ReleaseLease {
        holder: "roll".to_owned(),
    });
    assert!(is_granted(&mut cluster, "drain", &[5]));
}

#[test]
fn a_lease_outlives_its_controller_and_then_expires() {
    let mut cluster = roomy();
    assert!(is_granted(&mut cluster, "roll", &[4]));
    cluster.pass(5_000);
    cluster.elect(2);
    cluster.pass(9_500);
    assert!(!is_granted(&mut cluster, "drain", &[5]));
    cluster.pass(1_000);
    assert!(is_granted(&mut cluster, "drain", &[5]));
}

#[test]
fn after_a_restart_the_next_node_waits_for_the_isr_and_not_for_the_lease() {
    let mut cluster = roomy();
    assert!(is_granted(&mut cluster, "roll", &[4]));
    cluster.restart(4, |_| {});
    assert!(!is_granted(&mut cluster, "roll", &[5]));
    cluster.catch_up();
    assert!(is_granted(&mut cluster, "roll", &[5]));
}

#[test]
fn a_node_that_is_in_no_isr_may_be_restarted_however_bad_things_are() {
    let mut cluster = roomy();
    cluster.set_isr("t", &[4]);
    assert!(is_granted(&mut cluster, "repair", &[5, 6]));
}

#[test]
fn a_topic_that_can_never_be_safe_is_named_and_does_not_block() {
    let mut cluster = roomy();
    cluster.create("single", &[4]);
    cluster.create("strict", &[4, 1]);
    cluster.configure("strict", "min.insync.replicas", "2");
    let verdict = acquire(&mut cluster, "roll", &[4]);
    assert_eq!(verdict.refusal, None);
    assert_eq!(verdict.never_safe, ["single", "strict"]);
    assert!(!is_granted(&mut cluster, "roll", &[1]));
}

#[test]
fn the_quorum_keeps_its_majority() {
    let mut cluster = Cluster::new(3);
    cluster.kill(3);
    let expected = "stopping node 2 would leave 1 of the quorum's 3 voters running";
    assert_eq!(
        acquire(&mut cluster, "roll", &[2]).refusal.unwrap(),
        expected
    );
    assert!(is_granted(&mut cluster, "roll", &[3]));
    assert!(is_granted(&mut Cluster::new(1), "roll", &[1]));
}

#[test]
fn a_lease_without_an_end_or_a_holder_is_refused() {
    let mut cluster = Cluster::new(1);
    let endless = cluster.refusal(request("roll", &[1], u64::MAX, false));
    assert_eq!(endless, "a lease lasts from 1 to 3600000 ms");
    assert!(
        cluster
            .refusal(request("", &[1], 1, false))
            .contains("holder")
    );
}

#[test]
fn each_fall_under_the_minimum_isr_is_counted_once_and_outlives_the_controller() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", &[1, 2, 3]);
    let history: [(&[i32], u64); 5] = [
        (&[1, 2], 0),
        (&[1], 1),
        (&[1], 1),
        (&[1, 2, 3], 1),
        (&[1], 2),
    ];
    for (isr, falls) in history {
        assert_eq!(cluster.set_isr("t", isr), None);
        assert_eq!(cluster.status().partitions.falls_under_min_isr, falls);
    }
    cluster.elect(2);
    assert_eq!(cluster.status().partitions.falls_under_min_isr, 2);
}
