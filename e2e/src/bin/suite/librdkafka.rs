//! librdkafka's own tests, on Kafka and on Ottla.
//!
//! Those that need no broker are left out. The rest run in a network namespace of their own, since
//! a few dial fixed ports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use ottla_e2e::process::{Process, command};
use ottla_e2e::programs::setup;
use ottla_e2e::{Cluster, Plan, Product};

const ISOLATED: &str = "OTTLA_E2E_ISOLATED";
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// Files of tests for features that Ottla leaves out.
const LEFT_OUT: [&str; 2] = ["share_", "telemetry"];

/// The suite's scenarios, each with its tests' numbers (or all), and whether topics auto-create.
const SCENARIOS: [(&str, Option<&[&str]>, bool); 2] = [
    ("default", None, true),
    ("noautocreate", Some(&["0045", "0107", "0111"]), false),
];

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "librdkafka")]
pub struct Args {
    /// The numbers of the tests to run, such as 0030,0081. By default, all.
    #[arg(long, value_delimiter = ',')]
    tests: Vec<String>,
    /// The group protocol of their consumers.
    #[arg(long, default_value = "classic", value_parser = ["classic", "consumer"])]
    protocol: String,
    /// How many run at once. They mostly wait.
    #[arg(long, default_value_t = 6)]
    jobs: usize,
    /// Run again on Kafka. By default its earlier results are used.
    #[arg(long)]
    refresh: bool,
}

/// Whether each test passed, and its log.
type Verdicts = BTreeMap<String, (bool, PathBuf)>;

pub async fn compare(ottla: Plan, args: &Args) -> Result<()> {
    let suite = Suite {
        root: setup("librdkafka").await?,
        args,
    };
    if env::var_os(ISOLATED).is_none() {
        setup("kafka").await?;
        return isolate(&ottla).await;
    }
    let kafka = suite.run(Product::Kafka, Cluster::kafka(3).quiet()).await?;
    let ottla = suite.run(Product::Ottla, ottla).await?;

    let (passing, failing): (Vec<_>, Vec<_>) = kafka.iter().partition(|(_, (passed, _))| *passed);
    println!("Not counted, as they fail on Kafka:");
    failing
        .iter()
        .for_each(|(name, (_, log))| println!("  {name}: {}", log.display()));
    println!("Failing on Ottla alone:");
    let mut failures = 0;
    for (name, _) in &passing {
        match ottla.get(*name) {
            Some((true, _)) => continue,
            Some((false, log)) => println!("  {name}: {}", log.display()),
            None => println!("  {name}: it did not finish"),
        }
        failures += 1;
    }
    println!(
        "{} tests pass on Kafka, and {failures} of them fail on Ottla",
        passing.len()
    );
    ensure!(failures == 0 && !passing.is_empty());
    Ok(())
}

/// Runs this same command again, where there is no network but a loopback of its own.
async fn isolate(ottla: &Plan) -> Result<()> {
    let mut again = command("unshare");
    again.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    again.arg(env::current_exe()?).args(env::args_os().skip(1));
    again
        .env(ISOLATED, "1")
        .env("OTTLA_BIN", ottla.ottla_program()?);
    ensure!(again.status().await?.success());
    Ok(())
}

struct Suite<'a> {
    root: PathBuf,
    args: &'a Args,
}

impl Suite<'_> {
    async fn run(&self, product: Product, plan: Plan) -> Result<Verdicts> {
        let mut verdicts = Verdicts::new();
        for (scenario, only, auto_create) in SCENARIOS {
            let dir = self.root.join(format!(
                "logs/{product:?}/{}/{scenario}",
                self.args.protocol
            ));
            fs::create_dir_all(&dir)?;
            let mut numbers = self.numbers()?;
            numbers.retain(|number| only.is_none_or(|only| only.contains(&number.as_str())));
            let reuse = product == Product::Kafka && !self.args.refresh;
            let due: Vec<_> = numbers
                .iter()
                .filter(|n| !(reuse && dir.join(n).exists()))
                .collect();
            if !due.is_empty() {
                let plan = plan.clone().set("num.partitions", 4);
                let mut cluster = plan
                    .set("auto.create.topics.enable", auto_create)
                    .start()
                    .await?;
                let runs = stream::iter(due).map(|n| self.run_file(&cluster, scenario, n, &dir));
                runs.buffer_unordered(self.args.jobs)
                    .try_collect::<()>()
                    .await?;
                cluster.check_running()?;
            }
            for log in numbers.iter().map(|number| dir.join(number)) {
                let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
                let results = text.lines().filter_map(summary_row);
                verdicts.extend(results.map(|(name, passed)| (name, (passed, log.clone()))));
            }
        }
        Ok(verdicts)
    }

    /// Tests are in files such as `0030-offset_commit.c`.
    fn numbers(&self) -> Result<BTreeSet<String>> {
        let mut numbers = BTreeSet::new();
        for entry in fs::read_dir(self.root.join("tests"))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let number = name.split('-').next().unwrap_or_default().to_owned();
            let asked = self.args.tests.is_empty() || self.args.tests.contains(&number);
            if asked && name.starts_with('0') && !LEFT_OUT.iter().any(|word| name.contains(word)) {
                numbers.insert(number);
            }
        }
        Ok(numbers)
    }

    /// Each file has a process of its own, because a test that times out aborts its runner.
    async fn run_file(
        &self,
        on: &Cluster,
        scenario: &str,
        number: &str,
        logs: &Path,
    ) -> Result<()> {
        let config = on.dir().join(format!("{number}.conf"));
        fs::write(
            &config,
            format!("metadata.broker.list={}\n", on.bootstrap()),
        )?;
        let mut runner = command(self.root.join("tests/test-runner"));
        runner.args(["-L", "-p1", "-V", "4.4.0", "-s", scenario, number]);
        runner
            .current_dir(self.root.join("tests"))
            .env_remove("KAFKA_PATH");
        runner
            .env("LD_LIBRARY_PATH", "../src:../src-cpp")
            .env("RDKAFKA_TEST_CONF", config);
        runner.env("TEST_CONSUMER_GROUP_PROTOCOL", &self.args.protocol);
        // This triples its timeouts, which assume that it has the machine to itself.
        runner.env("CI", "true");
        let unfinished = logs.join(number).with_extension("running");
        fs::write(&unfinished, "")?;
        let status = Process::spawn(&mut runner, &unfinished)?
            .wait_up_to(LIMIT)
            .await;
        if !status.is_ok_and(|status| status.success()) {
            eprintln!("{} failed", logs.join(number).display());
        }
        Ok(fs::rename(unfinished, logs.join(number))?)
    }
}

/// Reads a line such as `| 0030_offset_commit |  PASSED | 31.2s |`, which has colour codes in it.
fn summary_row(line: &str) -> Option<(String, bool)> {
    let mut cells = line.split('|').skip(1).map(str::trim);
    let name = cells.next().filter(|name| name.starts_with('0'))?;
    match cells.next()? {
        "PASSED" => Some((name.to_owned(), true)),
        "FAILED" | "RUNNING" => Some((name.to_owned(), false)),
        _ => None,
    }
}
