//! The controller of `KafkaCluster` resources.

mod action;
mod apply;
mod certificates;
mod exposure;
mod ledger;
mod machines;
mod manifests;
mod names;
mod observe;
mod observed;
mod plan;
mod sidecars;
mod status;
mod storage_status;
#[cfg(test)]
mod tests;
mod wanted;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::api::PartialObjectMeta;
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action as Requeue, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use ottla_crds::{CLUSTER_LABEL, KafkaCluster};

use self::apply::Applier;
pub use self::certificates::authorities;
pub use self::names::Names;
pub use self::wanted::Pools;
use crate::context::{Context, Namespaced};
use crate::progress::{Progress, State};

/// Brokers raise no events in Kubernetes, so their state is polled.
const POLL_BUSY: Duration = Duration::from_secs(1);
const POLL_AT_REST: Duration = Duration::from_secs(10);
/// A pass that takes longer is dropped. The next one starts from what it then observes.
const PASS_LIMIT: Duration = Duration::from_secs(60);
const CONCURRENT_CLUSTERS: u16 = 16;

type Guarded = DeserializeGuard<KafkaCluster>;

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct PassError(anyhow::Error);

pub async fn run(context: Arc<Context>) {
    let config = controller::Config::default()
        .concurrency(CONCURRENT_CLUSTERS)
        .debounce(Duration::from_millis(20));
    let clusters = Api::all(context.kube.clone());
    let mut controller = Controller::new(clusters, watcher::Config::default()).with_config(config);
    for watch in [
        watch::<ConfigMap>,
        watch::<NetworkPolicy>,
        watch::<PersistentVolumeClaim>,
        watch::<Pod>,
        watch::<PodDisruptionBudget>,
        watch::<Service>,
        watch::<StatefulSet>,
    ] {
        controller = watch(controller, &context);
    }
    let retry = |_, _: &PassError, _| Requeue::requeue(POLL_BUSY * 3);
    let passes = controller
        .run(reconcile, retry, context)
        .for_each(async |result| match result {
            Err(controller::Error::ReconcilerFailed(error, cluster)) => {
                tracing::warn!(%cluster, %error, "a pass failed");
            }
            Err(controller::Error::QueueError(error)) => tracing::warn!(%error, "a watch failed"),
            _ => {}
        });
    passes.await;
}

/// Watches only the metadata of only our children, and keeps none of it.
fn watch<K: Namespaced + Send + 'static>(
    controller: Controller<Guarded>,
    context: &Context,
) -> Controller<Guarded> {
    let children = Api::<PartialObjectMeta<K>>::all(context.kube.clone());
    controller.watches(
        children,
        watcher::Config::default().labels(CLUSTER_LABEL),
        |child| {
            Some(ObjectRef::new(child.labels().get(CLUSTER_LABEL)?).within(&child.namespace()?))
        },
    )
}

async fn reconcile(cluster: Arc<Guarded>, context: Arc<Context>) -> Result<Requeue, PassError> {
    if cluster.meta().deletion_timestamp.is_some() {
        return Ok(Requeue::await_change());
    }
    let cluster = match &cluster.0 {
        Ok(cluster) => cluster,
        Err(invalid) => {
            let progress = Progress::stalled("InvalidSpec", invalid.error.clone());
            context.announce(&*cluster, &progress).await;
            return Ok(Requeue::await_change());
        }
    };
    let started = Instant::now();
    let result = tokio::time::timeout(PASS_LIMIT, pass(&context, cluster)).await;
    let result = result.context("the pass did not end in time").flatten();
    context
        .metrics
        .count_pass("KafkaCluster", started, result.is_ok());
    result.map(Requeue::requeue).map_err(PassError)
}

/// Observes, plans and applies once, and says when to look again.
async fn pass(context: &Context, cluster: &KafkaCluster) -> Result<Duration> {
    let names = Names::new(cluster, &context.site.domain);
    let (seen, brokers) = observe::observe(context, cluster, &names).await?;
    let plan = plan::plan(cluster, &context.site, &seen);
    let mut applier = Applier {
        context,
        cluster,
        namespace: &names.namespace,
        brokers,
    };
    let mut setback = None;
    for lane in plan.lanes {
        for action in lane {
            if let Err(progress) = applier.apply(action).await {
                setback.get_or_insert(progress);
                break;
            }
        }
    }
    let progress = setback.unwrap_or(plan.progress);
    let mut status = status::status(cluster, &names, &seen, &progress, Timestamp::now());
    let news = storage_status::add(cluster, &seen, &mut status, Timestamp::now());
    context
        .write_status(cluster, cluster.status.as_ref(), &status)
        .await?;
    if progress.is_news(cluster.status.as_ref().map_or(&[], |old| &old.conditions)) {
        context.announce(cluster, &progress).await;
    }
    for progress in &news {
        context.announce(cluster, progress).await;
    }
    let is_filling = seen.sidecars.values().any(|it| it.volume.is_filling());
    Ok(if progress.state == State::Reconciling || is_filling {
        POLL_BUSY
    } else {
        POLL_AT_REST
    })
}
