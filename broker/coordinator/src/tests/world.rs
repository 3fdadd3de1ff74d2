//! Two nodes and their logs. The first leads both internal topics, and the second all others.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::Request;
use ottla_metadata::{Image, Partition, PartitionEpoch, Record, Topic};
use ottla_settings::BrokerSettings;
use ottla_wire::api::{self, Header};
use ottla_wire::{
    Batch, BatchBuilder, ErrorCode, LeaderEpoch, NodeId, Now, Offset, PartitionId, TopicId,
};
use uuid::Uuid;

use crate::{
    Caller, Context, Coordinators, Enlistment, Kind, LeaderTicket, Marker, Output, Shard, Ticket,
};

pub const GROUPS: Shard = Shard {
    kind: Kind::Groups,
    index: 0,
};
pub const TRANSACTIONS: Shard = Shard {
    kind: Kind::Transactions,
    index: 0,
};
pub const COORDINATOR: NodeId = NodeId(0);
pub const LEADER: NodeId = NodeId(1);
pub const TOPIC: &str = "orders";
pub const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(3));

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn partition(index: i32) -> PartitionId {
    PartitionId {
        topic: TOPIC_ID,
        index,
    }
}

pub fn error(code: i16) -> Option<ErrorCode> {
    ErrorCode::try_from_code(code)
}

/// A request that has been sent.
pub struct Sent<R> {
    ticket: Ticket,
    version: i16,
    request: PhantomData<R>,
}

/// What a test keeps from happening, until it lets go.
#[derive(Clone, Copy, Default)]
pub struct Holds {
    pub commits: bool,
    pub markers: bool,
    /// Messages from the coordinator to the leader.
    pub messages: bool,
    pub producer_ids: bool,
}

pub struct World {
    pub now: Now,
    pub image: Image,
    pub settings: BrokerSettings,
    pub nodes: [Coordinators; 2],
    pub logs: BTreeMap<Shard, Vec<BytesMut>>,
    /// The markers that the leader has appended.
    pub markers: Vec<(PartitionId, Marker)>,
    /// The connection that requests come on.
    pub connection: u64,
    /// The end of every partition that the leader has.
    pub data_end: Offset,
    pub closed: Vec<Ticket>,
    pub held_messages: Vec<Bytes>,
    holds: Holds,
    held_markers: Vec<LeaderTicket>,
    owes_producer_ids: bool,
    next_producer_id: i64,
    epoch: LeaderEpoch,
    last_ticket: u64,
    replies: BTreeMap<Ticket, Bytes>,
    verdicts: BTreeMap<Ticket, Vec<Option<ErrorCode>>>,
}

pub fn led_by(leader: NodeId, epoch: i32) -> Partition {
    Partition {
        replicas: vec![leader],
        isr: vec![leader],
        elr: Vec::new(),
        adding: Vec::new(),
        removing: Vec::new(),
        wiped: Vec::new(),
        leader: Some(leader),
        leader_epoch: LeaderEpoch(epoch),
        partition_epoch: PartitionEpoch(epoch),
    }
}

pub fn new_topic(id: u128, name: &str, partitions: usize, leader: NodeId) -> Record {
    Record::CreateTopic(Topic {
        id: TopicId(Uuid::from_u128(id)),
        name: name.into(),
        settings: BTreeMap::new(),
        partitions: vec![led_by(leader, 0); partitions],
    })
}

impl World {
    pub fn new() -> Self {
        let mut world = Self {
            now: Now {
                unix_ms: 1_000_000,
                ..Now::default()
            },
            image: Image::default(),
            settings: BrokerSettings::default(),
            nodes: [COORDINATOR, LEADER].map(|node| Coordinators::new(node, node.0 as u64)),
            logs: BTreeMap::from([(GROUPS, Vec::new()), (TRANSACTIONS, Vec::new())]),
            markers: Vec::new(),
            connection: 1,
            data_end: Offset::ZERO,
            closed: Vec::new(),
            held_messages: Vec::new(),
            holds: Holds::default(),
            held_markers: Vec::new(),
            owes_producer_ids: false,
            next_producer_id: 0,
            epoch: LeaderEpoch::NONE,
            last_ticket: 0,
            replies: BTreeMap::new(),
            verdicts: BTreeMap::new(),
        };
        world.settings.group_initial_rebalance_delay = Duration::ZERO;
        world.apply(new_topic(1, Kind::Groups.topic(), 1, COORDINATOR));
        world.apply(new_topic(2, Kind::Transactions.topic(), 1, COORDINATOR));
        world.apply(new_topic(3, TOPIC, 4, LEADER));
        world.reconnect();
        world.fail_over();
        world
    }

