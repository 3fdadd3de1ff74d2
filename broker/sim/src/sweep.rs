//! Running many seeds, each on a thread of its own.

#![expect(
    clippy::disallowed_types,
    reason = "threads hold whole runs, and are no part of one"
)]

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::{Report, run};

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", label(self.seed), self.message)
    }
}

#[derive(Debug, Default)]
pub struct Summary {
    pub passed: Vec<Report>,
    /// In order of seed.
    pub failures: Vec<Failure>,
}

impl Summary {
    pub fn total(&self, figure: impl Fn(&Report) -> u64) -> u64 {
        self.passed.iter().map(figure).sum()
    }
}

/// Runs `seeds`, `parallel` at a time, and gives up after `max_failures`.
pub fn sweep(seeds: Range<u64>, parallel: usize, max_failures: usize) -> Summary {
    let next = AtomicU64::new(seeds.start);
    let summary = Mutex::new(Summary::default());
    let work = || {
        let mut failures = 0;
        while failures < max_failures
            && let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let outcome = run_apart(seed);
            let mut summary = summary.lock().expect("a worker does not panic");
            match outcome {
                Ok(report) => summary.passed.push(report),
                Err(failure) => summary.failures.push(failure),
            }
            failures = summary.failures.len();
        }
    };
    thread::scope(|scope| (0..parallel).for_each(|_| drop(scope.spawn(work))));
    let mut summary = summary.into_inner().expect("a worker does not panic");
    summary.failures.sort_by_key(|failure| failure.seed);
    summary
}

/// A panic prints its thread's name, so the seed is shown even where a panic aborts the process.
fn run_apart(seed: u64) -> Result<Report, Failure> {
    let thread = thread::Builder::new()
        .name(label(seed))
        .spawn(move || run(seed));
    let outcome = thread.expect("a thread can be started").join();
    outcome.map_err(|panic| Failure {
        seed,
        message: message(&*panic).to_owned(),
    })
}

fn label(seed: u64) -> String {
    format!("seed {seed} (replay: cargo run -p ottla-sim -- {seed} --log debug)")
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref().copied())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_keep_their_promises_through_faults_and_then_heal() {
        let summary = sweep(0..300, 2, 3);
        let failures: Vec<_> = summary.failures.iter().map(Failure::to_string).collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        // Runs in which little happened would pass too.
        assert!(summary.total(|run| run.leader_changes) > 1000);
        assert!(summary.total(|run| run.records) > 30_000);
        assert!(summary.total(|run| run.transactions) > 300);
    }

    #[test]
    fn a_seed_gives_one_trace_and_another_seed_another() {
        let traces = || Vec::from_iter((0..12).map(|seed| run_apart(seed).unwrap().trace));
        let mut first = traces();
        assert_eq!(first, traces());
        first.dedup();
        assert_eq!(first.len(), 12);
    }
}
