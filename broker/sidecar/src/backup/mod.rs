//! Making restore points.
//!
//! One process does it for the whole cluster, reading from the leaders, so each byte is uploaded
//! once. An attempt that fails leaves its runs for the next, whichever process makes that.

mod copy;
mod describe;
mod schedule;
mod session;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use ottla_metadata::backup::Step;
use ottla_wire::{PartitionId, TopicId};

use crate::archive::{Cut, FORMAT, Topic};
use crate::brokers::{call, patiently};
use crate::{Archive, Cluster, Error, Point, PointName, Result};
use copy::{Progress, Task};
pub use schedule::{Schedule, keep_up};
use session::{Session, Snapshot};

/// Each holds up to two runs in memory.
const WORKERS: usize = 3;

fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}

/// Backs one cluster up to one archive.
pub struct Backup {
    cluster: Cluster,
    archive: Archive,
    latest: Option<PointName>,
    /// Known for as long as the latest point is our own, which spares a listing a partition.
    progress: BTreeMap<PartitionId, Progress>,
    /// By this process, in all.
    uploaded_bytes: u64,
}

impl Backup {
    pub fn new(cluster: Cluster, archive: Archive) -> Self {
        Self {
            cluster,
            archive,
            latest: None,
            progress: BTreeMap::new(),
            uploaded_bytes: 0,
        }
    }

    pub fn uploaded_bytes(&self) -> u64 {
        self.uploaded_bytes
    }

    /// Makes a point, waiting out changes of leader. `report` hears how many partitions are done,
    /// and of how many.
    pub async fn create(&mut self, report: impl Fn(usize, usize)) -> Result<PointName> {
        // A wrong address or key is reported at once.
        self.prepare().await?;
        patiently(async || {
            let metadata = self.prepare().await?;
            self.attempt(&metadata, &report).await
        })
        .await
    }

    /// Checks that the archive is this cluster's, and looks for points that others have made.
    async fn prepare(&mut self) -> Result<MetadataResponse> {
        let metadata = self.cluster.client().metadata(Some(&[])).await?;
        let id = metadata.cluster_id.as_ref();
        let id = id.ok_or_else(|| ottla_client::Error::Omitted("the cluster's id".to_owned()))?;
        self.archive.claim(id).await?;
        // It may be gone too, with all its runs, if someone has emptied the archive.
        let latest = self.archive.latest(self.latest).await?;
        if latest != self.latest {
            self.latest = latest;
            self.progress.clear();
        }
        Ok(metadata)
    }

    async fn attempt(
        &mut self,
        metadata: &MetadataResponse,
        report: &impl Fn(usize, usize),
    ) -> Result<PointName> {
        let mut session = Session::open(metadata, &self.cluster.options()).await?;
        let outcome = self.cut_and_copy(&mut session, report).await;
        session.release().await;
        // A store that failed may have lost objects, and another backup adds its own.
        let is_in_doubt = |error: &Error| error.is_busy() || matches!(error, Error::Store(_));
        if outcome.as_ref().is_err_and(is_in_doubt) {
            self.progress.clear();
        }
        outcome
    }

    async fn cut_and_copy(
        &mut self,
        session: &mut Session,
        report: &impl Fn(usize, usize),
    ) -> Result<PointName> {
        let unix_ms = unix_ms().max(self.latest.map_or(0, |latest| latest.unix_ms + 1));
        let snapshot = session.cut().await?;
        session.pin(snapshot.ranges()).await?;
        let metadata = self.cluster.client().metadata(None).await?;
        snapshot.check(&metadata)?;

        let topics: Vec<_> = metadata
            .topics
            .iter()
            .filter(|topic| !topic.is_internal)
            .collect();
        let tasks = session
            .while_pinned(|| snapshot.ranges(), self.plan(&topics, &snapshot))
            .await?;
        let copying = async {
            let cuts = self.copy_all(&tasks, unix_ms, report).await?;
            self.describe(&topics, &cuts, snapshot, unix_ms).await
        };
        let uncopied = || tasks.iter().filter_map(Task::uncopied).collect();
        let outcome = session.while_pinned(uncopied, copying).await;
        self.progress = tasks
            .iter()
            .filter_map(|task| Some((task.id(), task.progress.get()?)))
            .collect();
        self.uploaded_bytes += tasks
            .iter()
            .map(|task| task.uploaded_bytes.get())
            .sum::<u64>();

        let point = outcome?;
        let name = session
            .while_pinned(Vec::new, self.archive.put_point(&point))
            .await?;
        self.progress
            .values_mut()
            .for_each(|progress| progress.current_ms = unix_ms);
        self.latest = Some(name);
        Ok(name)
    }

