//! The archive as a stored format, and in a real store.

use anyhow::{Context, Result, ensure};
use ottla_client::{ConfigResource, Isolation, Position};
use ottla_e2e::process::run;
use ottla_e2e::{Cluster, ObjectStore, Sidecar, Site, eventually, programs, stored};
use ottla_wire::Offset;

use super::backup::setting;
use super::{fails, words};
use crate::command_line::{ask, pipe};

/// Every later release must restore it. It has two points; the second was cut after `orders` was
/// trimmed, and with one committed, one aborted and one open transaction in `payments`.
const FORMAT_1: &str = "tests/e2e/storage/format-1";
/// A listing gives, and a request deletes, at most 1,000 objects.
const OVER_A_PAGE: usize = 1_010;

#[tokio::test]
async fn an_archive_of_format_one_is_restored() -> Result<()> {
    let cluster = Cluster::ottla(1).start().await?;
    let archive = programs::sources().join(FORMAT_1);
    ask(&cluster, &format!("backup verify {}", archive.display())).await?;
    ask(&cluster, &format!("backup restore {}", archive.display())).await?;

    let orders = pipe(&cluster, "consume orders -p 0 -k :", "").await?;
    assert_eq!(orders, "b:two\nc:three\nd:four\n");
    let mut client = cluster.client();
    let start = client.offset("orders", 0, Position::Start, Isolation::Committed);
    assert_eq!(start.await?, Offset(1));
    pipe(&cluster, "produce payments", "later\n").await?;
    let payments = pipe(&cluster, "consume payments", "").await?;
    assert_eq!(payments, "committed\nlater\n");
    assert_eq!(stored::records(&mut client, "payments").await?.len(), 4);

    let offsets = stored::committed(&mut client, "shop", "orders").await?;
    assert_eq!(offsets[&0], Offset(2));
    for (resource, name, value) in [
        (ConfigResource::Topic("orders"), "retention.ms", "-1"),
        (
            ConfigResource::Group("shop"),
            "consumer.session.timeout.ms",
            "50000",
        ),
    ] {
        assert_eq!(setting(&mut client, resource, name).await?, value);
    }
    assert_eq!(client.acls(None).await?[0].principal, "User:shop");
    assert!(client.users().await?.contains_key("shop"));
    Ok(())
}

#[tokio::test]
async fn a_bucket_is_used_over_https_listed_past_a_page_expired_and_refilled() -> Result<()> {
    let store = ObjectStore::start(Site::Loopback).await?;
    let cluster = Cluster::ottla(1).start().await?;
    cluster.create_topic("orders", 1, &[]).await?;
    pipe(&cluster, "produce orders", "one\n").await?;
    let untrusted = store.flags_for(&store.secure_endpoint()).join(" ");
    let url = ObjectStore::URL;
    fails(
        &cluster,
        &format!("backup create {url} {untrusted}"),
        "UnknownIssuer",
    )
    .await?;
    let flags = format!("{untrusted} --store-ca-file={}", store.ca_file().display());
    let backup = async |verb: &str| ask(&cluster, &format!("backup {verb} {url} {flags}")).await;
    let points = async || {
        let listed = backup("list").await?;
        anyhow::Ok(listed["points"].as_array().context("no points")?.len())
    };

    let made = backup("create").await?;
    let ancient = format!("/demo/points/000000000[0001-{OVER_A_PAGE}]-00000000.json");
    let put = ["-X", "PUT", "--data", "{}", &store.address(&ancient)];
    run(store.curl().args(put)).await?;
    assert_eq!(points().await?, OVER_A_PAGE + 1);
    assert_eq!(backup("verify").await?["point"], made["point"]);

    let schedule = format!("--backup-url {url} --backup-interval 1s {flags}");
    let mut sidecar = Sidecar::start(&cluster, 1, &words(&schedule))?;
    eventually("the ancient points to expire", async || {
        ensure!(points().await? < 200);
        Ok(())
    })
    .await?;

    // The sidecar must not go on as if the objects that it has uploaded were still there.
    sidecar.await_points(2).await?;
    run(store.curl().args(["-X", "DELETE", &store.address("")])).await?;
    run(store.curl().args(["-X", "PUT", &store.address("")]))
        .await
        .ok();
    eventually("a whole point in the emptied bucket", async || {
        backup("verify").await
    })
    .await?;
    Ok(())
}
