//! The one thing that shards share: the node, and where each of its outputs has to go.
//!
//! It is behind a lock, under which nothing touches a socket or the disk.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use ottla_log::{Done, Job, JobKind, Store};
use ottla_node::{
    Authentication, ConnId, Node, NodeConfig, Output, Validation, duration_histogram, register,
};
use ottla_wire::{Moment, NodeId, Now, Payload};
use prometheus::{Counter, CounterVec, Histogram, Opts};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::balance::Load;
use crate::sockets::{Party, Socket};
use crate::workers::Workers;
use crate::{Clock, Event};

/// Above the largest batch that a topic can be set to take.
const PEER_FRAME_LIMIT: usize = i32::MAX as usize;

/// Handing a sync to another thread and back costs more CPU than a small write to a quick disk, and
/// about as much time. Such a sync is therefore made by the shard, while the disk stays quick.
const INLINE_BYTES: usize = 128 << 10;
const INLINE_SYNC_TIME: Duration = Duration::from_millis(1);

/// What a shard must do, once it has let go of the lock.
pub(crate) enum Order {
    Adopt(Box<Socket>),
    Send(Party, Payload),
    Resume(Party),
    Close(Party),
    Validate(Box<Validation>),
    /// To be run at the end of the turn.
    Sync(Job),
    Submit(Job),
}

impl Order {
    fn party(&self) -> Option<Party> {
        match self {
            Self::Adopt(socket) => Some(socket.party()),
            Self::Send(party, _) | Self::Resume(party) | Self::Close(party) => Some(*party),
            Self::Validate(validation) => Some(Party::Client(validation.connection())),
            Self::Sync(_) | Self::Submit(_) => None,
        }
    }
}

/// A shard's part of the hub.
pub(crate) struct Desk {
    /// They are queued and taken under the lock, so they keep the node's order.
    pub orders: VecDeque<Order>,
    /// It will take the lock again before it waits, so it needs no waking.
    pub is_awake: bool,
    pub load: Load,
    pub busy_seconds: Counter,
}

pub(crate) struct Hub<'a> {
    pub node: Node,
    pub desks: Vec<Desk>,
    /// The shards to wake once the lock is free, a bit each.
    pub to_wake: u64,
    pub workers: Arc<Workers>,
    pub held_seconds: Counter,
    /// Once it is set, the shards end.
    pub outcome: Option<Result<(), String>>,
    /// The shard of each connection that the node knows.
    places: FxHashMap<Party, usize>,
    links: FxHashMap<NodeId, Party>,
    links_made: u64,
    /// When the first shard will take a turn at the latest.
    alarm: Option<Moment>,
    events: &'a mut (dyn FnMut(Event) + Send),
    syncs: Histogram,
    /// A moving average over small commits.
    sync_time: Duration,
}

impl<'a> Hub<'a> {
    pub fn new(
        config: NodeConfig,
        store: Store,
        clock: Clock,
        shards: usize,
        events: &'a mut (dyn FnMut(Event) + Send),
    ) -> io::Result<Self> {
        let name = "ottla_journal_sync_duration_seconds";
        let help = "Time to write and sync one round of appends.";
        let syncs = duration_histogram(&config.metrics, name, help, &[]);
        let name = "ottla_shards_shared_seconds_total";
        let held = Counter::new(name, "Time in which a shard kept the others from the node.");
        let name = "ottla_shard_busy_seconds_total";
        let busy = CounterVec::new(Opts::new(name, "Time that a shard has worked."), &["shard"]);
        let busy = register(&config.metrics, busy);
        let desk = |index: usize| Desk {
            orders: VecDeque::new(),
            is_awake: true,
            load: Load::default(),
            busy_seconds: busy.with_label_values(&[index.to_string()]),
        };
        Ok(Self {
            desks: (0..shards).map(desk).collect(),
            to_wake: 0,
            workers: Arc::new(Workers::start()?),
            held_seconds: register(&config.metrics, held),
            outcome: None,
            places: FxHashMap::default(),
            links: FxHashMap::default(),
            links_made: 0,
            alarm: None,
            events,
            syncs: syncs.with_label_values::<&str>(&[]),
            sync_time: Duration::ZERO,
            node: Node::new(config, store, clock.now()),
        })
    }

    pub fn connect_client(
        &mut self,
        now: Now,
        (listener, authentication): (Arc<str>, Authentication),
        remote: IpAddr,
    ) -> Party {
        let id = self.node.handle_connect(now, listener, remote);
        self.node.handle_authentication(id, authentication);
        self.places.insert(Party::Client(id), 0);
        Party::Client(id)
    }

    pub fn connect_peer(&mut self, now: Now, node: NodeId) -> Party {
        self.links_made += 1;
        let party = Party::Peer(node, self.links_made);
        if let Some(replaced) = self.links.insert(node, party) {
            self.close(replaced);
        }
        self.places.insert(party, 0);
        self.node.handle_peer_up(now, node);
        party
    }

