//! Stopping the whole cluster, or single brokers, until the spec says otherwise.
//!
//! A stopped broker's pod is a placeholder that is never scheduled. As with a canary, its
//! StatefulSet has that template only from just before the pod is deleted until its successor
//! exists. Any other pod that is made meanwhile is a broken one, and is replaced as such.

use std::ops::ControlFlow::Continue;

use super::{Next, Pass, act, stall, wait};
use crate::cluster::action::Action;
use crate::cluster::ledger::{Seat, Template};
use crate::cluster::names::{self, STOPPED_REVISION};
use crate::cluster::observed::PodState;
use crate::progress::Progress;

const CAUSE: &str = "spec.stoppedPods names it";

impl<'a> Pass<'a> {
    /// Whether no pod is to run. A restore that is under way ends first.
    pub(super) fn is_asleep(&self) -> bool {
        let is_restoring = self.ledger.owes_restore && self.ledger.cluster_id.is_some();
        self.wanted.spec.hibernate && !is_restoring
    }

    pub(super) fn hibernate(&self) -> Next {
        if !self.is_asleep() {
            return self.wake();
        }
        let ledger = self.ledger.with(|it| (it.slept, it.trial) = (true, None));
        if ledger != *self.ledger {
            return self.record(ledger, "Hibernating", "stopping every pod".to_owned());
        }
        match self.seen.pods.len() {
            0 => stall("Hibernated", "no pod runs until spec.hibernate is unset"),
            pods => wait("Hibernating", format!("{pods} pods are still stopping")),
        }
    }

    /// A cluster that is waking is not one that is down: it starts on its good templates, and only
    /// if it can't do those give way to an untried one.
    fn wake(&self) -> Next {
        let limit = i64::from(self.wanted.spec.upgrade_timeout_seconds);
        let has_had_its_chance = |pod: &PodState| {
            let is_hopeless = pod.trouble.as_ref().is_some_and(|it| it.lasting);
            !pod.terminating && (pod.ready || is_hopeless || self.seen.now - pod.created > limit)
        };
        if self.ledger.slept && self.seen.pods.values().any(has_had_its_chance) {
            let ledger = self.ledger.with(|it| it.slept = false);
            return self.record(ledger, "Starting", "the hibernation has ended".to_owned());
        }
        Continue(())
    }

    pub(super) fn check_stopped_pods(&self) -> Next {
        let wanted = self
            .wanted
            .pools
            .0
            .iter()
            .map(|(name, it)| (*name, it.size));
        let present = self
            .ledger
            .pools
            .iter()
            .map(|(name, it)| (&**name, it.claims));
        let pools: Vec<_> = wanted.chain(present).collect();
        for name in &self.wanted.spec.stopped_pods {
            let has_it = |&(pool, size): &(&str, u16)| {
                let ordinal = names::ordinal(name).filter(|it| *it < size);
                ordinal.is_some_and(|ordinal| self.names.pod(pool, ordinal) == *name)
            };
            if !pools.iter().any(has_it) {
                let example = self.names.pod(pools[0].0, 0);
                let message = format!(
                    "spec.stoppedPods: the cluster has no pod {name:?}: take it out, or give a \
                     name such as {example}"
                );
                return stall("InvalidSpec", message);
            }
        }
        Continue(())
    }

    pub(super) fn is_to_stop(&self, seat: Seat<'_>) -> bool {
        let named = &self.wanted.spec.stopped_pods;
        !named.is_empty() && named.contains(&self.names.pod(seat.pool, seat.ordinal))
    }

    pub(super) fn is_stopped(&self, seat: Seat<'_>) -> bool {
        let is_placeholder = |pod: &PodState| pod.revision == STOPPED_REVISION && !pod.terminating;
        self.is_to_stop(seat) && self.pod(seat).is_some_and(is_placeholder)
    }

    /// The nodes that are being stopped now. One that serves waits until all that stay are well.
    pub(super) fn stopping(&self) -> impl Iterator<Item = Seat<'a>> {
        let others_are_well = || {
            let mut others = self.ledger.seats().filter(|it| !self.is_to_stop(*it));
            others.all(|seat| self.ailment(seat).is_none())
        };
        self.ledger.seats().filter(move |seat| {
            let is_due = self.is_to_stop(*seat) && !self.is_stopped(*seat);
            let is_going = self.pod(*seat).is_none_or(|pod| pod.terminating);
            is_due && (is_going || self.is_down(*seat) || others_are_well())
        })
    }

    /// The template that the pool's StatefulSet needs in order to stop a node, if any.
    pub(super) fn stopping_template(&self, pool: &str) -> Option<Template> {
        let is_needed = self.stopping().any(|seat| seat.pool == pool);
        is_needed.then(|| self.ledger.pools[pool].template.placeholder())
    }

    /// The pods that would come back as placeholders, if they were deleted now.
    fn stoppable(&self) -> impl Iterator<Item = (Seat<'a>, &'a PodState)> {
        let pods = (self.stopping()).filter_map(|seat| Some((seat, self.pod(seat)?)));
        pods.filter(|(seat, pod)| !pod.terminating && self.would_get(*seat, STOPPED_REVISION))
    }

    /// This needs no controller, since a broker that keeps crashing may be why there is none.
    pub(super) fn stop_idle_pods(&self) -> Next {
        let idle = self.stoppable().filter(|(seat, _)| self.is_down(*seat));
        let deletions: Vec<_> = idle
            .map(|(_, pod)| Action::DeletePod(pod.target(CAUSE)))
            .collect();
        if deletions.is_empty() {
            return Continue(());
        }
        act(deletions, self.stop_progress())
    }

    /// They go as a rack does, since a broker that is stopped already has used up the budget.
    pub(super) fn stop_serving_pods(&self) -> Next {
        if self.stopping().next().is_none() {
            return Continue(());
        }
        let pods = self
            .stoppable()
            .map(|(seat, pod)| (seat.id, pod.target(CAUSE)));
        match pods.collect::<Vec<_>>() {
            pods if pods.is_empty() => act([], self.stop_progress()),
            pods => self.restart_together(pods, self.stop_progress()),
        }
    }

    fn stop_progress(&self) -> Progress {
        let pods = self
            .stopping()
            .map(|it| self.names.pod(it.pool, it.ordinal));
        let message = format!("stopping pod {}", pods.collect::<Vec<_>>().join(", "));
        Progress::reconciling("StoppingPods", message)
    }

    pub(super) fn report_stopped_pods(&self) -> Next {
        let mut named = self
            .ledger
            .seats()
            .filter(|it| self.is_to_stop(*it))
            .peekable();
        if named.peek().is_some() && named.all(|seat| self.is_stopped(seat)) {
            let message = self.ailments().join("; ") + ". Restarts and drains wait until it runs";
            return stall("PodsStopped", message);
        }
        Continue(())
    }
}
