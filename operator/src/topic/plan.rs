//! The next step toward a topic's spec. Planning is pure.

use std::collections::BTreeSet;

use kube::ResourceExt;
use ottla_client::NewTopic;
use ottla_crds::{DeletionPolicy, KafkaCluster, PartitionHealth, Topic};
use ottla_settings::{Scope, Values};
use ottla_wire::TopicId;

use crate::cluster::Pools;
use crate::progress::Progress;
use crate::settings::{self, Changes};

pub const FINALIZER: &str = "ottla.dev/delete-topic";

/// Kafka's tools set these for as long as a reassignment runs.
const THROTTLES: [&str; 2] = [
    "follower.replication.throttled.replicas",
    "leader.replication.throttled.replicas",
];

/// A topic as the brokers describe it.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveTopic {
    pub id: TopicId,
    pub internal: bool,
    pub health: PartitionHealth,
    /// The numbers of replicas that its partitions have, or will when their moves end.
    pub factors: BTreeSet<i16>,
    /// The partitions whose move changes their number of replicas.
    pub resizing: i32,
    pub config: Values,
}

pub struct Observed<'a> {
    pub cluster: Option<&'a KafkaCluster>,
    /// Another Topic with a better claim to the name.
    pub rival: Option<&'a Topic>,
    /// The topic, if it exists, or `Err` if the brokers could not be asked.
    pub live: Result<Option<&'a LiveTopic>, &'a str>,
    /// The Topic kind itself is being removed, which deletes every Topic and means no topic.
    pub kind_is_going: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Nothing to do but report this.
    Report(Progress),
    /// Nothing to do or to report: the status stands as it is.
    Keep,
    AddFinalizer,
    RemoveFinalizer,
    Change(Change),
}

#[derive(Clone, Debug)]
pub enum Change {
    Create(NewTopic),
    Configure(Changes),
    Grow(i32),
    Replicate(i16),
    Delete(TopicId),
}

pub fn plan(topic: &Topic, seen: &Observed<'_>) -> Step {
    let guarded = topic.finalizers().iter().any(|it| it == FINALIZER);
    let deletes = topic.spec.deletion_policy == DeletionPolicy::Delete;
    match (
        topic.metadata.deletion_timestamp.is_some(),
        guarded,
        deletes,
    ) {
        (true, false, _) => Step::Keep,
        (_, true, false) => Step::RemoveFinalizer,
        (true, true, true) => finalize(topic, seen),
        (false, false, true) => Step::AddFinalizer,
        (false, ..) => converge(topic, seen).unwrap_or_else(Step::Report),
    }
}

/// Deletes only the very topic that this resource managed. It waits for no cluster that is gone.
fn finalize(topic: &Topic, seen: &Observed<'_>) -> Step {
    let cluster = seen
        .cluster
        .filter(|it| it.metadata.deletion_timestamp.is_none());
    let cluster = cluster.filter(|it| admit(topic, it).is_ok() && !seen.kind_is_going);
    let (Some(cluster), Some(id), None) = (cluster, recorded_id(topic), seen.rival) else {
        return Step::RemoveFinalizer;
    };
    match (await_cluster(cluster), seen.live) {
        (Err(progress), _) => Step::Report(progress),
        (_, Err(cause)) => Step::Report(Progress::reconciling("Deleting", cause)),
        (_, Ok(Some(live))) if live.id == id && !live.internal => Step::Change(Change::Delete(id)),
        (_, Ok(_)) => Step::RemoveFinalizer,
    }
}

fn converge(topic: &Topic, seen: &Observed<'_>) -> Result<Step, Progress> {
    let (spec, name) = (&topic.spec, topic.topic_name());
    let config = settings::check(Scope::Topic, &spec.config).map_err(invalid)?;
    let cluster = seen.cluster.ok_or_else(|| {
        let (namespace, name) = (topic.cluster_namespace(), &spec.cluster_ref.name);
        let message = format!("there is no KafkaCluster {name} in namespace {namespace} yet");
        Progress::reconciling("WaitingForCluster", message)
    })?;
    admit(topic, cluster)?;
    check_limits(topic, cluster)?;
    if let Some(rival) = seen.rival {
        return Err(conflict(name, rival));
    }
    let settled = topic.status.as_ref().is_some_and(|status| {
        status.topic_id.is_some() && Some(status.observed_generation) == topic.metadata.generation
    });
    match await_cluster(cluster).map(|()| seen.live) {
        // The cluster's own status says why, and thousands of Topics need not repeat it.
        Err(_) | Ok(Err(_)) if settled => Ok(Step::Keep),
        Err(progress) => Err(progress),
        Ok(Err(cause)) => Err(Progress::reconciling("WaitingForBrokers", cause)),
        Ok(Ok(Some(live))) => adjust(topic, live, &config),
        Ok(Ok(None)) => Ok(Step::Change(Change::Create(NewTopic {
            name: name.to_owned(),
            partitions: spec.partitions,
            replication_factor: spec.replication_factor,
            config,
        }))),
    }
}