    async fn plan(
        &self,
        topics: &[&MetadataResponseTopic],
        snapshot: &Snapshot,
    ) -> Result<Vec<Task>> {
        // Only now that it is our turn can no point be on its way.
        if self.archive.latest(self.latest).await? != self.latest {
            return Err(Error::Overtaken);
        }
        let all = || topics.iter().flat_map(|topic| partitions_of(topic));
        let pointed = match self.latest {
            Some(latest) if all().any(|id| !self.progress.contains_key(&id)) => {
                self.cuts_of(latest, all()).await?
            }
            _ => BTreeMap::new(),
        };
        let task = |topic: &MetadataResponseTopic, id: PartitionId| {
            let last_point = pointed
                .get(&id)
                .copied()
                .zip(self.latest.map(|it| it.unix_ms));
            let progress = self.progress.get(&id).copied();
            Task::new(
                name_of(topic),
                snapshot.partitions[&id],
                progress,
                last_point,
            )
        };
        Ok(topics
            .iter()
            .flat_map(|topic| partitions_of(topic).map(|id| task(topic, id)))
            .collect())
    }

    /// If the point is damaged, none of the runs from before it are relied on.
    async fn cuts_of(
        &self,
        name: PointName,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<BTreeMap<PartitionId, Cut>> {
        match self.archive.point(name).await {
            Ok(point) => Ok(point.cuts().map(|(_, id, cut)| (id, cut)).collect()),
            Err(Error::Damaged { .. }) => {
                let blank = Cut {
                    lineage: name.unix_ms + 1,
                    start: 0,
                    end: 0,
                };
                Ok(partitions.map(|id| (id, blank)).collect())
            }
            Err(error) => Err(error),
        }
    }

    async fn copy_all(
        &self,
        tasks: &[Task],
        unix_ms: i64,
        report: &impl Fn(usize, usize),
    ) -> Result<BTreeMap<PartitionId, Cut>> {
        let (waiting, cuts) = (RefCell::new(tasks.iter()), RefCell::new(BTreeMap::new()));
        let next = || waiting.borrow_mut().next();
        let work = async |_| {
            let mut client = self.cluster.client();
            while let Some(task) = next() {
                let cut = task.run(&mut client, &self.archive, unix_ms).await?;
                cuts.borrow_mut().insert(task.id(), cut);
                report(cuts.borrow().len(), tasks.len());
            }
            Ok::<_, Error>(())
        };
        try_join_all((0..WORKERS).map(work)).await?;
        Ok(cuts.into_inner())
    }

    async fn describe(
        &self,
        topics: &[&MetadataResponseTopic],
        cuts: &BTreeMap<PartitionId, Cut>,
        snapshot: Snapshot,
        unix_ms: i64,
    ) -> Result<Point> {
        let archived = |topic: &&MetadataResponseTopic| {
            // A partition that is being moved has more replicas for a while.
            let replicas = topic
                .partitions
                .iter()
                .map(|it| it.replica_nodes.len())
                .min();
            Topic {
                name: name_of(topic),
                id: TopicId(topic.topic_id),
                replication_factor: replicas.unwrap_or(1) as i16,
                settings: BTreeMap::new(),
                partitions: partitions_of(topic).map(|id| cuts[&id]).collect(),
            }
        };
        let mut client = self.cluster.client();
        let mut topics: Vec<_> = topics.iter().map(archived).collect();
        describe::fill_settings(&mut client, &mut topics).await?;
        Ok(Point {
            format: FORMAT,
            unix_ms,
            next_producer_id: snapshot.next_producer_id,
            settings: describe::cluster_settings(&mut client).await?,
            access: BASE64_STANDARD
                .encode(call(client.any().await?, 0, Step::Access(())).await?.access),
            topics,
            groups: snapshot.groups,
            group_settings: describe::group_settings(&mut client).await?,
        })
    }
}

fn name_of(topic: &MetadataResponseTopic) -> String {
    topic
        .name
        .as_ref()
        .map(|name| name.to_string())
        .unwrap_or_default()
}

fn partitions_of(topic: &MetadataResponseTopic) -> impl Iterator<Item = PartitionId> + use<> {
    let (id, count) = (TopicId(topic.topic_id), topic.partitions.len() as i32);
    (0..count).map(move |index| PartitionId { topic: id, index })
}
