//! Logs refusals, at a rate that a client can't turn into a flood.

use std::cell::Cell;

const LINES_PER_TICK: u64 = 20;

#[derive(Debug, Default)]
pub struct Audit {
    refusals: Cell<u64>,
}

impl Audit {
    /// Counts a refusal, and says whether it gets a line of its own.
    pub fn admits(&self) -> bool {
        self.refusals.replace(self.refusals.get() + 1) < LINES_PER_TICK
    }

    /// Call it about once a second.
    pub fn tick(&self) {
        let unlogged = self.refusals.take().saturating_sub(LINES_PER_TICK);
        if unlogged > 0 {
            tracing::info!(unlogged, "more clients were refused");
        }
    }
}
