//! The disk work that a store hands to its driver.

use std::fmt;
use std::sync::Arc;

use crate::error::StoreError;
use crate::files::Files;
use crate::manifest::Checkpoint;
use crate::store::{Cleaning, Commit, Flush, Query, Reload, Scrub};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// Acknowledgements wait for it, so it must not queue behind other kinds. One is out at a
    /// time. `bytes` is about what it writes; a small one is a single system call.
    Commit { bytes: usize },
    /// A reader waits for it.
    Read,
    /// It may take long. At most three are out at a time.
    Background,
}

pub(crate) enum Work {
    Commit(Box<Commit>),
    Flush(Box<Flush>),
    Checkpoint(Box<Checkpoint>),
    Query(Box<Query>),
    Reload(Box<Reload>),
    Cleaning(Box<Cleaning>),
    Scrub(Box<Scrub>),
}

impl Work {
    fn kind(&self) -> JobKind {
        match self {
            Self::Commit(commit) => JobKind::Commit {
                bytes: commit.bytes(),
            },
            Self::Query(_) => JobKind::Read,
            _ => JobKind::Background,
        }
    }
}

/// Work that blocks on the disk. Jobs that are out may run on any thread, in any order, and at the
/// same time. Each must be run, and what it gives must go to
/// [`Store::handle_done`](crate::Store::handle_done).
pub struct Job {
    pub(crate) files: Arc<Files>,
    pub(crate) work: Work,
}

impl Job {
    pub fn kind(&self) -> JobKind {
        self.work.kind()
    }

    pub fn run(self) -> Done {
        let Self { files, mut work } = self;
        let outcome = match &mut work {
            Work::Commit(commit) => commit.run(&files),
            Work::Flush(flush) => flush.run(&files),
            Work::Checkpoint(checkpoint) => checkpoint.run(&files),
            Work::Query(query) => query.run(&files),
            Work::Reload(reload) => reload.run(&files),
            Work::Cleaning(cleaning) => cleaning.run(&files),
            Work::Scrub(scrub) => scrub.run(&files),
        };
        Done { work, outcome }
    }
}

/// A job that has run.
pub struct Done {
    pub(crate) work: Work,
    pub(crate) outcome: Result<(), StoreError>,
}

impl Done {
    pub fn kind(&self) -> JobKind {
        self.work.kind()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.kind()).finish()
    }
}

impl fmt::Debug for Done {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Done")
            .field(&self.kind())
            .field(&self.outcome)
            .finish()
    }
}
