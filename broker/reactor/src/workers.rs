//! Threads that run disk jobs, so that the shards need not wait for them.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ottla_log::{Done, Job, JobKind};

use crate::mailbox::{Mail, Mailbox};

/// Each kind of job has threads of its own, so a sync never queues behind a read or a compaction.
const COMMIT_THREADS: usize = 1;
const READ_THREADS: usize = 4;
const BACKGROUND_THREADS: usize = 3;

pub(crate) struct Workers {
    commits: Lane,
    reads: Lane,
    background: Lane,
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            commits: Lane::start("commit", COMMIT_THREADS)?,
            reads: Lane::start("read", READ_THREADS)?,
            background: Lane::start("background", BACKGROUND_THREADS)?,
        })
    }

    /// The result comes as mail.
    pub fn submit(&self, job: Job, mailbox: Arc<Mailbox>) {
        let lane = match job.kind() {
            JobKind::Commit { .. } => &self.commits,
            JobKind::Read => &self.reads,
            JobKind::Background => &self.background,
        };
        lane.0.push(Some((job, mailbox)));
    }
}

/// Runs a job here and now, and says how long it took.
pub(crate) fn run(job: Job) -> (Done, Duration) {
    let began = Instant::now();
    (job.run(), began.elapsed())
}

type Task = (Job, Arc<Mailbox>);

/// A queue and its threads, which end when it is dropped.
struct Lane(Arc<Queue>);

#[derive(Default)]
struct Queue {
    /// `None` tells a thread to end.
    jobs: Mutex<VecDeque<Option<Task>>>,
    filled: Condvar,
}

impl Lane {
    fn start(name: &str, threads: usize) -> io::Result<Self> {
        let lane = Self(Arc::default());
        for _ in 0..threads {
            let queue = lane.0.clone();
            std::thread::Builder::new()
                .name(name.into())
                .spawn(move || {
                    while let Some((job, mailbox)) = queue.pop() {
                        let (done, took) = run(job);
                        mailbox.post(Mail::Disk(done, took));
                    }
                    queue.push(None);
                })?;
        }
        Ok(lane)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.0.push(None);
    }
}

impl Queue {
    fn push(&self, job: Option<Task>) {
        self.jobs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push_back(job);
        self.filled.notify_one();
    }

    fn pop(&self) -> Option<Task> {
        let jobs = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
        let filled = self.filled.wait_while(jobs, |jobs| jobs.is_empty());
        filled.unwrap_or_else(PoisonError::into_inner).pop_front()?
    }
}
