//! Plans moves of replicas between brokers.
//!
//! It starts from where every partition is headed, counting moves that are queued or under way as
//! done, so planning twice plans nothing new. Its aims, in order of rank, are those of placement:
//! racks, each topic's balance, and the cluster's. Bytes and leaders come after those.

mod balance;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_metadata::ops::Move;
use ottla_metadata::{Image, Partition, Topic, placement};
use ottla_wire::{NodeId, PartitionId, TopicId};

/// The bytes in each partition, where known.
pub(crate) type Sizes = BTreeMap<PartitionId, u64>;

pub(crate) struct Planner<'a> {
    image: &'a Image,
    hosts: BTreeMap<NodeId, Host>,
    slots: Vec<Slot<'a>>,
    /// How many replicas of each topic a broker has, and how many of them it leads.
    shares: BTreeMap<(TopicId, NodeId), Share>,
}

/// A broker that may keep replicas and be given more.
struct Host {
    rack: usize,
    total: Share,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Share {
    replicas: i64,
    leaders: i64,
}

/// One partition.
struct Slot<'a> {
    id: PartitionId,
    topic: &'a Topic,
    state: &'a Partition,
    /// Where it was headed before this plan.
    baseline: &'a [NodeId],
    replicas: Vec<NodeId>,
    bytes: u64,
}

impl<'a> Planner<'a> {
    /// A plan for the whole cluster, in which the brokers in `empty` are no hosts.
    pub fn new(image: &'a Image, sizes: &Sizes, empty: &[NodeId]) -> Self {
        Self::over(image, image.topics(), sizes, empty)
    }

    /// A plan for one topic, at a cost that does not grow with the number of others.
    pub fn for_topic(image: &'a Image, sizes: &Sizes, topic: &'a Topic) -> Self {
        let mut planner = Self::over(image, [topic].into_iter(), sizes, &[]);
        for (node, host) in &mut planner.hosts {
            host.total.replicas = image.load(*node).replicas as i64;
        }
        planner
    }

    fn over(
        image: &'a Image,
        topics: impl Iterator<Item = &'a Topic>,
        sizes: &Sizes,
        empty: &[NodeId],
    ) -> Self {
        let host = |rack| Host {
            rack,
            total: Share::default(),
            bytes: 0,
        };
        let hosts = placement::hosts(image).into_iter();
        let hosts = hosts.filter(|(node, _)| !empty.contains(node));
        let mut planner = Self {
            image,
            hosts: hosts.map(|(node, rack)| (node, host(rack))).collect(),
            slots: Vec::new(),
            shares: BTreeMap::new(),
        };
        for topic in topics {
            for (id, state) in topic.iter() {
                let baseline = image
                    .planned_moves()
                    .get(&id)
                    .map_or(state.target(), Vec::as_slice);
                planner.slots.push(Slot {
                    id,
                    topic,
                    state,
                    baseline,
                    replicas: baseline.to_vec(),
                    bytes: sizes.get(&id).copied().unwrap_or(0),
                });
                planner.count(planner.slots.len() - 1, 1);
            }
        }
        planner
    }

