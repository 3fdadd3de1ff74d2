//! The loop that joins the quorum, the control plane and the data thread.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use ottla_control::{ControlPlane, LinkEvent, Output, QuorumChange};
use ottla_metadata::{Incarnation, QuorumStatus, Scope, ToNode};
use ottla_quorum::{Leadership, Member, Quorum, Status};
use ottla_reactor::{Clock, Command};
use ottla_wire::NodeId;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::control_links::ControlLinks;
use crate::gauges::Census;
use crate::peers::Addresses;
use crate::replication_links::ReplicationLinks;
use crate::stage::Running;
use crate::{Error, Stop};

/// How long a stop waits for the hand-over, beyond its grace period.
const HAND_OVER: Duration = Duration::from_secs(15);
/// Inputs that are ready together are handled together, up to this many.
const MAX_TURN: usize = 256;

pub(crate) enum Input {
    Message(NodeId, Bytes),
    Link(NodeId, LinkEvent),
    Readiness(oneshot::Sender<Result<(), String>>),
    Census(oneshot::Sender<Census>),
}

enum Wake {
    Quorum(ottla_quorum::Event),
    Data(Option<ottla_reactor::Event>),
    Input(Input),
    Stop(Stop),
}

/// All that can wake the driver, apart from the time.
pub(crate) struct Sources {
    pub quorum: Quorum,
    pub data: mpsc::UnboundedReceiver<ottla_reactor::Event>,
    pub inputs: mpsc::Receiver<Input>,
    pub stop: mpsc::Receiver<Stop>,
}

impl Sources {
    async fn next(&mut self) -> Wake {
        tokio::select! {
            biased;
            Some(stop) = self.stop.recv() => Wake::Stop(stop),
            event = self.quorum.next_event() => Wake::Quorum(event),
            event = self.data.recv() => Wake::Data(event),
            Some(input) = self.inputs.recv() => Wake::Input(input),
        }
    }
}

pub(crate) struct Setup {
    pub plane: ControlPlane,
    pub incarnation: Incarnation,
    pub clock: Clock,
    pub running: Running,
    pub seeds: Addresses,
    pub stop_grace: Duration,
    /// Set once the cluster counts on this run of the node, so that clients may come.
    pub admitted: watch::Sender<bool>,
}

enum Phase {
    Serving,
    HandingOver {
        until: Instant,
    },
    /// The data thread is closing the logs, and then this is how the node ends.
    Closing(Result<(), String>),
    Stopped(Result<(), String>),
}

pub(crate) struct Driver {
    setup: Setup,
    sources: Sources,
    control_links: ControlLinks,
    replication_links: ReplicationLinks,
    leadership: Leadership,
    status: Status,
    phase: Phase,
}

impl Driver {
    pub fn new(setup: Setup, sources: Sources) -> Self {
        let Running {
            peers,
            driver,
            reactor,
            ..
        } = setup.running.clone();
        Self {
            control_links: ControlLinks::new(peers.clone(), driver),
            replication_links: ReplicationLinks::new(peers, reactor),
            leadership: Leadership::default(),
            status: Status::default(),
            phase: Phase::Serving,
            setup,
            sources,
        }
    }

    pub fn reactor(&self) -> ottla_reactor::Handle {
        self.setup.running.reactor.clone()
    }

    /// Runs until the node has stopped. `trouble` stops it too, if it returns.
    pub async fn run(mut self, trouble: impl Future<Output = Error>) -> Result<(), Error> {
        let serving = async {
            while matches!(self.phase, Phase::Serving | Phase::HandingOver { .. }) {
                self.turn().await;
            }
        };
        // Polled first, so the client ports are open before anyone hears that the node is ready.
        tokio::select! {
            biased;
            error = trouble => self.close(Err(error.to_string())),
            () = serving => {}
        }
        // The quorum goes on meanwhile, as the others may need this node's vote.
        let outcome = loop {
            match self.phase {
                Phase::Stopped(outcome) => break outcome,
                _ => {
                    let event = self.sources.data.recv().await;
                    self.handle_data(event);
                }
            }
        };
        self.sources.quorum.stop().await;
        outcome.map_err(Error::Failed)
    }

