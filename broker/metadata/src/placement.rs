//! Where new partitions go.

use std::collections::BTreeMap;

use ottla_wire::{ErrorCode, NodeId};

use crate::{Image, Load, Partition, Refusal, election};

/// The most partitions that one topic may have.
pub const MAX_TOPIC_PARTITIONS: usize = 10_000;
/// The most partitions that a cluster may have.
pub const MAX_PARTITIONS: usize = 200_000;

/// Places partitions, and remembers what it placed: use one for all the topics of a request.
///
/// In order of rank, it spreads each partition over racks, avoids brokers that are down, evens out
/// the topic, and evens out the cluster. Leaders are evened out in the same way.
pub struct Placer<'a> {
    image: &'a Image,
    seats: Vec<Seat>,
    partitions: usize,
}

/// A broker that may be given replicas.
struct Seat {
    node: NodeId,
    rack: usize,
    active: bool,
    total: Load,
    topic: Load,
}

/// The brokers that may be given replicas, each with a number that stands for its rack. A broker
/// without a rack is a rack of its own.
pub fn hosts(image: &Image) -> Vec<(NodeId, usize)> {
    let mut racks = BTreeMap::new();
    (image.hosts())
        .map(|it| {
            let unused = racks.len();
            let rack = it.rack.as_deref().ok_or(it.id);
            (it.id, *racks.entry(rack).or_insert(unused))
        })
        .collect()
}

impl<'a> Placer<'a> {
    pub fn new(image: &'a Image) -> Self {
        let seat = |(node, rack)| Seat {
            node,
            rack,
            active: image.is_active(node),
            total: image.load(node),
            topic: Load::default(),
        };
        Self {
            image,
            seats: hosts(image).into_iter().map(seat).collect(),
            partitions: image.partition_count(),
        }
    }

    /// `count` more partitions of `factor` replicas, for a topic that has `existing` already.
    pub fn place(
        &mut self,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Result<Vec<Partition>, Refusal> {
        self.check_factor(factor)?;
        self.reserve(existing.len(), count)?;
        for seat in &mut self.seats {
            let holds = |it: &&Partition| it.target().contains(&seat.node);
            let leads = |it: &&Partition| it.replicas.first() == Some(&seat.node);
            seat.topic = Load {
                replicas: existing.iter().filter(holds).count(),
                leaders: existing.iter().filter(leads).count(),
            };
        }
        (0..count)
            .map(|_| election::create(self.image, self.choose(factor)))
            .collect()
    }

    /// Counts `count` more partitions of a topic that has `existing` against the limits. `place`
    /// does so itself; this is for partitions whose replicas the caller assigns.
    pub fn reserve(&mut self, existing: usize, count: usize) -> Result<(), Refusal> {
        let message = if existing.saturating_add(count) > MAX_TOPIC_PARTITIONS {
            format!("a topic may have at most {MAX_TOPIC_PARTITIONS} partitions")
        } else if self.partitions + count > MAX_PARTITIONS {
            format!("a cluster may have at most {MAX_PARTITIONS} partitions")
        } else {
            self.partitions += count;
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::PolicyViolation, message))
    }

    fn check_factor(&self, factor: usize) -> Result<(), Refusal> {
        let brokers = self.seats.len();
        let message = if factor == 0 {
            "the replication factor must be at least 1".to_owned()
        } else if factor > brokers {
            format!("replication factor {factor} is more than the number of brokers, {brokers}")
        } else if !self.seats.iter().any(|seat| seat.active) {
            "no broker is running".to_owned()
        } else {
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message))
    }

    fn choose(&mut self, factor: usize) -> Vec<NodeId> {
        let mut chosen: Vec<usize> = Vec::with_capacity(factor);
        while chosen.len() < factor {
            let free = (0..self.seats.len()).filter(|seat| !chosen.contains(seat));
            let Some(best) = free.min_by_key(|seat| self.rank(*seat, &chosen)) else {
                break;
            };
            chosen.push(best);
        }
        // Rotating the followers spreads a dead broker's leaderships over all the others.
        if factor > 2 {
            let turn = self.seats[chosen[0]].total.leaders;
            chosen[1..].sort_unstable();
            chosen[1..].rotate_left(turn % (factor - 1));
        }
        for (position, seat) in chosen.iter().enumerate() {
            let seat = &mut self.seats[*seat];
            for load in [&mut seat.total, &mut seat.topic] {
                load.replicas += 1;
                load.leaders += usize::from(position == 0);
            }
        }
        chosen.into_iter().map(|at| self.seats[at].node).collect()
    }

    /// How good a seat is for the next replica of a partition. The lowest wins.
    fn rank(&self, index: usize, chosen: &[usize]) -> [usize; 5] {
        let Seat { topic, total, .. } = self.seats[index];
        let absent = usize::from(!self.seats[index].active);
        let Some(&leader) = chosen.first() else {
            return [
                absent,
                topic.leaders,
                total.leaders,
                topic.replicas,
                total.replicas,
            ];
        };
        let rack = self.seats[index].rack;
        let neighbours = chosen.iter().filter(|it| self.seats[**it].rack == rack);
        // Among equals, take those that lead soonest last: they get a replica then anyway.
        let brokers = self.seats.len();
        let distance = (leader + brokers - index) % brokers;
        [
            neighbours.count(),
            absent,
            topic.replicas,
            total.replicas,
            distance,
        ]
    }
}
