//! What the brokers' processes use, as the kernel counts it.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use ottla_e2e::Cluster;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    at: Instant,
    /// User and system time of all brokers.
    cpu_seconds: f64,
    /// The most resident memory that any broker has had since [`Usage::reset_peaks`].
    pub peak_mib: f64,
}

impl Usage {
    pub fn read(cluster: &Cluster) -> Result<Self> {
        let mut usage = Self {
            at: Instant::now(),
            cpu_seconds: 0.0,
            peak_mib: 0.0,
        };
        for id in cluster.ids() {
            let pid = cluster.node(id).pid()?;
            let ticks = cpu_ticks(&fs::read_to_string(format!("/proc/{pid}/stat"))?);
            let peak = peak_kib(&fs::read_to_string(format!("/proc/{pid}/status"))?);
            let tick_rate = rustix::param::clock_ticks_per_second() as f64;
            usage.cpu_seconds += ticks.context("no CPU time in /proc")? / tick_rate;
            usage.peak_mib = usage
                .peak_mib
                .max(peak.context("no peak memory in /proc")? / 1024.0);
        }
        Ok(usage)
    }

    /// Lowers each broker's peak to what it has resident now.
    pub fn reset_peaks(cluster: &Cluster) -> Result<()> {
        for id in cluster.ids() {
            fs::write(format!("/proc/{}/clear_refs", cluster.node(id).pid()?), "5")?;
        }
        Ok(())
    }

    pub fn cores_since(&self, earlier: &Self) -> f64 {
        (self.cpu_seconds - earlier.cpu_seconds) / (self.at - earlier.at).as_secs_f64()
    }
}

/// Fields 14 and 15. They are counted from the end of field 2, a name that may hold spaces.
fn cpu_ticks(stat: &str) -> Option<f64> {
    let fields = stat.rsplit_once(") ")?.1.split(' ');
    fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().ok())
        .sum()
}

fn peak_kib(status: &str) -> Option<f64> {
    status
        .split_once("VmHWM:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
