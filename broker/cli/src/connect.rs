//! The flags that every command on a running cluster takes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ottla_client::{Client, Error, Options};
use ottla_server::Address;
use ottla_sidecar::Cluster;
use ottla_tls::Live;
use ottla_wire::ErrorCode;

use crate::BadUsage;
use crate::properties::Properties;
use crate::report::Format;

const DEFAULT_PORT: u16 = 9092;
/// How long a call is repeated while leadership moves.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Connect {
    /// Any brokers of the cluster [default: 127.0.0.1:9092]
    #[arg(
        long,
        short,
        global = true,
        env = "OTTLA_BOOTSTRAP",
        alias = "bootstrap-server"
    )]
    #[arg(value_name = "HOST:PORT,...", value_delimiter = ',')]
    bootstrap: Vec<Address>,
    /// A client.properties with TLS and login settings, in Java's names or librdkafka's
    #[arg(long, global = true, env = "OTTLA_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// A node's peer port, to use when there is neither of the above
    #[arg(long, global = true, env = "OTTLA_PEER", value_name = "HOST:PORT")]
    peer: Option<Address>,
    /// Where tls.crt, tls.key and ca.crt for the peer port are
    #[arg(long, global = true, env = "OTTLA_PEER_TLS", value_name = "DIR")]
    peer_tls: Option<PathBuf>,
    /// Tables for people, or JSON for scripts
    #[arg(
        long,
        short,
        global = true,
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub output: Format,
}

impl Connect {
    pub fn client(&self) -> Result<Client, BadUsage> {
        Ok(self.cluster()?.client())
    }

    pub fn cluster(&self) -> Result<Cluster, BadUsage> {
        let bad = |what: String| move |error| BadUsage(format!("{what}: {error:#}"));
        let (mut addresses, options) = match (&self.command_config, &self.peer) {
            (Some(path), _) => self.properties(path).map_err(bad(format!("{path:?}")))?,
            (None, Some(peer)) if self.bootstrap.is_empty() => {
                let options = self.peer_options().map_err(bad("--peer-tls".to_owned()))?;
                (vec![peer.clone()], options)
            }
            (None, _) => Default::default(),
        };
        if !self.bootstrap.is_empty() {
            addresses.clone_from(&self.bootstrap);
        } else if addresses.is_empty() {
            addresses.push(Address::loopback(DEFAULT_PORT));
        }
        let addresses = addresses.iter().map(Address::to_string).collect();
        Ok(Cluster {
            addresses,
            options,
            peer_tls: None,
        })
    }

    fn peer_options(&self) -> anyhow::Result<Options> {
        let tls = self.peer_tls.as_deref().map(Live::peer).transpose()?;
        let tls = tls.map(|files| files.get().connector);
        Ok(Options {
            peer_port: true,
            tls,
            ..Options::default()
        })
    }

    fn properties(&self, path: &Path) -> anyhow::Result<(Vec<Address>, Options)> {
        let file = Properties::read(path)?;
        let options = Options {
            tls: file.connector()?,
            sasl: file.credentials()?,
            ..Options::default()
        };
        let addresses = file.bootstrap()?;
        // The file's login is not for whatever listens at the default address.
        ensure!(
            !addresses.is_empty() || !self.bootstrap.is_empty(),
            "it lacks bootstrap.servers: add that, or give --bootstrap"
        );
        Ok((addresses, options))
    }
}

/// Repeats a call that is safe to repeat, while it fails in a way that passes.
pub async fn retry<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    let began = Instant::now();
    let mut answered = false;
    loop {
        let error = match call().await {
            Err(error) if error.is_retriable() && began.elapsed() < PATIENCE => error,
            outcome => return outcome,
        };
        // These are far more often a slip of the user's than a cluster in motion.
        let unreachable = matches!(error, Error::Unreachable(_)) && !answered;
        if unreachable || error.code() == Some(ErrorCode::UnknownTopicOrPartition) {
            return Err(error);
        }
        answered = true;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
