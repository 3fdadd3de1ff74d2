//! Nodes whose metadata, links and disks move only as a test says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_disk::MemoryDisk;
use ottla_log::{Job, Log, Store, StoreConfig};
use ottla_metadata::{
    Broker, CallError, CallId, FormatVersion, FromNode, Image, Incarnation, IsrChange, Listener,
    MetadataIndex, Partition, PartitionEpoch, Record, Reply, Request, Roles, ToNode, Topic,
};
use ottla_node::{ConnId, Node, NodeConfig, Output, Validation};
use ottla_wire::{BrokerEpoch, DiskId, LeaderEpoch, NodeId, Now, PartitionId, TopicId};
use uuid::Uuid;

pub const NODES: [i32; 3] = [1, 2, 3];
pub const TOPIC: &str = "orders";

pub struct Member {
    pub node: Node,
    pub disk: MemoryDisk,
    /// While set, jobs pile up.
    pub disk_hangs: bool,
    /// While set, validations pile up, as on a busy shard.
    pub validations_wait: bool,
    pub validations_have_time: bool,
    /// While set, it hears nothing from the controller.
    pub is_cut_off: bool,
    pub replies: BTreeMap<ConnId, VecDeque<Bytes>>,
    pub closed: BTreeSet<ConnId>,
    pub calls: VecDeque<(CallId, Request)>,
    pub progress_reports: usize,
    inbox: VecDeque<ToNode>,
    jobs: VecDeque<Job>,
    validations: VecDeque<Box<Validation>>,
}

pub struct Cluster {
    pub now: Now,
    pub image: Image,
    /// Partition 0 of the topic, which begins led by node 1 with all in sync.
    pub partition: PartitionId,
    index: MetadataIndex,
    members: BTreeMap<i32, Member>,
    /// Frames in flight, by sender and receiver.
    frames: BTreeMap<(i32, i32), VecDeque<Bytes>>,
    held: BTreeSet<(i32, i32)>,
}

