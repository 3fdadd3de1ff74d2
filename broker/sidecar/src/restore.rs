//! Checking a restore point, and building a cluster's contents from one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_client::{Client, ConfigResource, Coordinator, NewTopic, check, text};
use ottla_metadata::backup::{Led, Load, Name, Range, Step};
use ottla_metadata::ops::Op;
use ottla_wire::{
    BatchBuilder, Compression, ErrorCode, LeaderEpoch, Offset, PartitionId, ProducerId, batches,
    stamp,
};

use crate::archive::{Committed, Cut, Run, Topic, chain};
use crate::brokers::{call, patiently};
use crate::{Archive, Cluster, Error, Point, Result};

const WORKERS: usize = 4;
const POLL: Duration = Duration::from_millis(2);
const POLLS: usize = 1_000;
/// The last version that names topics.
const OFFSET_COMMIT_VERSION: i16 = 9;

/// The runs of each of a point's partitions, or the hole that is in them.
async fn chains(
    archive: &Archive,
    point: &Point,
) -> Result<BTreeMap<PartitionId, Result<Vec<Run>>>> {
    let list = async |(_, id, cut): (&Topic, PartitionId, Cut)| {
        let runs = if cut.start < cut.end {
            archive.runs(id).await?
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
        .map(|run| archive.get_run(run))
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
        Ok(())
    }

    async fn create_topics(&self, point: &Point) -> Result<()> {
        let mut client = self.cluster.client();
        let present = client.metadata(None).await?.topics.into_iter();
        let present: BTreeMap<_, _> = present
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
        let settings = point
            .settings
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.clone())));
        let settings: BTreeMap<_, _> = settings.collect();
        if !settings.is_empty() {
            patiently(async || {
                Ok(client
                    .alter_config(ConfigResource::Cluster, &settings)
                    .await?)
            })
            .await?;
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

/// One partition that is being restored.
struct Target<'a> {
    restore: &'a Restore,
    client: &'a mut Client,
    topic: &'a str,
    index: i32,
}

impl Target<'_> {
    async fn fill(&mut self, chain: &[Run], cut: Cut, advance: &impl Fn()) -> Result<()> {
        let mut end = patiently(async || self.await_commit().await).await?.end;
        let (loaded, left) = chain.split_at(chain.partition_point(|run| run.end <= end));
        loaded.iter().for_each(|_| advance());
        let archive = &self.restore.archive;
        let mut next = download(archive, left.first()).await?;
        for place in 0..left.len() {
            let records = next;
            let loading = patiently(async || self.load(&records, end).await);
            (end, next) = tokio::try_join!(loading, download(archive, left.get(place + 1)))?;
            advance();
        }
        if end < cut.end {
            // The log had no record before its end, so an empty batch takes the offsets there.
            let mut filler = BatchBuilder::new(Compression::None).finish();
            stamp(&mut filler, Offset(cut.end - 1), LeaderEpoch::NONE);
            let filler = filler.freeze();
            patiently(async || self.load(&filler, end).await).await?;
        }
        let finish = |partition| {
            Step::Finish(Range {
                partition,
                start: cut.start,
                end: cut.end,
            })
        };
        let is_finished =
            |led: &Led| led.committed.end == led.end && led.committed.start >= cut.start;
        patiently(async || self.poll(finish, is_finished).await)
            .await
            .map(drop)
    }

    /// Appends the batches that the log lacks, which ended at `before` when they were first tried.
    /// Returns its end once they are committed, so no change of leader can take them back.
    async fn load(&mut self, records: &Bytes, before: i64) -> Result<i64> {
        let after = self.await_commit().await?.end;
        let (mut skipped, mut reached) = (0, before);
        for batch in batches(records).map_while(Result::ok) {
            if batch.end_offset().0 <= after {
                (skipped, reached) = (skipped + batch.size(), reached.max(batch.end_offset().0));
            }
        }
        let records = records.slice(skipped..);
        // If the log holds anything but these batches, the broker refuses and says why.
        let load = |partition| {
            Step::Load(Load {
                partition,
                after: reached,
                records: records.clone(),
            })
        };
        let loaded = self.ask(load).await?.end;
        match self.await_commit().await?.end {
            end if end < loaded => Err(Error::Moved(
                "a new leader lacks what was loaded".to_owned(),
            )),
            _ => Ok(loaded),
        }
    }

    async fn await_commit(&mut self) -> Result<Led> {
        let look = |partition| {
            Step::Load(Load {
                partition,
                ..Load::default()
            })
        };
        self.poll(look, |led| led.committed.end == led.end).await
    }

    async fn poll(
        &mut self,
        step: impl Fn(Name) -> Step,
        is_done: impl Fn(&Led) -> bool,
    ) -> Result<Led> {
        for _ in 0..POLLS {
            let led = self.ask(&step).await?;
            if is_done(&led) {
                return Ok(led);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::Moved(format!(
            "the replicas of topic {:?} are not keeping up",
            self.topic
        )))
    }

    async fn ask(&mut self, step: impl Fn(Name) -> Step) -> Result<Led> {
        let (topic, index) = (self.topic, self.index);
        let asking = async {
            let (leader, topic) = self.client.leader(topic, index).await?;
            call(leader, 0, step(PartitionId { topic, index }.into())).await
        };
        let answer = asking
            .await
            .inspect_err(|_| *self.client = self.restore.cluster.client());
        let omitted = || ottla_client::Error::Omitted(format!("topic {topic:?}"));
        Ok(answer?.partitions.pop().ok_or_else(omitted)?)
    }
}

async fn download(archive: &Archive, run: Option<&Run>) -> Result<Bytes> {
    match run {
        Some(run) => archive.get_run(run).await,
        None => Ok(Bytes::new()),
    }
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
