//! What a process uses, as the kernel counts it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time, of all its threads.
    pub cpu: Duration,
    pub resident_mib: f64,
    /// The most that has been resident.
    pub peak_mib: f64,
    pub open_files: usize,
}

impl Usage {
    pub fn of(pid: Pid) -> Result<Self> {
        let ticks = cpu_ticks(&fs::read_to_string(format!("/proc/{pid}/stat"))?);
        let tick_rate = rustix::param::clock_ticks_per_second() as f64;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        Ok(Self {
            cpu: Duration::from_secs_f64(ticks.context("no CPU time in /proc")? / tick_rate),
            resident_mib: mib(&status, "VmRSS:").context("no memory in /proc")?,
            peak_mib: mib(&status, "VmHWM:").context("no peak memory in /proc")?,
            open_files: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }
}

/// Fields 14 and 15. They are counted from the end of field 2, a name that may hold spaces.
fn cpu_ticks(stat: &str) -> Option<f64> {
    let fields = stat.rsplit_once(") ")?.1.split(' ');
    let ticks = fields.skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().ok()).sum()
}

fn mib(status: &str, field: &str) -> Option<f64> {
    let kib = status.split_once(field)?.1.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}
