//! Evens out racks, replicas and leaders, by steps that are each a strict gain.

use ottla_wire::NodeId;

use super::Planner;

/// The most passes over the partitions for one kind of step. Three or four leave nothing to gain.
const MAX_SWEEPS: usize = 8;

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
            self.sweep(|planner, slot| planner.shift_replica(slot, donors));
        }
        if self.swap_for_bytes() {
            self.sweep(|planner, slot| planner.shift_replica(slot, Donors::Any));
        }
        self.sweep(Self::shift_leader);
    }

    /// Tries a step on every partition, again and again until none takes it.
    fn sweep(&mut self, mut step: impl FnMut(&mut Self, usize) -> bool) {
        for _ in 0..MAX_SWEEPS {
            let taken = (0..self.slots.len()).filter(|slot| step(self, *slot));
            if taken.count() == 0 {
                return;
            }
        }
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
        let (spread, hosts) = (self.spread(slot), self.hosts.len() as i64);
        // How far it is above the mean, in replicas times hosts.
        let of_topic = || spread.share(node).replicas * hosts - spread.hosted;
        let of_all = || self.host(node).map_or(0, |it| it.total.replicas) * hosts - self.hosted;
        match donors {
            Donors::Rich => of_topic() >= hosts,
            Donors::AboveMean => of_topic() > 0 && of_all() > 0,
            Donors::Any => true,
        }
    }

    /// Puts another replica first, which copies nothing.
    fn shift_leader(&mut self, slot: usize) -> bool {
        let led = |position: usize| {
            let node = self.slots[slot].replicas[position];
            let own = i64::from(position == 0);
            let total = self.host(node).map_or(i64::MAX, |it| it.total.leaders);
            (self.spread(slot).share(node).leaders - own, total - own)
        };
        match (0..self.slots[slot].replicas.len()).min_by_key(|position| led(*position)) {
            None | Some(0) => false,
            Some(best) => {
                self.edit(slot, |replicas| replicas.swap(0, best));
                true
            }
        }
    }
}
