//! Runs other projects' software against Ottla. These take minutes, so `./test` leaves them out.

mod connect;
mod librdkafka;
mod pipelines;

use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use ottla_e2e::programs::{self, Profile};
use ottla_e2e::{Cluster, Plan};

#[derive(Debug, Parser)]
#[command(
    name = "cargo suite",
    about = "Runs other projects' software against Ottla"
)]
struct Args {
    #[arg(value_enum, default_values = ["avro", "streams", "flink", "connect", "mirror"])]
    suites: Vec<Suite>,
    #[command(flatten)]
    librdkafka: librdkafka::Args,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Suite {
    /// Avro records in a schema registry's framing pass through unchanged
    Avro,
    /// Kafka Streams counts exactly once while brokers and the application are killed
    Streams,
    /// A Flink job with an exactly-once sink is killed, and resumes from a checkpoint
    Flink,
    /// One distributed Kafka Connect worker takes over from another
    Connect,
    /// MirrorMaker 2 moves topics and a group from Kafka, as docs/migration.md describes
    Mirror,
    /// librdkafka's own tests: each that passes on Kafka must pass on Ottla
    Librdkafka,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let plan = Cluster::under_test(3)
        .program(programs::build_ottla(Profile::Debug)?)
        .quiet();
    for &suite in &args.suites {
        let started = Instant::now();
        let outcome = run(suite, plan.clone(), &args).await;
        outcome.with_context(|| format!("{suite:?} failed; OTTLA_E2E_KEEP=1 keeps all logs"))?;
        println!("{suite:?} passed in {:.0?}", started.elapsed());
    }
    Ok(())
}

async fn run(suite: Suite, plan: Plan, args: &Args) -> Result<()> {
    match suite {
        Suite::Avro => pipelines::avro(plan.start().await?).await,
        Suite::Streams => pipelines::streams(plan.start().await?).await,
        Suite::Flink => pipelines::flink(plan.start().await?).await,
        Suite::Connect => connect::workers(plan.start().await?).await,
        Suite::Mirror => connect::mirror(plan.start().await?).await,
        Suite::Librdkafka => librdkafka::compare(plan, &args.librdkafka).await,
    }
}
