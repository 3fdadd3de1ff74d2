//! What can be set for a store, and for each of its logs.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Limits for all the logs of a store together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreConfig {
    /// Keys the hashes and checksums that clients must not be able to predict, so it has to be
    /// random outside tests.
    pub seed: u64,
    /// The usual size of each of the two journal files. It bounds the work of recovery.
    pub journal_bytes: u64,
    /// Memory for the newest batches, which serve readers that keep up.
    pub tail_bytes: usize,
    /// A log that gains this much in one round writes it to its segment and not to the journal.
    pub large_append_bytes: usize,
    pub open_files: usize,
    /// Appends are refused when less than this would be left on the volume.
    pub min_free_bytes: u64,
    /// Pairs of producer and partition.
    pub max_producers: usize,
    /// Memory for the keys of a compaction pass, held only while it runs.
    pub cleaner_bytes: usize,
    pub producer_expiry: Duration,
    pub retention_interval: Duration,
    pub cleaner_interval: Duration,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self {
            seed: 0,
            journal_bytes: 32 * MIB as u64,
            tail_bytes: 24 * MIB,
            large_append_bytes: 128 * KIB,
            open_files: 4096,
            min_free_bytes: 64 * MIB as u64,
            max_producers: 200_000,
            cleaner_bytes: 32 * MIB,
            producer_expiry: Duration::from_hours(24),
            retention_interval: Duration::from_mins(5),
            cleaner_interval: Duration::from_secs(15),
        }
    }
}

impl StoreConfig {
    /// Limits so small that a short simulation meets them all.
    pub fn tiny(seed: u64) -> Self {
        Self {
            seed,
            journal_bytes: 64 * KIB as u64,
            tail_bytes: 16 * KIB,
            large_append_bytes: 2 * KIB,
            open_files: 4,
            min_free_bytes: 64 * KIB as u64,
            cleaner_bytes: KIB,
            retention_interval: Duration::from_secs(1),
            cleaner_interval: Duration::from_secs(1),
            ..Self::default()
        }
    }
}

/// One log's settings. They are not stored, and the default removes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// A segment rolls up to this much early, so that logs don't all roll at once.
    pub segment_jitter_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
    /// The log may use half of the space that others must leave free.
    pub essential: bool,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            retention_ms: None,
            retention_bytes: None,
            compaction: None,
            essential: false,
        }
    }
}

/// The settings of `cleanup.policy=compact`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub delete_retention_ms: i64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
}
