//! One simulated file: what a reader sees, and what a power cut would leave.

use std::ops::Range;

use rand::RngExt;
use rand::rngs::SmallRng;

/// The unit that a simulated device writes whole or not at all.
const SECTOR: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

impl Content {
    pub fn bytes(&self) -> &[u8] {
        &self.cached
    }

    /// Returns the write's number among those that are not synced.
    pub fn write(&mut self, bytes: &[u8], position: usize) -> usize {
        let range = position..position + bytes.len();
        self.extend(range.end);
        self.cached[range.clone()].copy_from_slice(bytes);
        self.dirty.push(range);
        self.dirty.len() - 1
    }

    pub fn extend(&mut self, len: usize) {
        extend(&mut self.cached, len);
    }

    pub fn truncate(&mut self, len: usize) {
        self.cached.truncate(len);
        self.durable.truncate(len);
        for range in &mut self.dirty {
            *range = range.start.min(len)..range.end.min(len);
        }
    }

    pub fn cut_power(&mut self, rng: &mut SmallRng) {
        let synced_len = self.durable.len();
        let odds = [0.0, 0.5, 0.9, 1.0][rng.random_range(0..4)];
        self.write_back(0, || rng.random_bool(odds));
        if rng.random_bool(0.5) {
            let mut len = rng.random_range(synced_len..=self.durable.len());
            // A file that grows by whole sectors never ends inside one.
            if (synced_len | self.durable.len()).is_multiple_of(SECTOR) {
                len = len.next_multiple_of(SECTOR);
            }
            self.durable.truncate(len);
        }
        self.cached.clone_from(&self.durable);
    }

    pub fn flip_bit(&mut self, bit: usize) {
        for copy in [&mut self.cached, &mut self.durable] {
            if let Some(byte) = copy.get_mut(bit / 8) {
                *byte ^= 1 << (bit % 8);
            }
        }
    }

    pub fn write_back(&mut self, first_write: usize, mut sector_lands: impl FnMut() -> bool) {
        extend(&mut self.durable, self.cached.len());
        for range in self.dirty.drain(first_write..) {
            let mut start = range.start;
            while start < range.end {
                let end = (start + 1).next_multiple_of(SECTOR).min(range.end);
                if sector_lands() {
                    self.durable[start..end].copy_from_slice(&self.cached[start..end]);
                }
                start = end;
            }
        }
    }
}

fn extend(bytes: &mut Vec<u8>, len: usize) {
    // `resize` fills byte by byte in the unoptimised builds that simulations run in.
    bytes.extend_from_slice(&vec![0; len.saturating_sub(bytes.len())]);
}
