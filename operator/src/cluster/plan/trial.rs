//! The canary: a new template runs on one pod before any other may get it.
//!
//! Any pod that dies comes back on its StatefulSet's template. So the StatefulSet has the new one
//! only from just before the canary's pod is deleted until its successor exists.

use std::ops::ControlFlow::Continue;

use super::roll::change_of;
use super::{Next, Pass, stall, wait};
use crate::cluster::ledger::{Failure, Ledger, Seat, Template, Trial};
use crate::cluster::manifests::PodRecipe;
use crate::cluster::observed::PodState;

/// A trial whose pod could not be stopped for this long ends, and begins anew when it can.
const PATIENCE_SECONDS: i64 = 30;

impl<'a> Pass<'a> {
    /// The template that the pool's StatefulSet needs in place of the good one, if any.
    pub(super) fn canary_template(&self, pool: &str) -> Option<&'a Template> {
        let trial = self
            .ledger
            .trial
            .as_ref()
            .filter(|trial| trial.pool == pool)?;
        self.canary(trial).is_none().then_some(&trial.template)
    }

    fn canary(&self, trial: &Trial) -> Option<&'a PodState> {
        self.seen
            .pod(&trial.pool, trial.ordinal)
            .filter(|pod| pod.uid != trial.replaces)
    }

    fn seat_of(&self, trial: &Trial) -> Option<Seat<'a>> {
        self.ledger
            .seats()
            .find(|it| it.pool == trial.pool && it.ordinal == trial.ordinal)
    }

    /// The pools whose good template is not the wanted one.
    fn changed_pools(&self) -> impl Iterator<Item = PodRecipe<'a>> {
        self.ledger.pools.iter().filter_map(|(name, pool)| {
            self.recipe(name, pool.first_id)
                .filter(|it| it.revision() != pool.template.revision)
        })
    }

    fn successor(&self, recipe: &PodRecipe<'_>) -> Template {
        recipe.render_after(&self.ledger.pools[recipe.name].template)
    }

    /// The failure of a template that is still wanted.
    fn failure(&self) -> Option<&'a Failure> {
        let failure = self.ledger.failure.as_ref()?;
        self.changed_pools()
            .any(|it| it.revision() == failure.revision)
            .then_some(failure)
    }

    /// Ends the trial if it has passed, failed or lost its point. It needs no controller, since the
    /// canary may have been the only one.
    pub(super) fn judge_trial(&self) -> Next {
        if self.ledger.failure.is_some() && self.failure().is_none() {
            // If it is asked for again, whatever made it fail may have been mended.
            let ledger = self.ledger.with(|it| it.failure = None);
            return self.record(
                ledger,
                "Rolling",
                "the failed template is no longer wanted".into(),
            );
        }
        let Some(trial) = &self.ledger.trial else {
            return Continue(());
        };
        let wanted = self
            .changed_pools()
            .any(|it| it.revision() == trial.template.revision);
        let Some(seat) = self
            .seat_of(trial)
            .filter(|it| wanted && !self.is_retiring(*it) && !self.is_to_stop(*it))
        else {
            return self.abandon("the spec has changed");
        };
        if self.stopping().next().is_some() {
            return self.abandon("a pod is to be stopped first");
        }
        let limit = i64::from(self.wanted.spec.upgrade_timeout_seconds);
        let age = self.seen.now - trial.since;
        let Some(pod) = self.pod(seat) else {
            if age > limit + PATIENCE_SECONDS {
                return self.fail(trial, "was not created: see its StatefulSet's events");
            }
            return Continue(());
        };
        if pod.uid == trial.replaces {
            let blocked = age > PATIENCE_SECONDS || self.awaits_others(seat);
            return match blocked && !pod.terminating {
                true => self.abandon("no broker can be spared now"),
                false => Continue(()),
            };
        }
        if pod.revision != trial.template.revision {
            return self.abandon("its pod was replaced");
        }
        match &pod.trouble {
            _ if pod.terminating => Continue(()),
            Some(trouble) if trouble.lasting => {
                self.fail(trial, &format!("failed: {}", trouble.cause))
            }
            // One that has joined is catching up, which takes as long as it takes.
            trouble if self.is_down(seat) && self.seen.now - pod.created > limit => {
                let cause = trouble.as_ref().map_or("see its log", |it| &it.cause);
                self.fail(trial, &format!("did not join within {limit} s: {cause}"))
            }
            _ if self.ailment(seat).is_none() => {
                let message = format!("pod {} is healthy on the new template", pod.name);
                self.record(
                    self.promoted(&trial.pool, trial.template.clone()),
                    "Rolling",
                    message,
                )
            }
            _ => Continue(()),
        }
    }

    fn awaits_others(&self, seat: Seat<'_>) -> bool {
        !self.is_down(seat) && !self.ailments().is_empty()
    }

    fn abandon(&self, why: &str) -> Next {
        let ledger = self.ledger.with(|it| it.trial = None);
        self.record(
            ledger,
            "Rolling",
            format!("the trial of a new template ends: {why}"),
        )
    }

    fn fail(&self, trial: &Trial, what: &str) -> Next {
        let pod = self.names.pod(&trial.pool, trial.ordinal);
        let cause = format!("on the new template, pod {pod} {what}");
        let failure = Failure {
            revision: trial.template.revision.clone(),
            cause: cause.clone(),
        };
        let ledger = self
            .ledger
            .with(|it| (it.trial, it.failure) = (None, Some(failure)));
        self.record(ledger, "RollingBack", cause)
    }

    fn promoted(&self, pool: &str, template: Template) -> Ledger {
        let image = template.image.clone();
        let ledger = self.ledger.with_pool(pool, |it| it.template = template);
        Ledger {
            image,
            trial: None,
            failure: None,
            ..ledger
        }
    }

    /// No canary can pass without a quorum, or run in a pool that has no pod, and the new template
    /// may be the repair. Pods that serve are still restarted only under the lease.
    pub(super) fn skip_pointless_trials(&self) -> Next {
        if self.ledger.slept || self.ledger.trial.is_some() || self.failure().is_some() {
            return Continue(());
        }
        let down = self
            .ledger
            .seats()
            .filter(|seat| self.is_down(*seat))
            .count();
        let outage = self.seen.brokers.is_err() && down * 2 >= self.ledger.seats().count();
        for recipe in self.changed_pools() {
            if outage || !self.seen.pods.keys().any(|(pool, _)| pool == recipe.name) {
                let message = format!("pool {} is down, and takes the new template", recipe.name);
                return self.record(
                    self.promoted(recipe.name, self.successor(&recipe)),
                    "Rolling",
                    message,
                );
            }
        }
        Continue(())
    }

    /// Begins or carries on a trial, while any pool's template is unproven.
    pub(super) fn try_templates(&self) -> Next {
        if let Some(Failure { cause, .. }) = self.failure() {
            let message = format!(
                "{cause}. It is back on the last good template, and no other pod was touched. \
                 Correct the spec, or change the annotation ottla.dev/restart to try again"
            );
            self.await_rollback(cause)?;
            return stall("UpgradeFailed", message);
        }
        if let Some(trial) = &self.ledger.trial {
            return self.start_canary(trial);
        }
        let recipes: Vec<_> = self.changed_pools().collect();
        let candidates = self.restart_order().into_iter().filter_map(|(seat, pod)| {
            Some((seat, pod, recipes.iter().find(|it| it.name == seat.pool)?))
        });
        // A node that is down costs nothing to try, and may need the new template to start.
        let Some((seat, pod, recipe)) = candidates.min_by_key(|it| !self.is_down(it.0)) else {
            return if recipes.is_empty() {
                Continue(())
            } else {
                self.await_health()
            };
        };
        if !self.is_down(seat) {
            self.await_health()?;
            self.yield_to_drains(pod)?;
        }
        let trial = Trial {
            pool: seat.pool.to_owned(),
            ordinal: seat.ordinal,
            replaces: pod.uid.clone(),
            since: self.seen.now,
            template: self.successor(recipe),
        };
        let message = format!("trying the new template on pod {}", pod.name);
        self.record(
            self.ledger.with(|it| it.trial = Some(trial)),
            "Rolling",
            message,
        )
    }

    /// A pod that got the failed template and serves all the same is put back too.
    fn await_rollback(&self, cause: &str) -> Next {
        let failed = self.ledger.failure.as_ref().map(|it| &it.revision);
        let strays = self
            .ledger
            .seats()
            .filter_map(|seat| Some((seat, self.pod(seat)?)));
        match strays
            .into_iter()
            .find(|(_, pod)| Some(&pod.revision) == failed)
        {
            Some((_, pod)) if pod.terminating => wait("RollingBack", cause),
            Some((seat, pod)) => {
                let good = &self.ledger.pools[seat.pool].template;
                self.restart(seat, pod, good, "its template failed the trial")
            }
            None => Continue(()),
        }
    }

    fn start_canary(&self, trial: &Trial) -> Next {
        let Some(seat) = self.seat_of(trial) else {
            return Continue(());
        };
        match self
            .pod(seat)
            .filter(|pod| pod.uid == trial.replaces && !pod.terminating)
        {
            Some(pod) => self.restart(seat, pod, &trial.template, &change_of(&trial.template)),
            None => {
                let ailment = self.ailment(seat).unwrap_or_default();
                wait("Rolling", format!("trying the new template: {ailment}"))
            }
        }
    }
}
