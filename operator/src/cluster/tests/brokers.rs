//! As much of the brokers as the planner relies on.

use std::collections::BTreeMap;

use ottla_metadata::ops::{NodeStatus, PartitionCounts, Status};
use ottla_metadata::{FormatVersion, Roles};
use ottla_wire::{ClusterId, DiskId, NodeId};

use super::world::World;

const LEASE_SECONDS: i64 = 30;

impl World {
    pub fn has_quorum(&self) -> bool {
        let running = self.status.nodes.iter().filter(|it| it.active && it.voter);
        running.count() * 2 > self.status.voters.len()
    }

    /// Partitions have one replica a rack, so one rack may be away.
    pub fn can_spare(&self, is_away: impl Fn(&NodeStatus) -> bool) -> bool {
        let away = self
            .status
            .nodes
            .iter()
            .filter(|it| it.replicas > 0 && is_away(it));
        let racks: Vec<_> = away.map(|node| &node.rack).collect();
        racks.iter().all(|rack| *rack == racks[0])
    }

    pub fn lease(&mut self, nodes: &[NodeId]) -> bool {
        let is_granted = self.has_quorum()
            && self.can_spare(|it| {
                let is_leased = nodes.contains(&it.id) || self.leases.contains_key(&it.id);
                is_leased || !it.active || it.out_of_sync > 0
            });
        if is_granted {
            let end = self.kubernetes.now + LEASE_SECONDS;
            self.leases.extend(nodes.iter().map(|node| (*node, end)));
        }
        is_granted
    }

    /// A second goes by for the brokers. It gives those that are ready.
    pub fn run_brokers(&mut self) -> Vec<NodeId> {
        self.leases.retain(|_, end| *end > self.kubernetes.now);
        self.register();
        self.seat_voters();
        if !self.has_quorum() {
            return Vec::new();
        }
        self.replicate();
        let in_sync = (self.status.nodes.iter()).filter(|it| it.active && it.out_of_sync == 0);
        in_sync.map(|it| it.id).collect()
    }

    fn register(&mut self) {
        let able = self.kubernetes.running();
        let able = able.filter(|pod| pod.newest_format() >= self.status.format);
        let running: BTreeMap<_, _> = able.map(|pod| (pod.node, pod)).collect();
        for (id, pod) in &running {
            if !self.status.nodes.iter().any(|node| node.id == *id) {
                self.status.nodes.push(new_node(*id, pod.roles));
            }
        }
        for node in &mut self.status.nodes {
            match running.get(&node.id) {
                Some(_) if node.active => {}
                Some(pod) => {
                    node.newest_format = pod.newest_format();
                    self.leases.remove(&node.id);
                }
                None => node.out_of_sync = node.replicas,
            }
            node.active = running.contains_key(&node.id);
            node.rack = self.status.layout.racks.get(&node.id).cloned();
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

pub fn blank_status() -> Status {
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
        active: false,
        voter: false,
        replicas: 0,
        out_of_sync: 0,
        leaders: 0,
        bytes: 0,
        lease_holder: None,
    }
}
