//! All that a member has stored, as it is held in memory.

use std::collections::BTreeMap;
use std::io;

use ottla_disk::Disk;
use prost::Message;

use crate::file::{self, Appender};
use crate::schema::{self, Change, Records, invalid};
use crate::types::{Entry, LogId, Snapshot, Vote};

pub(crate) const LOG: &str = "log";
pub(crate) const SNAPSHOT: &str = "snapshot";

#[derive(Default)]
pub(crate) struct State {
    /// How many times the quorum had been rebuilt when this log began.
    pub generation: u32,
    pub superseded_by: Option<u32>,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
    pub snapshot: Option<Snapshot>,
}

impl State {
    pub fn load(disk: &dyn Disk) -> io::Result<Self> {
        let mut state = Self::default();
        for frame in file::read(disk, LOG)? {
            for record in Records::decode(frame)?.records {
                state.apply(
                    record
                        .change
                        .ok_or_else(|| invalid("a record of an unknown kind"))?,
                )?;
            }
        }
        if let Some(generation) = state.superseded_by {
            file::remove(disk, SNAPSHOT)?;
            return Ok(Self {
                generation,
                ..Self::default()
            });
        }
        state.snapshot = match file::read(disk, SNAPSHOT) {
            Ok(mut frames) => Some(schema::Snapshot::decode(frames.remove(0))?.try_into()?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if state.purged > state.snapshot_end() {
            return Err(invalid("the snapshot that the log continues is missing"));
        }
        Ok(state)
    }

    pub fn apply(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::Vote(vote) => self.vote = Some(vote.into()),
            Change::Append(entry) => {
                let entry = Entry::try_from(entry)?;
                self.entries.insert(entry.log_id.index, entry);
            }
            Change::Truncate(from) => drop(self.entries.split_off(&from)),
            Change::Purge(last) => {
                self.entries = self.entries.split_off(&last.index.saturating_add(1));
                self.purged = Some(last.into());
            }
            Change::Generation(generation) => self.generation = generation,
            Change::Superseded(generation) => self.superseded_by = Some(generation),
        }
        Ok(())
    }

    pub fn last(&self) -> Option<LogId> {
        self.entries
            .values()
            .next_back()
            .map(|entry| entry.log_id)
            .or(self.purged)
    }

    /// The last entry that the log or the snapshot holds.
    pub fn end(&self) -> io::Result<LogId> {
        let end = self.last().max(self.snapshot_end());
        end.ok_or_else(|| io::Error::other("this node has yet to receive any metadata"))
    }

    pub fn snapshot_end(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    /// The shortest log file that gives this state.
    pub fn records(&self) -> Records {
        let scalars = [
            Some(Change::Generation(self.generation)),
            self.superseded_by.map(Change::Superseded),
            self.vote.map(|vote| Change::Vote(vote.into())),
            self.purged.map(|last| Change::Purge(last.into())),
        ];
        let entries = self
            .entries
            .values()
            .map(|entry| Change::Append(entry.into()));
        scalars.into_iter().flatten().chain(entries).collect()
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<Appender> {
        Appender::replace(disk, LOG, &self.records().encode_to_vec())
    }
}