    async fn turn(&mut self) {
        let clock = self.setup.clock;
        let mut deadline = clock.instant(self.setup.plane.next_deadline()).into();
        if let Phase::HandingOver { until } = self.phase {
            if until <= Instant::now() {
                tracing::warn!("stopping without a hand-over, which took too long");
                return self.close(Ok(()));
            }
            deadline = until.min(deadline);
        }
        tokio::select! {
            biased;
            wake = self.sources.next() => self.handle(wake),
            () = sleep_until(deadline) => {}
        }
        for _ in 0..MAX_TURN {
            let Some(wake) = self.sources.next().now_or_never() else {
                break;
            };
            self.handle(wake);
        }
        if self.setup.plane.next_deadline() <= clock.now().moment {
            self.setup.plane.handle_timeout(clock.now());
        }
        while let Some(output) = self.setup.plane.poll_output() {
            self.carry_out(output);
        }
        tokio::task::yield_now().await;
    }

    fn handle(&mut self, wake: Wake) {
        match wake {
            Wake::Quorum(event) => self.handle_quorum(event),
            Wake::Data(event) => self.handle_data(event),
            Wake::Input(input) => self.handle_input(input),
            Wake::Stop(Stop::HandOver) if matches!(self.phase, Phase::Serving) => {
                tracing::info!("handing over, then stopping");
                let until = Instant::now() + self.setup.stop_grace + HAND_OVER;
                self.phase = Phase::HandingOver { until };
                self.setup.plane.handle_stop(self.setup.clock.now());
            }
            Wake::Stop(_) => self.close(Ok(())),
        }
    }

    fn handle_quorum(&mut self, event: ottla_quorum::Event) {
        use ottla_quorum::Event;
        let (plane, now) = (&mut self.setup.plane, self.setup.clock.now());
        match event {
            Event::Committed { entry, .. } => plane.handle_committed(now, &entry),
            Event::Snapshot { state, .. } => plane.handle_snapshot(now, &state),
            Event::SnapshotWanted(slot) => slot.fill(plane.snapshot()),
            Event::Leadership(
                leadership @ Leadership {
                    term,
                    leader,
                    confirmed,
                },
            ) => {
                log_leadership(
                    std::mem::replace(&mut self.leadership, leadership),
                    leadership,
                );
                plane.handle_quorum_status(now, quorum_status(leadership, &self.status));
                plane.handle_leadership(now, term, leader, confirmed);
            }
            Event::Status(status) => {
                plane.handle_quorum_status(now, quorum_status(self.leadership, &status));
                self.status = status;
                self.refresh_peers();
            }
            Event::Failed(cause) => self.close(Err(cause)),
        }
    }

    fn handle_data(&mut self, event: Option<ottla_reactor::Event>) {
        use ottla_reactor::Event;
        let stopped = match event {
            Some(Event::Control(message)) => {
                return self
                    .setup
                    .plane
                    .handle_node(self.setup.clock.now(), message);
            }
            Some(Event::PeerClosed(node)) => return self.replication_links.handle_closed(node),
            Some(Event::Stopped(outcome)) => outcome,
            None => Err("the data thread ended unexpectedly".to_owned()),
        };
        self.phase = Phase::Stopped(match &self.phase {
            Phase::Stopped(_) => return,
            Phase::Closing(outcome) => outcome.clone().and(stopped),
            Phase::Serving | Phase::HandingOver { .. } => stopped,
        });
    }

