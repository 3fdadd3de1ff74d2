//! How long a producer waits, and how soon leaders are replaced, when a broker fails.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::future::try_join_all;
use ottla_client::Client;
use ottla_e2e::network::{End, Hub};
use ottla_e2e::{Cluster, Driver, Load, PATIENCE, Plan, Product, eventually};
use tokio::time::sleep;

use crate::rig::{Fault, Rig};

const TOPIC: &str = "numbers";

/// A broker that falls silent closes no connection, so a producer first has to give up on it.
/// With librdkafka's defaults that takes a minute, whatever the brokers do.
const IMPATIENT: [&str; 2] = ["socket.timeout.ms=1000", "request.timeout.ms=1000"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Whose brokers to run. Kafka's are only killed.
    #[arg(long, value_delimiter = ',', default_value = "ottla,kafka")]
    sides: Vec<Product>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "kill,freeze,cut-off,hung-disk"
    )]
    failures: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Failure {
    Kill,
    Freeze,
    /// From the other brokers and the clients
    CutOff,
    /// From the other brokers only
    CutOffFromPeers,
    HungDisk,
}

pub async fn run(hub: &Hub, ottla: Plan, args: &Args) -> Result<()> {
    println!("| Side | Failure | Node | New leaders, s | The producer's longest wait, s |");
    println!("|---|---|---|--:|--:|");
    for &side in &args.sides {
        let (plan, failures) = match side {
            Product::Ottla => (ottla.clone(), &args.failures[..]),
            Product::Kafka => (Cluster::kafka(3).benchmark().quiet(), &[Failure::Kill][..]),
        };
        let mut rig = Rig::start(hub, plan).await?;
        for &failure in failures {
            let measured = measure(&mut rig, side, failure).await;
            measured.inspect_err(|_| rig.cluster.keep_evidence())?;
        }
    }
    Ok(())
}

/// Kills each broker in turn. Other failures take longer, and strike the controller and one more.
async fn measure(rig: &mut Rig, side: Product, failure: Failure) -> Result<()> {
    let topic = format!("{TOPIC}-{failure:?}");
    rig.cluster.create_topic(&topic, 12, &[]).await?;
    let bootstrap = rig.cluster.bootstrap();
    let mut command = Driver::Librdkafka
        .command("load", &bootstrap, &topic)
        .await?;
    if failure != Failure::Kill {
        command.arg("1000").args(IMPATIENT);
    }
    let log = rig.cluster.dir().join(format!("{topic}.log"));
    let mut load = Load::spawn(&mut command, &log).await?;
    for turn in 1..=if failure == Failure::Kill { 3 } else { 2 } {
        let controller = match side {
            Product::Ottla => Some(rig.cluster.controller().await?),
            Product::Kafka => None,
        };
        let victim = match controller {
            Some(controller) if failure != Failure::Kill => (controller + turn) % 3 + 1,
            _ => turn,
        };
        let (leaders, wait) = fail(rig, &mut load, &topic, victim, failure).await?;
        let role = if controller == Some(victim) {
            ", the controller"
        } else {
            ""
        };
        let (leaders, wait) = (leaders.as_secs_f64(), wait.as_secs_f64());
        println!("| {side:?} | {failure:?} | {victim}{role} | {leaders:.2} | {wait:.2} |");
    }
    let history = load.finish().await?;
    history
        .check_stored(&mut rig.cluster.client(), &topic)
        .await
}

/// Gives the time until there are new leaders, and the longest wait of a record.
async fn fail(
    rig: &mut Rig,
    load: &mut Load,
    topic: &str,
    victim: i32,
    failure: Failure,
) -> Result<(Duration, Duration)> {
    wait_leading(&rig.cluster, topic, victim).await?;
    load.advance().await?;
    load.take_longest_wait();
    let (alone, mut others) = (vec![End::Node(victim)], rig.network.everyone());
    others.retain(|end| *end != End::Clients || failure == Failure::CutOff);
    let fault = match failure {
        Failure::Kill => Fault::Kill(victim),
        Failure::Freeze => Fault::Freeze(victim),
        Failure::CutOff | Failure::CutOffFromPeers => Fault::Split(alone, others),
        Failure::HungDisk => Fault::HangDisk(victim),
    };
    let struck = Instant::now();
    rig.strike(&fault).await?;
    wait_replaced(&rig.cluster, topic, victim).await?;
    let leaders = struck.elapsed();
    // The second time covers what was written while the first records waited.
    load.advance().await?;
    load.advance().await?;
    let wait = load.take_longest_wait();
    rig.heal().await?;
    rig.cluster.wait_ready().await?;
    rig.cluster.wait_in_sync().await?;
    Ok((leaders, wait))
}

async fn leaders(client: &mut Client, topic: &str) -> Result<Vec<i32>> {
    let partitions = client.topic(topic).await?.partitions;
    Ok(partitions.iter().map(|it| it.leader_id.0).collect())
}

/// A node that has just come back leads nothing, and its failure would cost less.
async fn wait_leading(cluster: &Cluster, topic: &str, node: i32) -> Result<()> {
    eventually("the node to lead partitions", async || {
        ensure!(leaders(&mut cluster.client(), topic).await?.contains(&node));
        Ok(())
    })
    .await
}

/// Waits until every other node names a leader other than `victim` for every partition.
pub async fn wait_replaced(cluster: &Cluster, topic: &str, victim: i32) -> Result<()> {
    let began = Instant::now();
    let others = cluster.ids().filter(|id| *id != victim).map(async |id| {
        let mut client = cluster.node(id).client();
        let is_lost = |leader: &i32| [victim, -1].contains(leader);
        while leaders(&mut client, topic).await?.iter().any(is_lost) {
            ensure!(began.elapsed() < PATIENCE, "node {victim} is not replaced");
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    });
    try_join_all(others).await.map(drop)
}
