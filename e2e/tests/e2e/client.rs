//! The client that the operator and the command line share.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use ottla_client::{Client, ConfigResource, Error, NewTopic, Options};
use ottla_e2e::stored::batch;
use ottla_e2e::{Cluster, eventually};
use ottla_wire::{ErrorCode, NodeId, Offset};
use rustix::process::Signal;

#[tokio::test]
async fn a_topic_is_created_grown_configured_and_deleted() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let mut client = cluster.client();
    let orders = NewTopic {
        name: "orders".to_owned(),
        ..NewTopic::default()
    };
    client.create_topic(&orders).await?;
    let again = client.create_topic(&orders).await.unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TopicAlreadyExists));

    client.grow_topic("orders", 3).await?;
    let change = BTreeMap::from([("retention.ms".to_owned(), Some("1000".to_owned()))]);
    client
        .alter_config(ConfigResource::Topic("orders"), &change)
        .await?;
    assert_eq!(client.topic("orders").await?.partitions.len(), 3);
    let config = client.config(ConfigResource::Topic("orders")).await?;
    let retention = config
        .into_iter()
        .find(|setting| setting.name == *"retention.ms");
    assert_eq!(
        retention.and_then(|setting| setting.value).as_deref(),
        Some("1000")
    );

    client.delete_topic("orders").await?;
    let gone = client.topic("orders").await.unwrap_err();
    assert_eq!(gone.code(), Some(ErrorCode::UnknownTopicOrPartition));
    Ok(())
}

#[tokio::test]
async fn a_client_connects_again_after_its_broker_restarts() -> Result<()> {
    let mut cluster = Cluster::under_test(1).start().await?;
    let mut client = cluster.client();
    let before = client.metadata(None).await?;

    cluster.node_mut(1).stop().await?;
    let refused = eventually("the closed connection to be noticed", async || match client
        .metadata(None)
        .await
    {
        Err(error @ Error::Unreachable(_)) => Ok(error),
        other => bail!("{other:?}"),
    });
    assert!(refused.await?.to_string().contains(&cluster.bootstrap()));

    cluster.restart(1).await?;
    assert_eq!(client.metadata(None).await?.cluster_id, before.cluster_id);
    Ok(())
}

#[tokio::test]
async fn a_new_topic_takes_records_through_any_broker_without_a_retry() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    for round in 0..30 {
        let name = format!("fresh-{round}");
        let topic = NewTopic {
            name: name.clone(),
            partitions: Some(3),
            ..NewTopic::default()
        };
        let mut writer = cluster.node((round + 1) % 3 + 1).client();
        writer.any().await?;
        cluster
            .node(round % 3 + 1)
            .client()
            .create_topic(&topic)
            .await?;
        for index in 0..3 {
            assert_eq!(
                writer
                    .produce(&name, index, batch(b"first").freeze())
                    .await?,
                Offset(0)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_peer_port_serves_admin_calls_and_names_peer_ports() -> Result<()> {
    let cluster = Cluster::ottla(3).start().await?;
    let options = Options {
        peer_port: true,
        ..Options::default()
    };
    let mut client = Client::new([cluster.node(1).peer_address()], options);
    assert_eq!(client.status().await?.nodes.len(), 3);
    assert_eq!(
        client.broker(NodeId(3)).await?.address(),
        cluster.node(3).peer_address()
    );
    Ok(())
}

#[tokio::test]
async fn a_call_to_a_frozen_broker_ends_at_its_deadline() -> Result<()> {
    let mut cluster = Cluster::ottla(1).start().await?;
    let options = Options {
        timeout: Duration::from_secs(1),
        ..Options::default()
    };
    let mut client = Client::new(vec![cluster.bootstrap()], options);
    eventually("a connection", async || Ok(client.status().await?)).await?;
    cluster.node_mut(1).signal(Signal::STOP)?;
    // The signal takes a moment, in which the broker may still answer.
    let error = loop {
        if let Err(error) = client.status().await {
            break error;
        }
    };
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");
    Ok(())
}
