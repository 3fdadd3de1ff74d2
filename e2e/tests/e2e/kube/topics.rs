//! Topics, on a cluster that then grows from one broker and loses volumes.

use anyhow::Result;
use serde_json::json;

use super::{Turn, assert_says, manifest, plain_listener};

#[tokio::test]
async fn topics_are_adopted_changed_contested_and_deleted_only_when_asked() -> Result<()> {
    let turn = Turn::take("topics").await?;
    let allowed = json!([{"name": "default", "topicPrefix": "team-"}]);
    let spec = json!({"replicas": 1, "listeners": plain_listener(), "allowedNamespaces": allowed});
    turn.apply(&manifest("KafkaCluster", "demo", spec)).await?;
    turn.wait_ready("kc/demo").await?;
    let topic = |name, topic_name: &str, policy: &str| {
        let cluster = json!({"name": "demo", "namespace": "topics"});
        let spec =
            json!({"clusterRef": cluster, "topicName": topic_name, "deletionPolicy": policy});
        manifest("Topic", name, spec)
    };

    turn.ottla("topic create Old_v1 --partitions 2 --set retention.ms=-1")
        .await?;
    turn.apply(&(topic("old", "Old_v1", "Retain") + &topic("doomed", "doomed", "Delete")))
        .await?;
    turn.wait_ready("topics --all").await?;
    let config = json!({"cleanup.policy": ["delete", "compact"], "segment.ms": "6.048e+08"});
    let status = turn
        .change("topic/old", json!({"partitions": 3, "config": config}))
        .await?;
    assert_eq!(status["partitions"]["total"], 3);
    assert_eq!(status["adoptedConfig"], json!(["retention.ms"]));

    turn.ottla("topic alter Old_v1 --set segment.ms=86400000 --set retention.bytes=12345")
        .await?;
    turn.change("topic/old", json!({"partitions": 4})).await?;
    let described = turn.ottla("topic describe Old_v1").await?;
    assert_says(&described, "604800000");
    assert_says(&described, "retention.ms");
    assert!(!described.contains("12345"), "drift was left: {described}");

    turn.apply(&topic("younger", "Old.v1", "Delete")).await?;
    assert_says(
        &turn.held_up("topic/younger", "Stalled", "Conflict").await?,
        "topics/old",
    );
    let team = turn.within("default");
    team.apply(&(topic("own", "team-a", "Retain") + &topic("grab", "doomed", "Delete")))
        .await?;
    team.wait_ready("topic/own").await?;
    team.wait_for("condition=Stalled", "topic/grab").await?;
    team.kubectl("delete topics --all").await?;
    turn.kubectl("delete topic/younger").await?;
    assert_says(&turn.ottla("topic list").await?, "doomed");

    turn.kubectl("delete topic/old topic/doomed").await?;
    let left = turn.ottla("topic list").await?;
    assert!(
        left.contains("Old_v1") && left.contains("team-a") && !left.contains("doomed"),
        "{left}"
    );

    turn.apply(&topic("orphan", "orphan", "Delete")).await?;
    turn.wait_ready("topic/orphan").await?;
    turn.kubectl("delete kc/demo").await?;
    turn.kubectl("delete topic/orphan --timeout=120s")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_cluster_grown_from_one_broker_survives_the_loss_of_its_first_volume_and_then_of_two()
-> Result<()> {
    let turn = Turn::take("grown").await?;
    let spec = json!({"replicas": 1, "listeners": plain_listener(), "storage": {"size": "1Gi"}});
    let orders = json!({"clusterRef": {"name": "demo"}, "partitions": 3});
    let manifests = manifest("KafkaCluster", "demo", spec) + &manifest("Topic", "orders", orders);
    turn.apply(&manifests).await?;
    turn.wait_ready("kc/demo topic/orders").await?;
    turn.kubectl_with("exec -i demo-broker-0 -- ottla produce orders", "a\nb\nc\n")
        .await?;
    let read_as_group = async || {
        let mut kcat = turn.command("kcat");
        kcat.args([
            "-b",
            "demo-bootstrap.grown.svc.cluster.local:9092",
            "-qe",
            "-G",
            "shop",
        ]);
        ottla_e2e::process::run(kcat.args(["-X", "auto.offset.reset=earliest", "orders"])).await
    };
    assert_eq!(read_as_group().await?.lines().count(), 3);

    let first = turn.pod_uids().await?;
    let status = turn
        .change(
            "kc/demo",
            json!({"replicas": 3, "storage": {"size": "2Gi"}}),
        )
        .await?;
    assert_eq!(status["quorum"]["voters"], json!([0, 1, 2]));
    assert_eq!(
        turn.pod_uids().await?[0],
        first[0],
        "growing restarts nothing"
    );
    assert_eq!(
        turn.each("pvc", "status.capacity.storage").await?,
        ["2Gi"; 3]
    );
    turn.change("topic/orders", json!({"replicationFactor": 3}))
        .await?;

    turn.lose_volume("demo-broker-0").await?;
    assert_eq!(
        turn.status("kc/demo").await?["clusterId"],
        status["clusterId"]
    );
    turn.kubectl_with("exec -i demo-broker-0 -- ottla produce orders", "d\n")
        .await?;
    assert_eq!(
        read_as_group().await?,
        "d\n",
        "the group resumes where it was"
    );
    assert_eq!(turn.ottla("consume orders").await?.lines().count(), 4);

    turn.rebuild_the_quorum().await?;
    assert_eq!(turn.ottla("consume orders").await?.lines().count(), 4);
    assert_eq!(read_as_group().await?, "");
    Ok(())
}
