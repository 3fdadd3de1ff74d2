//! The same raw requests go to Apache Kafka and to Ottla, and the replies must agree.
//!
//! A scenario runs once against each, and the two transcripts are compared field by field. A run
//! reports every difference, and fails too if Ottla advertises a version that nothing compared.
//!
//! | Variable | Effect |
//! |---|---|
//! | `OTTLA_DIFFERENTIAL_ONLY` | Runs the scenarios whose `module::name` holds this text |
//! | `OTTLA_DIFFERENTIAL_SEED` | Replaces the first seed of the random sequences |

mod authorization;
mod batch;
mod cluster;
mod compare;
mod configs;
mod coordination;
mod coverage;
mod exceptions;
mod fetch;
mod idempotence;
mod line;
mod positions;
mod produce;
mod random;
mod schema;
mod security;
mod session;
mod topics;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use ottla_e2e::{Cluster, Plan, programs};
use serde_json::json;

use line::Broker;
use schema::Schemas;
use session::{Exchange, Session};

/// What both brokers start with.
const SETTINGS: &[(&str, &str)] = &[
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.assignor.offload.enable", "false"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "100"),
    ("offsets.topic.num.partitions", "3"),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "200",
    ),
    ("transaction.state.log.num.partitions", "3"),
];

/// What makes Kafka keep ACLs, and yet allow everything to itself and on the plain listener.
const KAFKA_SETTINGS: &[(&str, &str)] = &[
    (
        "authorizer.class.name",
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    ),
    ("super.users", "User:ANONYMOUS;User:CN=node,O=Tests"),
];

/// Scenarios mostly wait, so several run at once.
const THREADS: usize = 6;

/// These keep to their own names, so they can run together.
const SHARING: &[&[Scenario]] = &[
    random::SCENARIOS,
    authorization::SCENARIOS,
    cluster::SCENARIOS,
    configs::SCENARIOS,
    coordination::SCENARIOS,
    coordination::classic::SCENARIOS,
    coordination::consumer::SCENARIOS,
    coordination::offsets::SCENARIOS,
    coordination::transactions::SCENARIOS,
    coordination::walks::SCENARIOS,
    fetch::SCENARIOS,
    idempotence::SCENARIOS,
    positions::SCENARIOS,
    produce::SCENARIOS,
    security::SCENARIOS,
    topics::SCENARIOS,
];

/// These change the whole broker, so they run alone, and put it back as it was.
const EXCLUSIVE: &[Scenario] = configs::EXCLUSIVE;

/// A name, and what to say to a broker.
type Scenario = (&'static str, fn(&mut Session));

macro_rules! scenarios {
    ($($run:ident),* $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($run)), $run)),*]
    };
}
use scenarios;

#[tokio::test(flavor = "multi_thread")]
async fn ottla_answers_every_request_as_kafka_does() -> Result<()> {
    let schemas = schemas().await?;
    let (kafka, ottla) = tokio::try_join!(
        configured(Cluster::kafka(1), KAFKA_SETTINGS).start(),
        configured(Cluster::under_test(1), &[]).start(),
    )?;
    let run = Run {
        schemas: &schemas,
        brokers: [Broker::of(&kafka)?, Broker::of(&ottla)?],
        started_ms: SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64,
        only: env::var("OTTLA_DIFFERENTIAL_ONLY").unwrap_or_default(),
        compared: Mutex::default(),
        judged: Mutex::default(),
        findings: Mutex::default(),
    };
    let findings = tokio::task::block_in_place(|| run.all());
    assert!(
        findings.is_empty(),
        "{} findings:\n{}",
        findings.len(),
        findings.join("\n")
    );
    Ok(())
}

fn configured(plan: Plan, own: &[(&str, &str)]) -> Plan {
    SETTINGS
        .iter()
        .chain(own)
        .fold(plan.secure(true), |plan, (name, value)| {
            plan.set(name, value)
        })
}

async fn schemas() -> Result<Schemas> {
    let jars = fs::read_dir(programs::setup("kafka").await?.join("libs"))?;
    let mut clients = jars.filter_map(Result::ok).filter(|jar| {
        jar.file_name()
            .to_string_lossy()
            .starts_with("kafka-clients-")
    });
    Schemas::from_jar(&clients.next().context("no kafka-clients jar")?.path())
}

struct Run<'a> {
    schemas: &'a Schemas,
    /// Kafka's, then Ottla's.
    brokers: [Broker; 2],
    started_ms: i64,
    only: String,
    /// The API and version of each exchange so far.
    compared: Mutex<Vec<(&'static str, i16)>>,
    /// The APIs that a user has called so far.
    judged: Mutex<BTreeSet<&'static str>>,
    findings: Mutex<Vec<String>>,
}

impl Run<'_> {
    fn all(self) -> Vec<String> {
        let queue = Mutex::new(SHARING.iter().copied().flatten());
        let next = || queue.lock().unwrap().next();
        thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| std::iter::from_fn(next).for_each(|it| self.compare(it)));
            }
        });
        EXCLUSIVE.iter().for_each(|scenario| self.compare(scenario));
        println!("compared {} replies", self.compared.lock().unwrap().len());
        let uncovered = self.only.is_empty().then(|| self.uncovered());
        let mut findings = self.findings.into_inner().unwrap();
        findings.extend(uncovered.unwrap_or_default());
        findings
    }

    fn compare(&self, &(path, scenario): &Scenario) {
        let name = path.trim_start_matches(concat!(module_path!(), "::"));
        if !name.contains(&self.only) {
            return;
        }
        let mut findings = Vec::new();
        let [kafka, ottla] = [("Kafka", 0), ("Ottla", 1)].map(|(product, side)| {
            let mut session = self.session(side, name);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| scenario(&mut session))) {
                let message = panic.downcast_ref::<String>().map_or("", String::as_str);
                findings.push(format!("it stopped on {product}: {message:.900}"));
            }
            session
        });
        findings.extend(compare::differences(
            &kafka.prefix,
            &kafka.transcript,
            &ottla.transcript,
        ));
        let calls = ottla
            .transcript
            .iter()
            .map(|&Exchange { api, version, .. }| (api, version));
        self.compared.lock().unwrap().extend(calls);
        self.judged.lock().unwrap().extend(&ottla.judged);
        let named = findings.iter().map(|finding| format!("{name}: {finding}"));
        self.findings.lock().unwrap().extend(named);
    }

    fn session(&self, side: usize, name: &str) -> Session<'_> {
        Session::new(self.schemas, &self.brokers[side], name, self.started_ms)
    }

    fn uncovered(&self) -> Vec<String> {
        let compared: BTreeSet<_> = self.compared.lock().unwrap().iter().copied().collect();
        let advertised = self
            .session(1, "coverage")
            .quiet("ApiVersions", 0, json!({}));
        coverage::gaps(
            self.schemas,
            &advertised,
            &compared,
            &self.judged.lock().unwrap(),
        )
    }
}
