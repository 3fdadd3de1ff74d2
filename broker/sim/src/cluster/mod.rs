//! The brokers, with what stands in for their server: threads, sockets, disks and Raft.

mod control_thread;
mod data_thread;
mod drive;
mod link;
mod machine;
mod quorum;
mod shards;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ottla_control::{ControlConfig, ControlPlane};
use ottla_log::Store;
use ottla_metadata::Image;
use ottla_wire::{NodeId, Now};

pub use machine::{Death, Machine};

use crate::agenda::{Agenda, Event, MachineEvent, TaskId};
use crate::dice::Dice;
use crate::network::{Network, Socket};
use crate::scenario::Scenario;
use control_thread::ControlInput;
use quorum::{Presence, Quorum};

/// A moment at which the cluster is in the middle of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// The node has writes on their way to its disk.
    Sync(NodeId),
    MetadataChange,
}

pub struct Cluster {
    agenda: Agenda,
    pub network: Network,
    pub quorum: Quorum,
    /// In order of node id, from zero.
    pub machines: Vec<Machine>,
    /// A task to wake, once.
    pub ambush: Option<(TaskId, Cue)>,
}

impl Cluster {
    pub fn new(agenda: &Agenda, dice: &Dice, scenario: &Rc<Scenario>) -> Self {
        let machine = |&node| Machine::new(node, agenda, dice, scenario);
        let machines: Vec<_> = scenario.nodes.iter().map(machine).collect();
        let founders = machines.iter().take(scenario.founders().len());
        let voters = founders
            .map(|machine| (machine.id, machine.drive.id))
            .collect();
        Self {
            agenda: agenda.clone(),
            network: Network::new(agenda, dice),
            quorum: Quorum::new(agenda, dice, voters),
            machines,
            ambush: None,
        }
    }

    /// A control plane of this cluster that belongs to none of its nodes.
    pub fn bystander(&self) -> ControlPlane {
        let node = NodeId(i32::MAX);
        let config = ControlConfig {
            node,
            ..self.machines[0].control_config(false)
        };
        ControlPlane::new(config, Now::default())
    }

    pub fn machine(&mut self, node: NodeId) -> &mut Machine {
        &mut self.machines[node.0 as usize]
    }

    /// The node's logs, while it runs.
    pub fn store(&self, node: NodeId) -> Option<&Store> {
        Some(self.machines[node.0 as usize].node()?.store())
    }

    /// Whether the node's disk is the one that `image` counts on, and holds what was written to it.
    pub fn has_sound_disk(&self, image: &Image, node: NodeId) -> bool {
        let drive = &self.machines[node.0 as usize].drive;
        !drive.is_corrupt
            && image
                .broker(node)
                .is_some_and(|broker| broker.disk == drive.id)
    }

    pub fn handle_arrival(&mut self, node: NodeId, socket: Socket) {
        while let Some(packet) = self.network.receive(socket) {
            self.machines[node.0 as usize].receive(socket, packet, &mut self.network);
        }
    }

    pub fn handle_machine(&mut self, node: NodeId, event: MachineEvent) {
        let _span = tracing::error_span!("node", message = %node).entered();
        let machine = &mut self.machines[node.0 as usize];
        machine.handle(event, &mut self.network, &mut self.quorum);
        if machine.drive.is_committing() {
            self.give(Cue::Sync(node));
        }
    }

    fn give(&mut self, cue: Cue) {
        if let Some((task, _)) = self.ambush.take_if(|(_, awaited)| *awaited == cue) {
            self.agenda.add(self.agenda.now(), Event::Wake(task));
        }
    }

    /// Lets Raft take a step, and returns the entries that this committed.
    pub fn handle_raft(&mut self) -> Vec<Bytes> {
        let committed = self.quorum.log().len();
        let awake: Vec<_> = self.machines.iter().filter_map(Machine::awake_as).collect();
        let presence = Presence {
            awake: &awake,
            network: &self.network,
        };
        for (node, event) in self.quorum.step(&presence) {
            self.machine(node).tell_control(ControlInput::Raft(event));
        }
        if self.quorum.log().len() > committed {
            self.give(Cue::MetadataChange);
        }
        self.quorum.log()[committed..].to_vec()
    }

    pub fn kill(&mut self, node: NodeId, death: Death, downtime: Duration) {
        if death != Death::Crash {
            self.isolate(node, downtime);
            self.network.cut(None, Some(node), downtime);
        }
        let machine = &mut self.machines[node.0 as usize];
        machine.kill(death, downtime, &mut self.network, &mut self.quorum);
    }

    pub fn isolate(&mut self, node: NodeId, length: Duration) {
        for other in self
            .machines
            .iter()
            .map(|machine| machine.id)
            .filter(|id| *id != node)
        {
            self.network.cut(Some(node), Some(other), length);
            self.network.cut(Some(other), Some(node), length);
        }
    }
}
