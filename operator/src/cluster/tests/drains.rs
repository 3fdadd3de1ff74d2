//! Rolls on nodes that are cordoned, or that an autoscaler is about to empty.

use serde_json::json;

use super::world::World;

#[test]
fn a_pod_on_a_cordoned_node_is_neither_the_canary_nor_in_a_batch_and_is_left_to_its_drain() {
    let mut world = World::ready(json!({"replicas": 6}));
    world.kubernetes.cordoned = vec!["demo-broker-1", "demo-broker-5"];
    world.edit(json!({"image": "v2"}));
    world.settle_at("WaitingForDrain", "until node of-demo-broker-1 is drained");
    assert_eq!(
        world.kubernetes.images(),
        ["v2", "v1", "v2", "v2", "v2", "v1"]
    );

    world.drain("demo-broker-1");
    world.kubernetes.cordoned.clear();
    world.settle_ready();
    assert_eq!(world.kubernetes.created[6..], ["v2"; 6]);
}

#[test]
fn a_drain_that_asks_every_ten_seconds_gets_the_next_turn_of_a_roll() {
    let mut world = World::ready(json!({"replicas": 6}));
    world.edit(json!({"image": "v2"}));
    while world.restarts.is_empty() {
        world.tick();
        world.pass(usize::MAX);
    }
    world.kubernetes.cordoned = vec!["demo-broker-3"];
    for second in 1.. {
        world.tick();
        world.pass(usize::MAX);
        assert_eq!(world.restarts.len(), 1, "the roll went first");
        if second % 10 == 0 && world.kubernetes.disruptions_allowed() > 0 {
            break;
        }
    }
}

#[test]
fn a_node_that_stays_cordoned_holds_up_no_other_rack() {
    let mut world = World::ready(json!({"replicas": 6}));
    world.kubernetes.cordoned = vec!["demo-broker-3"];
    world.edit(json!({"image": "v2"}));
    world.settle_at("WaitingForDrain", "pod demo-broker-3 waits");
    assert_eq!(world.restarts[2], ["demo-broker-2", "demo-broker-5"]);
    assert_eq!(world.kubernetes.disruptions_allowed(), 1);
}
