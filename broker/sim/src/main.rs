//! Runs a range of seeds, or replays one with its logs.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

/// Simulates Ottla clusters under faults. A seed gives the same run every time.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// How many to run at a time. The default is one a core.
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Stop after this many have failed.
    #[arg(long, default_value = "10")]
    max_failures: NonZeroUsize,
    /// Print logs in simulated time, filtered as by RUST_LOG: `debug`, `info,ottla_node=trace`.
    #[arg(long, conflicts_with = "count")]
    log: Option<String>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(filter) = arguments.log {
        let timer: fn(&mut Writer<'_>) -> std::fmt::Result =
            |out| write!(out, "{:9.4}", ottla_sim::simulated_time().as_secs_f64());
        let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter));
        logs.with_timer(timer)
            .with_target(false)
            .with_ansi(false)
            .init();
    }
    let jobs = arguments.jobs.or(std::thread::available_parallelism().ok());
    let seeds = arguments.seed..arguments.seed.saturating_add(arguments.count);
    let summary = ottla_sim::sweep(
        seeds,
        jobs.map_or(1, Into::into),
        arguments.max_failures.get(),
    );
    for failure in &summary.failures {
        println!("{failure}");
    }
    println!(
        "{} seeds passed and {} failed",
        summary.passed.len(),
        summary.failures.len()
    );
    println!(
        "{} simulated seconds, {} events, {} faults, {} leader changes, {} records, \
         {} transactions",
        summary.total(|run| run.simulated.as_secs()),
        summary.total(|run| run.events),
        summary.total(|run| run.faults),
        summary.total(|run| run.leader_changes),
        summary.total(|run| run.records),
        summary.total(|run| run.transactions),
    );
    ExitCode::from(u8::from(!summary.failures.is_empty()))
}
