//! The next step toward a cluster's spec.
//!
//! Planning is pure. The stages run in a fixed order, repair before change, and the first that has
//! something to do or to wait for ends the pass.

mod children;
mod exposure;
mod format;
mod founding;
mod health;
mod membership;
mod restore;
mod roll;
mod stops;
mod trial;
mod volumes;

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};

use kube::ResourceExt;
use ottla_crds::{KafkaCluster, RESTART_ANNOTATION};
use ottla_settings::Scope;

use super::action::Action;
use super::ledger::Ledger;
use super::manifests::{Builder, Kind, PodRecipe};
use super::names::Names;
use super::observed::{BrokerState, Observed};
use super::wanted::Wanted;
use crate::context::Site;
use crate::progress::{NO_QUORUM, Progress, State};
use crate::settings;

#[derive(Debug)]
pub struct Plan {
    /// The actions of a lane are taken in order, up to the first that fails. That does not hold up
    /// the other lanes: a claim that can't grow stops no roll.
    pub lanes: Vec<Vec<Action>>,
    pub progress: Progress,
}

/// How a stage ends the pass.
struct Step {
    actions: Vec<Action>,
    progress: Progress,
    /// Drains are held off, because several pods are about to go at once.
    closes_budget: bool,
}

type Next<T = ()> = ControlFlow<Step, T>;

fn act<T>(actions: impl IntoIterator<Item = Action>, progress: Progress) -> Next<T> {
    Break(Step {
        actions: actions.into_iter().collect(),
        progress,
        closes_budget: false,
    })
}

fn wait<T>(reason: &'static str, message: impl Into<String>) -> Next<T> {
    act([], Progress::reconciling(reason, message))
}

fn stall<T>(reason: &'static str, message: impl Into<String>) -> Next<T> {
    act([], Progress::stalled(reason, message))
}

pub fn plan(cluster: &KafkaCluster, site: &Site, seen: &Observed) -> Plan {
    let names = &Names::new(cluster, &site.domain);
    let builder = Builder { cluster, names };
    let wanted = match Wanted::new(&cluster.spec) {
        _ if cluster.spec.paused => {
            let message = "spec.paused is set, so the operator changes nothing";
            return hold(&builder, seen, Progress::stalled("Paused", message));
        }
        Ok(wanted) => wanted,
        Err(progress) => return hold(&builder, seen, progress),
    };
    let blank = founding::blank_ledger(site);
    let ledger = seen.ledger.as_ref().unwrap_or(&blank);
    let pass = Pass {
        cluster,
        names,
        wanted: &wanted,
        seen,
        ledger,
    };
    if let Break(step) = pass.check() {
        return hold(&builder, seen, step.progress);
    }
    let Break(step) = pass.next();
    if seen.ledger.is_none() {
        return Plan {
            lanes: vec![step.actions],
            progress: step.progress,
        };
    }
    let lanes = vec![
        pass.tend_children(step.closes_budget),
        pass.tend_claims(),
        step.actions,
    ];
    let progress = match step.progress.state {
        State::Ready if !lanes.iter().all(Vec::is_empty) => {
            Progress::reconciling("Updating", "bringing the cluster's objects up to date")
        }
        _ => step.progress,
    };
    Plan { lanes, progress }
}

/// Changes nothing, except to open a budget that would otherwise block drains for good.
fn hold(builder: &Builder<'_>, seen: &Observed, progress: Progress) -> Plan {
    let closed = seen.budget_is_closed(&builder.names.cluster);
    let lanes = closed.then(|| vec![Action::Update(builder.budget(false))]);
    Plan {
        lanes: lanes.into_iter().collect(),
        progress,
    }
}

/// All that the stages read.
struct Pass<'a> {
    cluster: &'a KafkaCluster,
    names: &'a Names,
    wanted: &'a Wanted<'a>,
    seen: &'a Observed,
    ledger: &'a Ledger,
}

impl<'a> Pass<'a> {
    /// Refuses a spec that is wrong for the cluster as it is.
    fn check(&self) -> Next {
        self.check_pools()?;
        self.check_stopped_pods()
    }

