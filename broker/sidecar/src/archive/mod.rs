//! An archive: one cluster's backups in an object store.
//!
//! | Object | Holds |
//! |---|---|
//! | `archive.json` | the format, and the cluster that it belongs to |
//! | `topics/TOPIC/PARTITION/LINEAGE/START_END_EPOCH_CRC.log` | a run of batches |
//! | `points/TIME-CRC.json` | a restore point, written after all of its runs |
//!
//! No object ever changes, and each is written in one request.

mod location;
mod point;
mod run;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use ottla_wire::PartitionId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};
pub use location::{Keys, Location};
pub use point::{Committed, Cut, Point, PointName, Settings, Topic};
pub use run::{Run, chain};

pub const FORMAT: u32 = 1;
const LABEL: &str = "archive.json";

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    cluster: String,
}

#[derive(Clone, Debug)]
pub struct Archive(Arc<dyn ObjectStore>);

impl Archive {
    /// It makes no request yet.
    pub fn open(location: &Location) -> Result<Self> {
        location.open().map(Self)
    }

    #[cfg(test)]
    pub(crate) fn in_memory() -> Self {
        Self(Arc::new(object_store::memory::InMemory::new()))
    }

    /// The cluster that it belongs to, unless nothing was ever backed up to it.
    pub async fn owner(&self) -> Result<Option<String>> {
        match self.0.get(&LABEL.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            got => Ok(Some(
                decode::<Label>(&LABEL.into(), &got?.bytes().await?)?.cluster,
            )),
        }
    }

    /// Makes it `cluster`'s, or fails if it is another's.
    pub(crate) async fn claim(&self, cluster: &str) -> Result<()> {
        if self.owner().await?.is_none() {
            let label = encode(&Label {
                format: FORMAT,
                cluster: cluster.to_owned(),
            });
            match self
                .0
                .put_opts(&LABEL.into(), label.into(), PutMode::Create.into())
                .await
            {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
                // It is the bucket that is missing.
                Err(error @ object_store::Error::NotFound { .. }) => {
                    return Err(Error::Denied(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        match self.owner().await? {
            Some(owner) if owner == cluster => Ok(()),
            Some(owner) => Err(Error::OtherCluster {
                owner,
                cluster: cluster.to_owned(),
            }),
            None => Err(Error::damaged(LABEL, "it is missing")),
        }
    }

    /// Oldest first.
    pub async fn points(&self) -> Result<Vec<PointName>> {
        self.points_from(None).await
    }

    /// The latest point. With one that is `known`, that takes a short listing.
    pub(crate) async fn latest(&self, known: Option<PointName>) -> Result<Option<PointName>> {
        match self.points_from(known).await?.pop() {
            None if known.is_some() => Ok(self.points().await?.pop()),
            latest => Ok(latest),
        }
    }

    async fn points_from(&self, known: Option<PointName>) -> Result<Vec<PointName>> {
        let folder = Path::from(point::POINTS);
        let objects = match known {
            Some(known) => self.0.list_with_offset(Some(&folder), &known.stem()),
            None => self.0.list(Some(&folder)),
        };
        let names = objects.try_filter_map(|object| future::ok(PointName::parse(&object.location)));
        let mut names: Vec<_> = names.try_collect().await?;
        names.sort_unstable();
        Ok(names)
    }

    /// The latest point, or the latest that was cut at or before `time`.
    pub async fn choose(&self, time: Option<SystemTime>) -> Result<PointName> {
        let is_early = |name: &PointName| time.is_none_or(|time| name.time() <= time);
        let when = time.map(|time| format!(" at or before {}", humantime::format_rfc3339(time)));
        let chosen = self.points().await?.into_iter().rfind(is_early);
        chosen.ok_or(Error::NoPoint(when.unwrap_or_default()))
    }

    pub async fn point(&self, name: PointName) -> Result<Point> {
        decode(&name.path(), &self.get(&name.path(), name.crc).await?)
    }

    pub(crate) async fn put_point(&self, point: &Point) -> Result<PointName> {
        let bytes = encode(point);
        let name = PointName {
            unix_ms: point.unix_ms,
            crc: crc32_iscsi(&bytes),
        };
        self.0.put(&name.path(), bytes.into()).await?;
        Ok(name)
    }

    /// Sorted.
    pub(crate) async fn runs(&self, partition: PartitionId) -> Result<Vec<Run>> {
        let objects = self.0.list(Some(&run::folder(partition).into()));
        let runs =
            objects.try_filter_map(|object| future::ok(Run::parse(&object.location, object.size)));
        let mut runs: Vec<_> = runs.try_collect().await?;
        runs.sort_unstable();
        Ok(runs)
    }

    pub(crate) async fn get_run(&self, run: &Run) -> Result<Bytes> {
        self.get(&run.path(), run.crc).await
    }

    /// Stores `pieces` as `run`, whose checksum and size it fills in.
    pub(crate) async fn put_run(&self, mut run: Run, pieces: Vec<Bytes>) -> Result<Run> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        pieces.iter().for_each(|piece| digest.update(piece));
        let payload = PutPayload::from_iter(pieces);
        (run.crc, run.size) = (digest.finalize() as u32, payload.content_length() as u64);
        self.0.put(&run.path(), payload).await?;
        Ok(run)
    }

    async fn get(&self, path: &Path, crc: u32) -> Result<Bytes> {
        let bytes = self.0.get(path).await?.bytes().await?;
        if crc32_iscsi(&bytes) != crc {
            return Err(Error::damaged(path, "its checksum does not match"));
        }
        Ok(bytes)
    }

    /// Deletes the points cut before `unix_ms`, except the latest, and then the runs that no other
    /// point needs.
    pub(crate) async fn expire(&self, unix_ms: i64) -> Result<()> {
        let points = self.points().await?;
        let old = points.partition_point(|name| name.unix_ms < unix_ms);
        let (expired, kept) = points.split_at(old.min(points.len().saturating_sub(1)));
        let Some(oldest) = kept.first().filter(|_| !expired.is_empty()) else {
            return Ok(());
        };
        // Lineages and starts only rise, so what the oldest point has left behind, all have.
        let point = self.point(*oldest).await?;
        let cuts: BTreeMap<_, _> = point.cuts().map(|(_, id, cut)| (id, cut)).collect();
        let is_unused = move |run: &Run| match cuts.get(&run.partition) {
            Some(cut) => (run.lineage, run.end) <= (cut.lineage, cut.start),
            None => run.lineage < point.unix_ms,
        };
        let paths: Vec<_> = expired.iter().map(|name| Ok(name.path())).collect();
        let unused = self
            .0
            .list(Some(&run::TOPICS.into()))
            .try_filter_map(move |object| {
                let is_garbage =
                    Run::parse(&object.location, object.size).is_some_and(|run| is_unused(&run));
                future::ok(is_garbage.then_some(object.location))
            });
        for paths in [stream::iter(paths).boxed(), unused.boxed()] {
            self.0
                .delete_stream(paths)
                .try_for_each(|_| future::ok(()))
                .await?;
        }
        Ok(())
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its keys are text or numbers")
}

fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |cause| Error::damaged(path, cause);
    match serde_json::from_slice::<Versioned>(bytes)
        .map_err(damaged)?
        .format
    {
        FORMAT => serde_json::from_slice(bytes).map_err(damaged),
        format => Err(Error::Format {
            object: path.to_string(),
            format,
        }),
    }
}
