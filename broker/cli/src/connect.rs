//! The flags that every command on a running cluster takes.

use std::time::{Duration, Instant};

use ottla_client::{Client, Error, Options};
use ottla_server::Address;
use ottla_wire::ErrorCode;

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
    /// A node's peer port, to use when there is no --bootstrap
    #[arg(long, global = true, env = "OTTLA_PEER", value_name = "HOST:PORT")]
    peer: Option<Address>,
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
    pub fn client(&self) -> Client {
        let (addresses, peer_port) = match (&self.bootstrap[..], &self.peer) {
            ([], Some(peer)) => (vec![peer.clone()], true),
            ([], None) => (vec![Address::loopback(DEFAULT_PORT)], false),
            (given, _) => (given.to_vec(), false),
        };
        let options = Options {
            peer_port,
            ..Options::default()
        };
        Client::new(addresses.iter().map(Address::to_string), options)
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
