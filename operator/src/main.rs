//! The `ottla-operator` program: flags, the HTTP port and leader election.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::routing::get;
use clap::Parser;
use kube_lease_manager::LeaseManagerBuilder;
use ottla_operator::{Metrics, Site};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

const LEASE_SECONDS: u64 = 15;
const RENEW_SECONDS_EARLY: u64 = 10;

/// Runs Ottla's clusters and topics on Kubernetes. The Helm chart starts it.
#[derive(Parser)]
#[command(name = "ottla-operator", version)]
struct Flags {
    /// The image for new clusters that name none.
    #[arg(long, value_name = "IMAGE")]
    broker_image: String,
    /// The DNS suffix of Services.
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: String,
    /// Where to serve /metrics, /livez and /readyz.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    http_listen: SocketAddr,
    /// This replica's name in the leader election.
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: String,
    /// What to log, such as "debug" or "info,ottla_operator=debug".
    #[arg(long, value_name = "FILTER", env = "RUST_LOG", default_value = "info")]
    log: String,
    /// How to write the log, on standard error.
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&flags.log).context("--log is not a filter")?)
        .with_writer(std::io::stderr);
    match flags.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let metrics = Arc::new(Metrics::new()?);
    let listener = TcpListener::bind(flags.http_listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", flags.http_listen))?;
    let kube = kube::Client::try_default()
        .await
        .context("cannot find the API server")?;
    let election = LeaseManagerBuilder::new(kube.clone(), "ottla-operator")
        .with_namespace(kube.default_namespace())
        .with_identity(flags.identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS_EARLY);
    let election = election
        .build()
        .await
        .context("cannot join the leader election")?;
    let (leads, election) = election.watch().await;
    let site = Site {
        image: flags.broker_image,
        domain: flags.cluster_domain,
    };

    let work = async {
        metrics.note_leading();
        ottla_operator::run(kube, site, metrics.clone()).await
    };
    let result = tokio::select! {
        result = axum::serve(listener, routes(metrics.clone())) => result.map_err(Into::into),
        result = while_leading(leads, work) => result,
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result.map_err(Into::into),
    };
    // The election gives the lease up once nobody listens, which spares the next leader its term.
    if tokio::time::timeout(Duration::from_secs(5), election)
        .await
        .is_err()
    {
        tracing::warn!("could not give up the lease");
    }
    result
}

async fn while_leading(mut leads: watch::Receiver<bool>, work: impl Future) -> Result<()> {
    leads.wait_for(|leads| *leads).await?;
    tracing::info!("leading");
    tokio::select! {
        _ = work => bail!("the watches ended"),
        _ = leads.wait_for(|leads| !leads) => bail!("another replica took the lead"),
    }
}

fn routes(metrics: Arc<Metrics>) -> Router {
    // A replica that stands by is ready too, or a rolling update would wait for itself.
    Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(async || "ok\n"))
        .route("/metrics", get(async move || metrics.render()))
}
