//! The commands that people and scripts run against a cluster.

mod terminal;

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::{Process, command, run_with};
use ottla_e2e::{Cluster, PATIENCE, eventually, programs, stored};
use serde_json::{Value, json};
use tokio::process::Command;

/// `ottla` with the words of `line`, aimed at the cluster.
pub fn ottla(cluster: &Cluster, line: &str) -> Result<Command> {
    let mut ottla = command(programs::ottla()?);
    ottla
        .args(line.split(' '))
        .env("OTTLA_BOOTSTRAP", cluster.bootstrap());
    Ok(ottla)
}

pub async fn pipe(cluster: &Cluster, line: &str, input: &str) -> Result<String> {
    run_with(&mut ottla(cluster, line)?, input.as_bytes(), PATIENCE).await
}

pub async fn ask(cluster: &Cluster, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        &pipe(cluster, &format!("{line} --output json"), "").await?,
    )?)
}

/// Checks the exit code of a command that fails, and that what it prints holds `cause`.
pub async fn refused(command: &mut Command, code: i32, cause: &str) -> Result<()> {
    let output = tokio::time::timeout(PATIENCE, command.output()).await??;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let as_expected = output.status.code() == Some(code) && text.contains(cause);
    ensure!(
        as_expected,
        "expected {code} and {cause:?}, got {}: {text}",
        output.status
    );
    Ok(())
}

fn column(report: &Value, table: &str, name: &str) -> Value {
    report[table]
        .as_array()
        .into_iter()
        .flatten()
        .map(|row| row[name].clone())
        .collect()
}

#[tokio::test]
async fn a_topic_is_created_changed_exported_and_deleted_only_with_consent() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    ask(
        &cluster,
        "topic create Orders_v1 --partitions 2 --set retention.ms=1000",
    )
    .await?;
    let alter = "topic alter Orders_v1 -p 3 --unset retention.ms --set cleanup.policy=compact";
    ask(&cluster, alter).await?;
    let topic = ask(&cluster, "topic describe Orders_v1").await?;
    assert_eq!(column(&topic, "partitions", "leader"), json!([1, 1, 1]));
    assert_eq!(
        topic["settings"],
        json!([{"setting": "cleanup.policy", "value": "compact"}])
    );

    let spec = &ask(&cluster, "topic export --cluster demo").await?["items"][0]["spec"];
    let expected = json!({
        "clusterRef": {"name": "demo"}, "topicName": "Orders_v1", "partitions": 3,
        "replicationFactor": 1, "config": {"cleanup.policy": "compact"},
    });
    assert_eq!(*spec, expected);

    let failures = [
        ("topic create Orders_v1", 1, "exists"),
        ("topic create x --set retention.m=1", 1, "retention.ms"),
        ("topic describe nothing", 1, "\"nothing\""),
        ("consume Orders_v1 --partition 3", 1, "no partition 3"),
        ("topic delete Orders_v1", 2, "--yes"),
    ];
    for (line, code, cause) in failures {
        refused(&mut ottla(&cluster, line)?, code, cause).await?;
    }
    assert_eq!(
        column(&ask(&cluster, "topic list").await?, "topics", "topic"),
        json!(["Orders_v1"])
    );
    ask(&cluster, "topic delete Orders_v1 --yes").await?;
    assert_eq!(ask(&cluster, "topic list").await?, json!({"topics": []}));
    Ok(())
}

#[tokio::test]
async fn lines_go_in_and_come_out_and_a_closed_pipe_is_no_error() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let lines: String = (0..30_000).map(|n| format!("line number {n}\n")).collect();
    pipe(&cluster, "produce new", lines.trim_end()).await?;
    assert_eq!(pipe(&cluster, "consume new", "").await?, lines);
    let two = pipe(&cluster, "consume new --from 7 --count 2 --follow", "").await?;
    assert_eq!(two, "line number 7\nline number 8\n");
    assert_eq!(pipe(&cluster, "consume new --from end", "").await?, "");
    assert_eq!(
        ask(&cluster, "consume new --from 29999").await?["value"],
        "line number 29999"
    );

    pipe(&cluster, "produce saved", "a\r\nb\r\n").await?;
    assert_eq!(pipe(&cluster, "consume saved", "").await?, "a\nb\n");

    let mut reader = ottla(&cluster, "consume new --follow")?
        .stdout(Stdio::piped())
        .spawn()?;
    drop(reader.stdout.take());
    assert!(
        tokio::time::timeout(PATIENCE, reader.wait())
            .await??
            .success()
    );
    Ok(())
}

