//! Restarts the pods that are not on their pool's good template.

use std::ops::ControlFlow::{Break, Continue};

use ottla_metadata::ops::Status;
use ottla_wire::NodeId;

use super::{Next, Pass, Step, act, wait};
use crate::cluster::action::{Action, Target};
use crate::cluster::ledger::{Seat, Template};
use crate::cluster::names::STOPPED_REVISION;
use crate::cluster::observed::PodState;
use crate::progress::Progress;

/// Whatever drains a node asks again within ten seconds of a refusal.
const DRAIN_HEAD_START_SECONDS: i64 = 12;

impl<'a> Pass<'a> {
    /// The pods that are to stay, rack by rack, with the active controller's rack and then the
    /// controller itself last: each change of controller costs an election. Those that a drain
    /// is about to restart anyway come after that.
    pub(super) fn restart_order(&self) -> Vec<(Seat<'a>, &'a PodState)> {
        let controller = self
            .seen
            .brokers
            .as_ref()
            .ok()
            .map(|it| it.status.controller);
        let rack = |id| self.node(id).and_then(|node| node.rack.as_ref());
        let last_rack = controller.and_then(rack);
        let staying = self.ledger.seats().filter(|seat| !self.is_retiring(*seat));
        let mut pods: Vec<_> = staying
            .filter_map(|seat| Some((seat, self.pod(seat)?)))
            .collect();
        pods.retain(|(seat, pod)| !pod.terminating && !self.is_to_stop(*seat));
        pods.sort_by_key(|(Seat { id, .. }, pod)| {
            (
                pod.draining_node.is_some(),
                rack(*id) == last_rack,
                rack(*id),
                Some(*id) == controller,
                *id,
            )
        });
        pods
    }

    fn is_outdated(&self, seat: Seat<'_>, pod: &PodState) -> bool {
        pod.revision != self.ledger.pools[seat.pool].template.revision
    }

    /// Whether a pod that is deleted now comes back on `revision`.
    pub(super) fn would_get(&self, seat: Seat<'_>, revision: &str) -> bool {
        self.seen.set_revision(&self.names.set(seat.pool)) == Some(revision)
    }

    /// A pod that is down on an old or a failed template waits for nobody. One that is down on the
    /// good template is left alone: it may be recovering its log.
    pub(super) fn replace_broken_pods(&self) -> Next {
        if self.ledger.trial.is_some() {
            return Continue(());
        }
        let pods = self
            .ledger
            .seats()
            .filter_map(|seat| Some((seat, self.pod(seat)?)));
        let broken = pods.filter(|(seat, pod)| {
            let good = &self.ledger.pools[seat.pool].template;
            let stuck = self.is_down(*seat) && self.is_outdated(*seat, pod) && !pod.terminating;
            stuck && !self.is_to_stop(*seat) && self.would_get(*seat, &good.revision)
        });
        let cause = |pod: &PodState| match pod.revision.as_str() {
            STOPPED_REVISION => "spec.stoppedPods does not name it",
            _ => "it is down on another template than the good one",
        };
        let deletions: Vec<_> = broken
            .map(|(_, pod)| Action::DeletePod(pod.target(cause(pod))))
            .collect();
        if deletions.is_empty() {
            return Continue(());
        }
        let message = "replacing the pods that are down on another template than the good one";
        act(deletions, Progress::reconciling("Repairing", message))
    }

    pub(super) fn roll(&self, status: &Status) -> Next {
        self.try_templates()?;
        let mut outdated = self.restart_order();
        outdated.retain(|(seat, pod)| self.is_outdated(*seat, pod));
        let Some(&(first, pod)) = outdated.first() else {
            return Continue(());
        };
        if let [ailment, ..] = &self.ailments()[..] {
            return wait(
                "Rolling",
                format!("{} pods are left; {ailment}", outdated.len()),
            );
        }
        let rack = |seat: &Seat<'_>| self.node(seat.id).and_then(|node| node.rack.as_ref());
        let good = |seat: &Seat<'_>| &self.ledger.pools[seat.pool].template;
        self.yield_to_drains(pod)?;
        let together: Vec<_> = (outdated.iter())
            .filter(|(seat, _)| rack(seat).is_some() && rack(seat) == rack(&first))
            .filter(|(seat, pod)| seat.id != status.controller && pod.draining_node.is_none())
            .filter(|(seat, _)| self.would_get(*seat, &good(seat).revision))
            .map(|(seat, pod)| (seat.id, pod.target(&change_of(good(seat)))))
            .collect();
        if together.len() < 2 {
            return self.restart(first, pod, good(&first), &change_of(good(&first)));
        }
        let message = format!("restarting {} pods of one rack", together.len());
        self.restart_together(together, Progress::reconciling("Rolling", message))
    }

    /// A drain may have a deadline, after which its pod is killed whatever the budget says, so it
    /// goes first. A pod on its node is left to it, since a local volume would strand that.
    pub(super) fn yield_to_drains(&self, next: &PodState) -> Next {
        if let Some(node) = &next.draining_node {
            let name = &next.name;
            let message = format!("pod {name} waits until node {node} is drained or uncordoned");
            return wait("WaitingForDrain", message);
        }
        let (seen, budget) = (self.seen, &self.names.cluster);
        let has_had_its_turn = seen.budget_is_closed(budget)
            || seen.budget_open_for(budget) >= Some(DRAIN_HEAD_START_SECONDS);
        match seen.pods.values().find_map(|it| it.draining_node.as_ref()) {
            Some(node) if !has_had_its_turn => wait(
                "WaitingForDrain",
                format!("letting the drain of node {node} go first"),
            ),
            _ => Continue(()),
        }
    }

    /// The budget has no way to allow these pods alone, so it is closed to drains and passed by.
    pub(super) fn restart_together(&self, pods: Vec<(NodeId, Target)>, progress: Progress) -> Next {
        let closed = self.seen.budget_is_closed(&self.names.cluster);
        Break(Step {
            actions: Vec::from_iter(closed.then_some(Action::RestartTogether(pods))),
            progress,
            closes_budget: true,
        })
    }

    /// Restarts one pod, once it would come back on `template`.
    pub(super) fn restart(
        &self,
        seat: Seat<'_>,
        pod: &PodState,
        template: &Template,
        cause: &str,
    ) -> Next {
        let message = format!("restarting pod {}, because {cause}", pod.name);
        let restarting = Progress::reconciling("Rolling", message);
        if !self.would_get(seat, &template.revision) {
            act([], restarting)
        } else if self.is_down(seat) {
            act([Action::DeletePod(pod.target(cause))], restarting)
        } else if self.seen.budget_allows_eviction(&self.names.cluster) {
            act([Action::Evict(seat.id, pod.target(cause))], restarting)
        } else {
            wait(
                "Rolling",
                format!("pod {} waits for the disruption budget", pod.name),
            )
        }
    }
}

/// Why a pod is restarted in order to get `template`.
pub(super) fn change_of(template: &Template) -> String {
    match template.novelty.as_str() {
        "" => "it is not on its pool's template".to_owned(),
        novelty => format!("{novelty} changed"),
    }
}
