//! Evens out racks, replicas, bytes and leaders. Each step is a strict gain, so it ends.

use std::cmp::Reverse;

use ottla_wire::NodeId;

use super::Planner;

/// Brokers whose bytes differ by less than this, or than a fifth, count as even.
const BYTES_TOLERANCE: u64 = 256 << 20;
/// The most pairs of replicas that one plan swaps for the sake of bytes.
const MAX_SWAPS: usize = 64;
/// How many of a broker's largest or smallest replicas are looked at for a swap.
const SWAP_CANDIDATES: usize = 32;

/// Which brokers give up replicas. Those that can best spare one go first, since a broker that
/// gives too much has to be refilled.
#[derive(Clone, Copy)]
enum Donors {
    /// It still has its share of the topic afterwards.
    Rich,
    AboveMean,
    Any,
}

impl Planner<'_> {
    pub fn balance(&mut self) {
        for donors in [Donors::Rich, Donors::AboveMean, Donors::Any] {
            while self.repeat(|planner, slot| planner.shift_replica(slot, donors)) {}
        }
        for _ in 0..MAX_SWAPS {
            if !self.swap_for_bytes() {
                break;
            }
        }
        while self.repeat(|planner, slot| planner.shift_replica(slot, Donors::Any)) {}
        while self.repeat(Self::shift_leader) {}
    }

    /// Tries a step on every partition, and says whether any took it.
    fn repeat(&mut self, mut step: impl FnMut(&mut Self, usize) -> bool) -> bool {
        (0..self.slots.len())
            .filter(|slot| step(self, *slot))
            .count()
            > 0
    }

    /// Makes the one move of a replica of this partition that gains the most.
    fn shift_replica(&mut self, slot: usize, donors: Donors) -> bool {
        let replicas = &self.slots[slot].replicas;
        let giving = (replicas.iter().enumerate()).filter(|(_, it)| self.gives(slot, **it, donors));
        let shifts = giving.filter_map(|(position, from)| {
            let to = self.best_host(slot, Some(*from))?;
            let here = self.crowding(slot, *from, Some(*from));
            let there = self.crowding(slot, to, Some(*from));
            let gain = [0, 1, 2].map(|aim| here[aim] - there[aim]);
            (gain > [0; 3]).then_some((gain, position, to))
        });
        let Some((_, position, to)) = shifts.max() else {
            return false;
        };
        self.edit(slot, |replicas| replicas[position] = to);
        true
    }

    fn gives(&self, slot: usize, node: NodeId, donors: Donors) -> bool {
        let (topic, hosts) = (self.slots[slot].id.topic, self.hosts.len() as i64);
        // How far it is above the mean, in replicas times hosts.
        let surplus = |held: &dyn Fn(&NodeId) -> i64| {
            held(&node) * hosts - self.hosts.keys().map(held).sum::<i64>()
        };
        let of_topic = || surplus(&|node| self.share(topic, *node).replicas);
        let of_all = || surplus(&|node| self.hosts.get(node).map_or(0, |it| it.total.replicas));
        match donors {
            Donors::Rich => of_topic() >= hosts,
            Donors::AboveMean => of_topic() > 0 && of_all() > 0,
            Donors::Any => true,
        }
    }

    /// Puts another replica first, which copies nothing.
    fn shift_leader(&mut self, slot: usize) -> bool {
        let topic = self.slots[slot].id.topic;
        let led = |position: usize| {
            let node = self.slots[slot].replicas[position];
            let own = i64::from(position == 0);
            let total = self
                .hosts
                .get(&node)
                .map_or(i64::MAX, |it| it.total.leaders);
            (self.share(topic, node).leaders - own, total - own)
        };
        match (0..self.slots[slot].replicas.len()).min_by_key(|position| led(*position)) {
            None | Some(0) => false,
            Some(best) => {
                self.edit(slot, |replicas| replicas.swap(0, best));
                true
            }
        }
    }

    /// Trades a large replica of a full broker for a small one of an empty broker.
    fn swap_for_bytes(&mut self) -> bool {
        let mut hosts: Vec<_> = self
            .hosts
            .iter()
            .map(|(node, it)| (it.bytes, *node))
            .collect();
        hosts.sort_unstable();
        for (most, full) in hosts.iter().rev() {
            for (least, empty) in &hosts {
                let gap = most.saturating_sub(*least);
                if gap < BYTES_TOLERANCE.max(most / 5) {
                    break;
                }
                if let Some((large, small)) = self.find_swap(*full, *empty, gap) {
                    self.replace(large, *full, *empty);
                    self.replace(small, *empty, *full);
                    return true;
                }
            }
        }
        false
    }

    fn find_swap(&self, full: NodeId, empty: NodeId, gap: u64) -> Option<(usize, usize)> {
        let bytes = |slot: &usize| self.slots[*slot].bytes;
        let mut large = self.movable(full, empty);
        large.sort_by_key(|slot| Reverse(bytes(slot)));
        large.truncate(SWAP_CANDIDATES);
        let mut small = self.movable(empty, full);
        small.sort_by_key(bytes);
        small.truncate(SWAP_CANDIDATES);

        let topic = |slot: usize| self.slots[slot].id.topic;
        let evens_topic = |slot, from, to| {
            self.share(topic(slot), from).replicas > self.share(topic(slot), to).replicas
        };
        let pairs = large
            .iter()
            .flat_map(|a| small.iter().map(move |b| (*a, *b)));
        pairs
            .filter(|(a, b)| {
                topic(*a) == topic(*b)
                    || (evens_topic(*a, full, empty) && evens_topic(*b, empty, full))
            })
            .map(|(a, b)| {
                (
                    gap.abs_diff(2 * bytes(&a).saturating_sub(bytes(&b))),
                    (a, b),
                )
            })
            // Copying is dear: a swap must close a good part of the gap.
            .filter(|(left, _)| *left <= gap - gap / 10)
            .min()
            .map(|(_, pair)| pair)
    }

    /// The partitions whose replica on `from` could go to `to` at no cost in racks.
    fn movable(&self, from: NodeId, to: NodeId) -> Vec<usize> {
        let is_movable = |slot: &usize| {
            let replicas = &self.slots[*slot].replicas;
            let rack = |node| self.crowding(*slot, node, Some(from))[0];
            replicas.contains(&from) && !replicas.contains(&to) && rack(to) <= rack(from)
        };
        (0..self.slots.len()).filter(is_movable).collect()
    }

    fn replace(&mut self, slot: usize, from: NodeId, to: NodeId) {
        self.edit(slot, |replicas| {
            let held = replicas.iter_mut().filter(|node| **node == from);
            held.for_each(|node| *node = to);
        });
    }
}
