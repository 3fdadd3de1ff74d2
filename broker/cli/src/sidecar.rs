//! `ottla sidecar`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ottla_client::Options;
use ottla_server::Address;
use ottla_sidecar::{Cluster, Config, Schedule};
use ottla_tls::Live;
use tokio::net::TcpListener;

use crate::backup::Store;
use crate::logs;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "\
Run one beside each broker. They agree among themselves which makes each restore point.

Examples:
  ottla sidecar --data-dir data/1
  ottla sidecar --data-dir data/1 --backup-url s3://bucket/demo --backup-interval 1m")]
pub struct Args {
    /// The broker's data directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The broker's peer port
    #[arg(
        long,
        env = "OTTLA_PEER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9093"
    )]
    peer: Address,
    /// Where tls.crt, tls.key and ca.crt for the peer port are
    #[arg(long, env = "OTTLA_PEER_TLS", value_name = "DIR")]
    peer_tls: Option<PathBuf>,
    /// The port for /metrics, /status and /livez
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9645")]
    http_listen: Address,
    /// How many bytes a second to check for damage; 0 for none
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20)]
    scrub_rate: u64,
    /// The least time from the start of one scrubbing pass to the next
    #[arg(long, value_name = "TIME", value_parser = period, default_value = "24h")]
    scrub_interval: Duration,
    /// Back the cluster up to s3://BUCKET/PREFIX, or to a folder
    #[arg(long, value_name = "ARCHIVE")]
    backup_url: Option<String>,
    /// The time between restore points
    #[arg(long, value_name = "TIME", value_parser = period, default_value = "5m")]
    backup_interval: Duration,
    /// How long restore points are kept; the latest always is
    #[arg(long, value_name = "TIME", value_parser = period, default_value = "7d")]
    backup_keep: Duration,
    #[arg(
        long,
        env = "OTTLA_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: logs::Format,
    #[command(flatten)]
    store: Store,
}

fn period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24);
    let period = humantime::parse_duration(text)
        .ok()
        .filter(|period| allowed.contains(period));
    period.ok_or_else(|| "expected a time from 1s to 100 years, such as 30s, 5m or 7d".to_owned())
}

impl Args {
    pub async fn run(self) -> Result<()> {
        logs::start(self.log_format, "info")?;
        let mut signals = Signals::catch()?;
        let http = TcpListener::bind(self.http_listen.to_string()).await;
        let http = http.with_context(|| format!("cannot listen on {}", self.http_listen))?;
        let config = Config {
            data_dir: self.data_dir,
            broker: Cluster {
                addresses: vec![self.peer.to_string()],
                options: Options {
                    peer_port: true,
                    ..Options::default()
                },
                peer_tls: self.peer_tls.as_deref().map(Live::peer).transpose()?,
            },
            scrub_bytes_per_second: self.scrub_rate,
            scrub_interval: self.scrub_interval,
            backup: self.backup_url.map(|url| Schedule {
                location: self.store.location(&url),
                interval: self.backup_interval,
                keep: self.backup_keep,
            }),
        };
        tokio::select! {
            outcome = ottla_sidecar::run(config, http) => Ok(outcome?),
            () = signals.next() => Ok(()),
        }
    }
}
