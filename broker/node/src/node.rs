//! The node's inputs, its outputs, and the turn that connects them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_log::{Done, Event, Job, JobKind, Store};
use ottla_metadata::{CallId, FromNode, Image, MetadataIndex, ToNode};
use ottla_settings::BrokerSettings;
use ottla_wire::{Moment, NodeId, Now, Payload, TopicId};
use prometheus::Registry;
use rustc_hash::FxHashMap;

use crate::clients::{Clients, ConnId};
use crate::coordination::Coordination;
use crate::metadata::Call;
use crate::metrics::{RequestMetrics, TopicMetrics};
use crate::replication::{Change, Replicas, Waiter};
use crate::requests::{Requests, Validated, Validation};
use crate::security::Security;
use crate::topics::LocalTopic;

/// The listener of admin connections that came through the peer port.
pub const PEER_LISTENER: &str = "peer";

const TICK: Duration = Duration::from_secs(1);
const SIZE_REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// Once a sync has taken this long the node stops vouching for itself, so a hung disk gets it
/// fenced as a hung process would. This adds to the session timeout, so it is short.
const HUNG_DISK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub id: NodeId,
    /// The static settings. Dynamic ones come with the metadata.
    pub settings: BrokerSettings,
    /// For session, member and other ids. It must differ from run to run.
    pub seed: u64,
    pub metrics: Registry,
    /// How DescribeLogDirs names the data directory.
    pub log_dir: String,
}

/// What the driver must do. Those for one connection or peer are in order.
#[derive(Debug)]
pub enum Output {
    Reply(ConnId, Payload),
    /// The node has forgotten the connection already.
    Close(ConnId),
    /// The connection takes requests again.
    Resume(ConnId),
    /// Run it, even if its connection ends, and pass the result to [`Node::handle_validated`].
    /// Until then the connection takes no requests.
    Validate(Box<Validation>),
    /// One whole frame, with its length.
    Peer(NodeId, Payload),
    /// The node has forgotten the link already.
    DropPeer(NodeId),
    Control(FromNode),
    /// Run it, and pass the result to [`Node::handle_disk`].
    Disk(Job),
    /// The last output: the logs are closed, or the disk has failed.
    Stopped(Result<(), String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Closing,
    Stopped,
}

/// A broker.
///
/// A turn is any number of `handle_*` calls, then [`Self::finish_turn`], then [`Self::poll_output`]
/// until it is empty; outputs may also be taken sooner. Whatever one turn takes in shares one round
/// of the journal and one frame to each peer. A turn must also be taken at [`Self::next_deadline`].
pub struct Node {
    pub(crate) config: NodeConfig,
    pub(crate) now: Now,
    pub(crate) image: Image,
    pub(crate) applied: MetadataIndex,
    pub(crate) controller: Option<NodeId>,
    /// The static settings with the dynamic ones on top.
    pub(crate) settings: BrokerSettings,
    /// Its metadata has been current, so it may answer clients from it.
    pub(crate) is_serving: bool,
    pub(crate) owes_progress: bool,
    pub(crate) topics: FxHashMap<TopicId, LocalTopic>,
    pub(crate) topic_metrics: TopicMetrics,
    pub(crate) replicas: Replicas,
    pub(crate) clients: Clients,
    pub(crate) requests: Requests,
    pub(crate) security: Security,
    pub(crate) coordination: Coordination,
    pub(crate) calls: FxHashMap<CallId, Call>,
    pub(crate) last_call: CallId,
    phase: Phase,
    /// When the sync that is under way began.
    syncing_since: Option<Moment>,
    next_tick: Moment,
    next_size_report: Moment,
}

impl Node {
    pub fn new(config: NodeConfig, store: Store, now: Now) -> Self {
        Self {
            now,
            image: Image::default(),
            applied: MetadataIndex::default(),
            controller: None,
            settings: config.settings.clone(),
            is_serving: false,
            owes_progress: false,
            topics: FxHashMap::default(),
            topic_metrics: TopicMetrics::new(&config.metrics),
            replicas: Replicas::new(config.id, store, now),
            clients: Clients::new(RequestMetrics::new(&config.metrics)),
            requests: Requests::new(config.seed),
            security: Security::new(config.seed, &config.settings),
            coordination: Coordination::new(&config),
            calls: FxHashMap::default(),
            last_call: CallId(0),
            phase: Phase::Running,
            syncing_since: None,
            next_tick: now.moment + TICK,
            next_size_report: now.moment + SIZE_REPORT_INTERVAL,
            config,
        }
    }

