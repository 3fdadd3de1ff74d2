//! One host: its disk, its clocks, and a broker process that is started again whenever it ends.

use std::rc::Rc;
use std::time::Duration;

use ottla_control::{ControlConfig, ControlPlane};
use ottla_log::Store;
use ottla_metadata::{Incarnation, Listener, Roles};
use ottla_node::{Node, NodeConfig};
use ottla_wire::{ClusterId, DiskId, Moment, NodeId, Now};
use uuid::Uuid;

use super::control_thread::{ControlInput, ControlThread};
use super::data_thread::{DataInput, DataThread, LISTENER};
use super::drive::Drive;
use super::quorum::Quorum;
use crate::agenda::{Agenda, Alarm, Event, MachineEvent};
use crate::dice::Dice;
use crate::network::{Network, Packet, Purpose, Socket};
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// The kernel lives on, with its page cache and its duty to close sockets.
    Crash,
    PowerCut,
    /// The machine returns with an empty disk.
    Wipe,
}

struct Process {
    /// Where its monotonic clock began.
    started: Moment,
    data: DataThread,
    data_alarm: Alarm,
    control: ControlThread,
    control_alarm: Alarm,
    is_stopping: bool,
}

pub struct Machine {
    pub id: NodeId,
    agenda: Agenda,
    dice: Dice,
    scenario: Rc<Scenario>,
    pub drive: Drive,
    pub clock_error_ms: i64,
    process: Option<Process>,
    restart: Alarm,
}

impl Machine {
    pub fn new(id: NodeId, agenda: &Agenda, dice: &Dice, scenario: &Rc<Scenario>) -> Self {
        let mut restart = Alarm::new(agenda, Event::Machine(id, MachineEvent::Start));
        restart.set_in(dice.millis(0, 50));
        Self {
            id,
            agenda: agenda.clone(),
            dice: dice.clone(),
            scenario: scenario.clone(),
            drive: Drive::new(id, agenda, dice),
            clock_error_ms: 0,
            process: None,
            restart,
        }
    }

    pub fn node(&self) -> Option<&Node> {
        Some(&self.process.as_ref()?.data.node)
    }

    /// The control plane, unless the process is down or on its way out.
    pub fn control(&self) -> Option<&ControlPlane> {
        let process = self
            .process
            .as_ref()
            .filter(|process| !process.is_stopping)?;
        Some(&process.control.plane)
    }

    /// Who it is in the quorum, while it can take part.
    pub(super) fn awake_as(&self) -> Option<(NodeId, DiskId)> {
        let is_paused = self.process.as_ref()?.control_alarm.is_paused();
        (!is_paused).then_some((self.id, self.drive.id))
    }

    pub(super) fn receive(&mut self, socket: Socket, packet: Packet, network: &mut Network) {
        match packet {
            Packet::Open if self.process.is_none() => return network.refuse(socket),
            Packet::Open => network.accept(socket),
            _ => {}
        }
        match network.purpose(socket) {
            Purpose::Control => self.tell_control(ControlInput::Packet(socket, packet)),
            _ => self.tell_data(DataInput::Packet(socket, packet)),
        }
    }

    fn tell_data(&mut self, input: DataInput) {
        if let Some(process) = &mut self.process {
            process.data.inbox.push_back(input);
            process.data_alarm.set_in(scheduling_delay(&self.dice));
        }
    }

    pub(super) fn tell_control(&mut self, input: ControlInput) {
        if let Some(process) = &mut self.process {
            process.control.inbox.push_back(input);
            process.control_alarm.set_in(scheduling_delay(&self.dice));
        }
    }

    pub(super) fn handle(&mut self, event: MachineEvent, network: &mut Network, raft: &mut Quorum) {
        match event {
            MachineEvent::Start if self.restart.rings() => self.start(raft),
            MachineEvent::Start => {}
            MachineEvent::DataTurn => self.data_turn(network, raft),
            MachineEvent::ControlTurn => self.control_turn(network, raft),
            MachineEvent::Job(serial) => {
                if let Some(done) = self.drive.run(serial) {
                    self.tell_data(DataInput::Disk(done));
                }
            }
        }
    }

    fn data_turn(&mut self, network: &mut Network, raft: &mut Quorum) {
        let now = self.now();
        let Some(process) = &mut self.process else {
            return;
        };
        if !process.data_alarm.rings() {
            return;
        }
        let turn = process.data.turn(now, network, &mut self.drive);
        if let Some(deadline) = process.data.next_deadline() {
            process
                .data_alarm
                .set_in(deadline - now.moment + scheduling_delay(&self.dice));
        }
        for message in turn.to_control {
            self.tell_control(ControlInput::Node(message));
        }
        if let Some(outcome) = turn.stopped {
            tracing::info!(?outcome, "exited");
            let is_excused = self.drive.has_failed || self.drive.is_corrupt;
            assert!(
                outcome.is_ok() || is_excused,
                "node {} gave up: {outcome:?}",
                self.id
            );
            self.kill(Death::Crash, self.dice.skewed_millis(3000), network, raft);
        }
    }

