//! The controller of `Topic` resources.
//!
//! A pass for each Topic would cost the brokers several calls each. Instead, each cluster has one
//! pass running at a time, which takes all the names that have become due since the last.

mod admin;
mod pass;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use ottla_crds::{KafkaCluster, Topic};
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::pass::{Claim, Pass};
use crate::context::Context;

/// How often every topic is compared with its Topic, to undo drift and refresh its health.
const RESYNC: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// The most names in one call to the brokers, which bounds memory on both sides.
const BATCH: usize = 200;
const BATCH_LIMIT: Duration = Duration::from_secs(120);

/// A cluster's namespace and name.
type ClusterKey = (String, String);
/// Claim keys, by cluster.
type Due = BTreeMap<ClusterKey, BTreeSet<String>>;
type Guarded = DeserializeGuard<Topic>;

pub async fn run(context: Arc<Context>) {
    let (topics, writer) = reflector::store::<Guarded>();
    let mut topic_events = pin!(watch(&context).reflect(writer));
    let (clusters, writer) = reflector::store::<DeserializeGuard<KafkaCluster>>();
    let mut cluster_events = pin!(watch(&context).reflect(writer));
    let mut queue = Queue::new(topics, clusters);
    let mut passes = FuturesUnordered::new();
    let (mut resync, mut retry) = (interval(RESYNC), interval(RETRY));
    resync.set_missed_tick_behavior(MissedTickBehavior::Delay);
    retry.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(Ok(event)) = topic_events.next() => queue.handle_topic(&event),
            Some(Ok(event)) = cluster_events.next() => queue.handle_cluster(&event),
            Some((cluster, again)) = passes.next() => queue.handle_done(cluster, again),
            _ = resync.tick() => queue.wake(|_| true),
            _ = retry.tick() => queue.retry(),
        }
        while let Some(work) = queue.poll_work() {
            passes.push(work.run(&context));
        }
    }
}

/// Watches all objects of a kind, without the parts that are large and of no use here.
fn watch<K>(context: &Context) -> impl futures::Stream<Item = watcher::Result<Event<K>>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    K: Send + 'static,
{
    let events = watcher(
        Api::<K>::all(context.kube.clone()),
        watcher::Config::default(),
    );
    let events = events.default_backoff().modify(|object| {
        object.meta_mut().managed_fields = None;
        object.meta_mut().annotations = None;
        object.meta_mut().labels = None;
    });
    events.inspect(|event| {
        if let Err(error) = event {
            tracing::warn!(%error, "a watch failed");
        }
    })
}

struct Queue {
    topics: Store<Guarded>,
    clusters: Store<DeserializeGuard<KafkaCluster>>,
    /// Nothing is judged until both lists are whole: a missing cluster releases finalizers, and a
    /// missing rival hands a topic over.
    listed: (bool, bool),
    /// What each cluster was like when its Topics were last woken.
    marks: BTreeMap<ClusterKey, (Option<i64>, Option<String>)>,
    due: Due,
    later: Due,
    running: BTreeSet<ClusterKey>,
}

impl Queue {
    fn new(topics: Store<Guarded>, clusters: Store<DeserializeGuard<KafkaCluster>>) -> Self {
        Self {
            topics,
            clusters,
            listed: (false, false),
            marks: BTreeMap::new(),
            due: Due::new(),
            later: Due::new(),
            running: BTreeSet::new(),
        }
    }

    fn handle_topic(&mut self, event: &Event<Guarded>) {
        match event {
            Event::Apply(DeserializeGuard(Ok(topic)))
            | Event::Delete(DeserializeGuard(Ok(topic))) => {
                self.due
                    .entry(cluster_of(topic))
                    .or_default()
                    .insert(plan::claim_key(topic));
            }
            Event::Apply(DeserializeGuard(Err(invalid)))
            | Event::InitApply(DeserializeGuard(Err(invalid))) => {
                let (name, error) = (&invalid.metadata.name, &invalid.error);
                tracing::warn!(name, error, "skipping a Topic that can't be read");
            }
            Event::InitDone => {
                self.listed.0 = true;
                self.wake(|_| true);
            }
            _ => {}
        }
    }

