//! Keeping the coordinators in step with the internal partitions that this node leads.

use std::error::Error;
use std::time::Duration;

use ottla_coordinator::Shard;
use ottla_log::{Lookup, Read, ReadError, Slice, Ticket};
use ottla_wire::{LeaderEpoch, Moment, Offset, PartitionId};

use crate::Node;

/// How much of a log is replayed at a time. Other work gets a turn in between.
const LOAD_BYTES: usize = 1 << 20;
const LOAD_PAUSE: Duration = Duration::from_millis(1);

/// The pause before a shard is loaded anew, after its log has failed a read or a write.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

/// An internal partition that this node leads.
pub(super) struct Led {
    pub shard: Shard,
    epoch: LeaderEpoch,
}

/// How far a shard has been loaded, and what the next step waits for.
#[derive(Clone, Copy)]
pub(super) enum Load {
    /// Nothing is loaded, and the shard is not elected yet.
    Start {
        at: Moment,
    },
    Continue {
        at: Moment,
        from: Offset,
    },
    Reading(Ticket),
}

impl Load {
    pub fn deadline(&self) -> Option<Moment> {
        match *self {
            Self::Start { at } | Self::Continue { at, .. } => Some(at),
            Self::Reading(_) => None,
        }
    }
}

impl Node {
    pub(crate) fn handle_coordination_role(&mut self, partition: PartitionId) {
        let replica = self.replicas.get(partition);
        let epoch = replica
            .filter(|replica| replica.leader().is_some())
            .map(|led| led.epoch);
        let (cx, coordination) = self.coordination();
        coordination.coordinators.handle_role_change();
        if coordination.led.get(&partition).map(|led| led.epoch) == epoch {
            return;
        }
        if let Some(led) = coordination.led.remove(&partition) {
            coordination.loads.remove(&partition);
            coordination.coordinators.resign(led.shard);
        }
        if let (Some(shard), Some(epoch)) = (cx.shard_at(partition), epoch) {
            coordination.led.insert(partition, Led { shard, epoch });
            self.start_load(partition);
        }
    }

    pub(crate) fn handle_coordination_commit(&mut self, partition: PartitionId) {
        let Some(led) = self.coordination.led.get(&partition) else {
            return;
        };
        // A role change may be queued behind this, and then the log is another leader's.
        if let Ok((replica, _)) = self.led(partition, led.epoch) {
            let (shard, committed) = (led.shard, self.replicas.log(replica).committed());
            let (cx, coordination) = self.coordination();
            coordination
                .coordinators
                .handle_committed(&cx, shard, committed);
        }
    }

    pub(crate) fn handle_coordination_read(
        &mut self,
        ticket: Ticket,
        read: Result<Slice, ReadError>,
    ) {
        let mut loads = self.coordination.loads.iter();
        let reader = loads.find(|(_, load)| matches!(load, Load::Reading(of) if *of == ticket));
        if let Some((&partition, _)) = reader {
            match read {
                Ok(slice) => self.replay(partition, &slice),
                Err(error) => self.reload(partition, &error),
            }
        }
    }

    /// Takes one step of one load that is due, and says whether there was any.
    pub(super) fn step_load(&mut self) -> bool {
        let is_due = |load: &Load| load.deadline().is_some_and(|at| at <= self.now.moment);
        match self
            .coordination
            .loads
            .iter()
            .find(|(_, load)| is_due(load))
        {
            Some((&partition, &Load::Continue { from, .. })) => self.continue_load(partition, from),
            Some((&partition, _)) => self.start_load(partition),
            None => return false,
        }
        true
    }

    fn start_load(&mut self, partition: PartitionId) {
        if let Some(led) = self.coordination.led.get(&partition) {
            self.coordination.coordinators.elect(led.shard, led.epoch);
        }
        self.handle_coordination_commit(partition);
        self.continue_load(partition, Offset::ZERO);
    }

    fn continue_load(&mut self, partition: PartitionId, from: Offset) {
        self.coordination.loads.remove(&partition);
        let Some(&Led { shard, epoch }) = self.coordination.led.get(&partition) else {
            return;
        };
        let Ok((replica, _)) = self.led(partition, epoch) else {
            return;
        };
        let (id, log) = (replica.log, self.replicas.log(replica));
        let (from, until) = (from.max(log.start()), log.end());
        if from >= until {
            let (cx, coordination) = self.coordination();
            return coordination.coordinators.finish_loading(&cx, shard, until);
        }
        let read = Read {
            from,
            until,
            max_bytes: LOAD_BYTES,
            at_least_one: true,
            with_aborted: false,
        };
        match self.replicas.store_mut().read(id, read) {
            Lookup::Ready(slice) => self.replay(partition, &slice),
            Lookup::Pending(ticket) => {
                self.coordination
                    .loads
                    .insert(partition, Load::Reading(ticket));
            }
        }
    }

    fn replay(&mut self, partition: PartitionId, slice: &Slice) {
        let Some(shard) = self.coordination.led.get(&partition).map(|led| led.shard) else {
            return;
        };
        let coordinators = &mut self.coordination.coordinators;
        let mut load = || -> Result<(), Box<dyn Error>> {
            Ok(coordinators.load(shard, &slice.records.to_bytes()?)?)
        };
        match load() {
            Ok(()) => {
                let next = Load::Continue {
                    at: self.now.moment + LOAD_PAUSE,
                    from: slice.next,
                };
                self.coordination.loads.insert(partition, next);
            }
            Err(error) => self.reload(partition, &*error),
        }
    }

    /// Drops a shard whose state and log may differ. Serving it could lose or invent offsets.
    pub(super) fn reload(&mut self, partition: PartitionId, cause: &dyn Error) {
        if let Some(Led { shard, .. }) = self.coordination.led.get(&partition) {
            tracing::error!(%shard, %cause, "a coordinator's log failed, and will be loaded again");
            self.coordination.coordinators.resign(*shard);
            let at = self.now.moment + RELOAD_PAUSE;
            self.coordination
                .loads
                .insert(partition, Load::Start { at });
        }
    }
}
