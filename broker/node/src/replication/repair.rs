//! Replacing a damaged part of a log with a sound replica's.
//!
//! A copy in the ISR could be elected at any moment, so it must not be cut. The controller first
//! takes it out, which it does only if another complete copy is live. Until then the copy serves
//! all but the damaged batch.

use ottla_log::LogId;
use ottla_wire::PartitionId;

use super::{Replicas, Role};

impl Replicas {
    pub(super) fn handle_corrupt(&mut self, log: LogId) {
        self.damaged.insert(self.shared.store.log(log).partition());
    }

    /// The copies to report to the controller, unless a report is out already.
    pub fn take_damaged(&mut self) -> Vec<PartitionId> {
        if !self.is_registered() || self.is_reporting_damage {
            return Vec::new();
        }
        let store = &self.shared.store;
        let is_damaged = |id: &PartitionId| {
            self.table
                .get(id)
                .is_some_and(|r| store.log(r.log).corrupt_at().is_some())
        };
        self.damaged.retain(is_damaged);
        self.shared.repairing.extend(&self.damaged);
        self.is_reporting_damage = !self.shared.repairing.is_empty();
        self.shared.repairing.iter().copied().collect()
    }

    /// `accepted` is `None` if the call's outcome is unknown, so the report has to be made again.
    pub fn handle_damage_reported(&mut self, accepted: Option<&[PartitionId]>) {
        self.is_reporting_damage = false;
        let Some(accepted) = accepted else {
            return;
        };
        for partition in std::mem::take(&mut self.shared.repairing) {
            let Some(replica) = self.table.get_mut(&partition) else {
                continue;
            };
            let Role::Follower(follower) = &mut replica.role else {
                continue;
            };
            let damage = self.shared.store.log(replica.log).corrupt_at();
            if let Some(offset) = damage.filter(|_| accepted.contains(&partition)) {
                tracing::warn!(%partition, from = %offset, "copying a damaged log again");
                follower.cut(offset, &mut self.shared);
            }
            follower.follow(&mut self.shared);
        }
    }
}
