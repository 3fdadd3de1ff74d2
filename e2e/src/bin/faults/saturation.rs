//! Brokers that are short of CPU must not take each other for dead.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::{Process, command};
use ottla_e2e::{Cluster, Driver, Load, Plan, eventually};
use tokio::time::sleep;

const TOPIC: &str = "numbers";

/// What a broker logs for an election in the quorum, and for a change of a leader or an ISR.
const UPSETS: [&str; 2] = ["the metadata quorum", ", because "];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 10)]
    minutes: u64,
    /// Busy processes for each core, at the brokers' own priority.
    #[arg(long, default_value_t = 4)]
    spinners: usize,
}

pub async fn run(ottla: Plan, args: &Args) -> Result<()> {
    let mut cluster = ottla.start().await?;
    cluster.create_topic(TOPIC, 12, &[]).await?;
    let mut load = Load::start(&cluster, Driver::Librdkafka, TOPIC).await?;
    cluster.wait_whole().await?;
    let calm = upsets(&cluster)?;

    let count = args.spinners * std::thread::available_parallelism()?.get();
    let spinners = (0..count).map(|_| {
        let log = cluster.dir().join("spinners.log");
        Process::spawn(command("sh").args(["-c", "while :; do :; done"]), &log)
    });
    let spinners = spinners.collect::<Result<Vec<_>>>()?;
    let (idle_before, all_before) = machine_ticks()?;
    sleep(Duration::from_secs(60 * args.minutes)).await;
    let (idle, all) = machine_ticks()?;
    drop(spinners);

    load.advance().await?;
    let history = load.finish().await?;
    let mut found = upsets(&cluster)?;
    found.retain(|line| !calm.contains(line));
    ensure!(found.is_empty(), "it was upset:\n{}", found.join("\n"));
    check_that_upsets_show(&mut cluster, &calm).await?;
    println!(
        "No election and no change of an ISR in {} minutes with the cores {:.1}% busy. \
         Of {} records, the slowest took {:.2?}",
        args.minutes,
        100.0 * (1.0 - (idle - idle_before) / (all - all_before)),
        history.written(),
        history.longest_wait,
    );
    Ok(())
}

fn upsets(cluster: &Cluster) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for id in cluster.ids() {
        lines.extend(cluster.node(id).log()?.lines().map(str::to_owned));
    }
    lines.retain(|line| UPSETS.iter().any(|sign| line.contains(sign)));
    Ok(lines)
}

/// A silent log proves nothing unless a real failure shows in it.
async fn check_that_upsets_show(cluster: &mut Cluster, calm: &[String]) -> Result<()> {
    let controller = cluster.controller().await?;
    cluster.node_mut(controller).kill()?;
    eventually("the controller's death to be logged", async || {
        let mut found = upsets(cluster)?;
        found.retain(|line| !calm.contains(line));
        let shows = |sign| found.iter().any(|line| line.contains(sign));
        ensure!(UPSETS.into_iter().all(shows), "{found:?}");
        Ok(())
    })
    .await
}

/// The time that all cores have spent idle or waiting for a disk, and in all.
fn machine_ticks() -> Result<(f64, f64)> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks: Vec<f64> = fields.collect::<Result<_, _>>()?;
    let idle = ticks.get(3..5).context("no idle time in /proc/stat")?;
    Ok((idle.iter().sum(), ticks.iter().sum()))
}
