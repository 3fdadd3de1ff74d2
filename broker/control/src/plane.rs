//! The control plane of one node: its session, its calls, and the controller while it is one.

use std::time::Duration;

use bytes::Bytes;
use ottla_metadata::codec::{DecodeError, Encoded};
use ottla_metadata::{FormatVersion, FromNode, Image, QuorumStatus, ToNode};
use ottla_wire::{Moment, NodeId, Now, PartitionId};

use crate::calls::Calls;
use crate::controller::{Context, Controller};
use crate::ledger::{Entry, Ledger};
use crate::links::Links;
use crate::message::{Message, Stop};
use crate::output::Outbox;
use crate::session::Session;
use crate::shutdown::{STOP_TICK, Shutdown, Standing, Step};
use crate::{ControlConfig, LinkEvent, NotReady, Output, QuorumChange};

/// How late a timer may fire before this node takes itself to have been paused.
const PAUSE: Duration = Duration::from_millis(250);

/// One node's part in running the cluster.
///
/// Feed it every input that is ready, and then drain [`poll_output`](Self::poll_output): what was
/// decided in between becomes one entry of the log. Call [`handle_timeout`](Self::handle_timeout)
/// at [`next_deadline`](Self::next_deadline).
pub struct ControlPlane {
    config: ControlConfig,
    now: Now,
    out: Outbox,
    ledger: Ledger,
    raft: Leadership,
    quorum: QuorumStatus,
    links: Links,
    session: Session,
    calls: Calls,
    sizes: Vec<(PartitionId, u64)>,
    /// Present while this node leads Raft in the term that the ledger is in.
    controller: Option<Controller>,
    /// The term and node of the active controller, as last announced.
    route: Option<(u64, NodeId)>,
    /// When an active controller last showed itself.
    contact: Moment,
    next_beat: Moment,
    life: Life,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Leadership {
    term: u64,
    leader: Option<NodeId>,
    confirmed: bool,
}

enum Life {
    Running,
    Stopping(Shutdown),
    /// It has said that it may exit, and serves on until it does.
    Released,
    Failed,
}

impl ControlPlane {
    pub fn new(config: ControlConfig, now: Now) -> Self {
        Self::of_release(config, FormatVersion::NEWEST, now)
    }

    /// The control plane of a release that reads formats up to `newest`.
    pub(crate) fn of_release(config: ControlConfig, newest: FormatVersion, now: Now) -> Self {
        Self {
            now,
            out: Outbox::new(config.node),
            ledger: Ledger::default(),
            raft: Leadership::default(),
            quorum: QuorumStatus::default(),
            links: Links::default(),
            session: Session::new(newest),
            calls: Calls::new(config.incarnation),
            sizes: Vec::new(),
            controller: None,
            route: None,
            contact: now.moment,
            next_beat: now.moment,
            life: Life::Running,
            config,
        }
    }

    /// Takes the next committed entry that some control plane proposed.
    pub fn handle_committed(&mut self, now: Now, entry: &[u8]) {
        self.turn(now, |plane| match Entry::decode(entry) {
            Ok(entry) => plane.apply(entry),
            Err(error) => plane.fail_to_read("an entry", &error),
        });
    }

    /// Takes what [`snapshot`](Self::snapshot) gave, here or on another node.
    pub fn handle_snapshot(&mut self, now: Now, snapshot: &[u8]) {
        self.turn(now, |plane| match Ledger::decode(snapshot) {
            Ok(ledger) => plane.install(ledger),
            Err(error) => plane.fail_to_read("a snapshot", &error),
        });
    }

    /// `confirmed` says that this node leads, and that a majority has answered it lately.
    pub fn handle_leadership(
        &mut self,
        now: Now,
        term: u64,
        leader: Option<NodeId>,
        confirmed: bool,
    ) {
        self.turn(now, |plane| {
            let confirmed = confirmed && leader == Some(plane.config.node);
            let before = plane.raft;
            plane.raft = Leadership {
                term,
                leader,
                confirmed,
            };
            if plane.raft != before {
                plane.begin_term();
                // What cut us off from the majority may have cut off everyone's heartbeats.
                plane.control(Controller::be_patient);
            }
        });
    }

    pub fn handle_quorum_status(&mut self, now: Now, status: QuorumStatus) {
        self.turn(now, |plane| plane.quorum = status);
    }

    pub fn handle_node(&mut self, now: Now, message: FromNode) {
        self.turn(now, |plane| match message {
            FromNode::Progress { applied } => {
                plane.session.handle_progress(applied);
                plane.report();
            }
            FromNode::Call(id, request) => {
                (plane.calls).make(now.moment, (id, request), plane.route, &mut plane.out);
            }
            FromNode::PeerLost(peer) => plane.out.send(peer, Message::Ping),
            FromNode::Sizes(sizes) => {
                plane.sizes = sizes;
                plane.report_sizes();
            }
        });
    }

