//! Checking a restore point, and building a cluster's contents from one.

mod target;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_client::{Client, ConfigResource, Coordinator, NewTopic, check, text};
use ottla_metadata::access::{AccessChange, AccessRules};
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{MAX_RESTORED, Op};
use ottla_wire::{ErrorCode, PartitionId, ProducerId};

use crate::archive::{Committed, Cut, Run, Settings, Topic, chain};
use crate::brokers::patiently;
use crate::{Archive, Cluster, Error, Point, Result};
use target::Target;

const WORKERS: usize = 4;
/// The last version that names topics.
const OFFSET_COMMIT_VERSION: i16 = 9;

/// The runs of each of a point's partitions, or the hole that is in them.
async fn chains(
    archive: &Archive,
    point: &Point,
) -> Result<BTreeMap<PartitionId, Result<Vec<Run>>>> {
    let list = async |(_, id, cut): (&Topic, PartitionId, Cut)| {
        let runs = if cut.start < cut.end {
            patiently(async || archive.runs(id).await).await?
        } else {
            Vec::new()
        };
        Ok::<_, Error>((id, chain(&runs, id, cut)))
    };
    stream::iter(point.cuts())
        .map(list)
        .buffer_unordered(WORKERS)
        .try_collect()
        .await
}

/// Reads every run of a point. Returns their bytes in all, and what is wrong, object by object.
///
/// `report` hears how many runs are done, and of how many.
pub async fn verify(
    archive: &Archive,
    point: &Point,
    report: impl Fn(usize, usize),
) -> Result<(u64, Vec<Error>)> {
    let (mut runs, mut faults) = (Vec::new(), Vec::new());
    for chain in chains(archive, point).await?.into_values() {
        match chain {
            Ok(chain) => runs.extend(chain),
            Err(hole) => faults.push(hole),
        }
    }
    let reads = stream::iter(&runs)
        .map(|run| patiently(async || archive.get_run(run).await))
        .buffered(WORKERS);
    let mut reads = reads.enumerate();
    while let Some((done, read)) = reads.next().await {
        match read {
            Err(fault @ Error::Damaged { .. }) => faults.push(fault),
            other => drop(other?),
        }
        report(done + 1, runs.len());
    }
    Ok((runs.iter().map(|run| run.size).sum(), faults))
}

/// How to restore. Clients must stay away from the cluster until it is done.
pub struct Restore {
    pub cluster: Cluster,
    pub archive: Archive,
    /// Topics that exist are taken for the work of an earlier attempt at the same point.
    pub resume: bool,
    /// For a cluster with fewer brokers than a topic had replicas.
    pub max_replication_factor: Option<i16>,
}

impl Restore {
    /// Returns once all is on every in-sync replica. `report` hears how many runs are done, and of
    /// how many.
    pub async fn run(&self, point: &Point, report: impl Fn(usize, usize)) -> Result<()> {
        let chains = chains(&self.archive, point).await?.into_iter();
        let chains = chains
            .map(|(id, chain)| Ok((id, chain?)))
            .collect::<Result<BTreeMap<_, _>>>()?;
        self.create_topics(point).await?;

        let (total, done) = (chains.values().map(Vec::len).sum(), Cell::new(0));
        let advance = || report(done.replace(done.get() + 1) + 1, total);
        let waiting = RefCell::new(point.cuts().filter(|(.., cut)| cut.end > 0));
        let next = || waiting.borrow_mut().next();
        let work = async |_| {
            let mut client = self.cluster.client();
            while let Some((topic, id, cut)) = next() {
                let mut target = Target {
                    restore: self,
                    client: &mut client,
                    topic: &topic.name,
                    index: id.index,
                };
                target.fill(&chains[&id], cut, &advance).await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all((0..WORKERS).map(work)).await?;

        let topics = point
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic))
            .collect();
        let mut client = self.cluster.client();
        for (group, offsets) in &point.groups {
            let request = commit_request(group, offsets, &topics);
            patiently(async || commit(&mut client, group, &request).await).await?;
        }
        // Last, because they may take away the rights of whoever is restoring.
        for changes in access_changes(point)?.chunks(MAX_RESTORED) {
            let restore = Op::RestoreAccess(changes.to_vec());
            patiently(async || Ok(client.op(&restore).await?)).await?;
        }
        Ok(())
    }

