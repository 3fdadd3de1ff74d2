//! The franz-go clients of `clients/go/bench`: what they can be asked to do, and their process.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::command;
use ottla_e2e::programs::setup;
use ottla_e2e::{Cluster, PATIENCE};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::sleep;

use crate::results::percentile;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub action: Action,
    pub partitions: i32,
    pub producers: u32,
    /// Consumer groups, each of one member.
    pub groups: u32,
    pub readers: Readers,
    pub record_bytes: u32,
    /// Records a second, or 0 for as many as are taken.
    pub rate: u32,
    /// How many to write, or 0 to go on until told to finish.
    pub records: u64,
    /// In milliseconds.
    pub linger: u32,
    pub batch_size: u32,
    pub spread: Spread,
    pub codec: &'static str,
    pub leader_ack: bool,
    /// Whether each record is timed from produce to consume.
    pub timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Write numbered records, and read them back.
    Stream,
    /// On finishing, read what a stream of this size wrote.
    Replay,
    Commit,
    Transact,
    /// Send one gzip batch over and over, on a connection a partition.
    Prebuilt,
}

/// Who reads a stream, besides its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readers {
    None,
    Along,
    /// One that keeps up, and one that reads at half the rate.
    Slow,
    Afterwards,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    /// A batch's worth to one partition, then to another, as Kafka's producer does without keys.
    Sticky,
    RoundRobin,
    /// By keys of a Zipf distribution.
    Skewed,
    /// Sticky. Every other record has a key of its own, and the rest share a few.
    HalfReplaced,
}

impl Load {
    pub const STREAM: Self = Self {
        action: Action::Stream,
        partitions: 12,
        producers: 1,
        groups: 0,
        readers: Readers::Along,
        record_bytes: 1_000,
        rate: 20_000,
        records: 0,
        linger: 5,
        batch_size: 16 << 10,
        spread: Spread::Sticky,
        codec: "none",
        leader_ack: false,
        timed: false,
    };

    /// The trickle that is timed beside another load.
    pub const PROBE: Self = Self {
        partitions: 3,
        record_bytes: 100,
        rate: 100,
        linger: 0,
        spread: Spread::RoundRobin,
        timed: true,
        ..Self::STREAM
    };
}

/// What was acknowledged between two looks.
#[derive(Debug, Default, Deserialize)]
pub struct Tally {
    /// Records, commits or transactions.
    pub done: f64,
    pub batches: f64,
    pub requests: f64,
    /// Of timed records, in milliseconds.
    delays: Vec<f64>,
}

/// The p99 in milliseconds of the probe's records since the last look, if there is a probe.
pub async fn p99(probe: &mut Option<Clients>) -> Result<Option<f64>> {
    let Some(probe) = probe else {
        return Ok(None);
    };
    let started = Instant::now();
    let mut delays = probe.tally().await?.delays;
    // If nothing arrived, the records that are late tell how late.
    while delays.is_empty() && started.elapsed() < PATIENCE {
        sleep(Duration::from_millis(10)).await;
        delays = probe.tally().await?.delays;
    }
    Ok(Some(
        percentile(delays, 99).context("no record of the probe arrived")?,
    ))
}

/// A set of records: their number, a checksum of all, and one of the first 10,000.
#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Ledger {
    pub count: u64,
    sum: u32,
    pub first: u32,
}

pub struct Clients {
    child: Child,
    input: Option<ChildStdin>,
    output: Lines<BufReader<ChildStdout>>,
    load: Load,
}

impl Clients {
    /// Returns once the load is under way.
    pub async fn start(cluster: &Cluster, topic: &str, load: Load) -> Result<Self> {
        let login = cluster.login().map(|(user, password)| {
            let authority = cluster.certificates().join("ca.crt");
            json!({ "authority": authority, "user": user, "password": password })
        });
        let bootstrap = match login {
            Some(_) => cluster.secure_bootstrap(),
            None => cluster.bootstrap(),
        };
        let job = json!({
            "bootstrap": bootstrap, "topic": topic, "login": login, "load": load,
        });
        let mut driver = command(setup("bench").await?.join("bench"));
        driver.arg(job.to_string());
        let mut child = driver
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = child.stdout.take().context("the output is a pipe")?;
        let mut clients = Self {
            input: child.stdin.take(),
            output: BufReader::new(output).lines(),
            child,
            load,
        };
        clients.line().await?;
        Ok(clients)
    }

    pub fn pid(&self) -> Result<Pid> {
        let id = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()));
        id.context("the clients have ended")
    }

    pub async fn tally(&mut self) -> Result<Tally> {
        let input = self.input.as_mut().context("the input is a pipe")?;
        input.write_all(b"\n").await.context("the clients failed")?;
        Ok(serde_json::from_str(&self.line().await?)?)
    }

    /// Ends the load, and checks that each reader got just what was written.
    pub async fn finish(mut self) -> Result<Ledger> {
        #[derive(Deserialize)]
        struct Totals {
            written: Ledger,
            read: Ledger,
        }
        self.input = None;
        let Totals { written, read } = serde_json::from_str(&self.line().await?)?;
        let unread = self.load.readers == Readers::None && self.load.groups == 0;
        ensure!(
            unread || written == read,
            "wrote {written:?}, but read {read:?}"
        );
        Ok(written)
    }

    async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("the clients failed")
    }
}