#[tokio::test]
async fn a_key_goes_to_the_partition_that_kafkas_java_partitioner_picks() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let lines: String = (1..40)
        .map(|len| "é".repeat(len / 2) + &"k".repeat(len % 2) + ":v\n")
        .collect();
    for topic in ["ours", "theirs"] {
        cluster.create_topic(topic, 7, &[]).await?;
    }
    pipe(&cluster, "produce ours --key-separator :", &lines).await?;
    let mut kcat = command("kcat");
    kcat.args([
        "-P",
        "-K:",
        "-t",
        "theirs",
        "-X",
        "partitioner=murmur2",
        "-b",
        &cluster.bootstrap(),
    ]);
    run_with(&mut kcat, lines.as_bytes(), PATIENCE).await?;
    let client = &mut cluster.client();
    assert_eq!(
        stored::records(client, "ours").await?,
        stored::records(client, "theirs").await?
    );
    Ok(())
}

#[tokio::test]
async fn a_groups_offsets_are_reset_and_its_lag_is_shown() -> Result<()> {
    let cluster = Cluster::ottla(1)
        .set("offsets.topic.num.partitions", 2)
        .start()
        .await?;
    pipe(&cluster, "produce orders", "a\nb\nc\n").await?;
    let planned = ask(
        &cluster,
        "group reset billing --topic orders --to end --dry-run",
    )
    .await?;
    assert_eq!(
        planned["offsets"],
        json!([{"partition": 0, "from": null, "to": 3}])
    );
    refused(
        &mut ottla(&cluster, "group describe billing")?,
        1,
        "no group",
    )
    .await?;

    ask(&cluster, "group reset billing --topic orders --to 1 --yes").await?;
    assert_eq!(ask(&cluster, "group describe billing").await?["lag"], 2);
    assert_eq!(
        column(&ask(&cluster, "group list").await?, "groups", "group"),
        json!(["billing"])
    );
    ask(&cluster, "group delete billing --yes").await?;
    assert_eq!(ask(&cluster, "group list").await?, json!({"groups": []}));
    Ok(())
}

#[tokio::test]
async fn status_says_what_is_wrong_and_exits_with_3() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    cluster.create_topic("orders", 1, &[]).await?;
    let mut over_peer_port = ottla(&cluster, "status")?;
    over_peer_port
        .env_remove("OTTLA_BOOTSTRAP")
        .env("OTTLA_PEER", cluster.node(2).peer_address());
    eventually("health", async || {
        run_with(&mut over_peer_port, b"", PATIENCE).await
    })
    .await?;
    cluster.node_mut(3).kill()?;
    let mut status = ottla(&cluster, "status")?;
    eventually("the cause", async || {
        refused(&mut status, 3, "node 3 is down").await
    })
    .await?;
    cluster.node_mut(2).kill()?;
    eventually("the lost quorum", async || {
        refused(&mut status, 3, "no controller answers").await
    })
    .await?;
    cluster.node_mut(1).kill()?;
    refused(&mut status, 1, "no broker answered").await
}

#[tokio::test]
async fn a_format_is_finalized_only_with_consent_and_only_if_every_node_reads_it() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let expected = json!({"format": 1, "available": 1, "nodes": [{"node": 1, "readsUpTo": 1}]});
    assert_eq!(ask(&cluster, "format").await?, expected);
    let refusals = [
        ("2", 2, "add --yes"),
        ("2 --yes", 1, "the release on node 1 reads up to 1"),
        ("0 --yes", 1, "no level can be lowered"),
    ];
    for (words, code, cause) in refusals {
        let mut finalize = ottla(&cluster, &format!("format finalize {words}"))?;
        refused(&mut finalize, code, cause).await?;
    }
    assert_eq!(ask(&cluster, "format finalize 1 --yes").await?, expected);
    Ok(())
}

