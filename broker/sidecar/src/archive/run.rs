//! Runs: the objects that hold a partition's batches, byte for byte.
//!
//! A run's name says all that is needed to find and check it, so a listing is the index. The runs
//! of one *lineage* continue each other. A partition starts a new lineage, named by the time, when
//! what is archived no longer leads to its log.

use object_store::path::Path;
use ottla_wire::PartitionId;

use super::Cut;
use crate::{Error, Result};

pub const TOPICS: &str = "topics";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub partition: PartitionId,
    pub lineage: i64,
    /// It has every batch that ends after this offset, up to `end`.
    pub start: i64,
    pub end: i64,
    /// The leader epoch of its last batch.
    pub epoch: i32,
    pub crc: u32,
    pub size: u64,
}

pub fn folder(PartitionId { topic, index }: PartitionId) -> String {
    format!("{TOPICS}/{topic}/{index}")
}

impl Run {
    pub fn path(&self) -> Path {
        let Self {
            lineage,
            start,
            end,
            epoch,
            crc,
            ..
        } = self;
        let folder = folder(self.partition);
        format!("{folder}/{lineage}/{start:020}_{end:020}_{epoch}_{crc:08x}.log").into()
    }

    /// `None` for an object that is not ours.
    pub(super) fn parse(path: &Path, size: u64) -> Option<Self> {
        let parts: Vec<_> = path.as_ref().strip_suffix(".log")?.split('/').collect();
        let [TOPICS, topic, index, lineage, name] = parts[..] else {
            return None;
        };
        let [start, end, epoch, crc] = name.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let run = Self {
            partition: PartitionId {
                topic: topic.parse().ok()?,
                index: index.parse().ok()?,
            },
            lineage: lineage.parse().ok()?,
            start: start.parse().ok()?,
            end: end.parse().ok()?,
            epoch: epoch.parse().ok()?,
            crc: u32::from_str_radix(crc, 16).ok()?,
            size,
        };
        (run.path() == *path).then_some(run)
    }
}

/// The runs, of `sorted`, that hold a cut. They may overlap, after an upload that seemed to fail.
pub fn chain(sorted: &[Run], partition: PartitionId, cut: Cut) -> Result<Vec<Run>> {
    let usable = sorted
        .iter()
        .filter(|run| run.lineage == cut.lineage && run.end <= cut.end);
    let mut usable = usable.peekable();
    let (mut chain, mut reached) = (Vec::new(), cut.start);
    while reached < cut.end {
        let reaching = std::iter::from_fn(|| usable.next_if(|run| run.start <= reached));
        let Some(run) = reaching
            .max_by_key(|run| run.end)
            .filter(|run| run.end > reached)
        else {
            let until = usable.peek().map_or(cut.end, |run| run.start);
            let object = format!("{}/{}/{reached:020}_*", folder(partition), cut.lineage);
            return Err(Error::damaged(
                object,
                format!("offsets {reached} to {until} are missing"),
            ));
        };
        reached = run.end;
        chain.push(*run);
    }
    Ok(chain)
}
