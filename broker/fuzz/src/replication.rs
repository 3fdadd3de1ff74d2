//! Frames on the replication link of two brokers, each of which leads one partition.

use crate::cluster::Channel;

/// The input is frames, each behind a byte that picks the broker that gets it.
pub fn run(input: &[u8]) {
    crate::peers::inject(Channel::Replication, input);
}

pub fn samples() -> Vec<Vec<u8>> {
    crate::peers::overhear(Channel::Replication)
}
