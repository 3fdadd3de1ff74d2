//! Restore points.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use object_store::path::Path;
use ottla_wire::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

pub const POINTS: &str = "points";

/// Values by name, of the settings that were changed.
pub type Settings = BTreeMap<String, String>;

/// A cluster as it was at one moment. The records are in the runs that its cuts refer to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub format: u32,
    pub unix_ms: i64,
    /// No batch has a producer id from here on.
    pub next_producer_id: i64,
    /// Those set for all brokers while the cluster ran.
    pub settings: Settings,
    /// Users with their password hashes, ACLs and quotas, in base64 of the metadata log's encoding.
    pub access: String,
    pub topics: Vec<Topic>,
    /// By group, topic and partition.
    pub groups: BTreeMap<String, BTreeMap<String, BTreeMap<i32, Committed>>>,
    /// By group.
    pub group_settings: BTreeMap<String, Settings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    pub name: String,
    #[serde(with = "as_text")]
    pub id: TopicId,
    pub replication_factor: i16,
    pub settings: Settings,
    /// By index.
    pub partitions: Vec<Cut>,
}

/// The offsets of a partition that a point holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub lineage: i64,
    pub start: i64,
    pub end: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub metadata: Option<String>,
}

impl Point {
    pub fn cuts(&self) -> impl Iterator<Item = (&Topic, PartitionId, Cut)> {
        self.topics.iter().flat_map(|topic| {
            let id = |index| PartitionId {
                topic: topic.id,
                index,
            };
            (0..)
                .zip(&topic.partitions)
                .map(move |(index, cut)| (topic, id(index), *cut))
        })
    }
}

/// Names a point's object. It displays as the time of the cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PointName {
    pub unix_ms: i64,
    pub(super) crc: u32,
}

impl PointName {
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.unix_ms.unsigned_abs())
    }

    /// What sorts just before its path.
    pub(super) fn stem(&self) -> Path {
        format!("{POINTS}/{:013}", self.unix_ms).into()
    }

    pub(super) fn path(&self) -> Path {
        format!("{}-{:08x}.json", self.stem(), self.crc).into()
    }

    pub(super) fn parse(path: &Path) -> Option<Self> {
        let (time, crc) = path.filename()?.strip_suffix(".json")?.split_once('-')?;
        let name = Self {
            unix_ms: time.parse().ok()?,
            crc: u32::from_str_radix(crc, 16).ok()?,
        };
        (time.len() == 13 && name.path() == *path).then_some(name)
    }
}

impl fmt::Display for PointName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(self.time()).fmt(f)
    }
}

mod as_text {
    use ottla_wire::TopicId;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(id: &TopicId, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<TopicId, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
