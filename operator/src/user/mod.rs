//! The controller of `KafkaUser` resources.

mod grant;
mod plan;
mod secret;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures::future::ready;
use futures::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action as Requeue, Controller};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use ottla_crds::{KafkaCluster, KafkaUser, KafkaUserStatus, ROTATE_ANNOTATION};
use serde_json::{Value, json};

use self::plan::{Access, Step};
use crate::context::{Context, unless_gone};
use crate::progress::{Progress, State};

const FINALIZER: &str = "ottla.dev/revoke-access";
/// How often drift is undone, and a password in the user's own Secret is looked at.
const RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);
const PASS_LIMIT: Duration = Duration::from_secs(60);
const CONCURRENT_USERS: u16 = 8;

type Guarded = DeserializeGuard<KafkaUser>;

struct Shared {
    context: Arc<Context>,
    users: Store<Guarded>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct PassError(anyhow::Error);

pub async fn run(context: Arc<Context>) {
    let config = controller::Config::default().concurrency(CONCURRENT_USERS);
    let (kube, all) = (&context.kube, watcher::Config::default);
    let controller = Controller::new(Api::<Guarded>::all(kube.clone()), all()).with_config(config);
    let shared = Arc::new(Shared {
        context: context.clone(),
        users: controller.store(),
    });
    let (users, marks) = (controller.store(), Mutex::new(BTreeMap::new()));
    let wake = move |cluster: DeserializeGuard<KafkaCluster>| {
        let key = (cluster.namespace().unwrap_or_default(), cluster.name_any());
        let mark = cluster.0.as_ref().ok().map(mark);
        let mut marks = marks.lock().unwrap_or_else(PoisonError::into_inner);
        let is_news = marks.insert(key.clone(), mark.clone()) != Some(mark);
        let mut woken = if is_news { users.state() } else { Vec::new() };
        woken.retain(|user| {
            user.0
                .as_ref()
                .is_ok_and(|it| cluster_of(it) == (&key.0, &key.1))
        });
        woken
            .iter()
            .map(|user| ObjectRef::from_obj(&**user))
            .collect::<Vec<_>>()
    };
    let controller = controller.watches(Api::all(kube.clone()), all(), wake);
    let controller = controller.reconcile_all_on(deletions(Api::all(kube.clone())));
    let passes = controller.run(reconcile, |_, _, _| Requeue::requeue(RETRY), shared);
    let report = async |result| match result {
        Err(controller::Error::ReconcilerFailed(error, user)) => {
            tracing::warn!(%user, %error, "a pass failed");
        }
        Err(controller::Error::QueueError(error)) => tracing::warn!(%error, "a watch failed"),
        _ => {}
    };
    passes.for_each(report).await;
}

/// A controller's own watch shows a deleted cluster as it last was, which is no news.
fn deletions(clusters: Api<PartialObjectMeta<KafkaCluster>>) -> impl Stream<Item = ()> {
    let events = watcher(clusters, watcher::Config::default()).default_backoff();
    events.filter_map(|it| ready(matches!(it, Ok(watcher::Event::Delete(_))).then_some(())))
}

/// What of a cluster its users depend on. The rest of its status changes often.
fn mark(cluster: &KafkaCluster) -> Value {
    let status = cluster
        .status
        .as_ref()
        .map(|it| json!([it.cluster_id, it.listeners, it.ca]));
    json!([cluster.metadata.uid, cluster.metadata.generation, status])
}

fn cluster_of(user: &KafkaUser) -> (&str, &str) {
    (user.cluster_namespace(), &user.spec.cluster_ref.name)
}

async fn reconcile(user: Arc<Guarded>, shared: Arc<Shared>) -> Result<Requeue, PassError> {
    let context = &shared.context;
    let user = match &user.0 {
        Ok(user) => user,
        Err(invalid) => {
            context
                .announce(
                    &*user,
                    &Progress::stalled("InvalidSpec", invalid.error.clone()),
                )
                .await;
            return Ok(Requeue::await_change());
        }
    };
    let started = Instant::now();
    let result = tokio::time::timeout(PASS_LIMIT, pass(&shared, user)).await;
    let result = result.context("the pass did not end in time").flatten();
    context
        .metrics
        .count_pass("KafkaUser", started, result.is_ok());
    result.map(Requeue::requeue).map_err(PassError)
}

/// Observes, plans and applies once, and says when to look again.
async fn pass(shared: &Shared, user: &KafkaUser) -> Result<Duration> {
    let (context, (namespace, name)) = (&*shared.context, cluster_of(user));
    let cluster = context
        .reader::<KafkaCluster>(namespace)
        .get_opt(name)
        .await?;
    let all = shared.users.state();
    let namesakes = all
        .iter()
        .filter_map(|it| it.0.as_ref().ok())
        .filter(|other| {
            other.metadata.name == user.metadata.name && cluster_of(other) == (namespace, name)
        });
    let step = plan::plan(user, cluster.as_ref(), &namesakes.collect::<Vec<_>>());

    let old = user.status.clone().unwrap_or_default();
    let mut status = old.clone();
    let progress = match apply(context, user, step, &mut status).await {
        Ok(Some(progress)) => progress,
        Ok(None) => return Ok(RESYNC),
        Err(error) => Progress::reconciling("Retrying", format!("{error:#}")),
    };
    status.observed_generation = user.metadata.generation.unwrap_or_default();
    let now = Timestamp::now();
    status.conditions = progress.conditions(&old.conditions, status.observed_generation, now);
    context
        .write_status(user, user.status.as_ref(), &status)
        .await?;
    if progress.is_news(&old.conditions) {
        context.announce(user, &progress).await;
    }
    Ok(if progress.state == State::Reconciling {
        RETRY
    } else {
        RESYNC
    })
}

/// `None` once there is no user left to report on.
async fn apply(
    context: &Context,
    user: &KafkaUser,
    step: Step<'_>,
    status: &mut KafkaUserStatus,
) -> Result<Option<Progress>> {
    let then = match step {
        Step::Report(progress) => return Ok(Some(progress)),
        Step::Grant(cluster, access) => {
            set_finalizer(context, user, true).await?;
            return grant(context, user, cluster, &access, status)
                .await
                .map(Some);
        }
        Step::Confine(cluster, prefix, progress) => {
            grant::confine(&mut context.brokers(cluster), &user.name_any(), prefix).await?;
            return Ok(Some(progress));
        }
        Step::Revoke(cluster, then) => {
            grant::revoke(&mut context.brokers(cluster), &user.name_any()).await?;
            then
        }
        Step::Release(then) => then,
    };
    (status.principal, status.secret_version) = (None, None);
    set_finalizer(context, user, false).await?;
    Ok(then)
}

/// The Secret comes first, so that no crash leaves the brokers with a password that nobody has.
async fn grant(
    context: &Context,
    user: &KafkaUser,
    cluster: &KafkaCluster,
    access: &Access<'_>,
    status: &mut KafkaUserStatus,
) -> Result<Progress> {
    status.principal = Some(access.principal.clone());
    let brokers = &mut context.brokers(cluster);
    grant::rights(brokers, &user.name_any(), access).await?;
    let kept = secret::keep(context, user, cluster, access.listener).await?;
    let is_new = status.secret_version.as_ref() != Some(&kept.version);
    grant::password(brokers, &user.name_any(), kept.password.as_deref(), is_new).await?;
    status.secret_version = Some(kept.version);
    status.rotated = user.annotations().get(ROTATE_ANNOTATION).cloned();
    Ok(Progress::ready(format!(
        "Secret {} holds its credentials",
        user.name_any()
    )))
}

async fn set_finalizer(context: &Context, user: &KafkaUser, present: bool) -> kube::Result<()> {
    if user.finalizers().iter().any(|it| it == FINALIZER) == present {
        return Ok(());
    }
    let others = user
        .finalizers()
        .iter()
        .map(String::as_str)
        .filter(|it| *it != FINALIZER);
    let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
    let metadata = json!({"resourceVersion": user.resource_version(), "finalizers": finalizers});
    let users =
        context.writer::<PartialObjectMeta<KafkaUser>>(&user.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({"metadata": metadata}));
    unless_gone(
        users
            .patch(&user.name_any(), &PatchParams::default(), &patch)
            .await,
    )
}