fn ids(nodes: &[i32]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

impl Cluster {
    pub fn new() -> Self {
        Self::with(1, &[])
    }

    pub fn with(partitions: usize, settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self {
            now: Now {
                unix_ms: 1_000_000,
                ..Now::default()
            },
            image: Image::default(),
            partition: PartitionId {
                topic: TopicId(Uuid::nil()),
                index: 0,
            },
            index: MetadataIndex(0),
            members: BTreeMap::new(),
            frames: BTreeMap::new(),
            held: BTreeSet::new(),
        };
        for id in NODES {
            cluster.start(id, MemoryDisk::new(id as u64));
        }
        cluster.create_topic(partitions, settings);
        cluster
    }

    pub fn create_topic(&mut self, partitions: usize, settings: &[(&str, &str)]) {
        self.partition.topic = TopicId(Uuid::from_u128(self.index.0.into()));
        let partition = Partition {
            replicas: ids(&NODES),
            isr: ids(&NODES),
            elr: Vec::new(),
            adding: Vec::new(),
            removing: Vec::new(),
            wiped: Vec::new(),
            leader: Some(NodeId(1)),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
        };
        self.commit(Record::CreateTopic(Topic {
            id: self.partition.topic,
            name: TOPIC.into(),
            settings: settings
                .iter()
                .map(|(k, v)| (k.to_string(), v.to_string()))
                .collect(),
            partitions: vec![partition; partitions],
        }));
    }

    /// Starts a node, in place of any that has its id, and registers it.
    pub fn start(&mut self, id: i32, disk: MemoryDisk) {
        let store = Store::open(Arc::new(disk.clone()), StoreConfig::tiny(1), self.now).unwrap();
        let config = NodeConfig {
            id: NodeId(id),
            settings: Default::default(),
            seed: self.index.0,
            metrics: Default::default(),
            log_dir: "/data".into(),
        };
        let member = Member {
            node: Node::new(config, store, self.now),
            disk,
            disk_hangs: false,
            validations_wait: false,
            validations_have_time: true,
            validations: VecDeque::new(),
            is_cut_off: false,
            replies: BTreeMap::new(),
            closed: BTreeSet::new(),
            calls: VecDeque::new(),
            progress_reports: 0,
            inbox: [ToNode::Image(self.index, Box::new(self.image.clone()))].into(),
            jobs: VecDeque::new(),
        };
        self.members.insert(id, member);
        for other in self
            .members
            .keys()
            .copied()
            .filter(|other| *other != id)
            .collect::<Vec<_>>()
        {
            self.relink(id, other);
        }
        let epoch = self.image.next_broker_epoch();
        self.commit(Record::Broker(Box::new(registration(id, epoch))));
        self.member(id).inbox.push_back(ToNode::Registered(epoch));
        self.run();
    }

    /// The node loses what it had not synced, and comes back.
    pub fn power_cycle(&mut self, id: i32) {
        let disk = self.members.remove(&id).unwrap().disk;
        disk.power_cut();
        self.start(id, disk);
    }

    pub fn member(&mut self, id: i32) -> &mut Member {
        self.members.get_mut(&id).unwrap()
    }

    pub fn log(&self, id: i32) -> &Log {
        let store = self.members[&id].node.store();
        let (_, log) = store
            .logs()
            .find(|(partition, _)| *partition == self.partition)
            .unwrap();
        store.log(log)
    }

    pub fn commit(&mut self, record: Record) {
        self.commit_together(&[record]);
    }

    pub fn commit_together(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.image.apply(record));
        self.index.0 += 1;
        for member in self.members.values_mut() {
            member
                .inbox
                .push_back(ToNode::Records(self.index, records.into()));
        }
        self.run();
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Partition)) {
        let mut state = self.image.partition(self.partition).unwrap().clone();
        state.partition_epoch.0 += 1;
        change(&mut state);
        self.commit(Record::Partition(self.partition, state));
    }

    pub fn elect(&mut self, leader: i32, isr: &[i32]) {
        self.change(|state| {
            (state.leader, state.isr) = (Some(NodeId(leader)), ids(isr));
            state.leader_epoch.0 += 1;
        });
    }

    pub fn set_isr(&mut self, isr: &[i32]) {
        self.change(|state| state.isr = ids(isr));
    }

    pub fn set_fenced(&mut self, id: i32, fenced: bool) {
        let broker = self.image.broker(NodeId(id)).unwrap().clone();
        self.commit(Record::Broker(Box::new(Broker { fenced, ..broker })));
    }

    /// The leader's oldest request for an ISR that has not been looked at.
    pub fn proposal(&mut self, leader: i32) -> Option<(CallId, IsrChange)> {
        match self.member(leader).calls.pop_front()? {
            (id, Request::AlterIsr(mut changes)) => Some((id, changes.remove(0))),
            other => panic!("expected a proposal, not {other:?}"),
        }
    }

    pub fn proposed_isr(&mut self, leader: i32) -> Option<Vec<i32>> {
        let (_, change) = self.proposal(leader)?;
        Some(change.isr.iter().map(|(node, _)| node.0).collect())
    }

    pub fn tell(&mut self, id: i32, message: ToNode) {
        self.member(id).inbox.push_back(message);
        self.run();
    }

    pub fn end_call(&mut self, id: i32, call: CallId, reply: Result<Reply, CallError>) {
        self.tell(id, ToNode::Reply(call, reply));
    }

    /// Keeps what `from` says to `to` in flight.
    pub fn hold(&mut self, from: i32, to: i32) {
        self.held.insert((from, to));
    }

    pub fn release(&mut self, from: i32, to: i32) {
        self.held.remove(&(from, to));
        self.run();
    }

    /// Replaces the link, losing what was in flight.
    pub fn relink(&mut self, a: i32, b: i32) {
        for (from, to) in [(a, b), (b, a)] {
            self.frames.remove(&(from, to));
            self.held.remove(&(from, to));
            let now = self.now;
            self.member(from).node.handle_peer_up(now, NodeId(to));
        }
    }

    pub fn pass(&mut self, millis: u64) {
        for _ in 0..millis / 50 {
            self.now = self.now + Duration::from_millis(50);
            self.run();
        }
    }

    /// Runs until nothing more can happen without the test or the clock.
    pub fn run(&mut self) {
        let ids: Vec<_> = self.members.keys().copied().collect();
        while ids.iter().fold(false, |busy, id| self.turn(*id) | busy) {}
    }

    fn turn(&mut self, id: i32) -> bool {
        let (now, member) = (self.now, self.members.get_mut(&id).unwrap());
        let mut busy = false;
        while let Some(message) = member.inbox.pop_front_if(|_| !member.is_cut_off) {
            member.node.handle_control(now, message);
        }
        for ((from, _), frames) in self
            .frames
            .iter_mut()
            .filter(|(k, _)| k.1 == id && !self.held.contains(k))
        {
            frames
                .drain(..)
                .for_each(|frame| member.node.handle_peer_frame(now, NodeId(*from), frame));
        }
        while let Some(job) = member.jobs.pop_front_if(|_| !member.disk_hangs) {
            member.node.handle_disk(now, job.run());
        }
        while let Some(it) = member
            .validations
            .pop_front_if(|_| !member.validations_wait)
        {
            let validated = it.run_while(|| member.validations_have_time);
            member.node.handle_validated(now, validated);
        }
        member.node.finish_turn(now);
        while let Some(output) = member.node.poll_output() {
            busy = true;
            let body = |frame: ottla_wire::Payload| frame.to_bytes().unwrap().split_off(4);
            match output {
                Output::Reply(to, frame) => {
                    member.replies.entry(to).or_default().push_back(body(frame))
                }
                Output::Close(connection) => drop(member.closed.insert(connection)),
                Output::Peer(to, frame) => self
                    .frames
                    .entry((id, to.0))
                    .or_default()
                    .push_back(body(frame)),
                Output::Control(FromNode::Call(call, request)) => {
                    member.calls.push_back((call, request))
                }
                Output::Control(FromNode::Progress { .. }) => member.progress_reports += 1,
                Output::Validate(validation) => member.validations.push_back(validation),
                Output::Disk(job) => member.jobs.push_back(job),
                Output::Stopped(result) => panic!("node {id} stopped: {result:?}"),
                Output::Resume(_) | Output::DropPeer(_) | Output::Control(_) => {}
            }
        }
        busy
    }
}

fn registration(id: i32, epoch: BrokerEpoch) -> Broker {
    Broker {
        id: NodeId(id),
        epoch,
        incarnation: Incarnation(epoch.0 as u64),
        disk: DiskId(Uuid::nil()),
        rack: Some(format!("rack-{id}")),
        listeners: vec![Listener {
            name: "plain".into(),
            host: format!("node-{id}"),
            port: 9092,
        }],
        peer_address: String::new(),
        roles: Roles::BOTH,
        newest_format: FormatVersion::NEWEST,
        fenced: false,
        stopping: false,
    }
}
