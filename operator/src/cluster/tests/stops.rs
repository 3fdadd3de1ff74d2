//! Hibernation, and pods that are told to stay stopped.

use ottla_wire::NodeId;
use serde_json::json;

use super::kubernetes::{CRASHING, SILENT};
use super::world::World;

impl World {
    fn running(&self) -> Vec<i32> {
        self.kubernetes.running().map(|pod| pod.node.0).collect()
    }

    fn hibernated(spec: serde_json::Value) -> Self {
        let mut world = Self::ready(spec);
        world.edit(json!({"hibernate": true}));
        world.settle_at("Hibernated", "spec.hibernate");
        world
    }
}

#[test]
fn a_hibernated_cluster_loses_only_its_pods_and_wakes_as_it_was() {
    let spec = json!({"pools": [{"name": "cold", "replicas": 1}]});
    let (awake, mut world) = (World::ready(spec.clone()), World::hibernated(spec));
    assert_eq!(world.kubernetes.pods.len(), 0);
    assert_eq!(world.plan().lanes.concat(), []);
    let children = world.kubernetes.children.keys();
    assert!(children.eq(awake.kubernetes.children.keys()));

    world.edit(json!({"hibernate": false}));
    world.settle_ready();
    assert_eq!(world.status, awake.status);
    let disks =
        |world: &World| Vec::from_iter(world.kubernetes.claims.values().map(|it| it.uid.clone()));
    assert_eq!(disks(&world), disks(&awake));
}

#[test]
fn a_cluster_that_is_created_hibernated_starts_no_pod() {
    let mut world = World::new(json!({"hibernate": true}));
    world.settle_at("Hibernated", "");
    assert_eq!(world.kubernetes.created.len(), 0);
    world.edit(json!({"hibernate": false}));
    world.settle_ready();
}

#[test]
fn a_template_that_changed_during_hibernation_still_gets_its_trial() {
    let mut world = World::hibernated(json!({}));
    world.edit(json!({"image": CRASHING, "hibernate": false}));
    world.settle_at("UpgradeFailed", "it exits");
    assert_eq!(world.running(), [0, 1, 2]);
}

#[test]
fn a_cluster_that_cannot_wake_on_its_good_template_takes_the_new_one() {
    let mut world = World::hibernated(json!({"upgradeTimeoutSeconds": 10}));
    world.kubernetes.dead = [0, 1, 2].map(NodeId).into();
    world.edit(json!({"image": "v2", "hibernate": false}));
    world.settle_at("QuorumUnavailable", "");
    assert_eq!(world.kubernetes.images(), ["v2"; 3]);
}

#[test]
fn a_stopped_pod_stays_stopped_while_others_come_back_and_starts_when_it_is_taken_out() {
    let mut world = World::ready(json!({}));
    world.edit(json!({"stoppedPods": ["demo-broker-1"]}));
    world.settle_at("PodsStopped", "pod demo-broker-1 is stopped");
    assert_eq!(world.plan().lanes.concat(), []);
    assert_eq!(world.kubernetes.disruptions_allowed(), 0);

    world.kubernetes.delete_pod("demo-broker-1");
    world.kubernetes.delete_pod("demo-broker-2");
    world.edit(json!({"config": {"num.partitions": 2}}));
    world.settle_at("PodsStopped", "");
    assert_eq!(world.running(), [0, 2]);
    assert_eq!(world.settings["num.partitions"], "2");

    world.edit(json!({"stoppedPods": []}));
    world.settle_ready();
}

#[test]
fn a_rack_can_be_stopped_but_no_pod_whose_stop_would_be_unsafe() {
    let mut world = World::ready(json!({"replicas": 6}));
    world.edit(json!({"stoppedPods": ["demo-broker-1"]}));
    world.settle_at("PodsStopped", "");
    world.edit(json!({"stoppedPods": ["demo-broker-1", "demo-broker-4", "demo-broker-5"]}));
    world.settle_at("StoppingPods", "stopping pod demo-broker-5");
    assert_eq!(world.running(), [0, 2, 3, 5]);
}

#[test]
fn a_pod_that_serves_is_not_stopped_while_another_is_down_and_that_one_needs_no_quorum() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead = vec![NodeId(2)];
    world.edit(json!({"stoppedPods": ["demo-broker-1"]}));
    world.settle_at("WaitingForBrokers", "demo-broker-2");
    assert_eq!(world.restarts.len(), 0);

    world.kubernetes.dead = vec![NodeId(0), NodeId(2)];
    world.edit(json!({"stoppedPods": ["demo-broker-2"]}));
    world.settle_at("QuorumUnavailable", "demo-broker-2 is stopped");
}

#[test]
fn a_stop_goes_before_a_trial_and_a_roll_waits_for_the_stopped_pod() {
    let mut world = World::ready(json!({}));
    world.edit(json!({"image": SILENT}));
    world.settle_at("Rolling", "demo-broker-1 has not joined");
    world.edit(json!({"image": "v2", "stoppedPods": ["demo-broker-1"]}));
    world.settle_at("WaitingForBrokers", "demo-broker-1 is stopped");
    assert_eq!(world.running(), [0, 2]);
    world.edit(json!({"stoppedPods": []}));
    world.settle_ready();
    assert_eq!(world.kubernetes.images(), ["v2"; 3]);
}
