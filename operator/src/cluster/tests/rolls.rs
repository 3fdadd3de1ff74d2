//! What restarts pods, in which order, and what does not.

use kube::ResourceExt;
use ottla_crds::RESTART_ANNOTATION;
use ottla_wire::NodeId;
use serde_json::json;

use super::kubernetes::{CRASHING, SILENT};
use super::world::World;
use crate::cluster::manifests::Kind;

#[test]
fn a_ready_cluster_plans_no_action() {
    let world = World::ready(json!({"config": {"log.retention.bytes": 1.024e8}}));
    assert_eq!(world.settings["log.retention.bytes"], "102400000");
    assert_eq!(world.plan().lanes.concat(), []);
}

#[test]
fn a_roll_starts_with_one_pod_goes_on_by_rack_and_ends_with_the_controller() {
    let mut world = World::ready(json!({"replicas": 6}));
    world.edit(json!({"image": "v2"}));
    world.settle_ready();
    let order: Vec<_> = world
        .restarts
        .iter()
        .map(|it| it.join("+").replace("demo-broker-", ""))
        .collect();
    assert_eq!(order, ["1", "4", "2+5", "3", "0"]);
    assert_eq!(
        world.kubernetes.disruptions_allowed(),
        1,
        "the budget is open again"
    );
}

#[test]
fn static_settings_resources_and_the_annotation_each_restart_every_pod_once() {
    let mut world = World::ready(json!({}));
    world.edit(json!({"config": {"log.retention.check.interval.ms": 1000}}));
    world.settle_ready();
    world.edit(json!({"resources": {"limits": {"memory": "1Gi"}}}));
    world.settle_ready();
    world
        .cluster
        .annotations_mut()
        .insert(RESTART_ANNOTATION.to_owned(), "1".to_owned());
    world.settle_ready();
    let causes = [
        "static settings or listeners changed",
        "the resources changed",
        "the annotation ottla.dev/restart changed",
    ];
    assert_eq!(world.causes, causes.map(|cause| [cause; 3]).concat());
    assert_eq!(world.restarts.len(), 9);
}

#[test]
fn a_new_operator_live_settings_and_the_resources_own_labels_restart_nothing() {
    let mut world = World::ready(json!({"config": {"num.partitions": 2}}));
    world.site.image = "v2".to_owned();
    world
        .cluster
        .labels_mut()
        .insert("argocd.argoproj.io/instance".to_owned(), "x".to_owned());
    world.edit(json!({"config": {"log.retention.ms": 1000}}));
    world.settle_ready();
    assert_eq!(world.kubernetes.created, ["v1"; 3]);
    assert_eq!(Vec::from_iter(world.settings.keys()), ["log.retention.ms"]);
    assert!(
        world
            .kubernetes
            .children
            .values()
            .all(|it| !it.to_string().contains("/instance"))
    );
}

#[test]
fn a_failed_upgrade_is_tried_once_put_back_and_resumes_when_corrected() {
    for (image, cause) in [(CRASHING, "it exits"), (SILENT, "did not join within 20 s")] {
        let mut world = World::ready(json!({"upgradeTimeoutSeconds": 20}));
        world.edit(json!({"image": image}));
        world.settle_at("UpgradeFailed", cause);
        assert_eq!(world.kubernetes.created[3..], [image, "v1"]);
        world.edit(json!({"image": "v2"}));
        world.settle_ready();
        assert_eq!(world.kubernetes.images(), ["v2"; 3]);
    }
}

#[test]
fn a_failed_template_gets_a_new_trial_once_the_spec_has_been_put_back() {
    let mut world = World::ready(json!({}));
    for _ in 0..2 {
        world.edit(json!({"image": CRASHING}));
        world.settle_at("UpgradeFailed", "it exits");
        world.edit(json!({"image": null}));
        world.settle_ready();
    }
    assert_eq!(
        world.kubernetes.created[3..],
        [CRASHING, "v1", CRASHING, "v1"]
    );
}

#[test]
fn the_only_broker_is_put_back_though_no_controller_answers() {
    let mut world = World::ready(json!({"replicas": 1}));
    world.edit(json!({"image": CRASHING}));
    world.settle_at("UpgradeFailed", "it exits");
    assert_eq!(world.kubernetes.images(), ["v1"]);
}

#[test]
fn a_pod_that_dies_while_the_canary_starts_comes_back_on_the_good_template() {
    let mut world = World::ready(json!({"replicas": 5, "controllers": 5}));
    world.edit(json!({"image": SILENT}));
    world.settle_at("Rolling", "has not joined");
    world.kubernetes.delete_pod("demo-broker-2");
    world.settle_at("Rolling", "has not joined");
    assert_eq!(world.kubernetes.created[5..], [SILENT, "v1"]);
}

