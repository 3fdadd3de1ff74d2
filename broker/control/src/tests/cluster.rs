//! Control planes on a model of Raft, of the network and of the data thread.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_metadata::codec::Encoded;
use ottla_metadata::{
    CallError, CallId, FormatVersion, FromNode, Image, Incarnation, Member, MetadataIndex,
    QuorumStatus, Reply, Roles, ToNode,
};
use ottla_settings::BrokerSettings;
use ottla_wire::{BrokerEpoch, ClusterId, DiskId, NodeId, Now};
use uuid::Uuid;

use crate::message::Message;
use crate::{ControlConfig, ControlPlane, LinkEvent, Output, QuorumChange};

const STEP: Duration = Duration::from_millis(50);

/// Says which messages, from and to which node, are lost.
pub type Loss = fn(i32, i32, &Message) -> bool;

pub struct Cluster {
    pub now: Now,
    pub nodes: BTreeMap<i32, Node>,
    pub log: Vec<Bytes>,
    pub term: u64,
    pub leader: i32,
    pub voters: Vec<(NodeId, DiskId)>,
    /// While it is `Some`, proposals go here and not into the log.
    pub withheld: Option<Vec<Bytes>>,
    pub loses: Loss,
    /// Whether leaders ask for every active replica to join the ISR.
    pub replicating: bool,
    pub replies: BTreeMap<CallId, Result<Reply, CallError>>,
    pub calls: u64,
    /// The newest format that the nodes which start from now on can read.
    pub release: FormatVersion,
    runs: u64,
}

pub struct Node {
    pub config: ControlConfig,
    pub plane: ControlPlane,
    pub state: State,
    /// The data thread's own image.
    pub image: Image,
    pub epoch: Option<BrokerEpoch>,
    /// The data thread applies records, but reports no progress.
    pub hung: bool,
    /// Raft brings it no entries.
    pub starved: bool,
    pub fatal: Option<String>,
    applied: MetadataIndex,
    delivered: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// It runs nothing, and its sockets stay open.
    Frozen,
    Dead,
}

impl Cluster {
    /// Nodes 1 to `size`, of which up to three vote. Node 1 is the controller.
    pub fn new(size: i32) -> Self {
        Self::with(size, |_| {})
    }

    pub fn with(size: i32, adjust: impl Fn(&mut ControlConfig)) -> Self {
        let mut cluster = Self {
            now: Now::default(),
            nodes: BTreeMap::new(),
            log: Vec::new(),
            term: 0,
            leader: 1,
            voters: Vec::new(),
            withheld: None,
            loses: |_, _, _| false,
            replicating: true,
            replies: BTreeMap::new(),
            calls: 0,
            release: FormatVersion::NEWEST,
            runs: 0,
        };
        for id in 1..=size {
            let mut config = config(id, size);
            adjust(&mut config);
            cluster
                .voters
                .extend((id <= 3).then_some((config.node, config.disk)));
            cluster.start(config);
        }
        cluster.elect(1);
        cluster
    }

