//! The figures of a run, as they are saved, and the targets that they are held to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ottla_e2e::Product;
use serde::{Deserialize, Serialize};

use crate::rows::{ROWS, Row, Section};

/// In the order of the report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Rate,
    Speed,
    Time,
    Cpu,
    CpuACall,
    P99Before,
    P99,
    P99Growth,
    SyncP99,
    Memory,
    Written,
    DeviceWritten,
    Batches,
    Requests,
    SystemCalls,
    ContextSwitches,
    Floor,
    SyncedFloor,
    Replicated,
    DeviceSpeed,
    DiskSpeed,
    SpreadDiskSpeed,
    BrokerCores,
    ClientCores,
    SyncTime,
    Checksum,
    #[serde(untagged)]
    Thread(String),
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rate => "Acknowledged a second",
            Self::Speed => "MB/s",
            Self::Time => "Time, ms",
            Self::Cpu => "CPU-s/GB",
            Self::CpuACall => "CPU µs each",
            Self::P99Before => "p99 before, ms",
            Self::P99 => "p99, ms",
            Self::P99Growth => "p99 over p99 before",
            Self::Memory => "MiB a broker",
            Self::Written => "Bytes written a byte replicated",
            Self::DeviceWritten => "The same, as the device counts",
            Self::Batches => "Batches a second",
            Self::Requests => "Produce requests a second",
            Self::SystemCalls => "System calls a batch",
            Self::ContextSwitches => "Context switches a batch",
            Self::Floor => "A bare relay's CPU-s/GB",
            Self::SyncedFloor => "The same, syncing each request",
            Self::Replicated => "MB/s, all replicas",
            Self::DeviceSpeed => "MB/s that reached the disk",
            Self::DiskSpeed => "The disk's own MB/s",
            Self::SpreadDiskSpeed => "The disk's own MB/s, over as many files",
            Self::SyncP99 => "p99 of a bare sync beside such writes, ms",
            Self::BrokerCores => "Cores, brokers",
            Self::ClientCores => "Cores, clients",
            Self::SyncTime => "One sync, ms",
            Self::Checksum => "Checksum of the first 10,000 records",
            Self::Thread(name) => return write!(f, "Cores, thread `{name}`"),
        })
    }
}

/// What Ottla aims for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    RatioAtMost(f64),
    RatioAtLeast(f64),
    /// Of Ottla's own figure.
    AtMost(f64),
    Same,
}

impl Target {
    pub fn of(row: &Row, measure: &Measure) -> Option<Self> {
        use {Measure as M, Section as S};
        Some(match (row.section, measure) {
            (S::Main | S::Features | S::Chores, M::Cpu | M::CpuACall) => Self::RatioAtMost(0.5),
            (S::Main, M::P99) => Self::RatioAtMost(0.5),
            (S::Main, M::Memory) | (S::Starts, M::Time) => Self::RatioAtMost(0.1),
            (S::Main, M::Written | M::DeviceWritten) if row.name == "bulk" => Self::AtMost(1.3),
            (S::Peak, M::Rate) => Self::RatioAtLeast(2.0),
            (S::Peak, M::Checksum) => Self::Same,
            (S::Chores, M::Speed) => Self::RatioAtLeast(1.0),
            (S::Chores, M::P99Growth) => Self::AtMost(2.0),
            // Both sides are offered one rate, so this is a tie but for the window's edges.
            (S::Untuned, M::Rate) => Self::RatioAtLeast(0.97),
            _ => return None,
        })
    }

    /// `None` if a figure that it needs is missing.
    pub fn is_met(self, ours: Option<f64>, theirs: Option<f64>) -> Option<bool> {
        Some(match self {
            Self::RatioAtMost(most) => ours? <= theirs? * most,
            Self::RatioAtLeast(least) => ours? >= theirs? * least,
            Self::AtMost(most) => ours? <= most,
            Self::Same => ours? == theirs?,
        })
    }
}

/// Each measure's value in every run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Figures(BTreeMap<Measure, Vec<f64>>);

impl Figures {
    pub fn add(&mut self, measure: Measure, value: f64) {
        self.0.entry(measure).or_default().push(value);
    }

    pub fn median(&self, measure: &Measure) -> Option<f64> {
        let mut values = self.0.get(measure)?.clone();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut measures = self.0.iter();
        measures.try_for_each(|(measure, values)| writeln!(f, "  {measure}: {values:.2?}"))
    }
}

/// The value that `percent` of them are below.
pub fn percentile(mut values: Vec<f64>, percent: usize) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied()
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results(BTreeMap<String, Sides>);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sides {
    pub ottla: Figures,
    pub kafka: Figures,
}

impl Results {
    pub fn put(&mut self, row: &Row, side: Product, figures: Figures) {
        let sides = self.0.entry(row.name.to_owned()).or_default();
        match side {
            Product::Ottla => sides.ottla = figures,
            Product::Kafka => sides.kafka = figures,
        }
    }

    /// The rows that have been run, by section.
    pub fn rows(&self) -> Vec<(&'static Row, &Sides)> {
        let run = ROWS
            .iter()
            .filter_map(|row| Some((row, self.0.get(row.name)?)));
        let mut rows = Vec::from_iter(run);
        rows.sort_by_key(|(row, _)| row.section);
        rows
    }
}

impl Sides {
    pub fn measures(&self) -> BTreeSet<&Measure> {
        self.ottla.0.keys().chain(self.kafka.0.keys()).collect()
    }

    /// Ottla's median over Kafka's.
    pub fn ratio(&self, measure: &Measure) -> Option<f64> {
        Some(self.ottla.median(measure)? / self.kafka.median(measure)?)
    }
}