    /// The largest frame to take from the socket now, or `None` if it has to wait.
    pub fn frame_limit(&self, party: Party) -> Option<usize> {
        match party {
            Party::Client(id) => {
                (self.node.accepts_requests(id)).then(|| self.node.frame_limit(id))
            }
            Party::Peer(..) => Some(PEER_FRAME_LIMIT),
        }
    }

    /// A frame of a link that has been replaced must not pass for one of its successor's.
    pub fn handle_frame(&mut self, now: Now, party: Party, frame: BytesMut) {
        match party {
            _ if !self.places.contains_key(&party) => {}
            Party::Client(id) => self.node.handle_request(now, id, frame),
            Party::Peer(node, _) => self.node.handle_peer_frame(now, node, frame.freeze()),
        }
    }

    pub fn handle_broken(&mut self, now: Now, party: Party) {
        match party {
            _ if self.places.remove(&party).is_none() => {}
            Party::Client(id) => self.node.handle_disconnect(id),
            Party::Peer(node, _) => {
                self.links.remove(&node);
                self.node.handle_peer_down(now, node);
                (self.events)(Event::PeerClosed(node));
            }
        }
    }

    pub fn handle_done(&mut self, now: Now, done: Done, took: Duration) {
        if let JobKind::Commit { bytes } = done.kind() {
            self.syncs.observe(took.as_secs_f64());
            if bytes <= INLINE_BYTES {
                self.sync_time = (self.sync_time * 15 + took) / 16;
            }
        }
        self.node.handle_disk(now, done);
    }

    /// Lets the shard go to sleep, and says when it has to wake. The first shard keeps the time, so
    /// another does only for a deadline that the first has not heard of.
    pub fn finish_turn(&mut self, now: Now, me: usize) -> Option<Moment> {
        self.node.finish_turn(now);
        self.dispatch(me);
        self.desks[me].is_awake = false;
        let deadline = self.node.next_deadline();
        if me == 0 {
            self.alarm = deadline;
        }
        deadline.filter(|due| me == 0 || self.alarm.is_none_or(|alarm| *due < alarm))
    }

    /// Gives sockets to another shard. The orders that wait for them follow, behind them.
    pub fn hand_over(&mut self, from: usize, to: usize, sockets: Vec<Socket>) {
        let mut moved = FxHashSet::default();
        for socket in sockets {
            moved.insert(socket.party());
            self.places.entry(socket.party()).and_modify(|it| *it = to);
            self.order(to, Order::Adopt(Box::new(socket)));
        }
        for order in std::mem::take(&mut self.desks[from].orders) {
            let follows = order.party().is_some_and(|party| moved.contains(&party));
            self.order(if follows { to } else { from }, order);
        }
    }

    /// Turns the node's outputs into orders. Those that any shard could take go to `me`.
    pub fn dispatch(&mut self, me: usize) {
        while let Some(output) = self.node.poll_output() {
            let client = |id: ConnId| Party::Client(id);
            match output {
                Output::Reply(id, frame) => self.route(Order::Send(client(id), frame)),
                Output::Resume(id) => self.route(Order::Resume(client(id))),
                Output::Close(id) => self.close(client(id)),
                Output::Validate(validation) => {
                    let place = self.places.get(&client(validation.connection()));
                    self.order(*place.unwrap_or(&me), Order::Validate(validation));
                }
                Output::Peer(node, frame) => {
                    if let Some(link) = self.links.get(&node) {
                        self.route(Order::Send(*link, frame));
                    }
                }
                Output::DropPeer(node) => {
                    self.links
                        .remove(&node)
                        .into_iter()
                        .for_each(|it| self.close(it));
                    (self.events)(Event::PeerClosed(node));
                }
                Output::Control(message) => (self.events)(Event::Control(message)),
                Output::Disk(job) if self.runs_inline(&job) => self.order(me, Order::Sync(job)),
                Output::Disk(job) => self.order(me, Order::Submit(job)),
                Output::Stopped(outcome) => self.end(outcome),
            }
        }
    }

    /// The first outcome stands.
    pub fn end(&mut self, outcome: Result<(), String>) {
        self.outcome.get_or_insert(outcome);
        self.to_wake = u64::MAX;
    }

    fn close(&mut self, party: Party) {
        self.route(Order::Close(party));
        self.places.remove(&party);
    }

    pub fn route(&mut self, order: Order) {
        if let Some(shard) = order.party().and_then(|party| self.places.get(&party)) {
            self.order(*shard, order);
        }
    }

    fn order(&mut self, shard: usize, order: Order) {
        let desk = &mut self.desks[shard];
        desk.orders.push_back(order);
        if !std::mem::replace(&mut desk.is_awake, true) {
            self.to_wake |= 1 << shard;
        }
    }

    fn runs_inline(&self, job: &Job) -> bool {
        matches!(job.kind(), JobKind::Commit { bytes } if bytes <= INLINE_BYTES)
            && self.sync_time <= INLINE_SYNC_TIME
    }
}