fn adjust(topic: &Topic, live: &LiveTopic, config: &Values) -> Result<Step, Progress> {
    let (spec, total) = (&topic.spec, live.health.total);
    if live.internal {
        return Err(invalid(
            "spec.topicName: the brokers manage this topic themselves".to_owned(),
        ));
    }
    if spec.partitions.is_some_and(|wanted| wanted < total) {
        return Err(invalid(format!(
            "spec.partitions: the topic has {total} partitions, and can't lose any: set {total}"
        )));
    }
    let adopted = adopted_config(topic, live);
    let mut changes = settings::changes(Scope::Topic, config, &live.config);
    changes.retain(|name, value| value.is_some() || !(adopted.contains(name) || is_throttle(name)));
    let change = match (spec.partitions, spec.replication_factor) {
        _ if !changes.is_empty() => Change::Configure(changes),
        (Some(wanted), _) if wanted > total => Change::Grow(wanted),
        (_, Some(wanted)) if live.factors != [wanted].into() => Change::Replicate(wanted),
        _ => return Ok(Step::Report(conclude(live))),
    };
    Ok(Step::Change(change))
}

fn conclude(live: &LiveTopic) -> Progress {
    let PartitionHealth { total, offline, .. } = live.health;
    if live.resizing > 0 {
        let message = format!(
            "{} of {total} partitions are changing replicas",
            live.resizing
        );
        Progress::reconciling("MovingReplicas", message)
    } else if offline > 0 {
        Progress::reconciling(
            "Offline",
            format!("{offline} of {total} partitions have no leader"),
        )
    } else {
        Progress::ready("the topic is as specified")
    }
}

/// The settings that the topic came with and that the spec has never named. Dropping them could
/// shorten its retention, and so delete records.
pub fn adopted_config(topic: &Topic, live: &LiveTopic) -> Vec<String> {
    let recorded = topic
        .status
        .as_ref()
        .filter(|_| recorded_id(topic) == Some(live.id));
    let came_with = |name: &String| recorded.is_none_or(|it| it.adopted_config.contains(name));
    let unnamed = live
        .config
        .keys()
        .filter(|name| !topic.spec.config.contains_key(*name));
    unnamed
        .filter(|name| came_with(name) && !is_throttle(name))
        .cloned()
        .collect()
}

fn is_throttle(name: &str) -> bool {
    THROTTLES.contains(&name)
}

fn recorded_id(topic: &Topic) -> Option<TopicId> {
    topic.status.as_ref()?.topic_id.as_ref()?.parse().ok()
}

fn invalid(message: String) -> Progress {
    Progress::stalled("InvalidSpec", message)
}

fn conflict(name: &str, rival: &Topic) -> Progress {
    let (theirs, namespace) = (rival.topic_name(), rival.namespace().unwrap_or_default());
    let mut message = format!(
        "the older Topic {namespace}/{} manages {theirs}",
        rival.name_any()
    );
    if theirs != name {
        message += ", and names that differ only in '.' and '_' collide";
    }
    Progress::stalled("Conflict", message + ": delete one of the two")
}

fn await_cluster(cluster: &KafkaCluster) -> Result<(), Progress> {
    let has_formed = (cluster.status.as_ref()).is_some_and(|it| it.cluster_id.is_some());
    let why = match cluster.spec.suspension() {
        Some(why) => why,
        None if has_formed => return Ok(()),
        None => "has not formed yet",
    };
    let message = format!("KafkaCluster {} {why}", cluster.name_any());
    Err(Progress::reconciling("WaitingForCluster", message))
}

/// Whether the cluster lets this Topic claim its name at all.
pub fn admit(topic: &Topic, cluster: &KafkaCluster) -> Result<(), Progress> {
    if topic.metadata.namespace == cluster.metadata.namespace {
        return Ok(());
    }
    let namespace = topic.namespace().unwrap_or_default();
    let allowed = cluster
        .spec
        .allowed_namespaces
        .iter()
        .find(|it| it.name == namespace);
    let message = match allowed.map(|it| it.topic_prefix.as_deref().unwrap_or_default()) {
        Some(prefix) if topic.topic_name().starts_with(prefix) => return Ok(()),
        Some(prefix) => format!("spec.topicName: from this namespace, it must start with {prefix}"),
        None => format!("the cluster's spec.allowedNamespaces does not list {namespace}"),
    };
    Err(Progress::stalled("NotAllowed", message))
}

fn check_limits(topic: &Topic, cluster: &KafkaCluster) -> Result<(), Progress> {
    let mut allowed = cluster.spec.allowed_namespaces.iter();
    let allowed = allowed.find(|it| Some(&it.name) == topic.metadata.namespace.as_ref());
    if let (Some(most), Some(wanted)) = (
        allowed.and_then(|it| it.max_partitions),
        topic.spec.partitions,
    ) && wanted > most
    {
        let message = format!("spec.partitions: the cluster allows this namespace {most} at most");
        return Err(Progress::stalled("NotAllowed", message));
    }
    let brokers = Pools::new(&cluster.spec).brokers();
    match topic.spec.replication_factor {
        Some(factor) if factor.unsigned_abs() > brokers => Err(invalid(format!(
            "spec.replicationFactor: {factor} replicas need as many brokers, and the cluster is \
             to have {brokers}: lower it, or add brokers"
        ))),
        _ => Ok(()),
    }
}

/// Topics conflict when they have the same key.
pub fn claim_key(topic: &Topic) -> String {
    topic.topic_name().replace('.', "_")
}

/// Of the Topics that claim one name, the one that manages it: the oldest. Ages are in whole
/// seconds, so between equals the one that has it already keeps it.
pub fn winner<'a>(
    claims: impl Iterator<Item = &'a Topic>,
    cluster: &KafkaCluster,
) -> Option<&'a Topic> {
    claims
        .filter(|topic| admit(topic, cluster).is_ok())
        .min_by_key(|topic| {
            let meta = &topic.metadata;
            (
                &meta.creation_timestamp,
                recorded_id(topic).is_none(),
                &meta.namespace,
                &meta.name,
            )
        })
}