    pub fn on<T>(
        &mut self,
        node: NodeId,
        input: impl FnOnce(&mut Coordinators, &Context<'_>) -> T,
    ) -> T {
        let cx = Context {
            now: self.now,
            image: &self.image,
            settings: &self.settings,
            next_connection: self.connection + 1,
        };
        input(&mut self.nodes[node.0 as usize], &cx)
    }

    pub fn apply(&mut self, record: Record) {
        self.image.apply(&record);
        self.nodes
            .iter_mut()
            .for_each(Coordinators::handle_topics_changed);
        self.run();
    }

    /// Replaces the link between the nodes, and loses what was on it.
    pub fn reconnect(&mut self) {
        self.held_messages.clear();
        self.on(COORDINATOR, |node, cx| node.handle_peer_up(cx, LEADER));
        self.on(LEADER, |node, cx| node.handle_peer_up(cx, COORDINATOR));
        self.run();
    }

    pub fn hold(&mut self, change: impl FnOnce(&mut Holds)) {
        change(&mut self.holds);
        self.run();
    }

    pub fn release(&mut self) {
        self.hold(|holds| *holds = Holds::default());
    }

    /// Drops all that the coordinator knows, and has it load both logs in a new epoch.
    pub fn fail_over(&mut self) {
        self.epoch.0 += 1;
        for (shard, batches) in self.logs.clone() {
            let (epoch, end) = (self.epoch, self.end(shard));
            self.on(COORDINATOR, |node, cx| {
                node.elect(shard, epoch);
                node.load(shard, &batches.concat()).unwrap();
                node.finish_loading(cx, shard, end);
            });
        }
        self.run();
    }

    /// Keeps each key's last record, unless it is a tombstone. It leaves transactions alone.
    pub fn compact(&mut self) {
        for batches in self.logs.values_mut() {
            let mut latest = BTreeMap::new();
            for batch in batches.iter().map(|bytes| Batch::parse(bytes).unwrap()) {
                for record in batch.records().unwrap().iter().map(Result::unwrap) {
                    latest.insert(
                        record.key.unwrap().to_vec(),
                        record.value.map(|_| record.offset),
                    );
                }
            }
            for bytes in batches {
                let batch = Batch::parse(bytes).unwrap();
                let mut kept = BatchBuilder::replacing(&batch.header());
                for record in batch.records().unwrap().iter().map(Result::unwrap) {
                    if batch.is_transactional()
                        || latest[record.key.unwrap()] == Some(record.offset)
                    {
                        kept.push_record(&record);
                    }
                }
                *bytes = kept.finish();
            }
        }
    }

    pub fn end(&self, shard: Shard) -> Offset {
        let last = self.logs[&shard].last();
        last.map_or(Offset::ZERO, |batch| {
            Batch::parse(batch).unwrap().end_offset()
        })
    }

    pub fn append(&mut self, shard: Shard, mut batch: BytesMut) {
        ottla_wire::stamp(&mut batch, self.end(shard), self.epoch);
        self.logs.get_mut(&shard).unwrap().push(batch);
    }

    /// Lets time pass, stopping at each deadline.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now.moment + time;
        while self.now.moment < end {
            let deadlines = self.nodes.iter().filter_map(Coordinators::next_deadline);
            self.now = self.now + (deadlines.fold(end, Ord::min) - self.now.moment);
            self.run();
        }
    }

    fn run(&mut self) {
        loop {
            self.deliver();
            let outputs = [COORDINATOR, LEADER].map(|node| self.take_turn(node));
            if outputs == [0, 0] {
                return;
            }
        }
    }

