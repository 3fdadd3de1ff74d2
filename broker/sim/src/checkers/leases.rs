//! A lease is granted only if its node can stop, with all others that hold one, and leave every
//! partition that can spare a replica at its minimum ISR.

use ottla_metadata::Image;
use ottla_wire::NodeId;

pub fn check(image: &Image, is_new: impl Fn(&NodeId) -> bool) {
    let leases = image.leases();
    for node in leases.keys().filter(|node| is_new(node)) {
        for (id, topic, partition) in image.partitions() {
            let min_isr = image.min_isr(topic, partition);
            let is_affected =
                partition.isr.contains(node) && min_isr < partition.replication_factor();
            let left = partition
                .isr
                .iter()
                .filter(|it| !leases.contains_key(it))
                .count();
            assert!(
                !is_affected || left >= min_isr,
                "unsafe lease: node {node} got one of {leases:?} while {id} is {partition:?}"
            );
        }
    }
}
