//! Topic settings.

use crate::kind::int;
use crate::setting::{Field, HOUR, MINUTE, settings};
use crate::{BrokerSettings, Kind, Setting, Values, items};

const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

settings! {
    /// What is in force for one topic.
    pub struct TopicSettings {
        /// How old records go: `delete` by age and size, `compact` by key, both, or neither.
        cleanup_policy: CleanupPolicy =
            Setting::new("cleanup.policy", Kind::ListOf(&["compact", "delete"]))
                .or("delete").inherits(&[("log.cleanup.policy", 1)]),
        /// The age at which a segment is deleted; -1 for never.
        retention_ms: Option<i64> = Setting::new("retention.ms", Kind::Long(-1))
            .or("604800000").inherits(&[
                ("log.retention.ms", 1),
                ("log.retention.minutes", MINUTE),
                ("log.retention.hours", HOUR),
            ]),
        /// The size of a partition above which its oldest segments are deleted; -1 for no limit.
        retention_bytes: Option<u64> = Setting::new("retention.bytes", Kind::Long(i64::MIN))
            .or("-1").inherits(&[("log.retention.bytes", 1)]),
        /// The size at which a segment is closed.
        segment_bytes: u64 = Setting::new("segment.bytes", int(1024 * 1024))
            .or("1073741824").inherits(&[("log.segment.bytes", 1)]),
        /// The age at which a segment is closed.
        segment_ms: i64 = Setting::new("segment.ms", Kind::Long(1))
            .or("604800000").inherits(&[("log.roll.ms", 1), ("log.roll.hours", HOUR)]),
        /// The most by which a segment closes early, so that partitions don't all roll at once.
        segment_jitter_ms: i64 = Setting::new("segment.jitter.ms", Kind::Long(0))
            .or("0").inherits(&[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR)]),
        /// The largest record batch, after compression.
        max_message_bytes: usize = Setting::new("max.message.bytes", int(0))
            .or("1048588").inherits(&[("message.max.bytes", 1)]),
        /// The largest record inside a compressed batch, once decompressed.
        max_decompressed_bytes: usize =
            Setting::new("max.decompressed.message.bytes", Kind::Int(1, 2_147_483_639))
                .or("2147483639").inherits(&[("max.decompressed.message.bytes", 1)]),
        /// The fewest in-sync replicas with which records commit. Unset, it is 2 from
        /// replication factor 3 up, else 1.
        min_insync_replicas: Option<usize> = Setting::new("min.insync.replicas", int(1))
            .inherits(&[("min.insync.replicas", 1)]),
        /// Whether a replica that may lack committed records takes over when no other can.
        unclean_leader_election: bool =
            Setting::new("unclean.leader.election.enable", Kind::Boolean)
                .or("false").inherits(&[("unclean.leader.election.enable", 1)]),
        /// The codec of stored batches; `producer` keeps what was sent.
        compression: Compression = Setting::new("compression.type", Kind::OneOf(CODECS))
            .or("producer").inherits(&[("compression.type", 1)]),
        /// The level at which the broker compresses with gzip.
        gzip_level: i32 = Setting::new("compression.gzip.level", Kind::GzipLevel)
            .or("-1").inherits(&[("compression.gzip.level", 1)]),
        /// The level at which the broker compresses with zstd.
        zstd_level: i32 = Setting::new("compression.zstd.level", Kind::Int(-131_072, 22))
            .or("3").inherits(&[("compression.zstd.level", 1)]),
        /// The least time for which compaction keeps a tombstone or a transaction marker.
        delete_retention_ms: i64 = Setting::new("delete.retention.ms", Kind::Long(0))
            .or("86400000").inherits(&[("log.cleaner.delete.retention.ms", 1)]),
        /// The share of a partition that must be uncompacted before it is compacted.
        min_cleanable_dirty_ratio: f64 = Setting::new("min.cleanable.dirty.ratio", Kind::Ratio)
            .or("0.5").inherits(&[("log.cleaner.min.cleanable.ratio", 1)]),
        /// The age below which a record is not compacted.
        min_compaction_lag_ms: i64 = Setting::new("min.compaction.lag.ms", Kind::Long(0))
            .or("0").inherits(&[("log.cleaner.min.compaction.lag.ms", 1)]),
        /// The age at which a record is compacted, however little else there is to do.
        max_compaction_lag_ms: i64 = Setting::new("max.compaction.lag.ms", Kind::Long(1))
            .or(NEVER).inherits(&[("log.cleaner.max.compaction.lag.ms", 1)]),
        /// Whether records keep the producer's timestamp or get the broker's.
        timestamp_type: TimestampType =
            Setting::new("message.timestamp.type", Kind::OneOf(&["CreateTime", "LogAppendTime"]))
                .or("CreateTime").inherits(&[("log.message.timestamp.type", 1)]),
        /// How far a producer's timestamp may be behind the broker's clock.
        timestamp_before_max_ms: i64 =
            Setting::new("message.timestamp.before.max.ms", Kind::Long(0))
                .or(NEVER).inherits(&[("log.message.timestamp.before.max.ms", 1)]),
        /// How far a producer's timestamp may be ahead of the broker's clock.
        timestamp_after_max_ms: i64 = Setting::new("message.timestamp.after.max.ms", Kind::Long(0))
            .or("3600000").inherits(&[("log.message.timestamp.after.max.ms", 1)]),
    }
}

const TINY_SEGMENTS: Setting = Setting::new("internal.segment.bytes", int(1))
    .unlisted()
    .documented("For tests: replaces `segment.bytes`, and may be under 1 MiB.");