    /// The settings in force.
    pub fn settings(&self) -> &BrokerSettings {
        &self.settings
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn store(&self) -> &Store {
        self.replicas.store()
    }

    /// Notes the time, and says whether the node still takes input.
    fn enter(&mut self, now: Now) -> bool {
        self.now = now;
        self.replicas.set_time(now);
        self.phase == Phase::Running
    }

    pub(crate) fn output(&mut self, output: Output) {
        self.clients.outputs.push_back(output);
    }

    /// One past the limits is closed at once. The operator's, on the peer port, never is.
    pub fn handle_connect(&mut self, now: Now, listener: Arc<str>, remote: IpAddr) -> ConnId {
        let is_limited = &*listener != PEER_LISTENER;
        let id = self.clients.connect(now.moment, listener, remote);
        let (in_all, from_address) = self.clients.count(remote);
        if is_limited && in_all > self.settings.max_connections {
            self.clients.close(id, "max.connections is reached");
        } else if is_limited && from_address > self.settings.max_connections_per_ip {
            self.clients.close(id, "max.connections.per.ip is reached");
        }
        id
    }

    /// While this is false, keep the connection's frames, and wait for [`Output::Resume`].
    pub fn accepts_requests(&self, connection: ConnId) -> bool {
        self.clients.accepts_requests(connection)
    }

    /// Takes one frame, without its length.
    pub fn handle_request(&mut self, now: Now, connection: ConnId, frame: BytesMut) {
        if self.enter(now) {
            self.receive(connection, frame);
        }
    }

    pub fn handle_validated(&mut self, now: Now, validated: Validated) {
        if self.enter(now) {
            self.append_validated(validated);
        }
    }

    pub fn handle_disconnect(&mut self, connection: ConnId) {
        self.clients.disconnect(connection);
    }

    /// A new link, which replaces any other to that node.
    pub fn handle_peer_up(&mut self, now: Now, node: NodeId) {
        if self.enter(now) {
            self.replicas.handle_link_up(node);
            self.handle_coordination_link(node, true);
        }
    }

    pub fn handle_peer_down(&mut self, now: Now, node: NodeId) {
        if self.enter(now) && self.replicas.handle_link_down(node) {
            self.handle_coordination_link(node, false);
            self.output(Output::Control(FromNode::PeerLost(node)));
        }
    }

    /// Takes one frame, without its length.
    pub fn handle_peer_frame(&mut self, now: Now, node: NodeId, frame: Bytes) {
        if self.enter(now)
            && let Err(error) = self.replicas.handle_frame(node, frame)
        {
            self.drop_peer(node, &error.to_string());
        }
    }

    fn drop_peer(&mut self, node: NodeId, cause: &str) {
        tracing::warn!(peer = %node, cause, "dropping a replication link");
        self.output(Output::DropPeer(node));
        self.handle_peer_down(self.now, node);
    }

    pub fn handle_control(&mut self, now: Now, message: ToNode) {
        if self.enter(now) {
            self.follow_access(&message);
            self.apply_control(message);
        }
    }

    pub fn handle_disk(&mut self, now: Now, done: Done) {
        self.enter(now);
        if matches!(done.kind(), JobKind::Commit { .. }) {
            self.syncing_since = None;
        }
        self.replicas.store_mut().handle_done(now, done);
    }

    /// Takes no more input but the disk's, closes the logs, and ends with [`Output::Stopped`].
    pub fn stop(&mut self, now: Now) {
        if self.enter(now) {
            // Clients first hear what has become of the requests that they have out.
            self.finish_turn(now);
        }
        if self.phase == Phase::Running {
            self.phase = Phase::Closing;
            self.replicas.store_mut().close();
        }
    }

    pub fn finish_turn(&mut self, now: Now) {
        if self.enter(now) {
            self.settle();
            self.keep_time();
        }
        while self.phase != Phase::Stopped {
            self.settle();
            // Sealing a round can make room, or settle something, without the disk's help.
            self.start_jobs();
            if !self.step() {
                break;
            }
        }
        if self.phase == Phase::Running {
            self.propose_isrs();
            self.report_progress();
            let outputs = &mut self.clients.outputs;
            self.replicas
                .flush(|node, frame| outputs.push_back(Output::Peer(node, frame)));
        } else if self.phase == Phase::Closing && self.store().is_closed() {
            self.phase = Phase::Stopped;
            self.output(Output::Stopped(Ok(())));
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.clients.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        match self.phase {
            Phase::Running => {
                let (replicas, clients) =
                    (self.replicas.next_deadline(), self.clients.next_deadline());
                let all = [
                    Some(self.next_tick),
                    replicas,
                    clients,
                    self.coordination.next_deadline(),
                    self.security.next_deadline(),
                ];
                all.into_iter().flatten().min()
            }
            Phase::Closing => self.store().next_deadline(),
            Phase::Stopped => None,
        }
    }

    fn settle(&mut self) {
        while self.step() {}
    }

    /// Does one thing that follows from what has happened, and says whether there was any.
    fn step(&mut self) -> bool {
        if let Some(change) = self.replicas.poll_change() {
            self.handle_change(change);
            return true;
        }
        self.phase == Phase::Running
            && (self.step_coordination()
                || self.step_requests()
                || self.step_security()
                || self.replicas.feed_follower())
    }

    fn handle_change(&mut self, change: Change) {
        match change {
            Change::Store(Event::Failed(error)) if self.phase != Phase::Stopped => {
                self.phase = Phase::Stopped;
                self.output(Output::Stopped(Err(error.to_string())));
            }
            _ if self.phase != Phase::Running => {}
            Change::Settled(Waiter::Produce(request, topic, partition), result) => {
                self.handle_produce_settled(request, topic, partition, result);
            }
            Change::Settled(Waiter::Coordination(token), result) => {
                self.handle_coordination_settled(token, result);
            }
            Change::Readable(partition) => {
                self.requests.fetches.wake(partition);
                self.handle_coordination_commit(partition);
            }
            Change::Trimmed(partition) => {
                self.requests.fetches.wake(partition);
                self.review_trims(Some(partition));
            }
            Change::Role(partition) => {
                self.requests.fetches.wake(partition);
                self.review_trims(Some(partition));
                self.handle_coordination_role(partition);
            }
            Change::Coordination(from, bytes) => self.handle_coordination_message(from, bytes),
            Change::Store(Event::Read(ticket, result))
                if self.requests.fetches.is_reading(ticket) =>
            {
                self.handle_fetch_read(ticket, result);
            }
            Change::Store(Event::Read(ticket, result)) => {
                self.handle_coordination_read(ticket, result)
            }
            Change::Store(Event::Found(ticket, result)) => self.handle_time_found(ticket, result),
            Change::Store(_) => {}
        }
    }

    fn start_jobs(&mut self) {
        while self.phase != Phase::Stopped
            && let Some(job) = self.replicas.store_mut().poll_job(self.now)
        {
            if matches!(job.kind(), JobKind::Commit { .. }) {
                self.syncing_since = Some(self.now.moment);
            }
            self.output(Output::Disk(job));
        }
    }

    /// Timers come after the turn's input, so a node that was paused first reads what it missed.
    /// What another shard has yet to read matters only after a pause that gets the node fenced.
    fn keep_time(&mut self) {
        let now = self.now.moment;
        self.replicas.sweep();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            for node in self.replicas.keep_alive() {
                self.drop_peer(node, "it has gone silent");
            }
            if let Some(limit) = self.settings.connections_max_idle {
                self.clients.close_idle(now, limit);
            }
            self.requests.fetches.evict_unused(now);
            self.report_damage();
            self.tick_security();
        }
        if now >= self.next_size_report {
            self.next_size_report = now + SIZE_REPORT_INTERVAL;
            let led = self
                .replicas
                .iter()
                .filter(|(_, replica)| replica.leader().is_some());
            let sizes = led
                .map(|(id, replica)| (id, self.replicas.log(replica).size()))
                .collect();
            self.output(Output::Control(FromNode::Sizes(sizes)));
        }
    }

    fn report_progress(&mut self) {
        let is_hung = self
            .syncing_since
            .is_some_and(|began| self.now.moment - began > HUNG_DISK);
        if self.owes_progress && !is_hung {
            self.owes_progress = false;
            self.output(Output::Control(FromNode::Progress {
                applied: self.applied,
            }));
        }
    }
}
