//! Installing, applying the examples, and getting manifests wrong.

use anyhow::Result;
use ottla_e2e::eventually;
use serde_json::json;

use super::{Turn, assert_says, manifest, plain_listener};

#[tokio::test]
async fn the_examples_keep_every_record_through_a_kill_a_stop_hibernation_and_deletion()
-> Result<()> {
    let turn = Turn::take("examples").await?;
    turn.start_examples().await?;
    let status = turn.status("kc/demo").await?;
    assert_eq!(status["readyReplicas"], 3);
    assert_eq!(status["quorum"]["voters"], json!([0, 1, 2]));
    assert_eq!(
        status["listeners"][0]["bootstrap"],
        "demo-bootstrap.examples.svc.cluster.local:9092"
    );
    let nodes = turn.ottla("status").await?;
    ["zone-1", "zone-2", "zone-3"]
        .iter()
        .for_each(|zone| assert_says(&nodes, zone));

    let claim = turn.get("pvc/data-demo-broker-0").await?["metadata"].take();
    assert_says(&claim["annotations"].to_string(), "Prune=false");
    assert_eq!(claim.get("ownerReferences"), None);

    let mut load = turn.load().await?;
    let controller = &status["quorum"]["leader"];
    turn.kill_broker(&format!("demo-broker-{controller}"))
        .await?;
    load.advance().await?;
    turn.wait_for(
        "jsonpath={.status.containerStatuses[0].restartCount}=1",
        &format!("pod/demo-broker-{controller}"),
    )
    .await?;
    turn.wait_ready("pods --all").await?;
    load.advance().await?;
    turn.stage("a killed broker is back");
    turn.stop_one_pod(&mut load).await?;
    let written = load.finish().await?.written();

    let claims = turn.each("pvc", "metadata.uid").await?;
    turn.hibernate().await?;
    turn.change("kc/demo", json!({"hibernate": false})).await?;
    assert_eq!(turn.each("pvc", "metadata.uid").await?, claims);
    assert_ne!(
        turn.health().await?["fallsUnderMinIsr"],
        0,
        "all had stopped"
    );

    assert_eq!(status["format"], json!({"current": 1, "available": 1}));
    turn.edit("kc/demo", json!({"formatVersion": 2})).await?;
    turn.held_up("kc/demo", "Stalled", "FormatUnavailable")
        .await?;

    turn.kubectl("delete kc/demo topic/orders statefulset/demo-broker --ignore-not-found")
        .await?;
    turn.kubectl("delete pods --all --grace-period=1").await?;
    turn.start_examples().await?;
    assert_eq!(
        turn.status("kc/demo").await?["clusterId"],
        status["clusterId"]
    );
    assert_eq!(
        turn.ottla("consume orders").await?.lines().count() as u64,
        written
    );

    let count = async |name| turn.operator_metric(name).await;
    assert!(count("ottla_operator_last_success_timestamp_seconds").await? > 0.0);
    let passes = r#"ottla_operator_reconciles_total{kind="KafkaCluster""#;
    eventually("a pass that writes nothing", async || {
        let before = (
            count("ottla_operator_api_writes_total").await?,
            count(passes).await?,
        );
        // The operator wakes for any change to a cluster, and this one means nothing to it.
        turn.kubectl(&format!("annotate kc/demo --overwrite poke={}", before.1))
            .await?;
        anyhow::ensure!(count(passes).await? > before.1, "no pass yet");
        anyhow::ensure!(
            count("ottla_operator_api_writes_total").await? == before.0,
            "it wrote"
        );
        Ok(())
    })
    .await
}

impl Turn {
    /// Sends SIGKILL to the pod's broker, through its node's container runtime.
    async fn kill_broker(&self, pod: &str) -> Result<()> {
        let pod = self.get(&format!("pod {pod}")).await?;
        let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        let container = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let container = container
            .unwrap_or_default()
            .trim_start_matches("containerd://");
        let kill = [
            "enter", node, "ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", container,
        ];
        super::lab().control(&kill).await.map(drop)
    }
}

#[tokio::test]
async fn a_wrong_manifest_is_told_its_field_and_its_fix_and_creates_nothing() -> Result<()> {
    let turn = Turn::take("mistakes").await?;
    let cluster = |name, spec| manifest("KafkaCluster", name, spec);
    let topic = |name, spec| manifest("Topic", name, spec);
    let demo = json!({"name": "demo"});
    turn.apply(&topic(
        "early",
        json!({"clusterRef": demo, "partitions": 6}),
    ))
    .await?;
    let listener = |name, port| json!({"name": name, "port": port});
    let refused = [
        (cluster("a", json!({"replicas": 0})), "spec.replicas"),
        (
            cluster("a", json!({"replica": 3})),
            "unknown field \"spec.replica\"",
        ),
        (
            cluster("a", json!({"controllers": 2})),
            "must be 1, 3, 5 or 7",
        ),
        (
            cluster("a", json!({"storage": {"size": "10GB"}})),
            "such as 10Gi",
        ),
        (
            cluster("a", json!({"listeners": [listener("a", 9093)]})),
            "peer and HTTP ports",
        ),
        (
            cluster(
                "a",
                json!({"listeners": [listener("a", 9092), listener("b", 9092)]}),
            ),
            "own",
        ),
        (
            cluster("a", json!({"pools": [{"name": "broker", "replicas": 1}]})),
            "the main pool",
        ),
        (
            cluster("a", json!({"upgradeTimeoutSeconds": 6_000_000_000_u64})),
            "spec.upgradeTimeoutSeconds",
        ),
        (cluster("1.a", json!({})), "start with a letter"),
        (
            topic("a", json!({"clusterRef": demo, "topicName": "a b"})),
            "spec.topicName",
        ),
        (
            topic("early", json!({"clusterRef": demo, "partitions": 5})),
            "can't fall",
        ),
        (
            topic("early", json!({"clusterRef": demo, "topicName": "late"})),
            "can't be renamed",
        ),
        (
            topic("early", json!({"clusterRef": {"name": "other"}})),
            "another cluster",
        ),
    ];
    for (manifest, expected) in refused {
        let refusal = turn.apply(&manifest).await.expect_err(&manifest);
        assert_says(&refusal.to_string(), expected);
    }

    let misspelled = json!({"listeners": plain_listener(), "config": {"num.partition": 3}});
    turn.apply(&cluster("misspelled", misspelled)).await?;
    let unknown = json!({"listeners": plain_listener(), "stoppedPods": ["broker-1"]});
    turn.apply(&cluster("unknown", unknown)).await?;
    let misplaced = json!({"clusterRef": demo, "config": {"log.retention.ms": 1}});
    turn.apply(&topic("misplaced", misplaced)).await?;
    let held_up = [
        (
            "kc/misspelled",
            "Stalled",
            "InvalidSpec",
            "did you mean num.partitions?",
        ),
        (
            "kc/unknown",
            "Stalled",
            "InvalidSpec",
            "such as unknown-broker-0",
        ),
        (
            "topic/misplaced",
            "Stalled",
            "InvalidSpec",
            "did you mean retention.ms?",
        ),
        (
            "topic/early",
            "Reconciling",
            "WaitingForCluster",
            "no KafkaCluster demo",
        ),
    ];
    for (what, condition, reason, expected) in held_up {
        assert_says(&turn.held_up(what, condition, reason).await?, expected);
    }
    assert_eq!(
        turn.kubectl("get statefulsets,services,pvc -o name")
            .await?,
        ""
    );
    assert_says(
        &turn
            .kubectl("get events --field-selector type=Warning")
            .await?,
        "did you mean",
    );
    Ok(())
}
