//! Nodes and their volumes, coming and going.

use ottla_wire::NodeId;
use serde_json::json;

use super::world::World;
use crate::cluster::manifests::Kind;

impl World {
    fn delete_resource(&mut self) {
        self.kubernetes.children.clear();
        self.kubernetes.pods.clear();
        self.cluster.metadata.uid = Some("second".to_owned());
    }

    fn broker_config(&self) -> String {
        self.observe()
            .child(Kind::ConfigMap, "demo-config")
            .unwrap()["data"]
            .to_string()
    }
}

#[test]
fn the_cluster_id_reaches_the_brokers_only_after_the_controller_has_the_racks() {
    let mut world = World::new(json!({}));
    while world
        .observe()
        .ledger
        .is_none_or(|ledger| ledger.cluster_id.is_none())
    {
        world.tick();
        world.pass(1);
    }
    assert_eq!(world.status.layout.racks.len(), 3);
    world.settle_ready();
    assert!(world.broker_config().contains("clusterId"));
}

#[test]
fn a_broker_has_an_address_of_its_own_that_works_before_it_is_ready() {
    let seen = World::ready(json!({})).observe();
    let service = &seen.child(Kind::Service, "demo-broker-1").unwrap()["spec"];
    assert_eq!(service["publishNotReadyAddresses"], true);
    assert_eq!(service.get("clusterIP"), None, "a headless name is cached");
}

#[test]
fn scaling_up_and_down_restarts_nothing_and_leaves_nothing_behind() {
    let mut world = World::ready(json!({}));
    let children: Vec<_> = world.kubernetes.children.keys().cloned().collect();
    world.edit(json!({"replicas": 5, "controllers": 5}));
    world.settle_ready();
    assert_eq!(world.status.voters.len(), 5);
    world.edit(json!({"replicas": 3, "controllers": 3}));
    world.settle_ready();
    assert_eq!(
        (world.status.nodes.len(), world.kubernetes.claims.len()),
        (3, 3)
    );
    assert!(world.kubernetes.children.keys().eq(&children));
    assert_eq!(world.restarts.len(), 0);
}

#[test]
fn a_broker_that_is_not_empty_keeps_its_pod_its_service_and_its_claim() {
    let mut world = World::ready(json!({"replicas": 4}));
    world.moves_are_stuck = true;
    world.edit(json!({"replicas": 3}));
    world.kubernetes.delete_pod("demo-broker-3");
    world.settle_at("ScalingDown", "3 replicas");
    assert_eq!(
        (world.kubernetes.pods.len(), world.kubernetes.claims.len()),
        (4, 4)
    );
}

#[test]
fn a_size_that_cannot_hold_a_topic_is_refused_by_its_name() {
    let mut world = World::ready(json!({}));
    world.status.widest_topic = Some(("orders".to_owned(), 3));
    world.edit(json!({"replicas": 2}));
    world.settle_at("TooFewBrokers", "topic orders has 3 replicas");
    assert!(world.status.layout.retiring.is_empty());
}

#[test]
fn a_statefulset_that_is_scaled_or_deleted_by_hand_is_put_back_and_retires_nobody() {
    let mut world = World::ready(json!({}));
    let key = (Kind::StatefulSet, "demo-broker".to_owned());
    world.kubernetes.children.get_mut(&key).unwrap()["spec"]["replicas"] = json!(1);
    world.pass(usize::MAX);
    assert_eq!(world.kubernetes.children[&key]["spec"]["replicas"], 3);
    world.kubernetes.children.remove(&key);
    world.pass(usize::MAX);
    world.settle_ready();
    assert_eq!(world.kubernetes.created.len(), 3);
}

#[test]
fn nodes_that_never_started_can_be_scaled_away() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead = vec![NodeId(3), NodeId(4)];
    world.edit(json!({"replicas": 5}));
    world.settle_at("WaitingForBrokers", "demo-broker-3");
    world.edit(json!({"replicas": 3}));
    world.settle_ready();
}

#[test]
fn a_resource_that_is_applied_again_adopts_every_disk_and_then_empties_the_surplus() {
    let pool = json!([{"name": "b", "replicas": 1}]);
    let mut world = World::ready(json!({"replicas": 4, "pools": pool}));
    world.delete_resource();
    world.edit(json!({"replicas": 3, "pools": [{"name": "a", "replicas": 1}, pool[0]]}));
    world.pass(usize::MAX);
    world.pass(usize::MAX);
    assert!(
        world.broker_config().contains("clusterId"),
        "no node may form a new cluster"
    );
    world.settle_ready();
    let nodes: Vec<_> = world
        .kubernetes
        .pods
        .values()
        .map(|pod| pod.node.0)
        .collect();
    assert_eq!(nodes, [2000, 1000, 0, 1, 2]);
}

#[test]
fn disks_that_disagree_or_have_no_pool_are_not_adopted() {
    let mut world = World::ready(json!({"pools": [{"name": "cold", "replicas": 1}]}));
    world.delete_resource();
    world.edit(json!({"pools": []}));
    world.kubernetes.dead = [0, 1, 2].map(NodeId).into();
    world.settle_at("ForeignVolumes", "pool cold has claims");
    world.kubernetes.claim("data-demo-cold-0").identity = Some(("another".to_owned(), 1000));
    world.settle_at("ForeignVolumes", "different clusters");
    assert!(world.kubernetes.children.is_empty());
}

#[test]
fn the_size_is_a_floor_and_growing_restarts_nothing() {
    let mut world = World::ready(json!({}));
    world.kubernetes.claim("data-demo-broker-0").requested = 50 << 30;
    world.edit(json!({"replicas": 4, "storage": {"size": "20Gi"}}));
    world.settle_ready();
    let sizes: Vec<_> = world
        .kubernetes
        .claims
        .values()
        .map(|it| it.requested >> 30)
        .collect();
    assert_eq!((sizes, world.restarts.len()), (vec![50, 20, 20, 20], 0));
}

#[test]
fn deleted_claims_are_replaced_one_at_a_time_and_never_if_they_may_hold_an_only_copy() {
    let mut world = World::ready(json!({}));
    world
        .kubernetes
        .claims
        .values_mut()
        .for_each(|claim| claim.terminating = true);
    world.status.never_safe = vec!["lonely".to_owned()];
    world.settle_at("VolumeAtRisk", "data-demo-broker-0");
    world.status.never_safe.clear();
    world.catch_up_is_stuck = true;
    world.settle_at("WaitingForBrokers", "catching up");
    assert_eq!(world.restarts.len(), 1);
    world.catch_up_is_stuck = false;
    world.settle_ready();
    assert!(
        world
            .kubernetes
            .claims
            .values()
            .all(|claim| !claim.terminating)
    );
}

#[test]
fn a_claim_whose_volume_is_gone_is_replaced_under_the_same_node_id() {
    let mut world = World::ready(json!({}));
    world.kubernetes.claim("data-demo-broker-1").lost = true;
    world.settle_ready();
    let claim = world.kubernetes.claim("data-demo-broker-1");
    assert_eq!(
        (claim.lost, claim.identity.as_ref().map(|it| it.1)),
        (false, Some(1))
    );
}
