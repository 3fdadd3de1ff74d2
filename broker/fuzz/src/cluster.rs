//! Brokers in memory, whose disks, links and quorum answer at once.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_control::{ControlConfig, ControlPlane};
use ottla_disk::MemoryDisk;
use ottla_log::{Store, StoreConfig};
use ottla_metadata::{Incarnation, Listener, Roles};
use ottla_node::{Node, NodeConfig, Output};
use ottla_settings::BrokerSettings;
use ottla_wire::{ClusterId, DiskId, NodeId, Now};
use uuid::Uuid;

use crate::requests;

const LISTENER: &str = "plain";
const CONTROLLER: NodeId = NodeId(0);
/// More turns than this without a pause mean that something spins.
const MAX_TURNS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Replication,
    Control,
}

/// A frame between the two brokers.
#[derive(Clone, Debug)]
pub struct Letter {
    pub channel: Channel,
    pub to: NodeId,
    pub frame: Bytes,
}

struct Broker {
    node: Node,
    plane: ControlPlane,
}

pub struct Cluster {
    now: Now,
    brokers: Vec<Broker>,
    pub mail: VecDeque<Letter>,
    /// Every letter so far.
    pub delivered: Vec<Letter>,
}

impl Cluster {
    /// One broker or two, with [`requests::TOPIC`] on all of them.
    pub fn new(size: i32) -> Self {
        let now = Now::default();
        let mut cluster = Self {
            now,
            brokers: (0..size).map(|id| Broker::new(id, now)).collect(),
            mail: VecDeque::new(),
            delivered: Vec::new(),
        };
        for (id, Broker { node, plane }) in (0..).zip(&mut cluster.brokers) {
            plane.handle_leadership(now, 1, Some(CONTROLLER), true);
            if size > 1 {
                node.handle_peer_up(now, other(NodeId(id)));
            }
        }
        cluster.pass(2);
        cluster.request(0, &requests::create_topic(size));
        let image = cluster.brokers[0].node.image();
        assert!(image.topic_named(requests::TOPIC).is_some());
        cluster
    }

    /// Sends a client's frame, on a connection of its own.
    pub fn request(&mut self, to: usize, frame: &[u8]) {
        let node = &mut self.brokers[to].node;
        let connection = node.handle_connect(self.now, LISTENER.into(), Ipv4Addr::LOCALHOST.into());
        node.handle_request(self.now, connection, frame.into());
        self.run();
    }

    /// Lets as many intervals between heartbeats go by.
    pub fn pass(&mut self, heartbeats: usize) {
        for _ in 0..heartbeats {
            self.run();
            self.now = self.now + Duration::from_millis(500);
            for broker in &mut self.brokers {
                broker.plane.handle_timeout(self.now);
            }
        }
        self.run();
    }

    /// Runs until nothing more can happen without input or time.
    pub fn run(&mut self) {
        for _ in 0..MAX_TURNS {
            while let Some(letter) = self.mail.pop_front() {
                self.deliver(letter);
            }
            let turns = (0..self.brokers.len()).map(|id| self.control_turn(id) + self.turn(id));
            if turns.sum::<usize>() == 0 {
                return;
            }
        }
        panic!("the brokers never come to rest");
    }

    fn deliver(&mut self, letter: Letter) {
        let (from, frame) = (other(letter.to), letter.frame.clone());
        let Some(broker) = self.brokers.get_mut(letter.to.0 as usize) else {
            return;
        };
        match letter.channel {
            Channel::Replication => broker.node.handle_peer_frame(self.now, from, frame),
            Channel::Control => broker.plane.handle_message(self.now, from, &frame),
        }
        self.delivered.push(letter);
    }

    fn post(&mut self, channel: Channel, to: NodeId, frame: Bytes) {
        self.mail.push_back(Letter { channel, to, frame });
    }

    /// Returns the number of outputs.
    fn control_turn(&mut self, id: usize) -> usize {
        use ottla_control::Output::{Fatal, MayExit, Node, Propose, Quorum, Send};
        let mut outputs = 0;
        while let Some(output) = self.brokers[id].plane.poll_output() {
            outputs += 1;
            match output {
                Propose(_, entry) => {
                    for broker in &mut self.brokers {
                        broker.plane.handle_committed(self.now, &entry);
                    }
                }
                Send(to, message) => self.post(Channel::Control, to, message),
                Node(message) => self.brokers[id].node.handle_control(self.now, message),
                Fatal(reason) => panic!("a control plane gave up: {reason}"),
                Quorum(_) | MayExit => {}
            }
        }
        outputs
    }

    /// Returns the number of outputs.
    fn turn(&mut self, id: usize) -> usize {
        let (now, mut outputs) = (self.now, 0);
        self.brokers[id].node.finish_turn(now);
        while let Some(output) = self.brokers[id].node.poll_output() {
            outputs += 1;
            let Broker { node, plane } = &mut self.brokers[id];
            match output {
                Output::Peer(to, frame) => {
                    let mut frame = frame.to_bytes().expect("the disk is sound");
                    self.post(Channel::Replication, to, frame.split_off(4));
                }
                Output::Control(message) => plane.handle_node(now, message),
                Output::Disk(job) => node.handle_disk(now, job.run()),
                Output::Stopped(outcome) => panic!("a broker stopped: {outcome:?}"),
                Output::Validate(validation) => node.handle_validated(now, validation.run()),
                Output::Reply(..) | Output::Close(_) | Output::Resume(_) | Output::DropPeer(_) => {}
            }
        }
        outputs
    }
}

impl Broker {
    fn new(id: i32, now: Now) -> Self {
        let (node, seed, settings) = (NodeId(id), id as u64, settings());
        let store = Store::open(Arc::new(MemoryDisk::new(0)), StoreConfig::tiny(seed), now);
        let control = ControlConfig {
            cluster_id: ClusterId(Uuid::max()),
            node,
            disk: DiskId(Uuid::from_u64_pair(1, seed)),
            incarnation: Incarnation(seed),
            roles: Roles::BOTH,
            peer_address: format!("node-{id}:9093"),
            listeners: vec![Listener {
                name: LISTENER.to_owned(),
                host: format!("node-{id}"),
                port: 9092,
            }],
            size: 1,
            settings: settings.clone(),
            damaged: false,
            stop_grace: Duration::ZERO,
            seed,
        };
        let config = NodeConfig {
            id: node,
            settings,
            seed,
            metrics: Default::default(),
            log_dir: "/data".to_owned(),
        };
        Self {
            node: Node::new(config, store.expect("a blank disk opens"), now),
            plane: ControlPlane::new(control, now),
        }
    }
}

fn settings() -> BrokerSettings {
    let values = [
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
        ("group.initial.rebalance.delay.ms", "0"),
    ];
    let values = values.map(|(name, value)| (name.into(), value.into()));
    BrokerSettings::from_values(&values.into()).expect("the settings are valid")
}

fn other(node: NodeId) -> NodeId {
    NodeId(node.0 ^ 1)
}
