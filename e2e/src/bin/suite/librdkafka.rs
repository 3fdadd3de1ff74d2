//! librdkafka's own tests, on Kafka and on Ottla.
//!
//! Those that need no broker are left out. The rest run in a network namespace of their own, since
//! a few dial fixed ports.

mod security;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use ottla_e2e::process::{Process, command};
use ottla_e2e::programs::setup;
use ottla_e2e::{Cluster, Plan};
use tokio::process::Command;

const ISOLATED: &str = "OTTLA_E2E_ISOLATED";
const NEAREST: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// Files of tests for features that Ottla leaves out.
const LEFT_OUT: [&str; 2] = ["share_", "telemetry"];

/// One of the suite's kinds of cluster.
struct Scenario {
    name: &'static str,
    auto_create: bool,
    /// How the numbers of its tests begin.
    numbers: &'static [&'static str],
}

const SCENARIOS: [Scenario; 2] = [
    Scenario {
        name: "default",
        auto_create: true,
        numbers: &["0"],
    },
    Scenario {
        name: "noautocreate",
        auto_create: false,
        numbers: &["0045", "0107", "0111"],
    },
];

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "librdkafka")]
pub struct Args {
    /// The numbers of the tests to run, such as 0030,0081. By default, all.
    #[arg(long, value_delimiter = ',')]
    tests: Vec<String>,
    /// Only the tests of ACLs, SASL and TLS.
    #[arg(long)]
    security: bool,
    /// The group protocol of their consumers.
    #[arg(long, default_value = "classic", value_parser = ["classic", "consumer"])]
    protocol: String,
    /// How many run at once. They mostly wait.
    #[arg(long, default_value_t = 6)]
    jobs: usize,
}

impl Args {
    fn asks_for(&self, number: &str) -> bool {
        self.tests.is_empty() || self.tests.iter().any(|it| it == number)
    }
}

/// How one file of tests went in one scenario.
struct Run {
    number: String,
    succeeded: bool,
    passed: BTreeSet<String>,
    log: PathBuf,
}

/// Runs the suite on Ottla, and on Kafka those files that had a failure.
pub async fn compare(plan: Plan, args: &Args) -> Result<()> {
    let suite = Suite {
        root: setup("librdkafka").await?,
        args,
    };
    if env::var_os(ISOLATED).is_none() {
        return isolate(&plan).await;
    }
    let (mut passed, mut worse) = (suite.run_security(plan.clone()).await?, 0);
    for scenario in SCENARIOS.iter().filter(|_| !args.security) {
        let mut ours = suite
            .run("ottla", plan.clone(), scenario, suite.numbers(scenario)?)
            .await?;
        passed += ours.iter().map(|run| run.passed.len()).sum::<usize>();
        ours.retain(|run| !run.succeeded);
        let failed = ours.iter().map(|run| run.number.clone()).collect();
        let theirs = suite
            .run("kafka", Cluster::kafka(3).quiet(), scenario, failed)
            .await?;
        for (ours, theirs) in ours.iter().zip(theirs) {
            let is_worse = theirs.succeeded || !theirs.passed.is_subset(&ours.passed);
            let verdict = if is_worse {
                "FAILS on Ottla alone"
            } else {
                "fails on Kafka too"
            };
            println!("{} {verdict}: {}", ours.number, ours.log.display());
            worse += usize::from(is_worse);
        }
    }
    println!("{passed} tests pass on Ottla");
    ensure!(
        worse == 0 && passed > 0,
        "{worse} files of tests do better on Kafka"
    );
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
    /// Tests are in files such as `0030-offset_commit.c`.
    fn numbers(&self, scenario: &Scenario) -> Result<BTreeSet<String>> {
        let mut numbers = BTreeSet::new();
        for entry in fs::read_dir(self.root.join("tests"))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let number = name.split('-').next().unwrap_or_default().to_owned();
            let needs_acls = security::IN_PLAIN_TEXT.iter().any(|it| it.0 == number);
            let asked = self.args.asks_for(&number) && !needs_acls;
            let belongs = scenario
                .numbers
                .iter()
                .any(|start| number.starts_with(start));
            if asked && belongs && !LEFT_OUT.iter().any(|word| name.contains(word)) {
                numbers.insert(number);
            }
        }
        Ok(numbers)
    }

    /// Returns the runs in the order of their numbers.
    async fn run(
        &self,
        side: &str,
        plan: Plan,
        scenario: &Scenario,
        numbers: BTreeSet<String>,
    ) -> Result<Vec<Run>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let plan = plan.set("auto.create.topics.enable", scenario.auto_create);
        let plan = plan
            .set("broker.rack", "RACK{id}")
            .set("replica.selector.class", NEAREST);
        let mut cluster = plan.set("num.partitions", 4).start().await?;
        let brokers = cluster.bootstrap();
        let logs = self.configure(&format!("{side}-{}", scenario.name), &brokers, &[])?;
        let runs = stream::iter(numbers).map(async |number| {
            let mut runner = self.runner(scenario.name, &number, &brokers, &logs);
            Run::of(&mut runner, &number, logs.join(&number)).await
        });
        let mut runs: Vec<_> = runs.buffer_unordered(self.args.jobs).try_collect().await?;
        cluster.check_running()?;
        runs.sort_by(|a, b| a.number.cmp(&b.number));
        Ok(runs)
    }

    /// Writes the clients' settings to a folder for the logs of some runs, and returns that.
    fn configure(&self, name: &str, brokers: &str, settings: &[String]) -> Result<PathBuf> {
        let logs = (self.root).join(format!("logs/{name}-{}", self.args.protocol));
        fs::create_dir_all(&logs)?;
        eprintln!("Running tests, with logs in {}", logs.display());
        let config = format!("metadata.broker.list={brokers}\n{}\n", settings.join("\n"));
        fs::write(logs.join("test.conf"), config)?;
        Ok(logs)
    }

    /// Each file has a process of its own, because a test that times out aborts its runner.
    fn runner(&self, scenario: &str, number: &str, brokers: &str, logs: &Path) -> Command {
        let mut runner = command(self.root.join("tests/test-runner"));
        runner
            .args(["-L", "-p1", "-s", scenario])
            .env("TESTS", number);
        runner.current_dir(self.root.join("tests"));
        runner
            .env("KAFKA_PATH", self.root.join("kafka"))
            .env("BROKERS", brokers);
        runner.env("LD_LIBRARY_PATH", "../src:../src-cpp");
        runner.env("RDKAFKA_TEST_CONF", logs.join("test.conf"));
        runner.env("TEST_CONSUMER_GROUP_PROTOCOL", &self.args.protocol);
        runner.env("TEST_KAFKA_VERSION", "4.4.0");
        // This triples its timeouts, which assume that it has the machine to itself.
        runner.env("CI", "true");
        runner
    }
}

impl Run {
    async fn of(runner: &mut Command, number: &str, log: PathBuf) -> Result<Self> {
        fs::write(&log, "")?;
        let mut runner = Process::spawn(runner, &log)?;
        let ended = runner.wait_up_to(LIMIT).await;
        Ok(Self {
            number: number.to_owned(),
            succeeded: ended.is_ok_and(|status| status.success()),
            passed: runner.output()?.lines().filter_map(passed_test).collect(),
            log,
        })
    }
}

/// Reads the line that ends a test, which is printed even if a later test aborts the runner.
fn passed_test(line: &str) -> Option<String> {
    Some(
        line.split_once("=== Test ")?
            .1
            .split_once(" PASSED ===")?
            .0
            .to_owned(),
    )
}