    fn deliver(&mut self) {
        for shard in [GROUPS, TRANSACTIONS]
            .into_iter()
            .filter(|_| !self.holds.commits)
            .collect::<Vec<_>>()
        {
            let end = self.end(shard);
            self.on(COORDINATOR, |node, cx| {
                node.handle_committed(cx, shard, end)
            });
        }
        while !self.holds.markers
            && let Some(ticket) = self.held_markers.pop()
        {
            self.on(LEADER, |node, _| node.handle_marker_written(ticket, Ok(())));
        }
        while !self.holds.messages && !self.held_messages.is_empty() {
            let message = self.held_messages.remove(0);
            self.on(LEADER, |node, cx| {
                node.handle_peer_message(cx, COORDINATOR, &message)
            })
            .unwrap();
        }
        if !self.holds.producer_ids && std::mem::take(&mut self.owes_producer_ids) {
            let block = self.next_producer_id..self.next_producer_id + 1000;
            self.next_producer_id = block.end;
            self.on(COORDINATOR, |node, cx| {
                node.handle_producer_ids(cx, Some(block))
            });
        }
    }

    fn take_turn(&mut self, node: NodeId) -> usize {
        self.on(node, |node, cx| node.finish_turn(cx));
        let outputs: Vec<_> = self.on(node, |node, _| {
            std::iter::from_fn(|| node.poll_output()).collect()
        });
        outputs
            .into_iter()
            .map(|output| self.carry_out(output))
            .count()
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Reply(ticket, frame) => {
                let earlier = self
                    .replies
                    .insert(ticket, frame.to_bytes().unwrap().slice(4..));
                assert!(earlier.is_none(), "a request got two replies");
            }
            Output::Close(ticket) => self.closed.push(ticket),
            Output::Append { shard, batch } => self.append(shard, batch),
            Output::WriteMarker {
                ticket,
                partition,
                marker,
            } => {
                self.markers.push((partition, marker));
                self.held_markers.push(ticket);
            }
            Output::Enlisted(ticket, verdicts) => drop(self.verdicts.insert(ticket, verdicts)),
            Output::Send(LEADER, message) => self.held_messages.push(message),
            Output::Send(to, message) => {
                self.on(to, |node, cx| {
                    node.handle_peer_message(cx, LEADER, &message)
                })
                .unwrap();
            }
            Output::ReadEnds(ticket, led) => {
                self.nodes[1].handle_ends(ticket, led.iter().map(|_| Some(self.data_end)))
            }
            Output::EnsureTopic(kind) => panic!("{} exists", kind.topic()),
            Output::NeedProducerIds => self.owes_producer_ids = true,
        }
    }

    fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    /// Hands a request to a node, which does not finish its turn yet.
    pub fn queue<R: Request>(&mut self, node: NodeId, version: i16, request: &R) -> Sent<R> {
        let (ticket, connection) = (self.ticket(), self.connection);
        let address = Ipv4Addr::LOCALHOST.into();
        let caller = Caller {
            ticket,
            listener: "plain".into(),
            address,
            connection,
        };
        let header = Header {
            key: R::KEY,
            version,
            correlation_id: 0,
            client_id: "test".into(),
        };
        let body = api::encode(request, version).unwrap();
        self.on(node, |node, cx| {
            node.handle_request(cx, caller, header, body)
        })
        .unwrap();
        Sent {
            ticket,
            version,
            request: PhantomData,
        }
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        let sent = self.queue(COORDINATOR, version, request);
        self.run();
        sent
    }

    pub fn reply<R: Request>(&mut self, sent: &Sent<R>) -> Option<R::Response> {
        self.run();
        let frame = self.replies.get(&sent.ticket)?.clone();
        Some(api::decode_reply::<R>(frame, sent.version).unwrap().1)
    }

    /// A request that must be answered without time passing.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let sent = self.send(version, request);
        self.reply(&sent).expect("the request is answered at once")
    }

    pub fn enlist(&mut self, enlistment: Enlistment) -> Ticket {
        let ticket = self.ticket();
        self.on(LEADER, |node, cx| node.enlist(cx, ticket, enlistment));
        self.run();
        ticket
    }

    pub fn verdict(&self, ticket: Ticket) -> Option<Option<ErrorCode>> {
        self.verdicts.get(&ticket).map(|verdicts| verdicts[0])
    }
}
