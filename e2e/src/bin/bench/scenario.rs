//! The loads, and how each is run and measured.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use ottla_e2e::process::Process;
use ottla_e2e::programs::java;
use ottla_e2e::{Cluster, Driver, Load};
use tokio::time::sleep;

use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Scenario {
    /// 2,000 records of 100 B a second to 3 partitions, with no linger
    Chatty,
    /// 5,000 records of 1 kB a second, round robin over 100 partitions
    Spread,
    /// 20,000 records of 1 kB a second to 12 partitions, in batches of 16 KiB
    Stream,
    /// 60,000 records of 1 kB a second to 12 partitions, in batches of 512 KiB
    Bulk,
    /// 8 groups that commit offsets as fast as they can
    Commits,
    /// 8 producers that commit transactions over 3 partitions as fast as they can
    Transactions,
    /// A group of 100 that its last member keeps joining
    Rebalance,
    /// The longest wait of a librdkafka producer while each broker in turn is killed
    Failover,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lead_in: u64,
    pub seconds: u64,
}

/// What one run gave. Each scenario has only some of these.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
pub struct Figures {
    /// Records, commits, transactions or rebalances a second.
    pub rate: Option<f64>,
    /// The scenario's own measure of delay.
    pub millis: Option<f64>,
    pub cores: Option<f64>,
    pub peak_mib: Option<f64>,
}

/// A producer at a set rate.
pub struct Traffic {
    pub record_bytes: u32,
    rate: u32,
    settings: &'static [&'static str],
}

const ROUND_ROBIN: &str =
    "partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner";

impl Scenario {
    pub const DEFAULT: [Self; 7] = [
        Self::Chatty,
        Self::Spread,
        Self::Stream,
        Self::Bulk,
        Self::Commits,
        Self::Transactions,
        Self::Rebalance,
    ];

    pub fn traffic(self) -> Option<Traffic> {
        let (record_bytes, rate, settings): (_, _, &[_]) = match self {
            Self::Chatty => (100, 2_000, &["linger.ms=0"]),
            Self::Spread => (1_000, 5_000, &["linger.ms=5", ROUND_ROBIN]),
            Self::Stream => (1_000, 20_000, &["linger.ms=5", "batch.size=16384"]),
            Self::Bulk => (1_000, 60_000, &["linger.ms=50", "batch.size=524288"]),
            Self::Commits | Self::Transactions | Self::Rebalance | Self::Failover => return None,
        };
        Some(Traffic {
            record_bytes,
            rate,
            settings,
        })
    }

    fn partitions(self) -> i32 {
        match self {
            Self::Chatty | Self::Commits | Self::Transactions => 3,
            Self::Stream | Self::Bulk | Self::Failover => 12,
            Self::Spread | Self::Rebalance => 100,
        }
    }

    /// Runs on topics of its own, and deletes them.
    pub async fn run(self, cluster: &mut Cluster, timing: Timing) -> Result<Figures> {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let topic = format!("{self}-{}", RUNS.fetch_add(1, Ordering::Relaxed));
        let probe = format!("{topic}-probe");
        cluster.create_topic(&topic, self.partitions(), &[]).await?;
        cluster.create_topic(&probe, 3, &[]).await?;
        let figures = match (self, self.traffic()) {
            (
                _,
                Some(Traffic {
                    record_bytes,
                    rate,
                    settings,
                }),
            ) => {
                let (record_bytes, rate) = (record_bytes.to_string(), rate.to_string());
                let args = [&[&*topic, &probe, &record_bytes, &rate], settings].concat();
                drive(cluster, "Throughput", timing, &args).await?
            }
            (Self::Commits, _) => drive(cluster, "Commits", timing, &[&topic, "8"]).await?,
            (Self::Transactions, _) => {
                drive(cluster, "Transactions", timing, &[&topic, "8"]).await?
            }
            (Self::Rebalance, _) => drive(cluster, "Rebalances", timing, &[&topic, "100"]).await?,
            _ => fail_over(cluster, &topic).await?,
        };
        for name in [&topic, &probe] {
            cluster.client().delete_topic(name).await?;
        }
        Ok(figures)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Runs a class of `clients/java/bench`, and measures the brokers during its window.
async fn drive(cluster: &Cluster, class: &str, timing: Timing, args: &[&str]) -> Result<Figures> {
    let login = cluster
        .login()
        .map(|file| format!("-Dclient.properties={}", file.display()));
    // The clients share the cores with the brokers, and the JVM's second compiler would take one.
    // Only it has the processor's AES instructions, though, so TLS can't do without it.
    let tuning = login.as_deref().unwrap_or("-XX:TieredStopAtLevel=1");
    let flags = ["-Xmx1g", "-XX:+UseSerialGC", tuning];
    let bootstrap = if login.is_some() {
        cluster.secure_bootstrap()
    } else {
        cluster.bootstrap()
    };
    let mut command = java(&flags, &["kafka", "java"], class).await?;
    command.args([
        bootstrap,
        timing.lead_in.to_string(),
        timing.seconds.to_string(),
    ]);
    let log = cluster.dir().join(format!("{}.log", args[0]));
    let mut driver = Process::spawn(command.args(args), &log)?;

    sleep(Duration::from_secs(timing.lead_in)).await;
    driver.wait_for("begin\n").await?;
    Usage::reset_peaks(cluster)?;
    let before = Usage::read(cluster)?;
    sleep(Duration::from_secs(timing.seconds - 1)).await;
    driver.wait_for("end\n").await?;
    let after = Usage::read(cluster)?;

    let output = driver.finish().await?;
    let result = output.lines().find_map(|line| line.strip_prefix("result "));
    Ok(Figures {
        cores: Some(after.cores_since(&before)),
        peak_mib: Some(after.peak_mib),
        ..serde_json::from_str(result.context("the clients printed no result")?)?
    })
}

async fn fail_over(cluster: &mut Cluster, topic: &str) -> Result<Figures> {
    let mut load = Load::start(cluster, Driver::Librdkafka, topic).await?;
    for id in cluster.ids() {
        cluster.node_mut(id).kill()?;
        load.advance().await?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await?;
        load.advance().await?;
    }
    let longest = load.finish().await?.longest_wait;
    Ok(Figures {
        millis: Some(longest.as_secs_f64() * 1e3),
        ..Figures::default()
    })
}
