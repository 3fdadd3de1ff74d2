//! A topic's settings, in the forms that the data path uses.

use std::sync::Arc;

use ottla_log::{Compaction, LogConfig};
use ottla_metadata::Topic;
use ottla_settings::{self as settings, BrokerSettings, TopicSettings};
use ottla_wire::{Compression, Rules, TimestampType};

use crate::metrics::TopicCounters;

/// A topic of which this broker holds, or has held, a partition.
pub(crate) struct LocalTopic {
    pub name: Arc<str>,
    /// One more than the highest index that has been held here.
    pub partitions: i32,
    pub is_internal: bool,
    pub allows_deletion: bool,
    pub rules: Rules,
    pub log: LogConfig,
    pub counters: TopicCounters,
}

impl LocalTopic {
    pub fn new(topic: &Topic, broker: &BrokerSettings, counters: TopicCounters) -> Self {
        let settings = TopicSettings::resolve(&topic.settings, broker);
        let policy = settings.cleanup_policy;
        Self {
            name: topic.name.clone(),
            partitions: 0,
            is_internal: topic.is_internal(),
            allows_deletion: policy.delete || !policy.compact,
            rules: rules(&settings),
            log: log_config(&settings, topic.is_internal()),
            counters,
        }
    }
}

fn rules(topic: &TopicSettings) -> Rules {
    let (compression, compression_level) = match topic.compression {
        settings::Compression::Producer => (None, None),
        settings::Compression::Uncompressed => (Some(Compression::None), None),
        settings::Compression::Gzip => (
            Some(Compression::Gzip),
            Some(topic.gzip_level).filter(|level| *level >= 0),
        ),
        settings::Compression::Snappy => (Some(Compression::Snappy), None),
        settings::Compression::Lz4 => (Some(Compression::Lz4), None),
        settings::Compression::Zstd => (Some(Compression::Zstd), Some(topic.zstd_level)),
    };
    Rules {
        max_bytes: topic.max_message_bytes,
        max_record_bytes: topic.max_decompressed_bytes,
        timestamp_type: match topic.timestamp_type {
            settings::TimestampType::CreateTime => TimestampType::CreateTime,
            settings::TimestampType::LogAppendTime => TimestampType::LogAppendTime,
        },
        timestamp_before_max_ms: topic.timestamp_before_max_ms,
        timestamp_after_max_ms: topic.timestamp_after_max_ms,
        compression,
        compression_level,
        compacted: topic.cleanup_policy.compact,
        ..Rules::default()
    }
}

fn log_config(topic: &TopicSettings, is_internal: bool) -> LogConfig {
    let policy = topic.cleanup_policy;
    LogConfig {
        segment_bytes: topic.segment_bytes,
        segment_ms: topic.segment_ms,
        segment_jitter_ms: topic.segment_jitter_ms,
        retention_ms: topic.retention_ms.filter(|_| policy.delete),
        retention_bytes: topic.retention_bytes.filter(|_| policy.delete),
        compaction: policy.compact.then_some(Compaction {
            delete_retention_ms: topic.delete_retention_ms,
            min_lag_ms: topic.min_compaction_lag_ms,
            max_lag_ms: topic.max_compaction_lag_ms,
            min_dirty_ratio: topic.min_cleanable_dirty_ratio,
        }),
        essential: is_internal,
    }
}