    pub fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.get_mut(&id).unwrap()
    }

    pub fn image(&self) -> &Image {
        self.nodes[&self.leader].plane.image()
    }

    pub fn start(&mut self, mut config: ControlConfig) {
        self.runs += 1;
        (config.incarnation, config.seed) = (Incarnation(self.runs), self.runs);
        let id = config.node;
        let node = Node {
            plane: ControlPlane::of_release(config.clone(), self.release, self.now),
            config,
            state: State::Running,
            image: Image::default(),
            epoch: None,
            hung: false,
            starved: false,
            fatal: None,
            applied: MetadataIndex(0),
            delivered: 0,
        };
        self.nodes.insert(id.0, node);
        self.each(|plane, now| plane.handle_link(now, id, LinkEvent::Up));
        self.announce();
    }

    /// Starts a node again, before anyone has noticed if it was running.
    pub fn restart(&mut self, id: i32, adjust: impl FnOnce(&mut ControlConfig)) {
        let mut config = self.nodes[&id].config.clone();
        config.damaged = false;
        adjust(&mut config);
        self.start(config);
    }

    pub fn wipe(&mut self, id: i32) {
        let disk = DiskId(Uuid::from_u128(1000 + u128::from(self.runs)));
        self.restart(id, |config| config.disk = disk);
    }

    pub fn kill(&mut self, id: i32) {
        self.node(id).state = State::Dead;
        for event in [LinkEvent::Reset, LinkEvent::Refused] {
            self.each(|plane, now| plane.handle_link(now, NodeId(id), event));
        }
        self.settle();
    }

    pub fn elect(&mut self, id: i32) {
        (self.term, self.leader) = (self.term + 1, id);
        self.announce();
    }

    /// Gives one input to one node, and runs all that follows at once.
    pub fn tell(&mut self, id: i32, input: impl FnOnce(&mut ControlPlane, Now)) {
        let now = self.now;
        input(&mut self.node(id).plane, now);
        self.settle();
    }

    /// Brings a node up to date as Raft does one that is far behind.
    pub fn send_snapshot(&mut self, id: i32) {
        let snapshot = self.nodes[&self.leader].plane.snapshot();
        self.node(id).delivered = self.log.len();
        self.tell(id, |plane, now| plane.handle_snapshot(now, &snapshot));
    }

    pub fn pass(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now.moment < end.moment {
            self.now = self.now + STEP;
            self.each(|plane, now| {
                if plane.next_deadline() <= now.moment {
                    plane.handle_timeout(now);
                    assert!(plane.next_deadline() > now.moment, "a driver would spin");
                }
            });
            self.settle();
            if self.replicating {
                self.catch_up();
            }
        }
    }

    pub fn each(&mut self, mut input: impl FnMut(&mut ControlPlane, Now)) {
        let running = self
            .nodes
            .values_mut()
            .filter(|it| it.state == State::Running);
        running.for_each(|node| input(&mut node.plane, self.now));
    }

    pub fn announce(&mut self) {
        let (term, leader) = (
            self.term,
            Some(NodeId(self.leader)).filter(|_| self.term > 0),
        );
        let learners = self
            .nodes
            .values()
            .map(|it| (it.config.node, it.config.disk));
        let learners = learners.filter(|it| !self.voters.contains(it));
        let member = |(node, disk)| Member {
            node,
            disk,
            address: String::new(),
            voter: self.voters.contains(&(node, disk)),
            matched: Some(0),
        };
        let status = QuorumStatus {
            term,
            leader,
            members: self
                .voters
                .iter()
                .copied()
                .chain(learners)
                .map(member)
                .collect(),
            ..QuorumStatus::default()
        };
        self.each(|plane, now| {
            plane.handle_quorum_status(now, status.clone());
            plane.handle_leadership(now, term, leader, true);
        });
        self.settle();
    }

    /// Delivers entries and outputs until there are none.
    pub fn settle(&mut self) {
        let ids: Vec<i32> = self.nodes.keys().copied().collect();
        while ids.iter().filter(|id| self.step(**id)).count() > 0 {}
    }

    fn step(&mut self, id: i32) -> bool {
        let (now, node) = (self.now, self.nodes.get_mut(&id).unwrap());
        if node.state != State::Running {
            return false;
        }
        if let Some(output) = node.plane.poll_output() {
            self.carry_out(id, output);
        } else if let Some(entry) = self.log.get(node.delivered).filter(|_| !node.starved) {
            node.delivered += 1;
            node.plane.handle_committed(now, entry);
        } else {
            return false;
        }
        true
    }

    fn carry_out(&mut self, id: i32, output: Output) {
        let now = self.now;
        match output {
            Output::Propose(term, entry) => {
                if (term, id) == (self.term, self.leader) && self.has_majority() {
                    self.withheld.as_mut().unwrap_or(&mut self.log).push(entry);
                }
            }
            Output::Send(to, bytes) => {
                let is_lost = (self.loses)(id, to.0, &Message::decode(&bytes).unwrap());
                let to = self
                    .nodes
                    .get_mut(&to.0)
                    .filter(|it| it.state == State::Running);
                if let Some(to) = to.filter(|_| !is_lost) {
                    to.plane.handle_message(now, NodeId(id), &bytes);
                }
            }
            Output::Node(message) => self.run_data_thread(id, message),
            Output::Quorum(QuorumChange::Transfer(to)) => self.elect(to.0),
            Output::Quorum(QuorumChange::SetVoters(voters)) => {
                self.voters = voters;
                match self.voters.iter().any(|(node, _)| node.0 == id) {
                    true => self.announce(),
                    false => self.elect(self.voters[0].0.0),
                }
            }
            Output::MayExit => self.kill(id),
            Output::Fatal(reason) => self.node(id).fatal = Some(reason),
        }
    }

    fn has_majority(&self) -> bool {
        let up = self.voters.iter().filter(|(id, disk)| {
            let node = &self.nodes[&id.0];
            node.state == State::Running && node.config.disk == *disk
        });
        up.count() * 2 > self.voters.len()
    }

    fn run_data_thread(&mut self, id: i32, message: ToNode) {
        let node = self.nodes.get_mut(&id).unwrap();
        match message {
            ToNode::Image(index, image) => (node.applied, node.image) = (index, *image),
            ToNode::Records(index, records) => {
                node.applied = index;
                records.iter().for_each(|record| node.image.apply(record));
            }
            ToNode::Probe => {}
            ToNode::Controller(_) => return,
            ToNode::Registered(epoch) => {
                assert_eq!(node.image.broker(NodeId(id)).unwrap().epoch, epoch);
                return assert_eq!(node.epoch.replace(epoch), None);
            }
            ToNode::Reply(call, reply) => {
                return assert_eq!(self.replies.insert(call, reply), None);
            }
        }
        if !node.hung {
            let applied = node.applied;
            (node.plane).handle_node(self.now, FromNode::Progress { applied });
        }
    }
}

pub fn config(id: i32, size: i32) -> ControlConfig {
    ControlConfig {
        cluster_id: ClusterId(Uuid::from_u128(1)),
        node: NodeId(id),
        disk: DiskId(Uuid::from_u128(id as u128)),
        incarnation: Incarnation(0),
        roles: Roles::BOTH,
        listeners: Vec::new(),
        peer_address: format!("node-{id}:9093"),
        size: size as u32,
        settings: BrokerSettings::default(),
        damaged: false,
        stop_grace: Duration::ZERO,
        seed: 0,
    }
}
