//! The script of one run: faults, then proof of progress, then an audit of every disk.

use std::time::Duration;

use crate::agenda::TaskId;
use crate::clients::{admin, consumer, group, producer, transactions};
use crate::scenario::Topic;
use crate::world::{Executor, Phase, World};
use crate::{audit, faults};

/// How long each step may take. Faults outlast their phase by a few seconds at most.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a run that passed has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// A digest of every event and frame.
    pub trace: u64,
    pub events: u64,
    pub simulated: Duration,
    pub faults: u64,
    pub records: u64,
    pub transactions: u64,
    pub leader_changes: u64,
}

/// Runs the scenario that `seed` draws.
///
/// # Panics
/// When a checker fails, when the cluster does not heal, and when the broker itself panics.
pub fn run(seed: u64) -> Report {
    let world = &World::new(seed);
    tracing::info!(scenario = ?world.scenario);
    let mut faults = 0;
    let mut executor = Executor::new(world);
    let setup = executor.spawn("setup", admin::set_up(world));
    finish(world, &mut executor, &[setup]);

    let writers = spawn_writers(world, &mut executor);
    let readers = spawn_readers(world, &mut executor);
    let nemesis = executor.spawn("faults", faults::inject(world, &mut faults));
    finish(world, &mut executor, &[nemesis]);
    for (phase, tasks) in [(Phase::Healing, writers), (Phase::Draining, readers)] {
        tracing::info!(?phase);
        world.phase.set(phase);
        finish(world, &mut executor, &tasks);
    }
    let offsets = executor.spawn("offset audit", group::audit_offsets(world));
    finish(world, &mut executor, &[offsets]);
    let settled = executor.spawn("settling", audit::settle(world));
    finish(world, &mut executor, &[settled]);
    let events = executor.events;
    drop(executor);
    audit::read_every_disk(world);

    let checkers = world.checkers();
    Report {
        trace: world.agenda.trace_hash(),
        events,
        simulated: Duration::from_micros(world.now().0),
        faults,
        records: checkers.ledger.len(),
        transactions: checkers.transactions.committed(),
        leader_changes: checkers.metadata.leader_changes,
    }
}

fn finish(world: &World, executor: &mut Executor<'_>, tasks: &[TaskId]) {
    if let Err(stuck) = executor.finish(tasks, PATIENCE) {
        let cluster = audit::unsettled(world).unwrap_or("the cluster looks healthy".to_owned());
        panic!("no progress in {PATIENCE:?} for {stuck:?}; {cluster}");
    }
}

fn spawn_writers<'a>(world: &'a World, executor: &mut Executor<'a>) -> Vec<TaskId> {
    let (scenario, dice) = (&world.scenario, &world.dice);
    let mut tasks = vec![executor.spawn("admin", admin::do_chores(world))];
    for &topic in &scenario.topics {
        let name = format!("producer of {}", topic.name());
        tasks.push(executor.spawn(&name, producer::idempotent(world, topic)));
        if topic != Topic::Scratch && dice.percent(20) {
            tasks
                .push(executor.spawn(format!("second {name}"), producer::idempotent(world, topic)));
        }
        if topic != Topic::Scratch && dice.percent(20) {
            tasks
                .push(executor.spawn(format!("careless {name}"), producer::careless(world, topic)));
        }
    }
    for id in 0..scenario.transactional_ids {
        tasks.push(executor.spawn(format!("transactor {id}"), transactions::write(world, id)));
        if dice.percent(25) {
            tasks.push(executor.spawn(format!("rival {id}"), transactions::rival(world, id)));
        }
    }
    if !scenario.members.is_empty() {
        tasks.push(executor.spawn("group", group::await_balance(world)));
    }
    tasks
}

fn spawn_readers<'a>(world: &'a World, executor: &mut Executor<'a>) -> Vec<TaskId> {
    let mut tasks = Vec::new();
    for &topic in &world.scenario.topics {
        let name = format!("consumer of {}", topic.name());
        tasks.push(executor.spawn(name, consumer::read(world, topic)));
    }
    for seat in 0..world.scenario.members.len() {
        tasks.push(executor.spawn(format!("member {seat}"), group::take_part(world, seat)));
    }
    tasks
}
