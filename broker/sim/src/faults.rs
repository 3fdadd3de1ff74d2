//! The faults, each of which ends by itself within seconds.

use ottla_wire::NodeId;

use crate::cluster::{Cluster, Cue, Death};
use crate::world::World;

/// Longer than the session timeout, so that a fault can get a node fenced.
const LONGEST_MS: u64 = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    PowerCut,
    /// A power cut on every node at once.
    Blackout,
    GracefulStop,
    Pause,
    ClockJump,
    /// A node loses every other node, and keeps its clients.
    Isolation,
    /// One path stops in one direction.
    OneWayCut,
    Resets,
    SlowDisk,
    HungDisk,
    FailedSync,
    FullDisk,
    WipedDisk,
    FlippedBit,
    /// A node is slow to learn of committed metadata.
    MetadataLag,
    Election,
}

impl Fault {
    pub const ALL: [Self; 17] = [
        Self::Crash,
        Self::PowerCut,
        Self::Blackout,
        Self::GracefulStop,
        Self::Pause,
        Self::ClockJump,
        Self::Isolation,
        Self::OneWayCut,
        Self::Resets,
        Self::SlowDisk,
        Self::HungDisk,
        Self::FailedSync,
        Self::FullDisk,
        Self::WipedDisk,
        Self::FlippedBit,
        Self::MetadataLag,
        Self::Election,
    ];

    pub fn loses_data(self) -> bool {
        matches!(self, Self::WipedDisk | Self::FlippedBit)
    }
}

/// Injects the scenario's faults, counting them, until its fault phase is over.
pub async fn inject(world: &World, count: &mut u64) {
    let (scenario, dice) = (&world.scenario, &world.dice);
    let end = world.now() + scenario.fault_phase;
    world.cluster().network.stragglers = scenario.stragglers;
    while world.now() < end {
        world.sleep(dice.skewed_millis(scenario.fault_gap_ms)).await;
        if scenario.faults.is_empty() {
            continue;
        }
        let node = dice.pick(&scenario.nodes);
        // A cluster is idle most of the time, and a fault finds more in the middle of something.
        if dice.percent(70) {
            let cue = dice.pick(&[Cue::Sync(node), Cue::MetadataChange]);
            world.cluster().ambush = Some((world.task(), cue));
            let is_sprung = || world.cluster().ambush.is_none().then_some(());
            world.within(dice.millis(0, 1000), is_sprung).await;
            world.sleep(dice.skewed_millis(10)).await;
        }
        let fault = dice.pick(&scenario.faults);
        if !fault.loses_data() || can_lose_a_disk(world) {
            *count += 1;
            strike(world, &mut world.cluster(), fault, node);
        }
    }
    world.cluster().network.stragglers = 0;
}

fn strike(world: &World, cluster: &mut Cluster, fault: Fault, node: NodeId) {
    let (nodes, dice) = (&world.scenario.nodes, &world.dice);
    let controller = cluster.quorum.leader();
    let node = controller.filter(|_| dice.percent(20)).unwrap_or(node);
    let length = dice.skewed_millis(LONGEST_MS);
    let until = world.now() + length;
    tracing::warn!(?fault, %node, ?length, "FAULT");
    match fault {
        Fault::Crash => cluster.kill(node, Death::Crash, length),
        Fault::PowerCut => cluster.kill(node, Death::PowerCut, length),
        Fault::WipedDisk => cluster.kill(node, Death::Wipe, length),
        Fault::Blackout => {
            for &node in nodes {
                cluster.kill(node, Death::PowerCut, dice.skewed_millis(LONGEST_MS));
            }
        }
        Fault::GracefulStop => cluster.machine(node).stop(),
        Fault::Pause => cluster.machine(node).pause(length),
        Fault::ClockJump => cluster.machine(node).clock_error_ms = dice.range(-600_000..600_000),
        Fault::Isolation => cluster.isolate(node, length),
        Fault::OneWayCut => {
            let other = Some(dice.pick(nodes)).filter(|other| *other != node);
            let (from, to) = dice.pick(&[(Some(node), other), (other, Some(node))]);
            tracing::warn!(?from, ?to, "cut");
            cluster.network.cut(from, to, length);
        }
        Fault::Resets => (0..dice.range(1..12)).for_each(|_| cluster.network.reset_any()),
        Fault::SlowDisk => cluster.machine(node).drive.slow_until = until,
        Fault::HungDisk => cluster.machine(node).drive.hung_until = until,
        Fault::FailedSync => cluster.machine(node).drive.fail_a_sync(),
        Fault::FullDisk => cluster.machine(node).drive.fill(until),
        Fault::FlippedBit => cluster.machine(node).drive.flip_a_bit(),
        Fault::MetadataLag => cluster.quorum.delay(node, until),
        Fault::Election => cluster.quorum.depose(),
    }
}

/// The design survives the loss of one disk where writes need two, until that loss is made good.
fn can_lose_a_disk(world: &World) -> bool {
    let (cluster, checkers) = (world.cluster(), world.checkers());
    let image = checkers.metadata.image();
    let is_trusted = |node: &NodeId| cluster.has_sound_disk(image, *node);
    let mut partitions = image.partitions();
    world.scenario.nodes.iter().all(is_trusted)
        && cluster.quorum.can_lose_a_voter()
        && partitions.all(|(_, topic, it)| image.min_isr(topic, it) >= 2 && it.wiped.is_empty())
}
