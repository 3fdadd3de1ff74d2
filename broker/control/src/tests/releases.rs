//! Two releases in one cluster. The newer one reads a format that the older one does not.

use ottla_metadata::FormatVersion;
use ottla_metadata::ops::{Op, Outcome};

use super::cluster::Cluster;

const OLD: FormatVersion = FormatVersion::NEWEST;
const NEW: FormatVersion = FormatVersion(OLD.0 + 1);

impl Cluster {
    /// Restarts a node on the release that reads up to `format`, and lets it catch up.
    fn install(&mut self, id: i32, format: FormatVersion) {
        self.release = format;
        self.restart(id, |_| {});
        if self.leader == id {
            self.elect(id % 3 + 1);
        }
        self.pass(600);
    }

    /// Every node serves and has the same metadata, in `format`, whichever is the controller.
    #[track_caller]
    fn assert_works_in(&mut self, format: FormatVersion) {
        for controller in 1..=3 {
            self.elect(controller);
            self.create(&format!("term-{}", self.term), &[1, 2, 3]);
            for node in self.nodes.values() {
                assert_eq!((&node.fatal, node.plane.readiness()), (&None, Ok(())));
                assert_eq!(node.image, *self.image());
            }
            assert_eq!(self.status().format, format);
        }
    }
}

fn upgraded() -> Cluster {
    let mut cluster = Cluster::new(3);
    (1..=3).for_each(|id| cluster.install(id, NEW));
    cluster
}

#[test]
fn two_releases_run_side_by_side_all_through_an_upgrade_and_its_rollback() {
    let mut cluster = Cluster::new(3);
    for release in [NEW, OLD] {
        for id in 1..=3 {
            cluster.install(id, release);
            cluster.assert_works_in(OLD);
        }
        assert_eq!(cluster.status().readable_format(), release);
    }
}

#[test]
fn a_format_is_not_finalized_while_a_node_has_an_older_release_even_if_that_is_down() {
    let mut cluster = upgraded();
    cluster.install(3, OLD);
    cluster.elect(1);
    let refusal = cluster.refusal(Op::FinalizeFormat(NEW));
    assert!(refusal.contains("the release on node 3"), "{refusal}");
    cluster.kill(3);
    assert_eq!(cluster.refusal(Op::FinalizeFormat(NEW)), refusal);

    cluster.install(3, NEW);
    for _ in 0..2 {
        assert_eq!(cluster.op(Op::FinalizeFormat(NEW)), Outcome::Done);
    }
    cluster.assert_works_in(NEW);
    let refusal = cluster.refusal(Op::FinalizeFormat(OLD));
    assert!(refusal.ends_with("no level can be lowered"), "{refusal}");
}

#[test]
fn once_a_format_is_finalized_the_older_release_refuses_to_run_and_harms_nothing() {
    for from_snapshot in [false, true] {
        let mut cluster = upgraded();
        cluster.elect(1);
        cluster.op(Op::FinalizeFormat(NEW));
        cluster.kill(3);
        let before = cluster.image().clone();
        if from_snapshot {
            // It has no log of its own to replay, and asks to register before it hears more.
            let log = std::mem::take(&mut cluster.log);
            cluster.release = OLD;
            cluster.restart(3, |_| {});
            cluster.log = log;
            cluster.send_snapshot(3);
        } else {
            cluster.install(3, OLD);
        }
        let fatal = cluster.node(3).fatal.clone().unwrap();
        assert!(fatal.ends_with("run a newer release"), "{fatal}");
        assert_eq!(*cluster.image(), before);

        cluster.install(3, NEW);
        cluster.assert_works_in(NEW);
    }
}
