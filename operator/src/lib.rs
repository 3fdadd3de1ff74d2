//! The Kubernetes operator: it makes clusters and topics match their resources.
//!
//! Each kind is reconciled in short passes of observe, plan and apply. Planning is pure and starts
//! from what is observed, so the operator may die between any two actions. What needs the whole
//! truth at one instant (placement, voters, whether a node may stop) is not decided here: the
//! operator states its wish to the cluster's controller, and watches.

mod brokers;
mod cluster;
mod context;
mod metrics;
mod pki;
mod progress;
mod secrets;
mod settings;
mod topic;
mod user;

use std::sync::Arc;

pub use context::Site;
pub use metrics::Metrics;

/// Reconciles all clusters and topics until it is dropped. Only the leading replica may run it.
pub async fn run(kube: kube::Client, site: Site, metrics: Arc<Metrics>) {
    let context = Arc::new(context::Context {
        kube,
        site,
        metrics,
        routes: Default::default(),
    });
    tokio::join!(
        cluster::run(context.clone()),
        topic::run(context.clone()),
        user::run(context)
    );
}
