//! Everything in one run, and the loop that moves it.
//!
//! Clients and scripts are `async` functions, so that each reads from top to bottom. No runtime is
//! involved: a task is polled when the agenda names it.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ottla_wire::{Moment, Offset, PartitionId};

use crate::agenda::{Agenda, Event, TaskId};
use crate::checkers::Checkers;
use crate::cluster::Cluster;
use crate::dice::Dice;
use crate::network::Host;
use crate::scenario::Scenario;

/// A healthy run has a few tens of thousands. More means that something spins.
const MAX_EVENTS: u64 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Faults,
    /// No new faults. Every writer must get fresh work done, and then it ends.
    Healing,
    /// Nothing more is written. Every reader must reach the end.
    Draining,
}

pub struct World {
    pub agenda: Agenda,
    pub dice: Dice,
    pub scenario: Rc<Scenario>,
    pub phase: Cell<Phase>,
    cluster: RefCell<Cluster>,
    checkers: RefCell<Checkers>,
    running: Cell<TaskId>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (agenda, dice) = (Agenda::default(), Dice::new(seed));
        let scenario = Rc::new(Scenario::draw(&dice));
        let cluster = Cluster::new(&agenda, &dice, &scenario);
        Self {
            checkers: RefCell::new(Checkers::new(cluster.bystander())),
            cluster: RefCell::new(cluster),
            phase: Cell::new(Phase::Faults),
            running: Cell::new(TaskId(0)),
            agenda,
            dice,
            scenario,
        }
    }

    pub fn now(&self) -> Moment {
        self.agenda.now()
    }

    pub fn is_faulty(&self) -> bool {
        self.phase.get() == Phase::Faults
    }

    pub fn cluster(&self) -> RefMut<'_, Cluster> {
        self.cluster.borrow_mut()
    }

    pub fn checkers(&self) -> RefMut<'_, Checkers> {
        self.checkers.borrow_mut()
    }

    /// The task that is being polled.
    pub fn task(&self) -> TaskId {
        self.running.get()
    }

    /// A client has been told that all below `end` is committed.
    pub fn promise(&self, partition: PartitionId, end: Offset) {
        self.checkers().promise(partition, end, &self.cluster());
    }

    /// Tries `attempt` each time that the task is woken, until it succeeds or time is up.
    pub async fn within<T>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.now() + limit;
        self.agenda.add(deadline, Event::Wake(self.task()));
        poll_fn(|_| match attempt() {
            None if self.now() < deadline => Poll::Pending,
            outcome => Poll::Ready(outcome),
        })
        .await
    }

    pub async fn sleep(&self, length: Duration) {
        self.within(length, || None::<()>).await;
    }

    /// A client's pause between two pieces of work.
    pub async fn rest(&self) {
        self.sleep(self.dice.millis(1, self.scenario.pace_ms)).await;
    }

    /// Handles an event, and says which task it concerns, if any.
    fn handle(&self, event: Event) -> Option<TaskId> {
        let mut cluster = self.cluster();
        match event {
            Event::Wake(task) => return Some(task),
            Event::Arrival(socket) => match cluster.network.host(socket) {
                Host::Client(task) => return Some(task),
                Host::Node(node) => cluster.handle_arrival(node, socket),
            },
            Event::Machine(node, event) => cluster.handle_machine(node, event),
            Event::Raft => {
                for entry in cluster.handle_raft() {
                    self.checkers()
                        .metadata_committed(&entry, &cluster, &self.scenario);
                }
            }
        }
        None
    }
}

struct Task<'a> {
    name: String,
    /// `None` once it has ended.
    future: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

pub struct Executor<'a> {
    world: &'a World,
    tasks: Vec<Task<'a>>,
    pub events: u64,
}

impl<'a> Executor<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            tasks: Vec::new(),
            events: 0,
        }
    }

    pub fn spawn(
        &mut self,
        name: impl Into<String>,
        task: impl Future<Output = ()> + 'a,
    ) -> TaskId {
        let id = TaskId(self.tasks.len());
        self.tasks.push(Task {
            name: name.into(),
            future: Some(Box::pin(task)),
        });
        self.world.agenda.add(self.world.now(), Event::Wake(id));
        id
    }

    /// Runs the world until `tasks` have ended. Returns those that outlast `limit`, by name.
    pub fn finish(&mut self, tasks: &[TaskId], limit: Duration) -> Result<(), Vec<&str>> {
        let deadline = self.world.now() + limit;
        for task in tasks {
            while self.tasks[task.0].future.is_some() && self.world.now() < deadline {
                self.step();
            }
        }
        let stuck = tasks
            .iter()
            .map(|task| &self.tasks[task.0])
            .filter(|it| it.future.is_some());
        let stuck: Vec<_> = stuck.map(|task| task.name.as_str()).collect();
        if stuck.is_empty() { Ok(()) } else { Err(stuck) }
    }

    fn step(&mut self) {
        let event = self.world.agenda.advance();
        self.events += 1;
        assert!(
            self.events < MAX_EVENTS,
            "the run spins; the last event is {event:?}"
        );
        let Some(id) = self.world.handle(event) else {
            return;
        };
        let Task { name, future } = &mut self.tasks[id.0];
        let _span = tracing::error_span!("task", message = %name).entered();
        self.world.running.set(id);
        let mut context = Context::from_waker(Waker::noop());
        future.take_if(|future| future.as_mut().poll(&mut context).is_ready());
    }
}
