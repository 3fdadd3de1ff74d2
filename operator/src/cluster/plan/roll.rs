//! Restarts the pods that are not on their pool's good template.

use std::ops::ControlFlow::{Break, Continue};

use ottla_metadata::ops::Status;

use super::{Next, Pass, Step, act, wait};
use crate::cluster::action::{Action, Target};
use crate::cluster::ledger::{Seat, Template};
use crate::cluster::observed::PodState;
use crate::progress::Progress;

impl<'a> Pass<'a> {
    /// The pods that are to stay, rack by rack, with the active controller's rack and then the
    /// controller itself last: each change of controller costs an election.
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
        pods.retain(|(_, pod)| !pod.terminating);
        pods.sort_by_key(|(Seat { id, .. }, _)| {
            (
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

    /// Whether a pod that is deleted now comes back on `template`.
    fn would_get(&self, seat: Seat<'_>, template: &Template) -> bool {
        self.seen.set_revision(&self.names.set(seat.pool)) == Some(&template.revision)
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
            stuck && self.would_get(*seat, good)
        });
        let deletions: Vec<_> = broken
            .map(|(_, pod)| Action::DeletePod(target(pod)))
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
        let together: Vec<_> = (outdated.iter())
            .filter(|(seat, _)| rack(seat).is_some() && rack(seat) == rack(&first))
            .filter(|(seat, _)| seat.id != status.controller && self.would_get(*seat, good(seat)))
            .map(|(seat, pod)| (seat.id, target(pod)))
            .collect();
        if together.len() < 2 {
            return self.restart(first, pod, good(&first));
        }
        // The budget has no way to allow one rack, so it is closed to drains and then passed by.
        let message = format!("restarting {} pods of one rack", together.len());
        let closed = self.seen.budget_is_closed(&self.names.cluster);
        Break(Step {
            actions: closed
                .then_some(Action::RestartTogether(together))
                .into_iter()
                .collect(),
            progress: Progress::reconciling("Rolling", message),
            closes_budget: true,
        })
    }

    /// Restarts one pod, once it would come back on `template`.
    pub(super) fn restart(&self, seat: Seat<'_>, pod: &PodState, template: &Template) -> Next {
        let restarting = Progress::reconciling("Rolling", format!("restarting pod {}", pod.name));
        if !self.would_get(seat, template) {
            act([], restarting)
        } else if self.is_down(seat) {
            act([Action::DeletePod(target(pod))], restarting)
        } else if self.seen.budget_allows_eviction(&self.names.cluster) {
            act([Action::Evict(seat.id, target(pod))], restarting)
        } else {
            wait(
                "Rolling",
                format!("pod {} waits for the disruption budget", pod.name),
            )
        }
    }
}

pub(super) fn target(pod: &PodState) -> Target {
    Target {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
    }
}
