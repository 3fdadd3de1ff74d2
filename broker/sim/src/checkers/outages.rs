//! Moves, and restarts under a lease, never leave a replicated partition without a leader.

use ottla_metadata::Image;

pub fn check(image: &Image) {
    for (id, topic, partition) in image.partitions() {
        let (name, index) = (&topic.name, id.index);
        assert!(
            partition.leader.is_some(),
            "outage: {name}-{index} is {partition:?}"
        );
    }
}