    pub fn handle_message(&mut self, now: Now, from: NodeId, message: &[u8]) {
        self.turn(now, |plane| match Message::decode(message) {
            Ok(message) => plane.receive(from, message),
            Err(error) => tracing::warn!(%from, %error, "dropped a control message"),
        });
    }

    pub fn handle_link(&mut self, now: Now, peer: NodeId, event: LinkEvent) {
        self.turn(now, |plane| {
            plane.links.handle_event(now.moment, peer, event);
            plane.control(Controller::fence_the_dead);
            if event == LinkEvent::Up && plane.raft.leader == Some(peer) {
                plane.probe();
            }
        });
    }

    /// Begins a controlled shutdown, which ends in [`Output::MayExit`].
    pub fn handle_stop(&mut self, now: Now) {
        self.turn(now, |plane| {
            if matches!(plane.life, Life::Running) {
                plane.life = Life::Stopping(Shutdown::new(now.moment, plane.config.stop_grace));
                plane.next_beat = plane.next_beat.min(now.moment + STOP_TICK);
                plane.report();
            }
        });
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.turn(now, |plane| {
            if now.moment >= plane.next_beat {
                plane.beat();
            }
            plane.control(Controller::handle_timeout);
        });
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        if self.out.outputs.is_empty() {
            self.control(Controller::propose);
        }
        self.out.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Moment {
        let controller = self.controller.as_ref().filter(|_| self.raft.confirmed);
        let deadline = controller.map(Controller::next_deadline);
        deadline.map_or(self.next_beat, |at| at.min(self.next_beat))
    }

    /// The state as of the last committed entry.
    pub fn snapshot(&self) -> Bytes {
        self.ledger.encode()
    }

    /// The committed metadata.
    pub fn image(&self) -> &Image {
        &self.ledger.image
    }

    pub fn is_active_controller(&self) -> bool {
        self.controller.is_some() && self.raft.confirmed
    }

    /// Whether this node has joined, is unfenced, and is in sync wherever it can be.
    pub fn readiness(&self) -> Result<(), NotReady> {
        if !matches!(self.life, Life::Running) {
            return Err(NotReady::Stopping);
        }
        // A node that is cut off may have been fenced without knowing it.
        let silence = self.now.moment - self.contact;
        let is_cut_off = silence > 2 * self.config.settings.broker_session_timeout;
        if is_cut_off || (self.route.is_none() && self.session.epoch.is_none()) {
            return Err(NotReady::NoController);
        }
        self.session.readiness(&self.config, self.image())
    }

    /// Runs one input, and then all that follows from it within this node.
    fn turn(&mut self, now: Now, input: impl FnOnce(&mut Self)) {
        if matches!(self.life, Life::Failed) {
            self.next_beat = now.moment + self.config.settings.broker_heartbeat_interval;
            return;
        }
        let was_paused = now.moment - self.next_deadline().max(self.now.moment) > PAUSE;
        self.now = now;
        if was_paused {
            self.session.be_patient();
            self.control(Controller::be_patient);
        }
        input(self);
        self.follow_leader();
        while let Some(message) = self.out.looped.pop_front() {
            self.receive(self.config.node, message);
        }
        self.continue_shutdown();
    }

    /// Lets the controller act, if this node is one and a majority stands behind it.
    fn control(&mut self, act: impl FnOnce(&mut Controller, &mut Context<'_>)) {
        if let Some(controller) = self.controller.as_mut().filter(|_| self.raft.confirmed) {
            let mut context = Context {
                now: self.now,
                config: &self.config,
                newest_format: self.session.newest_format,
                quorum: &self.quorum,
                links: &self.links,
                out: &mut self.out,
            };
            act(controller, &mut context);
        }
    }

    fn begin_term(&mut self) {
        let (term, controller) = (self.raft.term, self.config.node);
        if self.raft.confirmed && term > self.ledger.term {
            let entry = Entry::Begin { term, controller };
            self.out.push(Output::Propose(term, entry.encode()));
        }
    }

    fn apply(&mut self, entry: Entry) {
        if !self.ledger.apply(&entry) {
            return;
        }
        let index = self.ledger.index;
        match entry {
            Entry::Rebuilt => self.out.tell_node(ToNode::Records(index, [].into())),
            Entry::Begin { .. } => {
                self.out.tell_node(ToNode::Records(index, [].into()));
                self.calls.handle_new_term(self.now.moment, &mut self.out);
                self.controller = None;
            }
            Entry::Change {
                records, decided, ..
            } => {
                self.out.tell_node(ToNode::Records(index, records.into()));
                for call in decided.into_iter().filter(|it| it.node == self.config.node) {
                    self.calls.handle_decided(call.ticket, call.reply);
                }
                if let Some(controller) = &mut self.controller {
                    controller.handle_committed(index);
                }
                self.control(Controller::follow_commit);
            }
        }
        self.observe();
        self.calls.handle_applied(&self.ledger, &mut self.out);
    }

    fn install(&mut self, ledger: Ledger) {
        if ledger.index <= self.ledger.index {
            return;
        }
        self.ledger = ledger;
        self.controller = None;
        let image = Box::new(self.ledger.image.clone());
        self.out.tell_node(ToNode::Image(self.ledger.index, image));
        self.observe();
        self.calls.handle_snapshot(&self.ledger, &mut self.out);
    }

    fn observe(&mut self) {
        let image = &self.ledger.image;
        self.links.observe(image);
        if let Err(reason) = self.session.observe(&self.config, image, &mut self.out) {
            self.fail(reason);
        }
    }

    /// Starts or ends this node's time as the controller, and turns to whoever is one.
    fn follow_leader(&mut self) {
        let Leadership { term, leader, .. } = self.raft;
        let is_current = term == self.ledger.term && !matches!(self.life, Life::Failed);
        let active = leader.filter(|_| is_current);
        if active != Some(self.config.node) {
            self.controller = None;
        } else if self.controller.is_none() && self.raft.confirmed {
            self.controller = Some(Controller::new(&self.config, &self.ledger, self.now));
            self.control(Controller::take_over);
        }
        let route = active.map(|node| (term, node));
        if route == self.route {
            return;
        }
        self.route = route;
        self.out.tell_node(ToNode::Controller(active));
        if let Some(route) = route {
            self.contact = self.now.moment;
            self.probe();
            self.calls.retry(self.now.moment, route, &mut self.out);
            self.report_sizes();
        }
    }

    fn receive(&mut self, from: NodeId, message: Message) {
        self.links.handle_message(self.now.moment, from);
        if self.raft.leader == Some(from) {
            self.contact = self.now.moment;
        }
        match message {
            Message::Ping => {}
            Message::Wait(reason) => self.session.handle_wait(reason),
            Message::Answer(answer) => {
                (self.calls).handle_answer(answer, &self.ledger, &mut self.out);
            }
            Message::Register(it) => self.control(|to, cx| to.handle_register(cx, *it)),
            Message::Heartbeat(it) => self.control(|to, cx| to.handle_heartbeat(cx, from, it)),
            Message::Call(it) => self.control(|to, cx| to.handle_call(cx, from, it)),
            Message::Stalled(it) => self.control(|to, cx| to.handle_stalled(cx, from, it)),
            Message::Sizes(it) => self.control(|to, _| to.handle_sizes(from, it)),
        }
    }

    fn beat(&mut self) {
        let now = self.now.moment;
        let interval = self.config.settings.broker_heartbeat_interval;
        self.next_beat = now + interval;
        self.probe();
        if matches!(self.life, Life::Stopping(_)) {
            self.next_beat = now + interval.min(STOP_TICK);
        }
        self.begin_term();
        self.calls.expire(now, &mut self.out);
        if let Some(route) = self.route {
            self.calls.retry(now, route, &mut self.out);
        }
    }

    /// Asks the data thread for a sign of life, which becomes the next heartbeat.
    fn probe(&mut self) {
        self.out.tell_node(ToNode::Probe);
        let stalled = self.session.probe(self.now.moment, &self.config);
        if let (Some(epoch), Some((_, controller))) = (stalled, self.route) {
            self.out.send(controller, Message::Stalled(epoch));
        }
    }

    fn report(&mut self) {
        let stop = match &self.life {
            Life::Running => None,
            Life::Stopping(shutdown) => Some(shutdown.wish(self.now.moment)),
            Life::Released | Life::Failed => Some(Stop::Now),
        };
        let is_pointless = stop.is_some() && self.session.epoch.is_none();
        if let Some((_, controller)) = self.route.filter(|_| !is_pointless) {
            let oldest_call = self.calls.oldest();
            let report = (self.session).report(&self.config, self.image(), oldest_call, stop);
            self.out.send(controller, report);
        }
    }

    fn report_sizes(&mut self) {
        if let Some((_, controller)) = self.route {
            (self.out).send(controller, Message::Sizes(self.sizes.clone()));
        }
    }

    fn continue_shutdown(&mut self) {
        let Life::Stopping(shutdown) = &mut self.life else {
            return;
        };
        let standing = Standing {
            image: &self.ledger.image,
            index: self.ledger.index,
            quorum: &self.quorum,
            broker: self.session.broker(&self.config, &self.ledger.image),
            applied: self.session.applied,
            contact: self.contact,
            leads_quorum: self.raft.leader == Some(self.config.node),
            is_awaited: self.controller.as_ref().is_some_and(Controller::is_awaited),
        };
        match shutdown.step(self.now.moment, &standing) {
            Step::Wait => {}
            Step::Transfer(to) => self.out.push(Output::Quorum(QuorumChange::Transfer(to))),
            Step::Exit => {
                self.life = Life::Released;
                self.out.push(Output::MayExit);
            }
        }
    }

    fn fail_to_read(&mut self, what: &str, error: &DecodeError) {
        self.fail(format!(
            "cannot read {what} of the metadata log ({error}): if the cluster's format was \
             finalized by a newer release, run that release"
        ));
    }

    fn fail(&mut self, reason: String) {
        (self.life, self.controller) = (Life::Failed, None);
        self.out.looped.clear();
        self.out.push(Output::Fatal(reason));
    }
}
