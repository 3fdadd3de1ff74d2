//! All the logs of a store: the state that the manifest and the journal make durable.

use ottla_wire::BatchHeader;
use rustc_hash::FxHashMap;

use crate::files::SegmentName;
use crate::format::{Change, Manifest};
use crate::log::{Log, LogId};
use crate::segment::Place;

#[derive(Debug)]
pub struct Catalog {
    pub logs: FxHashMap<LogId, Box<Log>>,
    pub salt: u64,
    last_log: u64,
    last_file: u64,
    pub is_damaged: bool,
    pub producer_count: usize,
    /// Segments that no log has any more. Their files must stay until that is durable.
    pub garbage: Vec<SegmentName>,
}

impl Catalog {
    pub fn restore(manifest: &Manifest) -> Self {
        let logs = manifest.logs.iter();
        let logs: FxHashMap<_, _> = logs
            .map(|stored| (LogId(stored.id), Box::new(Log::restore(stored))))
            .collect();
        Self {
            producer_count: logs.values().map(|log| log.producer_count()).sum(),
            logs,
            salt: manifest.salt,
            last_log: manifest.last_log,
            last_file: manifest.last_file,
            is_damaged: manifest.is_damaged,
            garbage: Vec::new(),
        }
    }

    /// The state now, for a journal that goes on with `generation`.
    pub fn manifest(&self, generation: u64) -> Manifest {
        Manifest {
            generation,
            salt: self.salt,
            last_log: self.last_log,
            last_file: self.last_file,
            is_damaged: self.is_damaged,
            logs: self
                .ids()
                .into_iter()
                .map(|id| self.log(id).stored(id))
                .collect(),
        }
    }

    /// In the order of their creation.
    pub fn ids(&self) -> Vec<LogId> {
        let mut ids: Vec<_> = self.logs.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    pub fn log(&self, id: LogId) -> &Log {
        self.logs.get(&id).expect("a deleted log is not used")
    }

    pub fn log_mut(&mut self, id: LogId) -> &mut Log {
        self.logs.get_mut(&id).expect("a deleted log is not used")
    }

    pub fn next_log(&self) -> LogId {
        LogId(self.last_log + 1)
    }

    pub fn take_file(&mut self) -> u64 {
        self.last_file += 1;
        self.last_file
    }

    /// Runs `edit` on a log, and keeps the count of producers true.
    pub fn edit<T>(&mut self, id: LogId, edit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let log = self.logs.get_mut(&id)?;
        self.producer_count -= log.producer_count();
        let outcome = edit(log);
        self.producer_count += log.producer_count();
        Some(outcome)
    }

    /// `None` if there is no such log, or it has no open segment.
    pub fn append(
        &mut self,
        id: LogId,
        header: &BatchHeader,
        bytes: &[u8],
        unix_ms: i64,
    ) -> Option<(SegmentName, Place)> {
        self.edit(id, |log| log.append(header, bytes, unix_ms))?
    }

    /// Applies any change but an append. `None` if there is no such log.
    pub fn apply(&mut self, id: LogId, change: &Change) -> Option<()> {
        match change {
            Change::ClearDamage(()) => {
                self.is_damaged = false;
                return Some(());
            }
            Change::Create(partition) => {
                self.last_log = id.0;
                self.logs.insert(id, Box::new(Log::new(*partition)));
            }
            Change::Roll(roll) => self.last_file = self.last_file.max(roll.file),
            Change::Swap(swap) => self.last_file = self.last_file.max(swap.segment.file),
            _ => {}
        }
        let mut garbage = Vec::new();
        self.edit(id, |log| log.apply(change, &mut garbage))?;
        self.garbage.append(&mut garbage);
        if let Change::Delete(()) = change {
            self.logs.remove(&id);
        }
        Some(())
    }
}