    fn handle_input(&mut self, input: Input) {
        let (plane, now) = (&mut self.setup.plane, self.setup.clock.now());
        match input {
            Input::Message(from, message) => plane.handle_message(now, from, &message),
            Input::Link(node, event) => {
                if matches!(event, LinkEvent::Refused) {
                    self.sources.quorum.handle_refused(node);
                }
                plane.handle_link(now, node, event);
            }
            Input::Readiness(answer) => {
                answer
                    .send(plane.readiness().map_err(|reason| reason.to_string()))
                    .ok();
            }
            Input::Census(answer) => {
                let me = self.setup.running.peers.me();
                answer
                    .send(Census::take(
                        plane.image(),
                        me,
                        self.leadership,
                        &self.status,
                    ))
                    .ok();
            }
        }
    }

    fn carry_out(&mut self, output: Output) {
        let quorum = &mut self.sources.quorum;
        match output {
            Output::Propose(term, entry) => quorum.propose(term, entry),
            Output::Send(node, message) => self.control_links.send(node, message),
            Output::Node(message) => {
                let brokers_changed = changes_brokers(&message);
                self.setup.running.reactor.send(Command::Control(message));
                if brokers_changed {
                    self.refresh_peers();
                }
            }
            Output::Quorum(QuorumChange::SetVoters(voters)) => {
                let voters = voters.into_iter().map(|(node, disk)| Member { node, disk });
                quorum.set_voters(voters.collect());
            }
            Output::Quorum(QuorumChange::Transfer(node)) => quorum.transfer(node),
            Output::MayExit => self.close(Ok(())),
            Output::Fatal(cause) => self.close(Err(cause)),
        }
    }

    fn close(&mut self, outcome: Result<(), String>) {
        if matches!(self.phase, Phase::Serving | Phase::HandingOver { .. }) {
            self.phase = Phase::Closing(outcome);
            self.setup.running.reactor.send(Command::Stop);
        }
    }

    /// Brings addresses and links into line with the quorum's members and the registrations.
    fn refresh_peers(&mut self) {
        let Setup {
            plane,
            running,
            seeds,
            admitted,
            incarnation,
            ..
        } = &self.setup;
        let image = plane.image();
        let members = self
            .status
            .members
            .iter()
            .map(|it| (it.member.node, &it.address));
        let mut addresses = seeds.clone();
        for (node, address) in members.chain(image.brokers().map(|it| (it.id, &it.peer_address))) {
            addresses.entry(node).or_default().insert(address.clone());
        }
        running.peers.addresses.send_replace(addresses);
        self.control_links.drop_unknown();

        let me = image
            .broker(running.peers.me())
            .filter(|me| me.incarnation == *incarnation);
        if me.is_some_and(|me| !me.fenced) && !*admitted.borrow() {
            admitted.send_replace(true);
        }
        let brokers = image.brokers().filter(|it| it.roles.broker).map(|it| it.id);
        let brokers: BTreeSet<_> = brokers.collect();
        if me.is_some_and(|me| me.roles.broker) {
            self.replication_links.set_brokers(&brokers);
        }
    }
}

fn changes_brokers(message: &ToNode) -> bool {
    match message {
        ToNode::Image(..) => true,
        ToNode::Records(_, records) => records
            .iter()
            .any(|record| matches!(record.scope(), Scope::Broker(_))),
        _ => false,
    }
}

fn log_leadership(before: Leadership, now: Leadership) {
    match (before.leader, now.leader) {
        (old, Some(leader)) if old != now.leader || before.term != now.term => {
            tracing::info!(%leader, term = now.term, "the metadata quorum has a leader");
        }
        (Some(leader), None) => tracing::info!(%leader, "the metadata quorum lost its leader"),
        _ => {}
    }
}

fn quorum_status(leadership: Leadership, status: &Status) -> QuorumStatus {
    let members = status.members.iter().map(|it| ottla_metadata::Member {
        node: it.member.node,
        disk: it.member.disk,
        address: it.address.clone(),
        voter: it.voter,
        matched: it.matched,
    });
    QuorumStatus {
        term: leadership.term,
        leader: leadership.leader,
        committed: status.committed,
        members: members.collect(),
        changing: status.changing,
    }
}
