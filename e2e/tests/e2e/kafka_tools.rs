//! Apache Kafka's own command-line tools work unchanged.

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::run_with;
use ottla_e2e::programs::kafka_tool;
use ottla_e2e::stored::{self, batch};
use ottla_e2e::{Cluster, Driver, PATIENCE, eventually, process};

async fn start() -> Result<Cluster> {
    Cluster::under_test(3)
        .set("group.initial.rebalance.delay.ms", 0)
        .start()
        .await
}

/// Runs a line of a tool's class and arguments. It returns the output with its tables' padding
/// cut down to single spaces.
async fn tool_with(cluster: &Cluster, line: &str, input: &str) -> Result<String> {
    let mut words = line.split(' ');
    let mut command = kafka_tool(words.next().unwrap_or_default()).await?;
    command
        .args(["--bootstrap-server", &cluster.bootstrap()])
        .args(words);
    let output = run_with(&mut command, input.as_bytes(), PATIENCE).await?;
    let lines = output
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    Ok(lines.map(|line| line + "\n").collect())
}

async fn tool(cluster: &Cluster, line: &str) -> Result<String> {
    tool_with(cluster, line, "").await
}

async fn expect(cluster: &Cluster, line: &str, wanted: &[&str]) -> Result<()> {
    let output = tool(cluster, line).await?;
    for text in wanted {
        assert!(
            output.contains(text),
            "{line} did not print {text:?}:\n{output}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn topics_and_their_settings_are_managed() -> Result<()> {
    let cluster = start().await?;
    let create = "TopicCommand --create --topic t --partitions 2 --config retention.ms=9000000";
    expect(&cluster, create, &["Created topic t."]).await?;
    tool(&cluster, "TopicCommand --alter --topic t --partitions 3").await?;
    let described = [
        "PartitionCount: 3 ReplicationFactor: 3",
        "retention.ms=9000000",
    ];
    expect(&cluster, "TopicCommand --describe --topic t", &described).await?;

    let alter = "ConfigCommand --alter --topic t --add-config cleanup.policy=compact";
    expect(&cluster, alter, &["Completed updating config for topic t."]).await?;
    let source = "DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact";
    expect(&cluster, "ConfigCommand --describe --topic t", &[source]).await?;
    let alter = "ConfigCommand --alter --broker-defaults --add-config log.retention.ms=8000000";
    tool(&cluster, alter).await?;
    let source = "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=8000000";
    expect(
        &cluster,
        "ConfigCommand --describe --broker 1 --all",
        &[source],
    )
    .await?;

    tool(&cluster, "TopicCommand --delete --topic t").await?;
    assert_eq!(tool(&cluster, "TopicCommand --list").await?.trim(), "");
    Ok(())
}

#[tokio::test]
async fn the_console_writes_and_reads_and_a_group_is_reset() -> Result<()> {
    let cluster = start().await?;
    cluster.create_topic("t", 1, &[]).await?;
    tool_with(&cluster, "ConsoleProducer --topic t", "one\ntwo\nthree\n").await?;
    let read = "consumer.ConsoleConsumer --topic t --group g --from-beginning --max-messages";
    assert_eq!(
        tool(&cluster, &format!("{read} 3")).await?,
        "one\ntwo\nthree\n"
    );
    expect(&cluster, "GetOffsetShell --topic t", &["t:0:3"]).await?;

    let groups = "consumer.group.ConsumerGroupCommand";
    expect(&cluster, &format!("{groups} --list --state"), &["g Empty"]).await?;
    let reset = format!("{groups} --group g --topic t --reset-offsets --shift-by -1 --execute");
    expect(&cluster, &reset, &["g t 0 2"]).await?;
    expect(
        &cluster,
        &format!("{groups} --describe --group g"),
        &["g t 0 2 3 1"],
    )
    .await?;
    assert_eq!(tool(&cluster, &format!("{read} 1")).await?, "three\n");
    expect(
        &cluster,
        &format!("{groups} --delete --group g"),
        &["was successful"],
    )
    .await
}

#[tokio::test]
async fn the_quorum_the_disks_and_transactions_are_described() -> Result<()> {
    let cluster = start().await?;
    cluster.create_topic("t", 1, &[]).await?;
    let quorum = [
        "LeaderId:",
        "CurrentVoters:",
        r#""id": 1"#,
        r#""id": 2"#,
        r#""id": 3"#,
    ];
    expect(&cluster, "MetadataQuorumCommand describe --status", &quorum).await?;
    expect(
        &cluster,
        "FeatureCommand describe",
        &["Feature: transaction.version"],
    )
    .await?;

    let record = batch(b"value");
    let size = format!(r#""partition":"t-0","size":{}"#, record.len());
    cluster.client().produce("t", 0, record.freeze()).await?;
    expect(
        &cluster,
        "LogDirsCommand --describe --topic-list t",
        &[&size],
    )
    .await?;

    cluster.create_topic("source", 1, &[]).await?;
    cluster
        .client()
        .produce("source", 0, batch(b"value").freeze())
        .await?;
    let mut copy = Driver::Librdkafka
        .command("transact", &cluster.bootstrap(), "source")
        .await?;
    process::run(copy.args(["1", "copier", "t"])).await?;
    expect(
        &cluster,
        "TransactionsCommand list",
        &["copier", "CompleteCommit"],
    )
    .await?;
    let describe = "TransactionsCommand describe --transactional-id copier";
    expect(&cluster, describe, &["copier", "CompleteCommit 60000"]).await?;
    let producers = "TransactionsCommand describe-producers --topic t --partition 0";
    assert_eq!(tool(&cluster, producers).await?.lines().count(), 2);
    let hanging = "TransactionsCommand find-hanging --broker-id 1";
    assert_eq!(tool(&cluster, hanging).await?.lines().count(), 1);
    Ok(())
}

#[tokio::test]
async fn both_performance_tests_run() -> Result<()> {
    let cluster = start().await?;
    cluster.create_topic("t", 3, &[]).await?;
    let produce =
        "ProducerPerformance --topic t --num-records 5000 --record-size 100 --throughput -1";
    expect(&cluster, produce, &["5000 records sent"]).await?;
    assert_eq!(
        stored::records(&mut cluster.client(), "t").await?.len(),
        5000
    );
    let consume = "ConsumerPerformance --topic t --num-records 5000 --timeout 60000";
    expect(&cluster, consume, &[", 5000, "]).await
}

#[tokio::test]
async fn a_partition_is_moved_and_its_preferred_leader_elected() -> Result<()> {
    let plan = Cluster::under_test(3).set("auto.leader.rebalance.enable", false);
    let cluster = plan.start().await?;
    tool(
        &cluster,
        "TopicCommand --create --topic moved --replica-assignment 1:2",
    )
    .await?;
    let file = cluster.dir().join("move.json");
    let target = r#"{"topic": "moved", "partition": 0, "replicas": [3, 1]}"#;
    std::fs::write(
        &file,
        format!(r#"{{"version": 1, "partitions": [{target}]}}"#),
    )?;
    let reassign = "reassign.ReassignPartitionsCommand --reassignment-json-file";
    let reassign = format!("{reassign} {}", file.display());

    let execute = format!("{reassign} --execute --throttle 10000000");
    expect(&cluster, &execute, &["Successfully started"]).await?;
    let verify = format!("{reassign} --verify");
    eventually("the move is complete", async || {
        let output = tool(&cluster, &verify).await?;
        ensure!(output.contains("moved-0 is completed"), "{output}");
        Ok(())
    })
    .await?;
    let elect = "LeaderElectionCommand --election-type preferred --topic moved --partition 0";
    expect(&cluster, elect, &["Successfully completed"]).await?;
    let describe = "TopicCommand --describe --topic moved";
    expect(&cluster, describe, &["Leader: 3 Replicas: 3,1"]).await
}

async fn voters_become(cluster: &Cluster, wanted: &[i32]) -> Result<()> {
    eventually("the voters", async || {
        let status = cluster.client().status().await?;
        let voters = status.nodes.iter().filter(|it| it.voter).map(|it| it.id.0);
        ensure!(
            status.quorum_settled && voters.eq(wanted.iter().copied()),
            "{status:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_quorums_leader_is_removed_and_added_again() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    let status = cluster.client().status().await?;
    let leader = status.nodes.iter().find(|it| it.id == status.controller);
    let (id, disk) = leader.map(|it| (it.id.0, it.disk)).context("no leader")?;
    let remove = "MetadataQuorumCommand remove-controller";
    let remove = format!("{remove} --controller-id {id} --controller-directory-id={disk}");
    expect(&cluster, &remove, &["Removed"]).await?;
    let others: Vec<_> = cluster.ids().filter(|it| *it != id).collect();
    voters_become(&cluster, &others).await?;

    // The tool takes what it asks for from the files of a Kafka controller.
    let (folder, config) = (cluster.dir(), cluster.dir().join("controller.properties"));
    let cluster_id = status.cluster_id;
    let identity = format!("version=1\ncluster.id={cluster_id}\nnode.id={id}\ndirectory.id={disk}");
    std::fs::write(folder.join("meta.properties"), identity)?;
    let settings = [
        format!("node.id={id}\nprocess.roles=controller"),
        format!("metadata.log.dir={}", folder.display()),
        format!("listeners=PEER://{}", cluster.node(id).peer_address()),
        "controller.listener.names=PEER".to_owned(),
    ];
    std::fs::write(&config, settings.join("\n"))?;
    let config = config.display();
    let add = format!("MetadataQuorumCommand --command-config {config} add-controller");
    expect(&cluster, &add, &["Added controller"]).await?;
    voters_become(&cluster, &[1, 2, 3]).await
}

#[tokio::test]
async fn an_unclean_election_brings_back_a_partition_whose_only_full_copy_is_away() -> Result<()> {
    let mut cluster = Cluster::ottla(3).start().await?;
    let stale = cluster.add_node()?;
    cluster.restart(stale).await?;
    tool(
        &cluster,
        "TopicCommand --create --topic t --replica-assignment 3:4",
    )
    .await?;
    cluster.node_mut(stale).stop().await?;
    cluster.node_mut(3).stop().await?;
    cluster.spawn(stale).await?;
    eventually("the partition to be offline with node 4 up", async || {
        let status = cluster.client().status().await?;
        ensure!(
            status.nodes[3].active && status.partitions.offline == 1,
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    let elect = "LeaderElectionCommand --election-type unclean --topic t --partition 0";
    expect(&cluster, elect, &["Successfully completed"]).await?;
    let status = cluster.client().status().await?;
    assert_eq!((status.partitions.offline, status.nodes[3].leaders), (0, 1));
    Ok(())
}
