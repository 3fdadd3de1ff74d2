//! The soak's clients. An idempotent producer writes numbers. A group of a Java and a librdkafka
//! member copies them in transactions, and aborts some. A reader follows the committed copies.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use ottla_client::{Isolation, Position};
use ottla_e2e::process::{Process, command};
use ottla_e2e::programs::{SHORT_LIVED_JVM, java, setup, sources};
use ottla_e2e::{Cluster, Driver, Load, eventually, stored};
use tokio::process::Command;

use crate::copies::{Copies, Transactions};

const SOURCE: &str = "numbers";
const TARGET: &str = "copies";
const GROUP: &str = "copiers";
/// As many as the copiers write to.
const TARGET_PARTITIONS: i32 = 3;

pub struct Pipeline {
    load: Load,
    copiers: [Process; 2],
    reader: Process,
}

impl Pipeline {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let config = [("internal.segment.bytes", "65536")];
        cluster.create_topic(SOURCE, 10, &config).await?;
        cluster
            .create_topic(TARGET, TARGET_PARTITIONS, &config)
            .await?;
        let bootstrap = cluster.bootstrap();
        let copy = ["copy", &bootstrap, SOURCE, GROUP, TARGET];
        let mut java = java(&SHORT_LIVED_JVM, &["kafka", "java"], "Copier").await?;
        let mut copiers = [
            spawn(cluster, "java", java.args(copy))?,
            spawn(cluster, "librdkafka", librdkafka().await?.args(copy))?,
        ];
        let mut load = Driver::Librdkafka
            .command("load", &bootstrap, SOURCE)
            .await?;
        load.args([
            "200",
            "socket.timeout.ms=3000",
            "reconnect.backoff.max.ms=1000",
        ]);
        // A new epoch would explain records that are stored twice, and only this logs one.
        load.arg("debug=eos");
        let load = Load::spawn(&mut load, &cluster.dir().join("load.log")).await?;
        for copier in &mut copiers {
            copier.wait_for("committed ").await?;
        }
        Ok(Self {
            load,
            copiers,
            reader: follow(cluster, "reader").await?,
        })
    }

    /// Waits until new numbers have been written, and the group has copied them.
    pub async fn advance(&mut self, cluster: &Cluster) -> Result<()> {
        self.load.advance().await?;
        for client in self.copiers.iter_mut().chain([&mut self.reader]) {
            client.check_running()?;
        }
        wait_copied(cluster).await
    }

    /// Stops the clients, checks all that they saw and that is stored, and says how much that was.
    pub async fn finish(mut self, cluster: &Cluster) -> Result<String> {
        self.load.advance().await?;
        let history = self.load.finish().await?;
        history.check_stored(&mut cluster.client(), SOURCE).await?;
        wait_copied(cluster).await?;
        let mut reports = String::new();
        for copier in self.copiers {
            reports += &copier.finish().await?;
        }
        wait_stable(cluster).await?;

        let (written, transactions) = (history.written(), Transactions::parse(&reports)?);
        let seen = Copies::parse(&self.reader.finish().await?)?;
        let checked = seen.check(written, &transactions);
        checked.context("the copies that were read during the faults are wrong")?;
        let kept = Copies::parse(&follow(cluster, "late-reader").await?.finish().await?)?;
        ensure!(seen == kept, "a later reader finds other copies");
        Ok(format!("{written} records, {transactions}"))
    }
}

async fn librdkafka() -> Result<Command> {
    let mut python = command(setup("python").await?.join("bin/python"));
    // The script imports its neighbour, which would leave a cache among the sources.
    python
        .arg("-B")
        .arg(sources().join("clients/python/copier.py"));
    Ok(python)
}

fn spawn(cluster: &Cluster, name: &str, command: &mut Command) -> Result<Process> {
    let log = cluster.dir().join(format!("{name}.log"));
    Process::spawn(command.stdin(Stdio::piped()), &log)
}

async fn follow(cluster: &Cluster, name: &str) -> Result<Process> {
    let args = ["follow", &cluster.bootstrap(), TARGET];
    spawn(cluster, name, librdkafka().await?.args(args))
}

async fn wait_copied(cluster: &Cluster) -> Result<()> {
    let mut client = cluster.client();
    let ends = stored::end_offsets(&mut client, SOURCE).await?;
    eventually("the group to copy what is written", async || {
        let copied = stored::committed(&mut client, GROUP, SOURCE).await?;
        let is_done = ends.iter().all(|(at, end)| copied.get(at) >= Some(end));
        ensure!(is_done, "it is at {copied:?} of {ends:?}");
        Ok(())
    })
    .await
}

async fn wait_stable(cluster: &Cluster) -> Result<()> {
    let mut client = cluster.client();
    eventually("no transaction to be left open", async || {
        for (index, end) in stored::end_offsets(&mut client, TARGET).await? {
            let stable = client.offset(TARGET, index, Position::End, Isolation::Committed);
            ensure!(stable.await? == end, "one is open in partition {index}");
        }
        Ok(())
    })
    .await
}