    fn next(&self) -> Next<Infallible> {
        self.require_certificates()?;
        self.found()?;
        self.hibernate()?;
        self.judge_trial()?;
        self.skip_pointless_trials()?;
        self.replace_broken_pods()?;
        self.stop_idle_pods()?;
        let brokers = self.reach_brokers()?;
        let status = &brokers.status;
        self.refuse_too_few_brokers(status)?;
        self.configure(brokers)?;
        self.grow()?;
        self.shrink(status)?;
        self.stop_serving_pods()?;
        self.replace_volumes(status)?;
        self.roll(status)?;
        self.restore()?;
        self.await_retirement(status)?;
        self.report_stopped_pods()?;
        self.await_health()?;
        self.await_quorum(status)?;
        self.rebalance(status)?;
        self.await_volumes()?;
        self.await_addresses()?;
        self.finalize_format(status)?;
        self.conclude(status)
    }

    fn reach_brokers(&self) -> Next<&'a BrokerState> {
        let brokers = match &self.seen.brokers {
            Ok(brokers) => brokers,
            Err(cause) => {
                let formed = self.ledger.cluster_id.is_some();
                let reason = if formed { NO_QUORUM } else { "Starting" };
                let ailments = self.ailments().into_iter().map(|it| format!("; {it}"));
                return wait(reason, cause.clone() + &ailments.collect::<String>());
            }
        };
        match &self.ledger.cluster_id {
            Some(id) if *id != brokers.status.cluster_id.to_string() => {
                let found = brokers.status.cluster_id;
                let message = format!(
                    "the brokers belong to cluster {found}, not to {id}: restore the right volumes"
                );
                stall("ForeignVolumes", message)
            }
            _ => Continue(brokers),
        }
    }

    /// Tells the controller what it needs before any topic is placed. Only then is the cluster's id
    /// recorded, for which Topics wait.
    fn configure(&self, brokers: &BrokerState) -> Next {
        let mut actions = self.lay_out(&brokers.status);
        let changes =
            settings::changes(Scope::Broker, &self.wanted.live_settings, &brokers.settings);
        let mut message = "telling the controller the cluster's size and racks".to_owned();
        if !changes.is_empty() {
            message = format!("changing {}", settings::names(&changes));
            actions.push(Action::Configure(changes));
        }
        if self.ledger.cluster_id.is_none() {
            let id = brokers.status.cluster_id.to_string();
            actions.push(self.save(self.ledger.with(|it| it.cluster_id = Some(id))));
        }
        if actions.is_empty() {
            return Continue(());
        }
        act(actions, Progress::reconciling("Configuring", message))
    }

    fn builder(&self) -> Builder<'a> {
        Builder {
            cluster: self.cluster,
            names: self.names,
        }
    }

    fn save(&self, ledger: Ledger) -> Action {
        let manifest = self.builder().ledger(&ledger);
        match self.seen.child(Kind::ConfigMap, &manifest.name) {
            Some(_) => Action::Update(manifest),
            None => Action::Create(manifest),
        }
    }

    /// Ends the pass by saving `ledger`. The children follow it in the next pass.
    fn record<T>(&self, ledger: Ledger, reason: &'static str, message: String) -> Next<T> {
        act([self.save(ledger)], Progress::reconciling(reason, message))
    }

    /// What the pool's pods are to be made from, unless the pool is to go.
    fn recipe(&self, pool: &str, first_id: i32) -> Option<PodRecipe<'a>> {
        let (name, pool) = self.wanted.pools.0.get_key_value(pool)?;
        Some(PodRecipe {
            names: self.names,
            wanted: self.wanted,
            name,
            pool,
            first_id,
            image: self
                .wanted
                .spec
                .image
                .as_ref()
                .unwrap_or(&self.ledger.image),
            restart: self
                .cluster
                .annotations()
                .get(RESTART_ANNOTATION)
                .map(String::as_str),
        })
    }
}
