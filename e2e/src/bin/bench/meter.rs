//! What processes use, as the kernel counts it for each of their threads.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, Usage};
use rustix::process::Pid;

/// The JVM's compilers are not counted: a Kafka that has run for days has finished compiling.
const COMPILER_THREAD: &str = "CompilerThre";

/// A reading of the counters of some processes.
pub struct Meter {
    at: Instant,
    /// The name and CPU seconds of each thread.
    threads: BTreeMap<PathBuf, (String, f64)>,
    written: f64,
}

/// The difference between two readings.
pub struct Used {
    pub seconds: f64,
    /// The name and CPU seconds of each thread.
    pub threads: Vec<(String, f64)>,
    /// Bytes that the kernel wrote or is to write for them.
    pub written: f64,
}

impl Used {
    /// User and system time.
    pub fn cpu_seconds(&self) -> f64 {
        self.threads.iter().map(|(_, seconds)| seconds).sum()
    }

    pub fn cores(&self) -> f64 {
        self.cpu_seconds() / self.seconds
    }
}

impl Meter {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        Self::read(&pids(cluster))
    }

    pub fn read(pids: &[Pid]) -> Result<Self> {
        let mut meter = Self {
            at: Instant::now(),
            threads: BTreeMap::new(),
            written: 0.0,
        };
        for pid in pids {
            meter.written += written(*pid)?;
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                let path = thread?.path();
                // A thread may end at any moment.
                let name = fs::read_to_string(path.join("comm")).unwrap_or_default();
                if let Ok(seconds) = cpu_seconds(path.clone())
                    && !name.contains(COMPILER_THREAD)
                {
                    meter
                        .threads
                        .insert(path, (name.trim_end().to_owned(), seconds));
                }
            }
        }
        Ok(meter)
    }

    pub fn since(&self, earlier: &Self) -> Used {
        let threads = self.threads.iter().map(|(path, (name, seconds))| {
            let before = earlier
                .threads
                .get(path)
                .map_or(0.0, |(_, seconds)| *seconds);
            (name.clone(), seconds - before)
        });
        Used {
            seconds: (self.at - earlier.at).as_secs_f64(),
            threads: threads.collect(),
            written: self.written - earlier.written,
        }
    }

    /// The brokers' process ids, with commas between.
    pub fn pid_list(cluster: &Cluster) -> String {
        Vec::from_iter(pids(cluster).iter().map(Pid::to_string)).join(",")
    }
}

/// The CPU time of the thread that has this folder in `/proc`.
pub fn cpu_seconds(thread: PathBuf) -> Result<f64> {
    let figures = fs::read_to_string(thread.join("schedstat"))?;
    Ok(first_number(&figures)? / 1e9)
}

/// The most resident memory that any broker has had since the last call.
pub fn take_peak_mib(cluster: &Cluster) -> Result<f64> {
    let mut peak: f64 = 0.0;
    for pid in pids(cluster) {
        peak = peak.max(Usage::of(pid)?.peak_mib);
        fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
    }
    Ok(peak)
}

/// The brokers' system calls and context switches a second. Counting them costs CPU.
pub async fn count_calls(cluster: &Cluster, time: Duration) -> Result<[f64; 2]> {
    let seconds = time.as_secs_f64();
    let mut perf = command("perf");
    perf.args(["stat", "--field-separator", " ", "--log-fd", "1"]);
    perf.args(["--event", "raw_syscalls:sys_enter,context-switches"]);
    perf.args([
        "--pid",
        &Meter::pid_list(cluster),
        "sleep",
        &seconds.to_string(),
    ]);
    let output = run(&mut perf).await?;
    let mut rates = output
        .lines()
        .map(|line| first_number(line).map(|count| count / seconds));
    let mut next = || rates.next().context("perf printed too little")?;
    Ok([next()?, next()?])
}

fn pids(cluster: &Cluster) -> Vec<Pid> {
    let pids = cluster.ids().map(|id| cluster.node(id).pid());
    pids.flatten().collect()
}

fn written(pid: Pid) -> Result<f64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/io"))?;
    first_number(
        counters
            .split_once("\nwrite_bytes:")
            .context("no written bytes in /proc")?
            .1,
    )
}

fn first_number(text: &str) -> Result<f64> {
    let word = text.split_whitespace().next().unwrap_or_default();
    word.parse()
        .with_context(|| format!("{text:?} begins with no number"))
}