const ALWAYS_SYNCED: &str = "Every write is synced before it is acknowledged.";
const ALL_THROTTLED: &str = "The throttle covers every replica that is being moved.";
const NO_TIERS: &str = "There is no tiered storage.";

const INERT: &[Setting] = &[
    Setting::new("compression.lz4.level", Kind::Int(1, 17))
        .or("9")
        .inherits(&[("compression.lz4.level", 1)])
        .ignored("The broker's LZ4 has one level."),
    Setting::new("file.delete.delay.ms", Kind::Long(0))
        .or("60000")
        .inherits(&[("log.segment.delete.delay.ms", 1)])
        .ignored("A deleted segment stays readable for as long as a reply refers to it."),
    Setting::new("flush.messages", Kind::Long(1))
        .or(NEVER)
        .inherits(&[("log.flush.interval.messages", 1)])
        .ignored(ALWAYS_SYNCED),
    Setting::new("flush.ms", Kind::Long(0))
        .or(NEVER)
        .inherits(&[
            ("log.flush.interval.ms", 1),
            ("log.flush.scheduler.interval.ms", 1),
        ])
        .ignored(ALWAYS_SYNCED),
    Setting::new("index.interval.bytes", int(0))
        .or("4096")
        .inherits(&[("log.index.interval.bytes", 1)])
        .ignored("An index has an entry for each 16 KiB."),
    Setting::new("preallocate", Kind::Boolean)
        .or("false")
        .inherits(&[("log.preallocate", 1)])
        .ignored("Segments grow in large appends."),
    Setting::new("segment.index.bytes", int(4))
        .or("10485760")
        .inherits(&[("log.index.size.max.bytes", 1)])
        .ignored("An index grows with its segment."),
    Setting::new("leader.replication.throttled.replicas", Kind::Replicas)
        .or("")
        .ignored(ALL_THROTTLED),
    Setting::new("follower.replication.throttled.replicas", Kind::Replicas)
        .or("")
        .ignored(ALL_THROTTLED),
    Setting::new("remote.storage.enable", Kind::Off)
        .or("false")
        .ignored(NO_TIERS),
    Setting::new("remote.log.copy.disable", Kind::Boolean)
        .or("false")
        .ignored(NO_TIERS),
    Setting::new("remote.log.delete.on.disable", Kind::Boolean)
        .or("false")
        .ignored(NO_TIERS),
    Setting::new("remote.copy.lag.ms", Kind::Long(-1))
        .or("0")
        .inherits(&[("log.remote.copy.lag.ms", 1)])
        .ignored(NO_TIERS),
    Setting::new("remote.copy.lag.bytes", Kind::Long(-1))
        .or("-1")
        .inherits(&[("log.remote.copy.lag.bytes", 1)])
        .ignored(NO_TIERS),
    Setting::new("errors.deadletterqueue.group.enable", Kind::Boolean)
        .or("false")
        .ignored("There are no share groups."),
    Setting::new("local.retention.ms", Kind::Long(-2))
        .or("-2")
        .inherits(&[("log.local.retention.ms", 1)])
        .ignored(NO_TIERS),
    Setting::new("local.retention.bytes", Kind::Long(-2))
        .or("-2")
        .inherits(&[("log.local.retention.bytes", 1)])
        .ignored(NO_TIERS),
];

pub(crate) fn table() -> impl Iterator<Item = Setting> {
    let all = FIELDS.iter().chain(INERT).chain([&TINY_SEGMENTS]);
    all.map(|setting| setting.live())
}

impl TopicSettings {
    /// A topic's `overrides` on top of the broker's defaults.
    pub fn resolve(overrides: &Values, broker: &BrokerSettings) -> Self {
        if overrides.is_empty() {
            return broker.topic_defaults.clone();
        }
        Self::from_values(overrides, broker.given())
    }

    pub(crate) fn from_values(overrides: &Values, broker: &Values) -> Self {
        let mut settings = Self::read(overrides, broker);
        if let Some(bytes) = TINY_SEGMENTS.read(overrides, broker) {
            settings.segment_bytes = bytes;
        }
        settings
    }

    /// The minimum ISR of a partition with this many replicas. It never exceeds them.
    pub fn min_isr(&self, replicas: usize) -> usize {
        let by_default = if replicas >= 3 { 2 } else { 1 };
        self.min_insync_replicas.unwrap_or(by_default).min(replicas)
    }
}

impl Default for TopicSettings {
    fn default() -> Self {
        Self::from_values(&Values::new(), &Values::new())
    }
}

/// How old records leave a log. With neither, they stay for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl Field for CleanupPolicy {
    fn read(_: &Setting, value: Option<&str>) -> Option<Self> {
        let list = value?;
        let has = |policy| items(list).any(|item| item == policy);
        Some(Self {
            delete: has("delete"),
            compact: has("compact"),
        })
    }
}

/// The codec that a topic stores its batches in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Whichever the producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Field for Compression {
    fn read(_: &Setting, value: Option<&str>) -> Option<Self> {
        match value? {
            "producer" => Some(Self::Producer),
            "uncompressed" => Some(Self::Uncompressed),
            "gzip" => Some(Self::Gzip),
            "snappy" => Some(Self::Snappy),
            "lz4" => Some(Self::Lz4),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Whose clock stamps a topic's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl Field for TimestampType {
    fn read(_: &Setting, value: Option<&str>) -> Option<Self> {
        match value? {
            "CreateTime" => Some(Self::CreateTime),
            "LogAppendTime" => Some(Self::LogAppendTime),
            _ => None,
        }
    }
}
