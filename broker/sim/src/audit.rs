//! The end of a run: the cluster must come to rest, and every disk must hold what was promised.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_log::{Event, Log, LogId, Lookup, Read, ReadError, Slice, Store};
use ottla_metadata::{Image, Partition};
use ottla_wire::{NodeId, Now, PartitionId};

use crate::checkers::Replica;
use crate::clients::records::Fetched;
use crate::cluster::{Cluster, Death, Machine};
use crate::scenario::Topic;
use crate::world::World;

pub async fn settle(world: &World) {
    while unsettled(world).is_some() {
        world.sleep(Duration::from_millis(200)).await;
    }
}

/// The first thing that a healed and idle cluster has yet to put right.
pub fn unsettled(world: &World) -> Option<String> {
    let (cluster, checkers) = (world.cluster(), world.checkers());
    let image = checkers.metadata.image();
    let node = |machine| unsettled_node(image, machine);
    let partition = image.partitions().find_map(|(id, topic, partition)| {
        let trouble = unsettled_partition(&cluster, id, partition)?;
        Some(format!("{}-{} {trouble}", topic.name, id.index))
    });
    partition
        .or_else(|| cluster.machines.iter().find_map(node))
        .or_else(|| (!image.planned_moves().is_empty()).then(|| "moves are queued".to_owned()))
        .or_else(|| (!cluster.quorum.is_whole()).then(|| "a voter has lost its disk".to_owned()))
}

fn unsettled_partition(cluster: &Cluster, id: PartitionId, state: &Partition) -> Option<String> {
    let replicas = &state.replicas;
    if state.is_moving() || state.isr.len() < replicas.len() {
        return Some(format!("is {state:?}"));
    }
    let offsets = |node: &NodeId| {
        let log = log_of(cluster.store(*node)?, id)?;
        let marks = [log.last_stable(), log.committed(), log.synced_end()];
        Some((marks.map(|offset| offset.0), log.end().0))
    };
    let all: Vec<_> = replicas.iter().map(offsets).collect();
    let level = all[0].map(|(_, end)| ([end; 3], end));
    let is_level = level.is_some() && all.iter().all(|offsets| *offsets == level);
    (!is_level).then(|| format!("on {replicas:?} has ([stable, committed, synced], end) {all:?}"))
}

fn unsettled_node(image: &Image, machine: &Machine) -> Option<String> {
    let id = machine.id;
    let (Some(node), Some(control)) = (machine.node(), machine.control()) else {
        return Some(format!("node {id} is down or stopping"));
    };
    let is_assigned = |it| {
        image
            .partition(it)
            .is_some_and(|it| it.replicas.contains(&id))
    };
    let stray = node
        .store()
        .logs()
        .find(|(partition, _)| !is_assigned(*partition));
    match (control.readiness(), stray) {
        (Err(reason), _) => Some(format!("node {id} is not ready: {reason}")),
        (_, Some((partition, _))) => Some(format!("node {id} keeps the log of {partition}")),
        _ if node.image() != image => Some(format!("node {id} has other metadata than the log")),
        _ => None,
    }
}

pub fn log_of(store: &Store, partition: PartitionId) -> Option<&Log> {
    let (_, log) = store.logs().find(|(id, _)| *id == partition)?;
    Some(store.log(log))
}

/// Cuts all power, recovers each disk, and checks each replica as though it were the last.
pub fn read_every_disk(world: &World) {
    let (mut cluster, mut checkers) = (world.cluster(), world.checkers());
    let image = checkers.metadata.image().clone();
    let mut replicas = BTreeMap::<PartitionId, Vec<Replica>>::new();
    for &node in &world.scenario.nodes {
        let _span = tracing::error_span!("audit", %node).entered();
        cluster.kill(node, Death::PowerCut, Duration::ZERO);
        let machine = cluster.machine(node);
        if machine.drive.is_corrupt {
            continue;
        }
        let mut store = machine.open_store().expect("a sound disk recovers");
        let logs: BTreeMap<_, _> = store.logs().collect();
        let held = image
            .partitions()
            .filter(|(.., it)| it.replicas.contains(&node));
        for (partition, topic, _) in held {
            let name = format!("node {node}'s {}-{}", topic.name, partition.index);
            // A log that was never written to may not have reached the disk.
            let mut replica = Replica::new(name, partition, Topic::named(&topic.name));
            if let Some(&log) = logs.get(&partition) {
                read_log(&mut store, log, &mut replica);
            }
            replicas.entry(partition).or_default().push(replica);
        }
    }
    checkers.audit(&replicas.into_values().collect::<Vec<_>>());
}

fn read_log(store: &mut Store, log: LogId, replica: &mut Replica) {
    let (start, until) = (store.log(log).start(), store.log(log).end());
    (replica.start, replica.end) = (start, until);
    let mut from = start;
    while from < until {
        let read = Read {
            from,
            until,
            max_bytes: 1 << 16,
            at_least_one: true,
            with_aborted: true,
        };
        let slice = read_now(store, log, read);
        let slice = slice.unwrap_or_else(|error| panic!("{} at {from}: {error}", replica.name));
        let bytes = slice.records.to_bytes().expect("a sound disk can be read");
        let aborted = slice
            .aborted
            .iter()
            .map(|it| (it.producer, it.first))
            .collect();
        let fetched = Fetched::parse(&bytes, from, Some(aborted));
        let fetched = fetched.unwrap_or_else(|error| panic!("{} at {from}: {error}", replica.name));
        replica.entries.extend(fetched.entries);
        assert!(
            slice.next > from,
            "{} cannot be read past {from}",
            replica.name
        );
        from = slice.next;
    }
}

fn read_now(store: &mut Store, log: LogId, read: Read) -> Result<Slice, ReadError> {
    if let Lookup::Ready(slice) = store.read(log, read) {
        return Ok(slice);
    }
    loop {
        while let Some(event) = store.poll_event() {
            if let Event::Read(_, result) = event {
                return result;
            }
        }
        let job = store
            .poll_job(Now::default())
            .expect("a pending read has a job");
        store.handle_done(Now::default(), job.run());
    }
}