    fn handle_cluster(&mut self, event: &Event<DeserializeGuard<KafkaCluster>>) {
        let key = |cluster: &DeserializeGuard<_>| {
            (cluster.namespace().unwrap_or_default(), cluster.name_any())
        };
        match event {
            Event::Apply(cluster) => {
                let status = cluster.0.as_ref().ok().and_then(|it| it.status.as_ref());
                let mark = (
                    cluster.meta().generation,
                    status.and_then(|it| it.cluster_id.clone()),
                );
                let key = key(cluster);
                if self.marks.insert(key.clone(), mark.clone()) != Some(mark) {
                    self.wake(|cluster| *cluster == key);
                }
            }
            Event::Delete(cluster) => {
                let key = key(cluster);
                self.marks.remove(&key);
                self.wake(|cluster| *cluster == key);
            }
            Event::InitDone => {
                self.listed.1 = true;
                self.wake(|_| true);
            }
            Event::Init | Event::InitApply(_) => {}
        }
    }

    fn handle_done(&mut self, cluster: ClusterKey, again: BTreeSet<String>) {
        self.running.remove(&cluster);
        if !again.is_empty() {
            self.later.entry(cluster).or_default().extend(again);
        }
    }

    fn wake(&mut self, chosen: impl Fn(&ClusterKey) -> bool) {
        for topic in self
            .topics
            .state()
            .iter()
            .filter_map(|it| it.0.as_ref().ok())
        {
            let cluster = cluster_of(topic);
            if chosen(&cluster) {
                self.due
                    .entry(cluster)
                    .or_default()
                    .insert(plan::claim_key(topic));
            }
        }
    }

    fn retry(&mut self) {
        for (cluster, keys) in std::mem::take(&mut self.later) {
            self.due.entry(cluster).or_default().extend(keys);
        }
    }

    fn poll_work(&mut self) -> Option<Work> {
        let idle = self
            .due
            .keys()
            .find(|cluster| !self.running.contains(*cluster));
        let key = idle.filter(|_| self.listed == (true, true))?.clone();
        let due = self.due.remove(&key)?;
        self.running.insert(key.clone());
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for guarded in self.topics.state() {
            let topic = guarded.0.as_ref().ok().filter(|it| belongs(it, &key));
            if let Some(name) = topic.map(plan::claim_key).filter(|it| due.contains(it)) {
                claims.entry(name).or_default().push(guarded);
            }
        }
        let cluster = self.clusters.get(&ObjectRef::new(&key.1).within(&key.0));
        Some(Work {
            key,
            cluster,
            claims: claims.into_values().collect(),
        })
    }
}

struct Work {
    key: ClusterKey,
    cluster: Option<Arc<DeserializeGuard<KafkaCluster>>>,
    /// The Topics that claim each name that is due.
    claims: Vec<Vec<Arc<Guarded>>>,
}

impl Work {
    /// Returns the names that should be looked at again soon.
    async fn run(self, context: &Context) -> (ClusterKey, BTreeSet<String>) {
        let mut again = BTreeSet::new();
        // A cluster that can't be read is not a cluster that is gone.
        let Ok(cluster) = self.cluster.as_ref().map(|it| it.0.as_ref()).transpose() else {
            return (self.key, again);
        };
        let mut pass = Pass::new(context, cluster);
        let mut names = self.claims.into_iter().peekable();
        while names.peek().is_some() {
            let batch: Vec<_> = names.by_ref().take(BATCH).collect();
            let claims: Vec<_> = batch.iter().flat_map(|it| judge(it, cluster)).collect();
            let started = Instant::now();
            let result = timeout(BATCH_LIMIT, pass.run(&claims)).await;
            let result = result.map_err(anyhow::Error::from).and_then(|it| Ok(it?));
            context.metrics.count_pass("Topic", started, result.is_ok());
            let unsettled = result.unwrap_or_else(|error| {
                tracing::warn!(%error, "a pass over topics failed");
                claims.iter().map(|claim| claim.topic).collect()
            });
            again.extend(unsettled.into_iter().map(plan::claim_key));
        }
        (self.key, again)
    }
}

/// Pairs each of the Topics that claim one name with the winner, if that is another.
fn judge<'a>(rivals: &'a [Arc<Guarded>], cluster: Option<&KafkaCluster>) -> Vec<Claim<'a>> {
    let topics = rivals.iter().filter_map(|it| it.0.as_ref().ok());
    let winner = cluster.and_then(|cluster| plan::winner(topics.clone(), cluster));
    let rival = |topic: &Topic| winner.filter(|it| it.metadata.uid != topic.metadata.uid);
    topics
        .map(|topic| Claim {
            topic,
            rival: rival(topic),
        })
        .collect()
}

fn cluster_of(topic: &Topic) -> ClusterKey {
    (
        topic.cluster_namespace().to_owned(),
        topic.spec.cluster_ref.name.clone(),
    )
}

fn belongs(topic: &Topic, (namespace, name): &ClusterKey) -> bool {
    topic.cluster_namespace() == namespace && topic.spec.cluster_ref.name == *name
}
