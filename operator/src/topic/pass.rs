//! One pass over a batch of one cluster's topics.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::{Api, CustomResourceExt, ResourceExt};
use ottla_client::Error;
use ottla_crds::{KafkaCluster, Topic, TopicStatus};
use ottla_wire::ErrorCode;
use serde_json::json;

use super::admin::Admin;
use super::plan::{self, Change, FINALIZER, LiveTopic, Observed, Step};
use crate::context::{Context, unless_gone};
use crate::progress::{Progress, State};

/// Settings, partitions and replicas may each need a change, and each is seen before the next.
const MAX_ROUNDS: usize = 3;
const CONCURRENT_WRITES: usize = 32;

/// A Topic, and the one that beats it to its name.
pub struct Claim<'a> {
    pub topic: &'a Topic,
    pub rival: Option<&'a Topic>,
}

pub struct Pass<'a> {
    context: &'a Context,
    cluster: Option<&'a KafkaCluster>,
    /// Present while there is a cluster that may be changed.
    admin: Option<Admin>,
    live: Result<BTreeMap<String, LiveTopic>, String>,
    kind_is_going: bool,
}

impl<'a> Pass<'a> {
    pub fn new(context: &'a Context, cluster: Option<&'a KafkaCluster>) -> Self {
        let formed =
            |it: &&KafkaCluster| it.status.as_ref().is_some_and(|it| it.cluster_id.is_some());
        let open = cluster
            .filter(formed)
            .filter(|it| it.spec.suspension().is_none());
        let admin = open.map(|cluster| Admin::new(context.brokers(cluster)));
        Self {
            context,
            cluster,
            admin,
            live: Ok(BTreeMap::new()),
            kind_is_going: false,
        }
    }

