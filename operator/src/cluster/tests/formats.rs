//! Upgrades to a release with a newer cluster format.

use ottla_metadata::FormatVersion;
use serde_json::json;

use super::kubernetes::NEWER;
use super::world::World;

#[test]
fn an_upgrade_keeps_the_format_so_that_the_old_image_can_be_put_back() {
    let mut world = World::ready(json!({}));
    for (image, readable) in [(NEWER, 2), ("v1", 1)] {
        world.edit(json!({"image": image}));
        world.settle_ready();
        assert_eq!(world.status.format, FormatVersion(1));
        assert_eq!(world.status.readable_format(), FormatVersion(readable));
    }
}

#[test]
fn a_format_is_finalized_once_every_pod_reads_it_and_the_old_image_then_fails_its_trial() {
    let mut world = World::ready(json!({"upgradeTimeoutSeconds": 10}));
    world.edit(json!({"formatVersion": 2}));
    world.settle_at("FormatUnavailable", "up to 1, not 2");
    world.edit(json!({"image": NEWER}));
    world.settle_ready();
    assert_eq!(world.status.format, FormatVersion(2));

    world.edit(json!({"image": "v1", "formatVersion": 1}));
    world.settle_at("UpgradeFailed", "did not join");
    assert_eq!(world.kubernetes.images(), [NEWER; 3]);
    assert!(world.status.nodes.iter().all(|node| node.active));
}
