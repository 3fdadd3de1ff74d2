//! A cluster in miniature. It takes the planner's actions, and asserts that each is safe.

use std::collections::BTreeMap;

use ottla_crds::KafkaCluster;
use ottla_metadata::ops::{NodeStatus, Status};
use ottla_settings::Values;
use ottla_wire::NodeId;
use serde_json::{Value, from_value, json};

use super::brokers::blank_status;
use super::kubernetes::Kubernetes;
use crate::cluster::action::{Action, Target};
use crate::cluster::observed::{BrokerState, Observed};
use crate::cluster::plan::{Plan, plan};
use crate::context::Site;
use crate::progress::{Progress, State};

#[derive(Clone)]
pub struct World {
    pub cluster: KafkaCluster,
    pub site: Site,
    pub kubernetes: Kubernetes,
    pub status: Status,
    pub settings: Values,
    /// Moves make no progress.
    pub moves_are_stuck: bool,
    /// No node finishes catching up.
    pub catch_up_is_stuck: bool,
    /// The names of the pods that the operator stopped, a batch at a time.
    pub restarts: Vec<Vec<String>>,
    /// The cause that it gave for each pod that it stopped under a lease.
    pub causes: Vec<String>,
    /// When each lease ends, unless its node comes back before.
    pub leases: BTreeMap<NodeId, i64>,
    /// `None` once the operator has died in this pass.
    calls_left: Option<usize>,
}

impl World {
    pub fn new(spec: Value) -> Self {
        let listener =
            json!({"name": "plain", "port": 9092, "tls": false, "authentication": "none"});
        let cluster = json!({
            "metadata": {"name": "demo", "namespace": "shop", "uid": "first"},
            "spec": {"listeners": [listener]},
        });
        let mut world = Self {
            cluster: from_value(cluster).unwrap(),
            site: Site {
                image: "v1".to_owned(),
                domain: "cluster.local".to_owned(),
            },
            kubernetes: Kubernetes::default(),
            status: blank_status(),
            settings: Values::new(),
            moves_are_stuck: false,
            catch_up_is_stuck: false,
            restarts: Vec::new(),
            causes: Vec::new(),
            leases: BTreeMap::new(),
            calls_left: None,
        };
        world.edit(spec);
        world
    }

    pub fn ready(spec: Value) -> Self {
        let mut world = Self::new(spec);
        world.settle_ready();
        world
    }