    /// Reconciles the batch, and returns the Topics that should be looked at again soon.
    pub async fn run<'t>(&mut self, claims: &[Claim<'t>]) -> kube::Result<Vec<&'t Topic>> {
        if claims
            .iter()
            .any(|claim| claim.topic.metadata.deletion_timestamp.is_some())
        {
            let definitions = Api::<CustomResourceDefinition>::all(self.context.kube.clone());
            let definition = definitions.get_metadata(Topic::crd_name()).await?;
            self.kind_is_going = definition.metadata.deletion_timestamp.is_some();
        }
        let steps = self.converge(claims).await;
        let writes: Vec<_> = (claims.iter().zip(steps))
            .map(|(claim, step)| self.finish(claim, step))
            .collect();
        let settled: Vec<_> = stream::iter(writes)
            .buffered(CONCURRENT_WRITES)
            .collect()
            .await;
        let unsettled = claims.iter().zip(settled).filter(|(_, settled)| !settled);
        Ok(unsettled.map(|(claim, _)| claim.topic).collect())
    }

    /// Makes the changes that the brokers are to make, and returns the step that is left for each.
    async fn converge(&mut self, claims: &[Claim<'_>]) -> Vec<Step> {
        let mut refusals = BTreeMap::new();
        let mut round = 0;
        loop {
            self.observe(claims).await;
            let steps = claims.iter().map(|claim| match self.plan(claim) {
                Step::Change(change) => match refusals.get(claim.topic.topic_name()) {
                    Some(refusal) => refused(refusal),
                    None => Step::Change(change),
                },
                step => step,
            });
            let steps: Vec<_> = steps.collect();
            let changes: Vec<_> = (claims.iter().zip(&steps))
                .filter_map(|(claim, step)| match step {
                    Step::Change(change) => Some((claim.topic.topic_name(), change.clone())),
                    _ => None,
                })
                .collect();
            let due = !changes.is_empty() && round < MAX_ROUNDS;
            let Some(admin) = self.admin.as_mut().filter(|_| due) else {
                return steps;
            };
            for (name, change) in changes
                .iter()
                .filter(|it| !matches!(it.1, Change::Create(_)))
            {
                tracing::info!(topic = name, ?change, "changing a topic");
            }
            match admin.change(changes).await {
                Ok(refused) => refusals.extend(refused),
                Err(error) => tracing::warn!(%error, "could not change topics"),
            }
            round += 1;
        }
    }

    async fn observe(&mut self, claims: &[Claim<'_>]) {
        let Some(admin) = &mut self.admin else {
            return;
        };
        let winners = claims.iter().filter(|claim| claim.rival.is_none());
        let names: Vec<_> = winners.map(|claim| claim.topic.topic_name()).collect();
        self.live = admin.describe(&names).await.map_err(|error| {
            tracing::warn!(%error, "could not describe topics");
            "the cluster's brokers do not answer".to_owned()
        });
        if self.live.is_err() {
            // The other batches of this pass need not each wait for the same timeout.
            self.admin = None;
        }
    }

    fn plan(&self, Claim { topic, rival }: &Claim<'_>) -> Step {
        let live = self.live.as_ref().map(|live| live.get(topic.topic_name()));
        let seen = Observed {
            cluster: self.cluster,
            rival: *rival,
            live: live.map_err(String::as_str),
            kind_is_going: self.kind_is_going,
        };
        plan::plan(topic, &seen)
    }

    /// Writes what is left to the API server, and says whether the Topic can now rest.
    async fn finish(&self, claim: &Claim<'_>, step: Step) -> bool {
        let topic = claim.topic;
        let (result, settled) = match step {
            Step::Keep => (Ok(()), self.live.is_ok()),
            Step::AddFinalizer => (self.set_finalizer(topic, true).await, true),
            Step::RemoveFinalizer => (self.set_finalizer(topic, false).await, true),
            Step::Change(_) => {
                let progress = Progress::reconciling("Changing", "the brokers are making a change");
                (self.report(claim, &progress).await, false)
            }
            Step::Report(progress) => {
                // A change to the cluster wakes its Topics, so waiting for one needs no polling.
                let busy =
                    progress.state == State::Reconciling && progress.reason != "WaitingForCluster";
                (self.report(claim, &progress).await, !busy)
            }
        };
        if let Err(error) = &result {
            tracing::warn!(topic = topic.name_any(), %error, "could not update a Topic");
        }
        settled && result.is_ok()
    }

    async fn report(&self, claim: &Claim<'_>, progress: &Progress) -> kube::Result<()> {
        let topic = claim.topic;
        let old = topic.status.clone().unwrap_or_default();
        let generation = topic.metadata.generation.unwrap_or_default();
        let is_news = progress.state == State::Stalled && progress.is_news(&old.conditions);
        let mut status = TopicStatus {
            observed_generation: generation,
            conditions: progress.conditions(&old.conditions, generation, Timestamp::now()),
            ..old
        };
        // A Topic that was refused has not adopted the topic, and may not delete it.
        let manages = progress.state != State::Stalled && self.admin.is_some();
        let live = self
            .live
            .as_ref()
            .ok()
            .and_then(|live| live.get(topic.topic_name()));
        if let Some(live) = live.filter(|_| manages) {
            status.topic_id = Some(live.id.to_string());
            status.replication_factor = live.factors.first().copied();
            status.partitions = Some(live.health);
            status.adopted_config = plan::adopted_config(topic, live);
        }
        self.context
            .write_status(topic, topic.status.as_ref(), &status)
            .await?;
        if is_news {
            self.context.announce(topic, progress).await;
        }
        Ok(())
    }

    async fn set_finalizer(&self, topic: &Topic, present: bool) -> kube::Result<()> {
        let others = topic
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|it| *it != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": topic.resource_version(), "finalizers": finalizers},
        }));
        let namespace = topic.namespace().unwrap_or_default();
        let topics = self.context.writer::<PartialObjectMeta<Topic>>(&namespace);
        unless_gone(
            topics
                .patch(&topic.name_any(), &PatchParams::default(), &patch)
                .await,
        )
    }
}

pub(super) fn refused(error: &Error) -> Step {
    match error.code() {
        Some(ErrorCode::TopicDeletionDisabled) => Step::RemoveFinalizer,
        // The spec's number of brokers was checked, so the missing ones are on their way.
        Some(ErrorCode::InvalidReplicationFactor | ErrorCode::TopicAlreadyExists) => Step::Report(
            Progress::reconciling("WaitingForBrokers", error.to_string()),
        ),
        _ if error.is_retriable() => {
            Step::Report(Progress::reconciling("Retrying", error.to_string()))
        }
        _ => Step::Report(Progress::stalled("RefusedByBrokers", error.to_string())),
    }
}
