//! Plans moves of replicas between brokers.
//!
//! It starts from where every partition is headed, counting moves that are queued or under way as
//! done, so planning twice plans nothing new. Its aims, in order of rank, are those of placement:
//! racks, each topic's balance, and the cluster's. Bytes and leaders come after those.

mod balance;
mod bytes;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_metadata::ops::Move;
use ottla_metadata::{Image, Partition, Topic, placement};
use ottla_wire::{NodeId, PartitionId, TopicId};

/// The bytes in each partition, where known.
pub(crate) type Sizes = BTreeMap<PartitionId, u64>;

/// It runs between two heartbeats, so each of its passes costs no more than replicas times brokers,
/// and there is a limit to how many it makes.
pub(crate) struct Planner<'a> {
    /// In the order of their ids.
    hosts: Vec<Host>,
    /// The replicas on all hosts together.
    hosted: i64,
    slots: Vec<Slot<'a>>,
    spreads: Vec<Spread>,
}

/// A broker that may keep replicas and be given more.
struct Host {
    node: NodeId,
    rack: usize,
    is_down: bool,
    total: Share,
    bytes: u64,
}

/// How one topic lies on the hosts.
#[derive(Default)]
struct Spread {
    hosted: i64,
    /// In the order of the hosts, and only of those that have had a replica.
    shares: Vec<(NodeId, Share)>,
}

impl Spread {
    fn find(&self, node: NodeId) -> Result<usize, usize> {
        self.shares.binary_search_by_key(&node, |(node, _)| *node)
    }

    fn share(&self, node: NodeId) -> Share {
        self.find(node)
            .map_or(Share::default(), |at| self.shares[at].1)
    }

    fn share_mut(&mut self, node: NodeId) -> &mut Share {
        let at = self.find(node).unwrap_or_else(|at| {
            self.shares.insert(at, (node, Share::default()));
            at
        });
        &mut self.shares[at].1
    }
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
    /// Its topic's place in `spreads`.
    spread: usize,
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
        for host in &mut planner.hosts {
            host.total.replicas = image.load(host.node).replicas as i64;
        }
        planner
    }

    fn over(
        image: &'a Image,
        topics: impl Iterator<Item = &'a Topic>,
        sizes: &Sizes,
        empty: &[NodeId],
    ) -> Self {
        let host = |(node, rack)| Host {
            node,
            rack,
            is_down: !image.is_active(node),
            total: Share::default(),
            bytes: 0,
        };
        let hosts = placement::hosts(image).into_iter();
        let hosts = hosts.filter(|(node, _)| !empty.contains(node));
        let mut planner = Self {
            hosts: hosts.map(host).collect(),
            hosted: 0,
            slots: Vec::new(),
            spreads: Vec::new(),
        };
        for (spread, topic) in topics.enumerate() {
            planner.spreads.push(Spread::default());
            for (id, state) in topic.iter() {
                let baseline = image
                    .planned_moves()
                    .get(&id)
                    .map_or(state.target(), Vec::as_slice);
                planner.slots.push(Slot {
                    id,
                    topic,
                    spread,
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
                if self.host(node).is_some() {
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
        let replicas = &self.slots[slot].replicas;
        let racks: Vec<usize> = self.racks(slot, leaving).collect();
        let mut shares = self.spread(slot).shares.iter().peekable();
        let ranked = self.hosts.iter().filter_map(|host| {
            let share = shares.next_if(|(node, _)| *node == host.node);
            (!replicas.contains(&host.node)).then(|| {
                let neighbours = racks.iter().filter(|rack| **rack == host.rack).count();
                let of_topic = share.map_or(0, |(_, share)| share.replicas);
                let rank = (neighbours, host.is_down, of_topic, host.total.replicas);
                (rank, host.node)
            })
        });
        ranked.min().map(|(_, node)| node)
    }

    fn worst_replica(&self, slot: usize) -> Option<NodeId> {
        let Slot {
            replicas, state, ..
        } = &self.slots[slot];
        replicas.iter().copied().max_by_key(|node| {
            let [rack, topic, total] = self.crowding(slot, *node, Some(*node));
            let (is_foreign, is_behind) = (self.host(*node).is_none(), !state.isr.contains(node));
            let follows = replicas.first() != Some(node);
            (is_foreign, is_behind, rack, follows, topic, total)
        })
    }

    /// What a replica of the partition would find on `node`, if the one on `leaving` were gone:
    /// others of the partition in the rack, others of the topic, and others of any topic.
    fn crowding(&self, slot: usize, node: NodeId, leaving: Option<NodeId>) -> [i64; 3] {
        let Some(host) = self.host(node) else {
            return [i64::MAX; 3];
        };
        let neighbours = self.racks(slot, leaving).filter(|rack| *rack == host.rack);
        let own = i64::from(leaving == Some(node));
        [
            neighbours.count() as i64,
            self.spread(slot).share(node).replicas - own,
            host.total.replicas - own,
        ]
    }

    /// The rack of each of the partition's replicas that is on a host other than `leaving`.
    fn racks(&self, slot: usize, leaving: Option<NodeId>) -> impl Iterator<Item = usize> {
        let replicas = self.slots[slot].replicas.iter();
        let staying = replicas.filter(move |node| Some(**node) != leaving);
        staying.filter_map(|node| Some(self.host(*node)?.rack))
    }

    fn seat(&self, node: NodeId) -> Option<usize> {
        self.hosts.binary_search_by_key(&node, |it| it.node).ok()
    }

    fn host(&self, node: NodeId) -> Option<&Host> {
        self.seat(node).map(|seat| &self.hosts[seat])
    }

    fn spread(&self, slot: usize) -> &Spread {
        &self.spreads[self.slots[slot].spread]
    }

    fn edit(&mut self, slot: usize, edit: impl FnOnce(&mut Vec<NodeId>)) {
        self.count(slot, -1);
        edit(&mut self.slots[slot].replicas);
        self.count(slot, 1);
    }

    fn count(&mut self, slot: usize, step: i64) {
        let slot = &self.slots[slot];
        for (position, node) in slot.replicas.iter().enumerate() {
            let Some(seat) = self.seat(*node) else {
                continue;
            };
            let (host, spread) = (&mut self.hosts[seat], &mut self.spreads[slot.spread]);
            self.hosted += step;
            spread.hosted += step;
            host.bytes = host
                .bytes
                .saturating_add_signed(step.saturating_mul(slot.bytes as i64));
            for share in [spread.share_mut(*node), &mut host.total] {
                share.replicas += step;
                share.leaders += if position == 0 { step } else { 0 };
            }
        }
    }
}
