//! The producer ids that this node may hand out.

use std::collections::VecDeque;
use std::ops::Range;

use ottla_wire::ProducerId;

/// With fewer left than this, the next block is fetched, so that no client waits for it.
const RESERVE: i64 = 100;

#[derive(Default)]
pub(crate) struct ProducerIds {
    /// None of them is empty.
    blocks: VecDeque<Range<i64>>,
    is_asking: bool,
}

impl ProducerIds {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn take(&mut self) -> Option<ProducerId> {
        let id = self.blocks.front_mut()?.next().map(ProducerId);
        self.blocks.pop_front_if(|block| block.is_empty());
        id
    }

    /// Whether to ask the controller for more now. If so, [`Self::refill`] must follow.
    pub fn start_asking(&mut self) -> bool {
        let left: i64 = self
            .blocks
            .iter()
            .map(|block| block.end - block.start)
            .sum();
        let starts = left < RESERVE && !self.is_asking;
        self.is_asking |= starts;
        starts
    }

    pub fn refill(&mut self, block: Option<Range<i64>>) {
        self.is_asking = false;
        self.blocks.extend(block.filter(|block| !block.is_empty()));
    }
}
