//! Runs the same clients against three Ottla brokers and three of Apache Kafka, and compares them.

mod report;
mod scenario;
mod usage;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::Parser;
use ottla_e2e::programs::{Profile, build_ottla};
use ottla_e2e::{Cluster, Product};

use crate::scenario::{Figures, Scenario, Timing};

#[derive(Debug, Parser)]
#[command(
    name = "cargo bench-kafka",
    about = "Compares Ottla with Apache Kafka on this machine"
)]
struct Args {
    /// What to run.
    #[arg(long, value_delimiter = ',', default_values_t = Scenario::DEFAULT, value_enum)]
    loads: Vec<Scenario>,
    /// Whose brokers to run it on.
    #[arg(long, value_delimiter = ',', default_value = "ottla,kafka")]
    sides: Vec<Product>,
    /// How long to measure each load.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Seconds that each load runs before it is measured, for the clients' JVM to warm up.
    #[arg(long, default_value_t = 5)]
    lead_in: u64,
    /// Seconds that Kafka first runs the loads unmeasured, in all, for its JVM to warm up.
    #[arg(long, default_value_t = 180)]
    warm_up: u64,
    /// Use TLS between the brokers, and TLS and SCRAM for the Java clients.
    #[arg(long)]
    secure: bool,
    /// A broker setting for both sides.
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut results = BTreeMap::new();
    for &side in &args.sides {
        let mut cluster = start(side, &args).await?;
        if side == Product::Kafka {
            warm_up(&mut cluster, &args).await?;
        }
        for &load in &args.loads {
            let timing = Timing {
                lead_in: args.lead_in,
                seconds: args.seconds,
            };
            let figures = measure(&mut cluster, load, timing).await?;
            eprintln!("{side:?}, {load}: {figures:.2?}");
            results.insert((load, side), figures);
        }
    }
    print!("\n{}", report::render(&results));
    Ok(())
}

async fn start(side: Product, args: &Args) -> Result<Cluster> {
    let mut plan = Cluster::of(side, 3).benchmark().quiet().secure(args.secure);
    plan = match side {
        Product::Ottla => plan.program(build_ottla(Profile::Release)?),
        // Or one load's files would be deleted, at Kafka's cost, while the next is measured.
        Product::Kafka => plan.set("log.segment.delete.delay.ms", 1000),
    };
    for setting in &args.set {
        let (name, value) = setting.split_once('=').context("--set takes NAME=VALUE")?;
        plan = plan.set(name, value);
    }
    let cluster = plan.start().await?;
    if args.secure {
        cluster.add_user().await?;
    }
    let pids = cluster
        .ids()
        .map(|id| Ok(cluster.node(id).pid()?.to_string()));
    let pids = pids.collect::<Result<Vec<_>>>()?.join(",");
    eprintln!(
        "{side:?} runs as processes {pids} in {}",
        cluster.dir().display()
    );
    Ok(cluster)
}

async fn warm_up(cluster: &mut Cluster, args: &Args) -> Result<()> {
    let loads: Vec<_> = args
        .loads
        .iter()
        .filter(|&&load| load != Scenario::Failover)
        .collect();
    let seconds = args.warm_up.checked_div(loads.len() as u64).unwrap_or(0);
    if seconds > args.lead_in {
        eprintln!("Warming Kafka up for {} s", args.warm_up);
        for &load in loads {
            let timing = Timing {
                lead_in: args.lead_in,
                seconds: seconds - args.lead_in,
            };
            measure(cluster, load, timing).await?;
        }
    }
    Ok(())
}

/// A broker that has died explains a failure better than its clients do.
async fn measure(cluster: &mut Cluster, load: Scenario, timing: Timing) -> Result<Figures> {
    let figures = load.run(cluster, timing).await;
    cluster.check_running()?;
    figures.with_context(|| format!("{load} failed"))
}