    /// Moves every replica off the brokers that are no hosts. Gives a topic that does not fit.
    pub fn evacuate(&mut self) -> Option<&'a Topic> {
        let mut too_wide = None;
        for slot in 0..self.slots.len() {
            for position in 0..self.slots[slot].replicas.len() {
                let node = self.slots[slot].replicas[position];
                if self.hosts.contains_key(&node) {
                    continue;
                }
                match self.best_host(slot, Some(node)) {
                    Some(host) => self.edit(slot, |replicas| replicas[position] = host),
                    None => too_wide = Some(self.slots[slot].topic),
                }
            }
        }
        too_wide
    }

    /// Adds or drops replicas until each partition of the topic has a number within `factors`.
    pub fn resize(&mut self, topic: TopicId, factors: RangeInclusive<usize>) {
        for slot in 0..self.slots.len() {
            if self.slots[slot].id.topic != topic {
                continue;
            }
            while self.slots[slot].replicas.len() < *factors.start()
                && let Some(host) = self.best_host(slot, None)
            {
                self.edit(slot, |replicas| replicas.push(host));
            }
            while self.slots[slot].replicas.len() > (*factors.end()).max(1)
                && let Some(worst) = self.worst_replica(slot)
            {
                self.edit(slot, |replicas| replicas.retain(|node| *node != worst));
            }
        }
    }

    pub fn moves(self) -> Vec<Move> {
        let changed = self
            .slots
            .into_iter()
            .filter(|it| it.replicas != it.baseline);
        let describe = |slot: Slot<'_>| {
            let copies = (slot.replicas.iter()).filter(|it| !slot.state.replicas.contains(it));
            Move {
                topic: slot.topic.name.to_string(),
                partition: slot.id,
                from: slot.baseline.to_vec(),
                bytes: slot.bytes * copies.count() as u64,
                to: slot.replicas,
            }
        };
        changed.map(describe).collect()
    }

    /// The best broker for one more replica, in place of `leaving` if that is given.
    fn best_host(&self, slot: usize, leaving: Option<NodeId>) -> Option<NodeId> {
        let free = (self.hosts.keys()).filter(|node| !self.slots[slot].replicas.contains(node));
        free.copied().min_by_key(|node| {
            let is_down = !self.image.is_active(*node);
            let [rack, topic, total] = self.crowding(slot, *node, leaving);
            (rack, is_down, topic, total)
        })
    }

    fn worst_replica(&self, slot: usize) -> Option<NodeId> {
        let Slot {
            replicas, state, ..
        } = &self.slots[slot];
        replicas.iter().copied().max_by_key(|node| {
            let [rack, topic, total] = self.crowding(slot, *node, Some(*node));
            let (is_foreign, is_behind) =
                (!self.hosts.contains_key(node), !state.isr.contains(node));
            let follows = replicas.first() != Some(node);
            (is_foreign, is_behind, rack, follows, topic, total)
        })
    }

    /// What a replica of the partition would find on `node`, if the one on `leaving` were gone:
    /// others of the partition in the rack, others of the topic, and others of any topic.
    fn crowding(&self, slot: usize, node: NodeId, leaving: Option<NodeId>) -> [i64; 3] {
        let Some(host) = self.hosts.get(&node) else {
            return [i64::MAX; 3];
        };
        let Slot { id, replicas, .. } = &self.slots[slot];
        let neighbours = (replicas.iter().filter(|other| Some(**other) != leaving))
            .filter(|other| self.hosts.get(other).is_some_and(|it| it.rack == host.rack));
        let own = i64::from(leaving == Some(node));
        let of_topic = self.share(id.topic, node).replicas;
        [
            neighbours.count() as i64,
            of_topic - own,
            host.total.replicas - own,
        ]
    }

    fn share(&self, topic: TopicId, node: NodeId) -> Share {
        self.shares.get(&(topic, node)).copied().unwrap_or_default()
    }

    fn edit(&mut self, slot: usize, edit: impl FnOnce(&mut Vec<NodeId>)) {
        self.count(slot, -1);
        edit(&mut self.slots[slot].replicas);
        self.count(slot, 1);
    }

    fn count(&mut self, slot: usize, step: i64) {
        let slot = &self.slots[slot];
        for (position, node) in slot.replicas.iter().enumerate() {
            let Some(host) = self.hosts.get_mut(node) else {
                continue;
            };
            host.bytes = host
                .bytes
                .saturating_add_signed(step.saturating_mul(slot.bytes as i64));
            let of_topic = self.shares.entry((slot.id.topic, *node)).or_default();
            for share in [of_topic, &mut host.total] {
                share.replicas += step;
                share.leaders += if position == 0 { step } else { 0 };
            }
        }
    }
}
