//! Long runs of real brokers under faults, and benchmarks of how they fail over and grow.

mod copies;
mod failover;
mod growth;
mod pipeline;
mod rig;
mod saturation;
mod schedule;
mod soak;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use ottla_e2e::network::Hub;
use ottla_e2e::programs::{Profile, build_ottla, setup};
use ottla_e2e::{Cluster, Plan};

#[derive(Debug, Parser)]
#[command(
    name = "cargo faults",
    about = "Tries real brokers under faults and at size, in network namespaces. It needs root"
)]
struct Args {
    #[command(subcommand)]
    run: Run,
}

#[derive(Debug, Subcommand)]
enum Run {
    /// Strikes five brokers with a seeded series of faults, and checks what their clients saw
    Soak(soak::Args),
    /// Times a producer while brokers are killed, frozen, cut off or lose their disk
    Failover(failover::Args),
    /// Checks that saturated cores cause no election and no change of an ISR
    Saturation(saturation::Args),
    /// Measures brokers with many partitions, and with much log
    Growth(growth::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Without a backtrace, which would push the cause out of the lines that a test shows.
    let outcome = run(Args::parse()).await;
    let outcome = outcome.inspect_err(|error| eprintln!("Error: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(args: Args) -> Result<()> {
    // These may download, which they can't do inside the namespace.
    let program = build_ottla(Profile::Release)?;
    for part in ["python", "java"] {
        setup(part).await?;
    }
    let hub = Hub::enter().await?;
    let ottla = |size| -> Plan { Cluster::ottla(size).program(program.clone()).quiet() };
    let run = async {
        match args.run {
            Run::Soak(args) => soak::run(&hub, ottla(soak::NODES), &args).await,
            Run::Failover(args) => failover::run(&hub, ottla(3), &args).await,
            Run::Saturation(args) => saturation::run(ottla(3), &args).await,
            Run::Growth(args) => growth::run(ottla, &args).await,
        }
    };
    // Dropping the run thaws and unmounts its disks, which the signal alone would leave behind.
    tokio::select! {
        outcome = run => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}