    fn control_turn(&mut self, network: &mut Network, raft: &mut Quorum) {
        let now = self.now();
        let Some(process) = &mut self.process else {
            return;
        };
        if !process.control_alarm.rings() {
            return;
        }
        let to_data = process.control.turn(now, network, raft);
        let deadline = process.control.next_deadline();
        process
            .control_alarm
            .set_in(deadline - now.moment + scheduling_delay(&self.dice));
        to_data.into_iter().for_each(|input| self.tell_data(input));
    }

    fn start(&mut self, raft: &mut Quorum) {
        let is_exhausted = self.drive.is_exhausted();
        // Recovery writes too, so it must survive being cut short.
        if self.dice.percent(10) {
            self.drive.stop_soon();
            drop(self.open_store());
            self.drive.disk.power_cut();
        }
        let store = match self.open_store() {
            Ok(store) => store,
            Err(error) => {
                let is_excused = self.drive.has_failed || is_exhausted;
                assert!(is_excused, "node {} cannot recover: {error}", self.id);
                tracing::warn!(%error, "could not start");
                self.drive.disk.crash();
                return self.restart.set_in(self.dice.millis(100, 1000));
            }
        };
        tracing::info!(damaged = store.was_damaged(), "started");
        let (id, now) = (self.id, self.now());
        let plane = ControlPlane::new(self.control_config(store.was_damaged()), now);
        let config = NodeConfig {
            id,
            settings: self.scenario.settings(id),
            seed: self.dice.seed(),
            metrics: prometheus::Registry::new(),
            log_dir: "/data".to_owned(),
        };
        let node = Node::new(config, store, now);
        let alarm = |event| {
            let mut alarm = Alarm::new(&self.agenda, Event::Machine(id, event));
            alarm.set_in(Duration::ZERO);
            alarm
        };
        self.process = Some(Process {
            started: self.agenda.now(),
            data: DataThread::new(id, node, self.scenario.shards, &self.dice),
            data_alarm: alarm(MachineEvent::DataTurn),
            control: ControlThread::new(id, plane, &self.dice),
            control_alarm: alarm(MachineEvent::ControlTurn),
            is_stopping: false,
        });
        if let Some(snapshot) = raft.join(id, self.drive.id) {
            self.tell_control(ControlInput::Raft(snapshot));
        }
    }

    pub fn open_store(&mut self) -> Result<Store, ottla_log::StoreError> {
        self.drive
            .open(self.scenario.store(self.dice.seed()), self.now())
    }

    pub(super) fn control_config(&self, damaged: bool) -> ControlConfig {
        let host = format!("node-{}", self.id);
        ControlConfig {
            cluster_id: ClusterId(Uuid::from_u128(1)),
            node: self.id,
            disk: self.drive.id,
            incarnation: Incarnation(self.dice.seed()),
            roles: Roles::BOTH,
            peer_address: format!("{host}:9093"),
            listeners: vec![Listener {
                name: LISTENER.to_owned(),
                host,
                port: 9092,
            }],
            size: self.scenario.founders().len() as u32,
            settings: self.scenario.settings(self.id),
            damaged,
            stop_grace: Duration::from_secs(self.dice.pick(&[0, 4])),
            seed: self.dice.seed(),
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self) {
        if let Some(process) = &mut self.process {
            process.is_stopping = true;
            self.tell_control(ControlInput::Stop);
        }
    }

    /// Stops one shard, all of them, the control thread, or everything.
    pub fn pause(&mut self, length: Duration) {
        let now = self.now().moment;
        let Some(process) = &mut self.process else {
            return;
        };
        if self.dice.percent(40) && process.data.shards.pause_one(now, length) {
            return tracing::warn!("paused a shard");
        }
        let (data, control) = self
            .dice
            .pick(&[(true, true), (true, false), (false, true)]);
        tracing::warn!(data, control, "paused");
        if data {
            process.data_alarm.pause(length);
        }
        if control {
            process.control_alarm.pause(length);
        }
    }

    pub(super) fn kill(
        &mut self,
        death: Death,
        downtime: Duration,
        network: &mut Network,
        raft: &mut Quorum,
    ) {
        self.process = None;
        self.drive.interrupt();
        match death {
            Death::Crash => {}
            Death::PowerCut => self.drive.disk.power_cut(),
            Death::Wipe => self.drive = Drive::new(self.id, &self.agenda, &self.dice),
        }
        network.abandon(self.id, death != Death::Crash);
        raft.leave(self.id, death);
        self.restart.set_in(downtime);
    }

    fn now(&self) -> Now {
        let started = self
            .process
            .as_ref()
            .map_or(self.agenda.now(), |process| process.started);
        Now {
            moment: Moment(0) + (self.agenda.now() - started),
            unix_ms: self.agenda.unix_ms() + self.clock_error_ms,
        }
    }
}

/// Inputs that come within this time share a turn.
fn scheduling_delay(dice: &Dice) -> Duration {
    Duration::from_micros(dice.range(20..800))
}
