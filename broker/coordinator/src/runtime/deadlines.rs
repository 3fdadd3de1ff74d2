//! The one table of deadlines.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{Moment, ProducerId};

use crate::Shard;
use crate::names::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The shard's oldest waiter has waited too long for a commit.
    Stalled(Shard),
    Group(Shard, Name, GroupTimer),
    /// A producer that commits offsets in transactions has gone quiet.
    Producer(Shard, ProducerId),
    /// The transaction has timed out or, if none is open, its id has expired.
    Transaction(Shard, Name),
    /// Requests have waited too long for the id's last transaction to end.
    Parked(Shard, Name),
    /// A question to another coordinator has no answer yet.
    Question(u64),
    ProducerIds,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GroupTimer {
    /// Time to look for expired offsets.
    Expiry,
    /// A phase of a classic rebalance is over.
    Rebalance,
    /// The member has gone silent.
    Session(Name),
    /// The member has not done its part of a rebalance.
    Overdue(Name),
}

impl Timer {
    fn shard(&self) -> Option<Shard> {
        match *self {
            Self::Stalled(shard)
            | Self::Group(shard, ..)
            | Self::Producer(shard, _)
            | Self::Transaction(shard, _)
            | Self::Parked(shard, _) => Some(shard),
            Self::Question(_) | Self::ProducerIds => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Deadlines {
    by_timer: BTreeMap<Timer, Moment>,
    by_moment: BTreeSet<(Moment, Timer)>,
}

impl Deadlines {
    pub fn set(&mut self, timer: Timer, at: Moment) {
        if let Some(old) = self.by_timer.insert(timer.clone(), at) {
            self.by_moment.remove(&(old, timer.clone()));
        }
        self.by_moment.insert((at, timer));
    }

    /// Leaves a timer that is already running as it is.
    pub fn ensure(&mut self, timer: Timer, at: Moment) {
        if !self.by_timer.contains_key(&timer) {
            self.set(timer, at);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.by_timer.remove(&timer) {
            self.by_moment.remove(&(at, timer));
        }
    }

    pub fn cancel_shard(&mut self, shard: Shard) {
        self.by_timer
            .retain(|timer, _| timer.shard() != Some(shard));
        self.by_moment
            .retain(|(_, timer)| timer.shard() != Some(shard));
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_moment.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Timer> {
        self.next().filter(|&at| at <= now)?;
        let (_, timer) = self.by_moment.pop_first()?;
        self.by_timer.remove(&timer);
        Some(timer)
    }
}
