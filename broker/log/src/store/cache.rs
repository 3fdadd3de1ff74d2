//! The budget for all tails together.
//!
//! Batches leave memory in the order that they came, whatever their log. One that is halfway out
//! has its log write all that it can, so writes are large and are done before the room is needed.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::Store;
use crate::log::{Cached, LogId};

const LARGEST_BLOCK: usize = 512 << 10;
/// What a batch costs beyond its bytes. The queues that list it are half empty at worst.
const OVERHEAD: usize = 2 * (size_of::<Cached>() + size_of::<(LogId, usize)>());

pub struct Cache {
    budget: usize,
    /// The log and the cost of each batch, oldest first. It may since have been cut.
    order: VecDeque<(LogId, usize)>,
    first_serial: u64,
    cost: usize,
    /// How many batches, from the front, have been handed out to be written.
    issued: usize,
    issued_cost: usize,
    /// The batches with serials below this are durable.
    pub synced_serial: u64,
    /// The rest of the block that small batches are copied into.
    block: BytesMut,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            order: VecDeque::new(),
            first_serial: 0,
            cost: 0,
            issued: 0,
            issued_cost: 0,
            synced_serial: 0,
            block: BytesMut::new(),
        }
    }

    /// Keeps a small batch from pinning the buffer that it arrived in. The batches that share a
    /// block leave together.
    pub fn copy_if_small(&mut self, bytes: &[u8]) -> Option<Bytes> {
        let block_len = LARGEST_BLOCK.min(self.budget / 4);
        if bytes.len() > block_len / 8 {
            return None;
        }
        if self.block.capacity() < bytes.len() {
            self.block = BytesMut::with_capacity(block_len);
        }
        self.block.extend_from_slice(bytes);
        Some(self.block.split().freeze())
    }

    /// Counts a batch in, and returns its serial.
    pub fn admit(&mut self, id: LogId, len: usize) -> u64 {
        let serial = self.next_serial();
        self.order.push_back((id, len + OVERHEAD));
        self.cost += len + OVERHEAD;
        serial
    }

    pub fn next_serial(&self) -> u64 {
        self.first_serial + self.order.len() as u64
    }

    /// No less than the bytes that have yet to be handed out to be written.
    pub fn unissued_bytes(&self) -> usize {
        self.cost - self.issued_cost
    }

    pub fn is_overfull(&self) -> bool {
        self.cost > self.budget + self.budget / 4
    }

    /// The next batch that should be on its way to its segment.
    fn next_due(&mut self) -> Option<(LogId, u64)> {
        let serial = self.first_serial + self.issued as u64;
        if self.unissued_bytes() <= self.budget / 2 || serial >= self.synced_serial {
            return None;
        }
        let (id, cost) = self.order[self.issued];
        self.issued += 1;
        self.issued_cost += cost;
        Some((id, serial))
    }
}

impl Store {
    /// Queues the writes that are due, and drops the written batches that are over the budget.
    pub(super) fn trim_tails(&mut self) {
        let (cache, logs) = (&mut self.cache, &mut self.catalog.logs);
        while let Some((id, serial)) = cache.next_due() {
            if let Some(log) = logs.get_mut(&id).filter(|log| log.tail.holds_back(serial)) {
                while let Some(extent) = log.tail.take_extent(&log.segments, log.synced.end) {
                    self.writer.queue(id, extent);
                }
            }
        }
        while cache.cost > cache.budget && cache.issued > 0 {
            let (id, cost) = cache.order[0];
            if logs
                .get_mut(&id)
                .is_some_and(|log| !log.tail.evict(cache.first_serial))
            {
                break;
            }
            cache.order.pop_front();
            cache.first_serial += 1;
            cache.cost -= cost;
            cache.issued -= 1;
            cache.issued_cost -= cost;
        }
    }
}
