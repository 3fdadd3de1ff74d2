//! A cluster forms once, and a data directory serves only its own node.

use std::fs;

use anyhow::{Result, ensure};
use ottla_e2e::{Cluster, eventually};

use crate::command_line::pipe;

/// Waits until the node is alive and not ready, for that reason.
async fn waits(cluster: &Cluster, id: i32, reason: &str) -> Result<()> {
    eventually(reason, async || {
        let (status, body) = cluster.node(id).http("/readyz").await?;
        ensure!(status == 503 && body.contains(reason), "{status} {body}");
        Ok(())
    })
    .await?;
    ensure!(cluster.node(id).http("/livez").await?.0 == 200);
    Ok(())
}

/// Starts the node with these flags, and checks that it ends with the cause as its last line.
async fn fails(cluster: &mut Cluster, id: i32, flags: &[(&str, &str)], cause: &str) -> Result<()> {
    cluster.spawn_with(id, flags)?;
    let status = cluster.node_mut(id).take_process()?.wait().await?;
    let log = cluster.node(id).log()?;
    let last = log.lines().next_back().unwrap_or_default();
    ensure!(
        status.code() == Some(1) && last.contains(cause),
        "{status}: {last}"
    );
    Ok(())
}

async fn cluster_id(cluster: &Cluster) -> Result<String> {
    Ok(cluster.client().status().await?.cluster_id.to_string())
}

#[tokio::test]
async fn no_cluster_forms_until_the_last_seed_is_up() -> Result<()> {
    let mut cluster = Cluster::ottla(3).prepare()?;
    fs::create_dir(cluster.node(1).data_dir().join("lost+found"))?;
    for id in [1, 2] {
        cluster.spawn(id).await?;
    }
    waits(&cluster, 1, "every seed answers: seed 3").await?;
    assert!(
        cluster.connect(1).await.is_err(),
        "a blank node took a client"
    );
    cluster.node_mut(2).stop().await?;
    cluster.spawn(2).await?;
    cluster.restart(3).await?;
    assert_eq!(cluster.client().status().await?.voters.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_founder_that_is_wiped_right_after_founding_joins_what_it_founded() -> Result<()> {
    let mut cluster = Cluster::ottla(3).prepare()?;
    for id in cluster.ids() {
        cluster.spawn(id).await?;
    }
    let identity = cluster.node(2).data_dir().join("identity.json");
    let founded = eventually("node 2 to have a cluster", async || {
        let identity: serde_json::Value = serde_json::from_slice(&fs::read(&identity)?)?;
        Ok(serde_json::from_value::<String>(
            identity["cluster"]["id"].clone(),
        )?)
    });
    let founded = founded.await?;
    cluster.node_mut(1).kill()?;
    cluster.wipe(1)?;
    cluster.restart(1).await?;
    assert_eq!(cluster_id(&cluster).await?, founded);
    Ok(())
}

#[tokio::test]
async fn a_node_with_a_cluster_id_never_founds_and_follows_its_changing_config_file() -> Result<()>
{
    let mut cluster = Cluster::ottla(1).prepare()?;
    cluster.spawn_with(1, &[("--seeds", "")])?;
    cluster.wait_ready().await?;
    let (id, second) = (cluster_id(&cluster).await?, cluster.add_node()?);
    let file = cluster.dir().join("config.yaml");
    let write = |seed: i32, cluster: &Cluster| {
        let (draft, address) = (
            file.with_extension("new"),
            cluster.node(seed).peer_address(),
        );
        fs::write(
            &draft,
            format!("clusterId: '{id}'\nseeds: {{{seed}: '{address}'}}"),
        )?;
        fs::rename(draft, &file)
    };
    write(second, &cluster)?;
    cluster.spawn_with(
        second,
        &[("--seeds", ""), ("--config", &file.to_string_lossy())],
    )?;
    waits(&cluster, second, "waiting to join cluster").await?;
    write(1, &cluster)?;
    cluster.wait_ready().await
}

#[tokio::test]
async fn a_directory_that_is_in_use_foreign_or_damaged_is_refused_and_left_unharmed() -> Result<()>
{
    let mut cluster = Cluster::ottla(1).start().await?;
    pipe(&cluster, "produce kept", "one\n").await?;
    let dir = cluster.node(1).data_dir().to_owned();
    let (taken, other) = (dir.to_string_lossy(), cluster.add_node()?);
    fails(
        &mut cluster,
        other,
        &[("--data-dir", &taken)],
        "in use by another process",
    )
    .await?;
    let port = cluster.node(1).address();
    fails(
        &mut cluster,
        other,
        &[("--listen", &port)],
        "could not listen",
    )
    .await?;
    let elsewhere = cluster.dir().to_string_lossy().into_owned();
    fails(
        &mut cluster,
        other,
        &[("--data-dir", &elsewhere)],
        "is not Ottla's",
    )
    .await?;

    cluster.node_mut(1).stop().await?;
    fails(
        &mut cluster,
        other,
        &[("--data-dir", &taken)],
        "belongs to node 1",
    )
    .await?;
    let foreign = [("--cluster-id", "AAAAAAAAAAAAAAAAAAAAAQ")];
    fails(&mut cluster, 1, &foreign, "belongs to cluster").await?;
    for part in ["quorum", "records"] {
        fs::rename(dir.join(part), dir.join("aside"))?;
        fails(&mut cluster, 1, &[], "has lost or damaged").await?;
        fs::rename(dir.join("aside"), dir.join(part))?;
    }
    cluster.restart(1).await?;
    assert_eq!(pipe(&cluster, "consume kept", "").await?, "one\n");
    Ok(())
}

#[tokio::test]
async fn a_directory_from_another_cluster_is_refused_once_the_seeds_answer() -> Result<()> {
    let mut old = Cluster::ottla(1).start().await?;
    old.node_mut(1).stop().await?;
    let mut cluster = Cluster::ottla(3).start().await?;
    cluster.node_mut(1).stop().await?;
    let foreign = old.node(1).data_dir().to_string_lossy();
    fails(
        &mut cluster,
        1,
        &[("--data-dir", &foreign)],
        "most of its seeds are in cluster",
    )
    .await?;
    cluster.restart(1).await
}
