//! Whatever a client was told is committed is on the disk of every replica that could be elected.
//!
//! It is checked at each promise and each change of the metadata, so a missing sync is found even
//! if no power cut follows it.

use std::collections::BTreeMap;

use ottla_metadata::Image;
use ottla_wire::{Offset, PartitionId};

use crate::audit::log_of;
use crate::cluster::Cluster;

#[derive(Default)]
pub struct Durability(BTreeMap<PartitionId, Offset>);

impl Durability {
    pub fn promised(&self, partition: PartitionId) -> Offset {
        self.0.get(&partition).copied().unwrap_or(Offset::ZERO)
    }

    /// Says whether the promise is a new one.
    pub(super) fn raise(&mut self, partition: PartitionId, end: Offset) -> bool {
        let is_new = end > self.promised(partition);
        if is_new {
            self.0.insert(partition, end);
        }
        is_new
    }

    pub(super) fn check(&self, id: PartitionId, image: &Image, cluster: &Cluster) {
        let promised = self.promised(id);
        let Some(partition) = image.partition(id) else {
            return;
        };
        let electable = partition.isr.iter().chain(&partition.elr);
        for &node in electable.filter(|node| cluster.has_sound_disk(image, **node)) {
            let Some(store) = cluster.store(node) else {
                continue;
            };
            let synced = log_of(store, id).map_or(Offset::ZERO, |log| log.synced_end());
            assert!(
                synced >= promised,
                "not durable: node {node} has synced {id} to {synced} of {promised}: {partition:?}"
            );
        }
    }
}
