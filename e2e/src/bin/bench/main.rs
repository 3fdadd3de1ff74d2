//! Runs the same clients against three Ottla brokers and three of Apache Kafka, and compares them.

mod chart;
mod chores;
mod clients;
mod disk;
mod floor;
mod meter;
mod report;
mod results;
mod rows;
mod slow_disk;
mod stage;
mod starts;
mod steady;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use ottla_e2e::Product;
use ottla_e2e::programs::{Profile, build_ottla, setup, sources};
use tokio::time::timeout;

use crate::results::{Figures, Results};
use crate::rows::{ROWS, Row, Trial, Venue};
use crate::stage::Stage;

/// What a row may take beyond its windows before it is given up.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Debug, Parser)]
#[command(
    name = "cargo bench-kafka",
    about = "Compares Ottla with Apache Kafka on this machine",
    after_help = "All of it takes about 20 minutes, and needs root, perf and xfsprogs."
)]
struct Args {
    /// What to run [default: all]
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    loads: Vec<String>,
    /// Whose brokers to run it on.
    #[arg(long, value_delimiter = ',', default_value = "ottla,kafka")]
    sides: Vec<Product>,
    /// How many times to measure each figure. The median is reported.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long to measure each time: twice this on the four main loads. Logs are sized by it.
    #[arg(long, default_value = "2.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Seconds that Kafka first runs loads unmeasured, for its JVM to warm up.
    #[arg(long, default_value = "100", value_parser = parse_seconds)]
    warm_up: Duration,
    /// A broker setting for both sides.
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// The folder for results.json, results.md and results.svg [default: target/bench]
    #[arg(long)]
    output: Option<PathBuf>,
    /// Keep the results that are in that folder, but for those that are measured again.
    #[arg(long)]
    keep: bool,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    // Returning, and not dying of the signal, removes gigabytes of logs and the mounts.
    tokio::select! {
        outcome = compare(&args) => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn compare(args: &Args) -> Result<()> {
    ensure!(!args.seconds.is_zero(), "--seconds must be above zero");
    let output = args.output.clone();
    let output = output.unwrap_or_else(|| sources().with_file_name("target").join("bench"));
    fs::create_dir_all(&output)?;
    let saved = output.join("results.json");
    let mut results = match args.keep && saved.exists() {
        true => serde_json::from_slice(&fs::read(&saved)?)?,
        false => Results::default(),
    };
    let ottla = build_ottla(Profile::Release)?;
    setup("bench").await?;

    let started = Instant::now();
    let mut failed = Vec::new();
    for &side in &args.sides {
        let mut bench = Bench {
            args,
            ottla: ottla.clone(),
            side,
            stage: None,
        };
        for row in ROWS.iter().filter(|row| is_chosen(args, side, row)) {
            let mut figures = Figures::default();
            let outcome = bench.run(row, &mut figures).await;
            let at = started.elapsed().as_secs();
            eprintln!("[{at:>4} s] {side:?}, {}\n{figures}", row.name);
            if let Err(error) = outcome {
                eprintln!("  FAILED: {error:#}");
                failed.push(format!("{} on {side:?}", row.name));
                figures = Figures::default();
            }
            results.put(row, side, figures);
            fs::write(&saved, serde_json::to_vec_pretty(&results)?)?;
            fs::write(output.join("results.md"), report::render(&results))?;
            fs::write(output.join("results.svg"), chart::render(&results))?;
        }
    }
    print!("{}", report::render(&results));
    eprintln!("\nThe results are in {}", output.display());
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn is_chosen(args: &Args, side: Product, row: &Row) -> bool {
    let chosen = args.loads.is_empty() || args.loads.iter().any(|name| name == row.name);
    chosen && (side == Product::Ottla || !matches!(row.venue, Venue::Lone { .. }))
}

/// One side's run.
struct Bench<'a> {
    args: &'a Args,
    ottla: PathBuf,
    side: Product,
    /// The last row's cluster, for as long as it is fit for the next.
    stage: Option<Stage>,
}

impl Bench<'_> {
    async fn run(&mut self, row: &Row, figures: &mut Figures) -> Result<()> {
        let venue = row.venue.for_side(self.side);
        let mut stage = match self.stage.take().filter(|stage| stage.venue == venue) {
            Some(stage) => stage,
            None => Stage::open(self.side, venue, &self.ottla, self.args).await?,
        };
        let limit = GRACE + self.args.seconds * self.args.runs * 12;
        let outcome = timeout(limit, measure(&mut stage, row, self.args, figures)).await;
        // A broker that has died explains a failure better than its clients do.
        stage.cluster.check_running()?;
        match stage.clear().await {
            Ok(()) => self.stage = Some(stage),
            Err(error) => eprintln!("The next row gets a new cluster: {error:#}"),
        }
        outcome.with_context(|| format!("it did not end within {limit:?}"))?
    }
}

async fn measure(stage: &mut Stage, row: &Row, args: &Args, figures: &mut Figures) -> Result<()> {
    let (runs, window) = (args.runs, args.seconds);
    match row.trial {
        Trial::Steady(load) => steady::run(stage, row, load, args, figures).await,
        Trial::Rebalance => steady::rebalance(stage, window * runs, figures).await,
        Trial::ColdRead => chores::read_cold(stage, args, figures).await,
        Trial::Refill => chores::refill(stage, args, figures).await,
        Trial::Compaction => chores::compact(stage, args, figures).await,
        Trial::Start => starts::from_blank(stage, runs, figures).await,
        Trial::Restart => starts::after_crash(stage, args, figures).await,
    }
}