    async fn create_topics(&self, point: &Point) -> Result<()> {
        let mut client = self.cluster.client();
        let present = patiently(async || Ok(client.metadata(None).await?)).await?;
        let present: BTreeMap<_, _> = (present.topics.into_iter())
            .filter_map(|it| Some((it.name?.to_string(), it.partitions.len())))
            .collect();
        let clash = point
            .topics
            .iter()
            .find(|topic| present.contains_key(&topic.name));
        if let Some(topic) = clash.filter(|_| !self.resume) {
            return Err(Error::TopicExists(topic.name.clone()));
        }
        // Or a new producer could get an id that the restored batches have fenced.
        let reserve = Op::ReserveProducerIds(ProducerId(point.next_producer_id));
        patiently(async || Ok(client.op(&reserve).await?)).await?;
        configure(&mut client, ConfigResource::Cluster, &point.settings).await?;
        for (group, settings) in &point.group_settings {
            configure(&mut client, ConfigResource::Group(group), settings).await?;
        }
        for topic in &point.topics {
            let partitions = present.get(&topic.name).copied();
            patiently(async || self.create_topic(&mut client, topic, partitions).await).await?;
        }
        Ok(())
    }

    async fn create_topic(
        &self,
        client: &mut Client,
        topic: &Topic,
        present: Option<usize>,
    ) -> Result<()> {
        let count = topic.partitions.len();
        let most_replicas = self.max_replication_factor.unwrap_or(i16::MAX);
        let new = NewTopic {
            name: topic.name.clone(),
            partitions: Some(count as i32),
            replication_factor: Some(topic.replication_factor.min(most_replicas)),
            config: topic.settings.clone(),
        };
        let outcome = match present {
            None => client.create_topic(&new).await.map(drop),
            Some(present) if present < count => client.grow_topic(&topic.name, count as i32).await,
            Some(_) => Ok(()),
        };
        match outcome {
            // An attempt that seemed to fail had worked.
            Err(error) if error.code() == Some(ErrorCode::TopicAlreadyExists) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

async fn configure(client: &mut Client, what: ConfigResource<'_>, to: &Settings) -> Result<()> {
    if to.is_empty() {
        return Ok(());
    }
    let changes = to
        .iter()
        .map(|(name, value)| (name.clone(), Some(value.clone())));
    let changes = changes.collect();
    patiently(async || Ok(client.alter_config(what, &changes).await?)).await
}

fn access_changes(point: &Point) -> Result<Vec<AccessChange>> {
    let object = "the point's users and ACLs";
    let bytes = BASE64_STANDARD
        .decode(&point.access)
        .map_err(|cause| Error::damaged(object, cause))?;
    let rules = AccessRules::decode(&bytes).map_err(|cause| Error::damaged(object, cause))?;
    let mut changes: Vec<_> = rules.acls(None).map(AccessChange::AddAcl).collect();
    for (user, credentials) in rules.credentials() {
        for (hash, credential) in credentials {
            changes.push(AccessChange::Credential(
                user.clone(),
                *hash,
                Some(credential.clone()),
            ));
        }
    }
    let quotas = rules.quotas().iter();
    changes.extend(quotas.map(|(entity, quota)| AccessChange::Quota(entity.clone(), *quota)));
    Ok(changes)
}

/// Without the offsets of partitions that the point lacks, and with none past a cut.
fn commit_request(
    group: &str,
    offsets: &BTreeMap<String, BTreeMap<i32, Committed>>,
    topics: &BTreeMap<&str, &Topic>,
) -> OffsetCommitRequest {
    let entries = offsets.iter().filter_map(|(name, offsets)| {
        let cuts = &topics.get(&**name)?.partitions;
        let partitions = offsets.iter().filter_map(|(index, committed)| {
            let entry = OffsetCommitRequestPartition::default()
                .with_partition_index(*index)
                .with_committed_offset(committed.offset.min(cuts.get(*index as usize)?.end));
            Some(entry.with_committed_metadata(committed.metadata.as_deref().map(text)))
        });
        let entry = OffsetCommitRequestTopic::default().with_name(text(name));
        Some(entry.with_partitions(partitions.collect()))
    });
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(entries.collect())
}

async fn commit(client: &mut Client, group: &str, request: &OffsetCommitRequest) -> Result<()> {
    let coordinator = client.coordinator(Coordinator::Group, group).await?;
    let reply = coordinator.call_at(OFFSET_COMMIT_VERSION, request).await?;
    let mut results = reply.topics.iter().flat_map(|topic| &topic.partitions);
    Ok(results.try_for_each(|it| check(&format!("group {group:?}"), it.error_code, None))?)
}