    /// Replaces some of the spec's fields.
    pub fn edit(&mut self, fields: Value) {
        let mut spec = json!(self.cluster.spec);
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().cloned().unwrap());
        self.cluster.spec = from_value(spec).unwrap();
    }

    pub fn observe(&self) -> Observed {
        let brokers = BrokerState {
            status: self.status.clone(),
            settings: self.settings.clone(),
        };
        self.kubernetes.observe(
            self.has_quorum()
                .then_some(brokers)
                .ok_or("no quorum".to_owned()),
        )
    }

    pub fn plan(&self) -> Plan {
        plan(&self.cluster, &self.site, &self.observe())
    }

    /// One pass, in which the operator dies after `most` calls.
    pub fn pass(&mut self, most: usize) -> Progress {
        let Plan { lanes, progress } = self.plan();
        self.carry_out(&lanes.concat(), most);
        progress
    }

    /// Makes at most `most` calls, and says whether that was enough.
    pub fn carry_out(&mut self, actions: &[Action], most: usize) -> bool {
        let destroys = |it: &&Action| matches!(it, Action::DeleteClaim(_) | Action::Unregister(_));
        assert!(actions.iter().filter(destroys).count() <= 1, "{actions:?}");
        self.calls_left = Some(most);
        for action in actions {
            if self.lives() {
                self.apply(action.clone());
            }
        }
        self.calls_left.is_some()
    }

    /// Runs until the cluster is Ready, or for long enough to see that it will not be.
    pub fn settle(&mut self) -> Progress {
        for _ in 0..150 {
            self.tick();
            if self.pass(usize::MAX).state == State::Ready {
                break;
            }
        }
        self.plan().progress
    }

    #[track_caller]
    pub fn settle_ready(&mut self) {
        let progress = self.settle();
        assert_eq!(progress.state, State::Ready, "{progress:?}");
    }

    #[track_caller]
    pub fn settle_at(&mut self, reason: &str, says: &str) {
        let progress = self.settle();
        assert!(
            progress.reason == reason && progress.message.contains(says),
            "{progress:?}"
        );
    }

    pub fn node(&mut self, id: i32) -> &mut NodeStatus {
        self.status
            .nodes
            .iter_mut()
            .find(|node| node.id == NodeId(id))
            .unwrap()
    }

    /// A drain's eviction, which only the budget can refuse.
    pub fn drain(&mut self, pod: &str) {
        if self.kubernetes.disruptions_allowed() > 0 {
            self.stop(pod);
        }
    }

    fn stop(&mut self, pod: &str) {
        self.kubernetes.delete_pod(pod);
        let serves = |id| (self.kubernetes.pods.values()).any(|it| it.node == id && it.state.ready);
        let is_safe = self.can_spare(|node| !serves(node.id));
        assert!(is_safe, "stopping {pod} goes under the minimum ISR");
    }

    /// Whether the operator lives to make one more call.
    fn lives(&mut self) -> bool {
        self.calls_left = self.calls_left.and_then(|left| left.checked_sub(1));
        self.calls_left.is_some()
    }

    /// The lease is one call, and each pod another.
    fn restart(&mut self, mut pods: &[(NodeId, Target)]) {
        if !self.lease(&pods.iter().map(|it| it.0).collect::<Vec<_>>()) {
            pods = &pods[..1];
            if !self.lease(&[pods[0].0]) {
                return;
            }
        }
        let mut batch = Vec::new();
        for (_, pod) in pods {
            if self.lives() {
                self.stop(&pod.name);
                self.causes.push(pod.cause.clone());
                batch.push(pod.name.clone());
            }
        }
        self.restarts.extend((!batch.is_empty()).then_some(batch));
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::DeletePod(pod) => {
                let mut pods = self.kubernetes.pods.values();
                let is_ready = pods.any(|it| it.state.uid == pod.uid && it.state.ready);
                assert!(!is_ready, "{pod:?} serves, and was deleted without a lease");
                self.restarts.push(vec![pod.name.clone()]);
                self.kubernetes.delete_pod(&pod.name);
            }
            Action::Evict(node, pod) if self.kubernetes.disruptions_allowed() > 0 => {
                self.restart(&[(node, pod)]);
            }
            Action::Evict(..) => {}
            Action::RestartTogether(pods) => {
                assert!(
                    self.observe().budget_is_closed("demo"),
                    "a drain could join the batch"
                );
                self.restart(&pods);
            }
            Action::FinalizeFormat(format) => {
                assert!(format <= self.status.readable_format());
                self.status.format = format;
            }
            Action::SetLayout(layout) => self.status.layout = layout,
            Action::Configure(changes) => {
                self.settings.retain(|name, _| !changes.contains_key(name));
                self.settings.extend(
                    changes
                        .into_iter()
                        .filter_map(|(name, it)| Some((name, it?))),
                );
            }
            Action::Rebalance => self.status.partitions.moving = 2,
            Action::Unregister(id) => {
                let node = self.node(id.0);
                assert!(
                    !node.active && !node.voter && node.replicas == 0,
                    "{node:?}"
                );
                self.status.nodes.retain(|node| node.id != id);
            }
            Action::DeleteClaim(claim) => {
                let state = self
                    .kubernetes
                    .claims
                    .values_mut()
                    .find(|it| it.uid == claim.uid)
                    .unwrap();
                let id = state.identity.as_ref().map(|it| NodeId(it.1));
                let in_use = self.status.nodes.iter().any(|node| Some(node.id) == id);
                assert!(state.lost || !in_use, "{claim:?} may hold data");
                state.terminating = true;
            }
            action => self.kubernetes.apply(action),
        }
    }

    /// A second goes by, for Kubernetes and for the brokers.
    pub fn tick(&mut self) {
        let scaled_away = self.kubernetes.tick();
        let nodes = self.status.nodes.iter();
        for node in nodes.filter(|it| scaled_away.contains(&it.id)) {
            let is_spare = node.replicas == 0 && !node.voter;
            assert!(
                is_spare || self.cluster.spec.hibernate,
                "{node:?} was scaled away"
            );
        }
        let ready = self.run_brokers();
        self.kubernetes.probe(&ready);
    }
}
