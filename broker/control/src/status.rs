//! The cluster's health, in counts and in words.

use std::collections::BTreeMap;
use std::fmt::Display;

use ottla_metadata::ops::{MAX_NAMED, NodeStatus, PartitionCounts, Status, Trouble};
use ottla_metadata::{Broker, Image, Partition, QuorumStatus};
use ottla_wire::NodeId;

use crate::controller::Context;
use crate::planner::Sizes;
use crate::voters;

pub(crate) fn summarize(image: &Image, cx: &Context<'_>, sizes: &Sizes) -> Status {
    let mut never_safe = Vec::new();
    for topic in image.topics() {
        let is_bare = |it: &Partition| image.min_isr(topic, it) >= it.replication_factor();
        if topic.partitions.iter().any(is_bare) {
            name_once(&mut never_safe, &topic.name);
        }
    }
    let (partitions, troubled) = survey(image);
    Status {
        cluster_id: cx.config.cluster_id,
        format: image.format(),
        layout: image.layout().clone(),
        controller: cx.config.node,
        voters: cx.quorum.voters().map(|voter| voter.node).collect(),
        quorum_settled: voters::are_settled(image, cx.quorum),
        nodes: nodes(image, cx.quorum, sizes),
        partitions,
        troubled,
        never_safe,
        widest_topic: widest_topic(image),
    }
}

/// The topic, other than an internal one, that is to have the most replicas of a partition.
pub(crate) fn widest_topic(image: &Image) -> Option<(String, u32)> {
    let partitions = image
        .partitions()
        .filter(|(_, topic, _)| !topic.is_internal());
    let widths = partitions.map(|(id, topic, state)| {
        let planned = image.planned_moves().get(&id);
        (planned.map_or(state.target().len(), Vec::len), &topic.name)
    });
    let (width, name) = widths.max()?;
    Some((name.to_string(), width as u32))
}

fn survey(image: &Image) -> (PartitionCounts, Vec<Trouble>) {
    let mut counts = PartitionCounts {
        queued: image.planned_moves().len() as u32,
        falls_under_min_isr: image.falls_under_min_isr(),
        ..PartitionCounts::default()
    };
    // Offline, under the minimum ISR, and only short of replicas.
    let mut by_severity: [Vec<Trouble>; 3] = Default::default();
    for topic in image.topics() {
        for (id, state) in topic.iter() {
            let faults = [
                state.leader.is_none(),
                state.isr.len() < image.min_isr(topic, state),
                state.is_under_replicated(),
            ];
            counts.total += 1;
            counts.offline += u32::from(faults[0]);
            counts.under_min_isr += u32::from(faults[1]);
            counts.under_replicated += u32::from(faults[2]);
            counts.moving += u32::from(state.is_moving());
            counts.not_preferred += u32::from(state.leader != state.replicas.first().copied());
            let worst = faults.iter().position(|fault| *fault);
            if let Some(named) = worst.map(|severity| &mut by_severity[severity])
                && named.len() < MAX_NAMED
            {
                named.push(Trouble {
                    topic: topic.name.to_string(),
                    partition: id.index,
                    reason: diagnose(state),
                });
            }
        }
    }
    (
        counts,
        by_severity.into_iter().flatten().take(MAX_NAMED).collect(),
    )
}

fn diagnose(partition: &Partition) -> String {
    if partition.leader.is_some() {
        let mut behind = partition.replicas.clone();
        behind.retain(|node| !partition.isr.contains(node) && !partition.adding.contains(node));
        return format!("out of sync on node {}", list(&behind));
    }
    if !partition.elr.is_empty() {
        let nodes = list(&partition.elr);
        return format!("offline until a node with all of its records returns: {nodes}");
    }
    let mut originals = (partition.replicas.iter()).filter(|it| !partition.adding.contains(it));
    if originals.all(|node| partition.wiped.contains(node)) {
        return "offline: every copy is gone; an unclean election starts it again, empty".into();
    }
    "offline: no copy is sure to hold every record; an unclean election accepts the loss".into()
}

fn nodes(image: &Image, quorum: &QuorumStatus, sizes: &Sizes) -> Vec<NodeStatus> {
    let blank = |broker: &Broker| NodeStatus {
        id: broker.id,
        epoch: broker.epoch.0,
        disk: broker.disk,
        rack: broker.rack.clone(),
        roles: broker.roles,
        newest_format: broker.newest_format,
        active: broker.is_active(),
        voter: (quorum.voters()).any(|it| (it.node, it.disk) == (broker.id, broker.disk)),
        replicas: 0,
        out_of_sync: 0,
        leaders: 0,
        bytes: 0,
        lease_holder: image.leases().get(&broker.id).map(|it| it.holder.clone()),
    };
    let mut nodes: BTreeMap<NodeId, _> = image.brokers().map(|it| (it.id, blank(it))).collect();
    for (id, _, state) in image.partitions() {
        for replica in &state.replicas {
            let Some(node) = nodes.get_mut(replica) else {
                continue;
            };
            let is_behind = !state.isr.contains(replica) && !state.adding.contains(replica);
            node.replicas += 1;
            node.out_of_sync += u32::from(is_behind);
            node.leaders += u32::from(state.leader == Some(*replica));
            node.bytes += sizes.get(&id).copied().unwrap_or(0);
        }
    }
    nodes.into_values().collect()
}

/// Adds to a list of examples that is filled in order of name.
pub(crate) fn name_once(names: &mut Vec<String>, name: &str) {
    if names.len() < MAX_NAMED && names.last().is_none_or(|last| last != name) {
        names.push(name.to_owned());
    }
}

pub(crate) fn list(items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}
