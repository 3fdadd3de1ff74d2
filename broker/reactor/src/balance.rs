//! Which connections a shard should give to which other.
//!
//! A request that crosses shards costs wake-ups, so connections stay together while one shard can
//! serve them, spread when it can't, and return when it can again.

use std::cmp::Reverse;
use std::time::Duration;

use ottla_wire::Moment;

/// How often a shard with anything to do measures itself.
pub(crate) const WINDOW: Duration = Duration::from_millis(250);

// Parts of a shard's time.
const CROWDED: f64 = 0.6;
const ROOMY: f64 = 0.3;
/// Shards that are closer than this are left as they are, or connections would never settle.
const LEAST_GAP: f64 = 0.2;

/// The part of its last window in which a shard worked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub busy: f64,
    pub measured: Moment,
}

impl Load {
    /// An idle shard takes no turns, and so reports nothing.
    pub fn at(self, now: Moment) -> f64 {
        if now - self.measured > WINDOW * 2 {
            return 0.0;
        }
        self.busy
    }
}

/// Load to give away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shift {
    pub to: usize,
    /// A part of the giver's load, where 1 is all of its connections.
    pub part: f64,
}

pub(crate) fn plan(me: usize, loads: &[f64]) -> Option<Shift> {
    let mine = loads[me];
    if mine < CROWDED {
        let to = loads[..me].iter().position(|other| other + mine < ROOMY)?;
        return Some(Shift { to, part: 1.0 });
    }
    let others = loads.iter().enumerate();
    let (to, least) = others.min_by(|a, b| a.1.total_cmp(b.1))?;
    let part = (mine - least) / 2.0 / mine;
    (mine - least >= LEAST_GAP).then_some(Shift { to, part })
}

/// The heaviest connections that together make at most `part` of the work.
pub(crate) fn choose<T>(mut work: Vec<(T, Duration)>, part: f64) -> Vec<T> {
    let total: Duration = work.iter().map(|(_, spent)| *spent).sum();
    if part < 1.0 {
        work.retain(|(_, spent)| !spent.is_zero());
        work.sort_unstable_by_key(|(_, spent)| Reverse(*spent));
        let mut left = total.mul_f64(part);
        work.retain(|(_, spent)| left.checked_sub(*spent).map(|it| left = it).is_some());
    }
    work.into_iter().map(|(connection, _)| connection).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets every shard act in turn until none does, and returns each one's connections, which are
    /// what they ask of a shard in hundredths.
    fn settle(mut shards: Vec<Vec<u64>>) -> Vec<Vec<u64>> {
        let load = |shard: &Vec<u64>| (shard.iter().sum::<u64>() as f64 / 100.0).min(1.0);
        for _ in 0..10 {
            let before = shards.clone();
            for me in 0..shards.len() {
                let Some(shift) = plan(me, &shards.iter().map(load).collect::<Vec<_>>()) else {
                    continue;
                };
                let work = shards[me]
                    .iter()
                    .map(|it| (*it, Duration::from_millis(*it)));
                for moved in choose(work.collect(), shift.part) {
                    let position = shards[me].iter().position(|it| *it == moved).unwrap();
                    shards[me].remove(position);
                    shards[shift.to].push(moved);
                }
            }
            if shards == before {
                return shards;
            }
        }
        panic!("connections keep moving: {shards:?}");
    }

    fn on_first(connections: Vec<u64>, shards: usize) -> Vec<Vec<u64>> {
        let mut all = vec![Vec::new(); shards];
        all[0] = connections;
        all
    }

    #[test]
    fn a_load_that_one_shard_can_serve_stays_on_it() {
        let light = on_first(vec![10; 5], 4);
        assert_eq!(settle(light.clone()), light);
    }

    #[test]
    fn a_heavy_load_spreads_evenly_over_sixteen_shards() {
        let spread = settle(on_first(vec![20; 64], 16));
        assert!(spread.iter().all(|it| it.len() == 4), "{spread:?}");
    }

    #[test]
    fn one_heavy_connection_stays_and_the_others_get_out_of_its_way() {
        assert_eq!(settle(on_first(vec![90, 3, 2], 2)), [vec![90], vec![3, 2]]);
    }

    #[test]
    fn connections_return_once_the_load_has_passed() {
        let quiet = vec![vec![1], vec![2, 0], vec![], vec![3]];
        assert_eq!(settle(quiet), on_first(vec![1, 2, 0, 3], 4));
    }

    #[test]
    fn a_shard_that_has_stopped_reporting_is_idle() {
        let (busy, measured) = (0.9, Moment(0));
        assert_eq!(Load { busy, measured }.at(measured + WINDOW), 0.9);
        assert_eq!(Load { busy, measured }.at(measured + WINDOW * 3), 0.0);
    }
}