#[test]
fn a_canary_that_is_catching_up_is_waited_for_however_long_and_shows_its_progress() {
    let mut world = World::ready(json!({"upgradeTimeoutSeconds": 10}));
    world.catch_up_is_stuck = true;
    world.edit(json!({"image": "v2"}));
    world.settle_at(
        "Rolling",
        "demo-broker-1 is catching up on 3 of its 3 replicas",
    );
    assert_eq!(world.restarts.len(), 1);
    world.catch_up_is_stuck = false;
    world.settle_ready();
}

#[test]
fn a_broker_that_is_recovering_on_the_good_template_is_never_restarted() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead.push(NodeId(1));
    world.settle_at("WaitingForBrokers", "demo-broker-1 has not joined");
    assert_eq!(world.restarts.len(), 0);
    assert_eq!(world.kubernetes.disruptions_allowed(), 0);
}

#[test]
fn a_broker_that_is_down_gets_the_new_template_first_and_no_other_stops_meanwhile() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead.push(NodeId(2));
    world.edit(json!({"image": "v2"}));
    world.settle_at("Rolling", "demo-broker-2");
    assert_eq!(world.kubernetes.images(), ["v1", "v1", "v2"]);
}

#[test]
fn an_outage_is_a_warning_that_names_the_lost_nodes_and_not_the_survivor() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead = [1, 2].map(NodeId).into();
    world.settle_at("QuorumUnavailable", "");
    for ((_, ordinal), pod) in &mut world.kubernetes.pods {
        pod.state.ready = *ordinal == 2;
        pod.state.lost_node = (*ordinal > 0).then(|| format!("n{ordinal}"));
    }
    let progress = world.plan().progress;
    assert!(progress.is_warning());
    assert_eq!(
        progress.message,
        "no quorum; pod demo-broker-1 is on node n1, which is not ready; \
         pod demo-broker-2 is on node n2, which is not ready"
    );
}

#[test]
fn a_cluster_that_is_down_takes_a_new_template_and_larger_volumes() {
    let mut world = World::ready(json!({}));
    world.kubernetes.dead = [0, 1, 2].map(NodeId).into();
    world.settle_at("QuorumUnavailable", "demo-broker-0");
    world.edit(json!({"image": "v2", "storage": {"size": "20Gi"}}));
    world.settle();
    assert_eq!(world.kubernetes.images(), ["v2"; 3]);
    assert!(
        world
            .kubernetes
            .claims
            .values()
            .all(|claim| claim.capacity == Some(20 << 30))
    );
}

#[test]
fn a_cluster_that_was_created_with_a_bad_image_starts_when_it_is_corrected() {
    let mut world = World::new(json!({"image": CRASHING}));
    world.settle_at("Starting", "it exits");
    world.edit(json!({"image": "v2"}));
    world.settle_ready();
}

#[test]
fn a_topic_that_can_never_be_safe_is_named_and_blocks_no_roll() {
    let mut world = World::ready(json!({}));
    world.status.never_safe = vec!["lonely".to_owned()];
    world.edit(json!({"image": "v2"}));
    world.settle_at("Ready", "lonely");
}

#[test]
fn a_paused_or_wrong_spec_changes_nothing_but_never_leaves_the_budget_closed() {
    let wrong = [
        (json!({"paused": true}), "Paused"),
        (json!({"controllers": 7}), "InvalidSpec"),
        (json!({"stoppedPods": ["demo-broker-4"]}), "InvalidSpec"),
        (json!({"stoppedPods": ["1"]}), "InvalidSpec"),
        (json!({"config": {"retention.ms": 1}}), "InvalidSpec"),
        (
            json!({"storage": {"storageClassName": "fast"}}),
            "InvalidSpec",
        ),
    ];
    for (fields, reason) in wrong {
        let mut world = World::ready(json!({}));
        let budget = world
            .kubernetes
            .children
            .get_mut(&(Kind::Budget, "demo".to_owned()));
        budget.unwrap()["spec"]["maxUnavailable"] = json!(0);
        world.edit(json!({"image": "v2", "replicas": 4}));
        world.edit(fields);
        world.settle_at(reason, "");
        assert_eq!(world.kubernetes.created.len(), 3);
        assert_eq!(world.kubernetes.disruptions_allowed(), 1);
    }
}
