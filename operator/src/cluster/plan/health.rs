//! Whether nodes are well, and in words why not.

use std::convert::Infallible;
use std::ops::ControlFlow::Continue;

use ottla_metadata::ops::{NodeStatus, Status};
use ottla_wire::NodeId;

use super::{Next, Pass, act, stall, wait};
use crate::cluster::ledger::Seat;
use crate::cluster::observed::PodState;
use crate::progress::Progress;

/// The most nodes or partitions that a message names.
const MAX_NAMED: usize = 3;

impl<'a> Pass<'a> {
    pub(super) fn pod(&self, seat: Seat<'_>) -> Option<&'a PodState> {
        self.seen.pod(seat.pool, seat.ordinal)
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&'a NodeStatus> {
        self.seen
            .brokers
            .as_ref()
            .ok()?
            .status
            .nodes
            .iter()
            .find(|node| node.id == id)
    }

    /// Whether the node serves nothing, so that deleting its pod can harm nothing.
    pub(super) fn is_down(&self, seat: Seat<'_>) -> bool {
        !self.pod(seat).is_some_and(|pod| pod.ready)
            && !self.node(seat.id).is_some_and(|node| node.active)
    }

    /// What keeps the node from being a full member, if anything.
    pub(super) fn ailment(&self, seat: Seat<'_>) -> Option<String> {
        let name = self.names.pod(seat.pool, seat.ordinal);
        let Some(pod) = self.pod(seat) else {
            return Some(format!("pod {name} does not exist yet"));
        };
        // Replicas of an offline partition have no leader to catch up with.
        let all_online = (self.seen.brokers.iter()).all(|it| it.status.partitions.offline == 0);
        let active = self.node(seat.id).filter(|node| node.active);
        if let (Some(node), None) = (&pod.lost_node, active) {
            return Some(format!("pod {name} is on node {node}, which is not ready"));
        }
        let what = match (&pod.trouble, active) {
            _ if self.is_stopped(seat) => "is stopped by spec.stoppedPods".to_owned(),
            _ if pod.terminating => "is stopping".to_owned(),
            (Some(trouble), _) => format!("does not run: {}", trouble.cause),
            (None, None) => "has not joined the cluster".to_owned(),
            (None, Some(node)) if node.out_of_sync > 0 && (all_online || !pod.ready) => {
                let (behind, all) = (node.out_of_sync, node.replicas);
                format!("is catching up on {behind} of its {all} replicas")
            }
            (None, Some(_)) if !pod.ready => "is not ready".to_owned(),
            (None, Some(_)) => return None,
        };
        Some(format!("pod {name} {what}"))
    }

    /// Whether Kubernetes knows why the node's pod does not run.
    fn has_known_fault(&self, seat: Seat<'_>) -> bool {
        let is_faulty =
            |pod: &PodState| pod.terminating || pod.trouble.is_some() || pod.lost_node.is_some();
        self.is_stopped(seat) || self.pod(seat).is_none_or(is_faulty)
    }

    /// The first few ailments. Without a controller the survivors are unready too, so unready pods
    /// count only if no pod has a known fault.
    pub(super) fn ailments(&self) -> Vec<String> {
        let is_explained = self.ledger.seats().any(|seat| self.has_known_fault(seat));
        let in_doubt = |seat: &Seat<'_>| match self.seen.brokers {
            Ok(_) => true,
            Err(_) if is_explained => self.has_known_fault(*seat),
            Err(_) => self.is_down(*seat),
        };
        let seats = self.ledger.seats().filter(in_doubt);
        seats
            .filter_map(|seat| self.ailment(seat))
            .take(MAX_NAMED)
            .collect()
    }

    pub(super) fn await_health(&self) -> Next {
        match self.ailments() {
            ailments if ailments.is_empty() => Continue(()),
            ailments => wait("WaitingForBrokers", ailments.join("; ")),
        }
    }

    pub(super) fn conclude(&self, status: &Status) -> Next<Infallible> {
        if status.partitions.offline > 0 {
            let named = status.troubled.iter().take(MAX_NAMED);
            let named = named.map(|it| format!("; {}-{}: {}", it.topic, it.partition, it.reason));
            let count = status.partitions.offline;
            let message = format!(
                "{count} partitions are offline{}",
                named.collect::<String>()
            );
            return stall("PartitionsOffline", message);
        }
        let mut message = "every node is up to date and in sync".to_owned();
        if !status.never_safe.is_empty() {
            message += "; any restart interrupts these topics, which have no replica to spare: ";
            message += &status.never_safe.join(", ");
        }
        act([], Progress::ready(message))
    }
}
