//! Simulated time, and the events that are due in it.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use ottla_wire::{Moment, NodeId};
use rustc_hash::FxHasher;

use crate::network::Socket;

/// The wall clock when a run begins.
const EPOCH_MS: i64 = 1_800_000_000_000;

thread_local! {
    static LOG_TIME: Cell<Moment> = const { Cell::new(Moment(0)) };
}

/// How far the run on this thread has come, for stamping its logs.
pub fn simulated_time() -> Duration {
    LOG_TIME.get() - Moment(0)
}

/// A client, or a script such as the one that injects faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Event {
    Wake(TaskId),
    Arrival(Socket),
    Raft,
    Machine(NodeId, MachineEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MachineEvent {
    Start,
    DataTurn,
    ControlTurn,
    Job(u64),
}

/// Clones are the same agenda.
#[derive(Clone, Default)]
pub struct Agenda(Rc<State>);

#[derive(Default)]
struct State {
    now: Cell<Moment>,
    serial: Cell<u64>,
    /// Events of one moment happen in the order in which they were added.
    due: RefCell<BinaryHeap<Reverse<(Moment, u64, Event)>>>,
    trace: RefCell<FxHasher>,
}

impl Agenda {
    pub fn now(&self) -> Moment {
        self.0.now.get()
    }

    /// The true wall clock, from which a machine's may differ.
    pub fn unix_ms(&self) -> i64 {
        EPOCH_MS + (self.now().0 / 1000).cast_signed()
    }

    /// A number above all that were given before.
    pub fn serial(&self) -> u64 {
        self.0.serial.update(|last| last + 1);
        self.0.serial.get()
    }

    pub fn add(&self, at: Moment, event: Event) {
        let entry = (at.max(self.now()), self.serial(), event);
        self.0.due.borrow_mut().push(Reverse(entry));
    }

    /// Moves time on to the next event.
    pub fn advance(&self) -> Event {
        let next = self.0.due.borrow_mut().pop();
        let Reverse((at, _, event)) = next.expect("the quorum's tick is always due");
        self.0.now.set(at);
        LOG_TIME.set(at);
        self.trace((at, event));
        event
    }

    pub fn trace(&self, happening: impl Hash) {
        happening.hash(&mut *self.0.trace.borrow_mut());
    }

    /// A digest of every event and every frame so far.
    pub fn trace_hash(&self) -> u64 {
        self.0.trace.borrow().finish()
    }
}

/// A wake-up that happens once, at the earliest time asked for, and never during a pause.
pub struct Alarm {
    agenda: Agenda,
    event: Event,
    set_for: Option<Moment>,
    paused_until: Moment,
}

impl Alarm {
    pub fn new(agenda: &Agenda, event: Event) -> Self {
        Self {
            agenda: agenda.clone(),
            event,
            set_for: None,
            paused_until: Moment(0),
        }
    }

    pub fn set(&mut self, at: Moment) {
        let at = at.max(self.agenda.now()).max(self.paused_until);
        if self.set_for.is_none_or(|earlier| at < earlier) {
            self.set_for = Some(at);
            self.agenda.add(at, self.event);
        }
    }

    pub fn set_in(&mut self, delay: Duration) {
        self.set(self.agenda.now() + delay);
    }

    /// Whether the event that has just come is the one that counts.
    pub fn rings(&mut self) -> bool {
        self.set_for
            .take_if(|at| *at == self.agenda.now())
            .is_some()
    }

    pub fn pause(&mut self, length: Duration) {
        self.paused_until = self.paused_until.max(self.agenda.now() + length);
        if let Some(at) = self.set_for.take() {
            self.set(at);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.agenda.now() < self.paused_until
    }
}
