//! `ottla dev`: several brokers in one process.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ottla_metadata::Roles;
use ottla_server::{
    Address, Broker, Config, DEFAULT_LISTENER, Error, Flags, ListenerFlags, Probe, Stop,
};
use ottla_wire::NodeId;
use tokio::sync::mpsc;

use crate::signals::Signals;
use crate::{BadUsage, logs, pair};

const PORT_STEP: u16 = 100;
const MAX_BROKERS: u16 = 9;
/// The seeds are the first voters, and more than three would only slow a local cluster.
const MAX_SEEDS: u16 = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ottla dev
  ottla dev --brokers 1 --port 19092 --data-dir /tmp/scratch --set num.partitions=4")]
pub struct Args {
    /// How many brokers [default: as many as the directory holds, or 3]
    #[arg(long, value_name = "N", value_parser = 1..=i64::from(MAX_BROKERS))]
    brokers: Option<i64>,
    /// The first broker's port. The next two are for peers and HTTP, and each further broker's
    /// are 100 higher
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where the cluster is kept; delete it to start afresh
    #[arg(long, value_name = "DIR", default_value = "ottla-data")]
    data_dir: PathBuf,
    /// A broker setting under Kafka's name; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::setting)]
    set: Vec<(String, String)>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        logs::start(logs::Format::Text, "warn")?;
        let count = self.count()?;
        let configs = (1..=count).map(|id| Config::load(self.flags(id, count)));
        let configs = configs.collect::<Result<Vec<_>, _>>()?;
        let mut signals = Signals::catch()?;
        let mut brokers = Vec::new();
        for config in configs {
            brokers.push(Broker::open(config).await.map_err(explain)?);
        }

        let probes: Vec<_> = brokers.iter().map(Broker::probe).collect();
        let (stops, stopping): (Vec<_>, Vec<_>) = probes.iter().map(|_| mpsc::channel(1)).unzip();
        let runs = brokers
            .into_iter()
            .zip(stopping)
            .map(|(broker, stop)| broker.run(stop));
        let mut running: FuturesUnordered<_> = runs.collect();
        let mut outcome = tokio::select! {
            Some(ended) = running.next() => ended.map_err(explain),
            () = signals.next() => Ok(()),
            Err(error) = self.announce(count, &probes) => Err(error.into()),
        };
        // With every broker stopping, there is nobody to hand over to.
        for stop in stops {
            stop.try_send(Stop::Now).ok();
        }
        while let Some(ended) = running.next().await {
            outcome = outcome.and(ended.map_err(explain));
        }
        outcome
    }

    fn dir(&self, id: u16) -> PathBuf {
        self.data_dir.join(format!("broker-{id}"))
    }

    fn count(&self) -> Result<u16, BadUsage> {
        // A start that failed early leaves directories that hold no cluster yet.
        let held = (1..=MAX_BROKERS).rfind(|id| ottla_server::holds_cluster(&self.dir(*id)));
        let count = self.brokers.map(|count| count as u16).or(held).unwrap_or(3);
        if let Some(held) = held.filter(|held| *held != count) {
            return Err(BadUsage(format!(
                "{:?} holds a cluster of {held}, not {count}: drop --brokers, or choose another \
                 --data-dir",
                self.data_dir
            )));
        }
        let span = (count - 1) * PORT_STEP + 2;
        match self.port.checked_add(span) {
            Some(_) => Ok(count),
            None => Err(BadUsage(format!(
                "--port can be {} at most",
                u16::MAX - span
            ))),
        }
    }

    fn address(&self, id: u16, offset: u16) -> Address {
        Address::loopback(self.port + (id - 1) * PORT_STEP + offset)
    }

    fn flags(&self, id: u16, count: u16) -> Flags {
        let seed = |id| (NodeId(i32::from(id)), self.address(id, 1));
        Flags {
            node: NodeId(id.into()),
            data_dir: self.dir(id),
            listeners: ListenerFlags {
                listen: vec![(DEFAULT_LISTENER.to_owned(), self.address(id, 0))],
                ..ListenerFlags::default()
            },
            peer_listen: self.address(id, 1),
            peer_advertise: None,
            peer_tls: None,
            insecure_peer_port: false,
            http_listen: self.address(id, 2),
            seeds: (1..=count.min(MAX_SEEDS)).map(seed).collect(),
            cluster: None,
            roles: Roles::BOTH,
            config_file: None,
            settings: self.set.iter().cloned().collect(),
            stop_grace: Duration::ZERO,
            threads: Default::default(),
        }
    }

    async fn announce(&self, count: u16, probes: &[Probe]) -> io::Result<()> {
        for probe in probes {
            while probe.readiness().await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        let bootstrap: Vec<_> = (1..=count)
            .map(|id| self.address(id, 0).to_string())
            .collect();
        let (bootstrap, first, http) =
            (bootstrap.join(","), self.address(1, 0), self.address(1, 2));
        writeln!(
            io::stdout(),
            "Ottla is ready: bootstrap.servers={bootstrap}\n\n  \
             data     {}\n  \
             metrics  http://{http}/metrics\n  \
             try      echo hello | ottla produce greetings --bootstrap {first}\n           \
             ottla consume greetings --bootstrap {first}\n\n\
             Ctrl-C stops it and keeps the data.",
            self.data_dir.display()
        )
    }
}

/// Puts an error in terms of this command's flags.
fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Listen { address, cause, .. } => {
            anyhow!("could not listen on {address}: {cause}: free that port, or choose with --port")
        }
        other => other.into(),
    }
}