#[tokio::test]
async fn replicas_move_on_request_and_not_in_a_dry_run() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    ask(
        &cluster,
        "topic create orders --partitions 3 --replication-factor 1",
    )
    .await?;
    pipe(&cluster, "produce orders --partition 0", "kept\n").await?;
    let replicas = async || {
        let topic = ask(&cluster, "topic describe orders").await?;
        serde_json::from_value::<Vec<Vec<i32>>>(column(&topic, "partitions", "replicas"))
            .context("replicas")
    };
    for index in 0..3 {
        ask(
            &cluster,
            &format!("reassign orders --partition {index} --replicas 2"),
        )
        .await?;
    }
    ask(
        &cluster,
        "reassign orders --partition 0 --replicas 1 --dry-run",
    )
    .await?;
    let plan = ask(&cluster, "rebalance --dry-run").await?;
    assert_eq!(column(&plan, "moves", "from"), json!([[2], [2]]));
    assert_eq!(replicas().await?, [[2], [2], [2]]);
    refused(
        &mut ottla(&cluster, "reassign orders -p 0 --replicas 9")?,
        1,
        "no broker 9",
    )
    .await?;

    ask(&cluster, "rebalance").await?;
    let mut spread = replicas().await?;
    spread.sort();
    assert_eq!(spread, [[1], [2], [3]]);
    ask(&cluster, "reassign orders --replication-factor 3").await?;
    assert!(replicas().await?.iter().all(|replicas| replicas.len() == 3));
    assert_eq!(
        ask(&cluster, "reassign --list").await?,
        json!({"moves": []})
    );
    assert_eq!(pipe(&cluster, "consume orders", "").await?, "kept\n");
    Ok(())
}

#[tokio::test]
async fn a_move_to_a_broker_that_is_down_is_listed_and_cancelled() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    ask(&cluster, "topic create orders --replication-factor 1").await?;
    pipe(&cluster, "produce orders", "kept\n").await?;
    let replicas = |topic| column(&topic, "partitions", "replicas");
    let before = replicas(ask(&cluster, "topic describe orders").await?);
    let controller = cluster.client().status().await?.controller.0;
    let mut ids = cluster.ids();
    let down = ids.find(|id| *id != controller && before[0][0] != *id);
    let down = down.context("a third node")?;
    cluster.node_mut(down).stop().await?;

    let stuck = format!("reassign orders -p 0 --replicas {down} --no-wait");
    ask(&cluster, &stuck).await?;
    for line in ["reassign --list", "reassign --cancel"] {
        let moves = ask(&cluster, line).await?;
        assert_eq!(column(&moves, "moves", "adding"), json!([[down]]));
    }
    assert_eq!(
        ask(&cluster, "reassign --list").await?,
        json!({"moves": []})
    );
    assert_eq!(
        replicas(ask(&cluster, "topic describe orders").await?),
        before
    );
    assert_eq!(pipe(&cluster, "consume orders", "").await?, "kept\n");
    Ok(())
}

#[tokio::test]
async fn a_group_with_a_member_shows_it_and_is_neither_reset_nor_deleted() -> Result<()> {
    let cluster = Cluster::ottla(1)
        .set("offsets.topic.num.partitions", 2)
        .start()
        .await?;
    cluster.create_topic("orders", 1, &[]).await?;
    let mut kcat = command("kcat");
    kcat.args(["-b", &cluster.bootstrap(), "-X", "client.id=till"])
        .args(["-G", "billing", "orders"]);
    let _member = Process::spawn(&mut kcat, &cluster.dir().join("kcat.log"))?;
    eventually("the member", async || {
        let group = ask(&cluster, "group describe billing").await?;
        ensure!(
            column(&group, "members", "client") == json!(["till"]),
            "{group}"
        );
        Ok(())
    })
    .await?;
    for line in [
        "group reset billing --topic orders --to end --yes",
        "group delete billing --yes",
    ] {
        refused(&mut ottla(&cluster, line)?, 1, "has members").await?;
    }
    Ok(())
}

#[tokio::test]
async fn topics_are_exported_from_kafka() -> Result<()> {
    let kafka = Cluster::kafka(1).start().await?;
    kafka
        .create_topic("orders", 2, &[("retention.ms", "1000")])
        .await?;
    let spec = &ask(&kafka, "topic export --cluster demo").await?["items"][0]["spec"];
    let expected = json!({
        "clusterRef": {"name": "demo"}, "topicName": "orders", "partitions": 2,
        "replicationFactor": 1, "config": {"retention.ms": "1000"},
    });
    assert_eq!(*spec, expected);
    Ok(())
}
