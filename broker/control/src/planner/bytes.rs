//! Evens out bytes, by trading a large replica of a full broker for a small one of an empty broker.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::NodeId;

use super::Planner;

/// Brokers whose bytes differ by less than this, or than a fifth, count as even.
const TOLERANCE: u64 = 256 << 20;
/// The most pairs of replicas that one plan swaps.
const MAX_SWAPS: usize = 64;
/// The most pairs of brokers that one plan looks at in vain.
const MAX_MISSES: usize = 512;
/// How many of a broker's largest or smallest replicas are looked at.
const LOOKED_AT: usize = 512;
/// How many of those that can move are paired up.
const CANDIDATES: usize = 32;

/// The bytes and the slot of each replica, by its broker.
type Holdings = BTreeMap<NodeId, BTreeSet<(u64, usize)>>;

/// A replica that could go to the other broker at no cost in racks.
struct Candidate {
    slot: usize,
    bytes: u64,
    spread: usize,
    evens_topic: bool,
}

impl Planner<'_> {
    /// Says whether it made any swap.
    pub(super) fn swap_for_bytes(&mut self) -> bool {
        let (mut holdings, mut missed, mut swaps) = (None, BTreeSet::new(), 0);
        while swaps < MAX_SWAPS
            && missed.len() < MAX_MISSES
            && let Some((full, empty, gap)) = self.widest_gap(&missed)
        {
            let holdings = holdings.get_or_insert_with(|| self.holdings());
            let Some((large, small)) = self.find_swap(holdings, full, empty, gap) else {
                missed.insert((full, empty));
                continue;
            };
            self.hand_over(holdings, large, full, empty);
            self.hand_over(holdings, small, empty, full);
            swaps += 1;
        }
        swaps > 0
    }

    fn holdings(&self) -> Holdings {
        let mut holdings = Holdings::new();
        for (index, slot) in self.slots.iter().enumerate() {
            for node in &slot.replicas {
                holdings
                    .entry(*node)
                    .or_default()
                    .insert((slot.bytes, index));
            }
        }
        holdings
    }

    /// The fullest broker and the emptiest, of the pairs that are uneven and not in `missed`.
    fn widest_gap(&self, missed: &BTreeSet<(NodeId, NodeId)>) -> Option<(NodeId, NodeId, u64)> {
        let mut hosts: Vec<_> = self.hosts.iter().map(|it| (it.bytes, it.node)).collect();
        hosts.sort_unstable();
        hosts.iter().rev().find_map(|(most, full)| {
            let mut untried = hosts.iter().filter(|it| !missed.contains(&(*full, it.1)));
            let (least, empty) = untried.next()?;
            let gap = most.saturating_sub(*least);
            (gap >= TOLERANCE.max(most / 5)).then_some((*full, *empty, gap))
        })
    }

    fn find_swap(
        &self,
        holdings: &Holdings,
        full: NodeId,
        empty: NodeId,
        gap: u64,
    ) -> Option<(usize, usize)> {
        let large = self.candidates(holdings.get(&full)?.iter().rev(), full, empty);
        let small = self.candidates(holdings.get(&empty)?.iter(), empty, full);
        let pairs = large.iter().flat_map(|a| small.iter().map(move |b| (a, b)));
        pairs
            .filter(|(a, b)| a.spread == b.spread || (a.evens_topic && b.evens_topic))
            .map(|(a, b)| {
                let left = gap.abs_diff(2 * a.bytes.saturating_sub(b.bytes));
                (left, (a.slot, b.slot))
            })
            // Copying is dear: a swap must close a good part of the gap.
            .filter(|(left, _)| *left <= gap - gap / 10)
            .min()
            .map(|(_, pair)| pair)
    }

    fn candidates<'h>(
        &self,
        held: impl Iterator<Item = &'h (u64, usize)>,
        from: NodeId,
        to: NodeId,
    ) -> Vec<Candidate> {
        let movable = held.take(LOOKED_AT).filter_map(|&(bytes, slot)| {
            let [here, there] = [from, to].map(|node| self.crowding(slot, node, Some(from)));
            let can_move = !self.slots[slot].replicas.contains(&to) && there[0] <= here[0];
            can_move.then_some(Candidate {
                slot,
                bytes,
                spread: self.slots[slot].spread,
                evens_topic: there[1] <= here[1],
            })
        });
        movable.take(CANDIDATES).collect()
    }

    fn hand_over(&mut self, holdings: &mut Holdings, slot: usize, from: NodeId, to: NodeId) {
        let replica = (self.slots[slot].bytes, slot);
        holdings.entry(from).or_default().remove(&replica);
        holdings.entry(to).or_default().insert(replica);
        self.edit(slot, |replicas| {
            let held = replicas.iter_mut().filter(|node| **node == from);
            held.for_each(|node| *node = to);
        });
    }
}
