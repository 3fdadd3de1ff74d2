//! The memory that a node's shards may take together. Weights are estimates, a little high.

use std::collections::BTreeMap;

use ottla_wire::ErrorCode;

use super::Scope;
use crate::Shard;

#[derive(Default)]
pub(super) struct Budget {
    by_shard: BTreeMap<Shard, usize>,
    total: usize,
    /// The last refusal has been logged, and nothing has fitted since.
    has_warned: bool,
}

impl Budget {
    pub fn release(&mut self, shard: Shard) {
        self.total -= self.by_shard.remove(&shard).unwrap_or(0);
    }
}

impl Scope<'_> {
    /// Notes that something in the shard has gone from one weight to another.
    pub fn reweigh(&mut self, before: usize, after: usize) {
        let budget = &mut self.runtime.budget;
        let shard = budget.by_shard.entry(self.shard).or_default();
        (*shard, budget.total) = (*shard + after - before, budget.total + after - before);
    }

    /// Checks that there is room for a new group, offset or transactional id. They last for days,
    /// so they leave a quarter for the members of the groups that exist.
    pub fn admit_lasting(&mut self) -> Result<(), ErrorCode> {
        let (budget, limit) = (
            &mut self.runtime.budget,
            self.cx.settings.coordinator_max_bytes,
        );
        let is_full = budget.total >= limit / 4 * 3;
        if is_full && !budget.has_warned {
            tracing::warn!(
                "refusing new groups, offsets and transactional ids: delete groups that are not \
                 in use, or raise coordinator.max.bytes"
            );
        }
        budget.has_warned = is_full;
        if is_full {
            Err(ErrorCode::PolicyViolation)
        } else {
            Ok(())
        }
    }

    /// How much members may still add.
    pub fn room(&self) -> usize {
        self.cx
            .settings
            .coordinator_max_bytes
            .saturating_sub(self.runtime.budget.total)
    }
}
