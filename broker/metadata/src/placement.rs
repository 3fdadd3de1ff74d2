//! Where new partitions go.

use std::cmp::Reverse;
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
        let mut turns: Vec<usize> = self.seats.iter().map(|it| it.total.leaders).collect();
        let chosen = self.choose(count, factor);
        let partition = |mut seats: Vec<usize>| {
            // Followers take turns at being next in line, so a dead leader's load spreads out.
            let turn = &mut turns[seats[0]];
            seats[1..].sort_unstable();
            seats[1..].rotate_left(turn.checked_rem(factor - 1).unwrap_or(0));
            *turn += 1;
            let replicas = seats.into_iter().map(|seat| self.seats[seat].node);
            election::create(self.image, replicas.collect())
        };
        chosen.into_iter().map(partition).collect()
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

    /// The seats of `count` partitions, each with its leader first.
    fn choose(&mut self, count: usize, factor: usize) -> Vec<Vec<usize>> {
        // Leaders come first, so that followers can even out what those leave uneven.
        let mut chosen: Vec<Vec<usize>> = (0..count).map(|_| vec![self.take_leader()]).collect();
        for seats in &mut chosen {
            for _ in 1..factor {
                let follower = self.best_follower(seats);
                self.seats[follower].add(1);
                seats.push(follower);
            }
        }
        // The last partitions may have found the emptiest seat taken by their own leader.
        while (0..count)
            .filter(|at| self.improve(&mut chosen[*at]))
            .count()
            > 0
        {}
        chosen
    }

    fn take_leader(&mut self) -> usize {
        let rank = |index: &usize| {
            let Seat { topic, total, .. } = self.seats[*index];
            let absent = !self.seats[*index].active;
            (
                absent,
                topic.leaders,
                total.leaders,
                topic.replicas,
                total.replicas,
            )
        };
        let best = (0..self.seats.len()).min_by_key(rank).unwrap_or(0);
        let seat = &mut self.seats[best];
        seat.add(1);
        seat.topic.leaders += 1;
        seat.total.leaders += 1;
        best
    }

    fn best_follower(&self, taken: &[usize]) -> usize {
        let (leader, brokers) = (taken[0], self.seats.len());
        let free = (1..brokers).map(|distance| (leader + distance) % brokers);
        let free = free.filter(|seat| !taken.contains(seat));
        free.min_by_key(|seat| self.rank(*seat, taken)).unwrap_or(0)
    }

    /// Moves each follower for which there is a better seat, and says whether there was any.
    fn improve(&mut self, seats: &mut Vec<usize>) -> bool {
        let mut improved = false;
        for position in 1..seats.len() {
            let mut seat = seats.remove(position);
            self.seats[seat].add(-1);
            let best = self.best_follower(seats);
            if self.rank(best, seats) < self.rank(seat, seats) {
                (seat, improved) = (best, true);
            }
            self.seats[seat].add(1);
            seats.insert(position, seat);
        }
        improved
    }

    /// How good a seat is for one more follower beside `taken`. The lowest wins.
    fn rank(&self, index: usize, taken: &[usize]) -> impl Ord + use<> {
        let seat = &self.seats[index];
        let neighbours = taken.iter().filter(|it| self.seats[**it].rack == seat.rack);
        // Among equals, spare those that lead next: they get a replica then anyway.
        let led = Reverse(seat.total.leaders);
        (
            neighbours.count(),
            !seat.active,
            seat.topic.replicas,
            seat.total.replicas,
            led,
        )
    }
}

impl Seat {
    fn add(&mut self, replicas: isize) {
        for load in [&mut self.total, &mut self.topic] {
            load.replicas = load.replicas.saturating_add_signed(replicas);
        }
    }
}
