//! A cluster that starts from a backup.

use serde_json::json;

use super::world::World;
use crate::cluster::manifests::Kind;

fn admits_clients(world: &World) -> bool {
    let policy = &world.kubernetes.children[&(Kind::NetworkPolicy, "demo".to_owned())];
    policy["spec"]["ingress"].to_string().contains("9092")
}

#[test]
fn a_new_cluster_is_not_ready_until_its_restore_has_succeeded_and_never_restores_again() {
    let from = json!({"url": "s3://bucket/$(POD_NAME)", "credentialsSecret": "s3"});
    let mut world = World::new(json!({"restoreFrom": from}));
    let key = (Kind::Job, "demo-restore".to_owned());
    let end_job = |world: &mut World, outcome: &str| {
        let job = world.kubernetes.children.get_mut(&key).unwrap();
        job["status"] = json!({"conditions": [{"type": outcome, "status": "True"}]});
    };
    world.settle_at("Restoring", "restoring from");
    let pod = &world.kubernetes.children[&key]["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["args"][1], "s3://bucket/$$(POD_NAME)");

    assert!(!admits_clients(&world));

    end_job(&mut world, "Failed");
    world.settle_at("RestoreFailed", "kubectl logs job/demo-restore");
    world.kubernetes.children.remove(&key);
    world.settle_at("Restoring", "restoring from");
    end_job(&mut world, "Complete");
    let said = world.plan().progress;
    assert_eq!(said.reason, "Restored");
    assert!(said.message.ends_with("point of s3://bucket/$(POD_NAME)"));
    world.settle_ready();
    assert!(!world.kubernetes.children.contains_key(&key) && admits_clients(&world));

    // A cluster that is made again on its old volumes has its records already.
    world.kubernetes.children.clear();
    world.kubernetes.pods.clear();
    world.settle_ready();
}
