//! A cluster in miniature. It takes the planner's actions, and asserts that each is safe.

use std::collections::BTreeMap;

use ottla_crds::KafkaCluster;
use ottla_metadata::ops::{NodeStatus, PartitionCounts, Status};
use ottla_metadata::{FormatVersion, Roles};
use ottla_settings::Values;
use ottla_wire::{ClusterId, DiskId, NodeId};
use serde_json::{Value, from_value, json};

use super::kubernetes::Kubernetes;
use crate::cluster::action::{Action, Target};
use crate::cluster::observed::{BrokerState, Observed};
use crate::cluster::plan::{Plan, plan};
use crate::context::Site;
use crate::progress::{Progress, State};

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

    /// One pass, in which the operator dies after `most` actions.
    pub fn pass(&mut self, most: usize) -> Progress {
        let Plan { lanes, progress } = self.plan();
        lanes
            .into_iter()
            .flatten()
            .take(most)
            .for_each(|action| self.apply(action));
        progress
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

    fn has_quorum(&self) -> bool {
        let running = self
            .status
            .nodes
            .iter()
            .filter(|it| it.active && it.voter)
            .count();
        running * 2 > self.status.voters.len()
    }

    /// Partitions have one replica a rack, so one rack may be away.
    fn grants_lease(&self, stopping: &[NodeId]) -> bool {
        let is_away =
            |it: &&NodeStatus| stopping.contains(&it.id) || !it.active || it.out_of_sync > 0;
        let away = self
            .status
            .nodes
            .iter()
            .filter(is_away)
            .filter(|it| it.replicas > 0);
        let racks: Vec<_> = away.map(|node| &node.rack).collect();
        self.has_quorum() && racks.iter().all(|rack| *rack == racks[0])
    }

    fn stop(&mut self, pods: &[(NodeId, Target)]) {
        if self.grants_lease(&pods.iter().map(|it| it.0).collect::<Vec<_>>()) {
            self.restarts
                .push(pods.iter().map(|it| it.1.name.clone()).collect());
            pods.iter()
                .for_each(|(_, pod)| self.kubernetes.delete_pod(&pod.name));
        }
    }

    /// A drain's eviction, which only the budget can refuse.
    pub fn drain(&mut self, pod: &str) {
        if self.kubernetes.disruptions_allowed() > 0 {
            self.kubernetes.delete_pod(pod);
        }
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::DeletePod(pod) => {
                let is_ready = self
                    .observe()
                    .pods
                    .values()
                    .any(|it| it.uid == pod.uid && it.ready);
                assert!(!is_ready, "{pod:?} serves, and was deleted without a lease");
                self.restarts.push(vec![pod.name.clone()]);
                self.kubernetes.delete_pod(&pod.name);
            }
            Action::Evict(node, pod) if self.kubernetes.disruptions_allowed() > 0 => {
                self.stop(&[(node, pod)]);
            }
            Action::Evict(..) => {}
            Action::RestartTogether(pods) => {
                assert!(
                    self.observe().budget_is_closed("demo"),
                    "a drain could join the batch"
                );
                self.stop(&pods);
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
        for id in self.kubernetes.tick() {
            let node = self.status.nodes.iter().find(|node| node.id == id);
            assert!(
                node.is_none_or(|it| it.replicas == 0 && !it.voter),
                "{node:?} was scaled away"
            );
        }
        let running = self.kubernetes.running();
        self.register(&running);
        self.seat_voters();
        if self.has_quorum() {
            self.replicate();
        }
        let in_sync = self
            .status
            .nodes
            .iter()
            .filter(|it| it.active && it.out_of_sync == 0);
        let ready: Vec<_> = in_sync
            .map(|it| it.id)
            .filter(|_| self.has_quorum())
            .collect();
        self.kubernetes.probe(&ready);
    }

    fn register(&mut self, running: &BTreeMap<NodeId, Roles>) {
        for (id, roles) in running {
            if !self.status.nodes.iter().any(|node| node.id == *id) {
                self.status.nodes.push(new_node(*id, *roles));
            }
        }
        for node in &mut self.status.nodes {
            node.active = running.contains_key(&node.id);
            node.rack = self.status.layout.racks.get(&node.id).cloned();
            if !node.active {
                node.out_of_sync = node.replicas;
            }
        }
    }

    fn seat_voters(&mut self) {
        let status = &mut self.status;
        let stays = |it: &&NodeStatus| !status.layout.retiring.contains(&it.id);
        let eligible = status
            .nodes
            .iter()
            .filter(stays)
            .filter(|it| it.roles.controller);
        let mut chosen: Vec<_> = eligible.filter(|it| it.active || it.voter).collect();
        chosen.sort_by_key(|node| (node.roles.broker, !node.voter, node.id));
        let wanted = status.layout.voters.max(1) as usize;
        status.quorum_settled = chosen.len() >= wanted;
        if status.quorum_settled {
            status.voters = chosen[..wanted].iter().map(|node| node.id).collect();
            status.voters.sort();
        }
        status
            .nodes
            .iter_mut()
            .for_each(|node| node.voter = status.voters.contains(&node.id));
    }

    fn replicate(&mut self) {
        let moving = &mut self.status.partitions.moving;
        *moving = moving.saturating_sub(u32::from(!self.moves_are_stuck));
        for node in self.status.nodes.iter_mut().filter(|node| node.active) {
            node.out_of_sync = node
                .out_of_sync
                .saturating_sub(u32::from(!self.catch_up_is_stuck));
            if !self.status.layout.retiring.contains(&node.id) {
                node.replicas = if node.roles.broker { 3 } else { 0 };
            } else if !self.moves_are_stuck {
                node.replicas = node.replicas.saturating_sub(1);
                node.out_of_sync = node.out_of_sync.min(node.replicas);
            }
        }
    }
}

fn blank_status() -> Status {
    Status {
        cluster_id: ClusterId(Default::default()),
        format: FormatVersion(1),
        layout: Default::default(),
        controller: NodeId(0),
        voters: Vec::new(),
        quorum_settled: false,
        nodes: Vec::new(),
        partitions: PartitionCounts::default(),
        troubled: Vec::new(),
        never_safe: Vec::new(),
        widest_topic: None,
    }
}

fn new_node(id: NodeId, roles: Roles) -> NodeStatus {
    NodeStatus {
        id,
        epoch: 0,
        disk: DiskId(Default::default()),
        rack: None,
        roles,
        newest_format: FormatVersion(1),
        active: true,
        voter: false,
        replicas: 0,
        out_of_sync: 0,
        leaders: 0,
        bytes: 0,
        lease_holder: None,
    }
}
