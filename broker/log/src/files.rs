//! The disk as jobs share it: a bounded set of open files, and syncs that fail for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ottla_disk::{Disk, File, Mode, Space, is_out_of_files};
use ottla_wire::{Offset, PartitionId, TopicId};

use crate::error::{StoreError, if_present};

pub const TOPICS: &str = "topics";
/// Space that is held back, so that a store can open on a disk that something else has filled.
const RESERVE: &str = "reserve";
/// More segments than this are synced with their volume.
const MOST_SYNCS: usize = 256;

/// Names a segment's two files. It displays as the path of the one with the batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    /// Unique in the store, so a name never returns with other contents.
    pub file: u64,
    pub partition: PartitionId,
    pub base: Offset,
}

impl SegmentName {
    pub fn index_path(&self) -> String {
        format!("{self}.index")
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PartitionId { topic, index } = self.partition;
        write!(
            f,
            "{TOPICS}/{topic}/{index}-{:020}-{}.log",
            self.base, self.file
        )
    }
}

fn topic_dir(topic: TopicId) -> String {
    format!("{TOPICS}/{topic}")
}

/// The ways in which a segment is held open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Batches,
    /// The same file in [`Mode::Direct`].
    Direct,
    Index,
}

#[derive(Debug, Default)]
struct OpenFiles {
    /// With the time of last use.
    files: BTreeMap<(u64, Part), (Arc<dyn File>, u64)>,
    clock: u64,
}

#[derive(Debug)]
pub struct Files {
    pub disk: Arc<dyn Disk>,
    /// Also held while a topic's directory is made or removed.
    open: Mutex<OpenFiles>,
    limit: usize,
    reserve_bytes: u64,
    has_reserve: AtomicBool,
    has_failed: AtomicBool,
    is_stopping: AtomicBool,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, limit: usize, reserve_bytes: u64) -> Self {
        Self {
            disk,
            open: Mutex::default(),
            limit,
            reserve_bytes,
            has_reserve: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// One of the store's own files, which the caller keeps for as long as it needs it.
    pub fn open_path(&self, path: &str, mode: Mode) -> Result<Arc<dyn File>, StoreError> {
        let file = self.disk.open(path, mode);
        file.map_err(StoreError::io("open", path))
    }

    pub fn existing(&self, name: &SegmentName, part: Part) -> Result<Arc<dyn File>, StoreError> {
        Ok(self.open(name, part, Mode::Existing)?.0)
    }

    pub fn create(&self, name: &SegmentName, part: Part) -> Result<Arc<dyn File>, StoreError> {
        Ok(self.open(name, part, Mode::Create)?.0)
    }

    /// A segment's file for direct writes. Its name is durable.
    pub fn direct(&self, name: &SegmentName) -> Result<Arc<dyn File>, StoreError> {
        let (file, is_new) = self.open(name, Part::Direct, Mode::Direct)?;
        if is_new && let Err(error) = self.sync_names([name.partition.topic]) {
            self.lock().files.remove(&(name.file, Part::Direct));
            return Err(error);
        }
        Ok(file)
    }

    /// Also says whether the file had to be opened.
    fn open(
        &self,
        name: &SegmentName,
        part: Part,
        mode: Mode,
    ) -> Result<(Arc<dyn File>, bool), StoreError> {
        let open = &mut *self.lock();
        open.clock += 1;
        if let Some((file, used)) = open.files.get_mut(&(name.file, part)) {
            *used = open.clock;
            return Ok((file.clone(), false));
        }
        if open.files.len() >= self.limit {
            // Closing the older half at once keeps the cost of finding it low.
            let mut uses: Vec<u64> = open.files.values().map(|(_, used)| *used).collect();
            uses.sort_unstable();
            open.files
                .retain(|_, (_, used)| *used > uses[uses.len() / 2]);
        }
        let path = match part {
            Part::Batches | Part::Direct => name.to_string(),
            Part::Index => name.index_path(),
        };
        let file = match self.open_path(&path, mode) {
            Err(error) if error.is_missing() && mode != Mode::Existing => {
                self.create_dir(&topic_dir(name.partition.topic))?;
                self.open_path(&path, mode)?
            }
            outcome => outcome?,
        };
        open.files
            .insert((name.file, part), (file.clone(), open.clock));
        Ok((file, true))
    }

    pub fn create_dir(&self, dir: &str) -> Result<(), StoreError> {
        let created = self.disk.create_dir(dir);
        created.map_err(StoreError::io("create", dir))
    }

    pub fn remove_path(&self, path: &str) -> Result<(), StoreError> {
        let removed = self.disk.remove(path);
        if_present(removed.map_err(StoreError::io("remove", path))).map(drop)
    }

    /// Removes a segment, and its topic's directory with the last one.
    pub fn remove(&self, name: &SegmentName) -> Result<(), StoreError> {
        self.remove_path(&name.index_path())?;
        self.remove_path(&name.to_string())?;
        let mut open = self.lock();
        let parts = [Part::Batches, Part::Direct, Part::Index];
        let closing = parts.map(|part| open.files.remove(&(name.file, part)));
        let removed = self.remove_dir_if_empty(&topic_dir(name.partition.topic));
        // The last close frees the blocks, which is too slow to do under the lock.
        drop(open);
        drop(closing);
        removed
    }

    pub fn remove_dir_if_empty(&self, dir: &str) -> Result<(), StoreError> {
        match self.disk.remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => if_present(removed.map_err(StoreError::io("remove", dir))).map(drop),
        }
    }

    pub fn sync(&self, file: &dyn File, path: impl ToString) -> Result<(), StoreError> {
        self.check_sync(file.sync(), path)
    }

    /// Writes to a file in [`Mode::Durable`]. After a shortage the caller may write it all again.
    pub fn write_durably(
        &self,
        file: &dyn File,
        path: impl ToString,
        bytes: &[u8],
        position: u64,
    ) -> Result<(), StoreError> {
        match file.write_all_at(bytes, position) {
            Err(error) if ottla_disk::is_shortage(&error) => {
                Err(StoreError::io("write", path)(error))
            }
            written => self.check_sync(written, path),
        }
    }

    pub fn sync_dir(&self, dir: &str) -> Result<(), StoreError> {
        match self.disk.sync_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound || is_out_of_files(&error) => {
                Err(StoreError::io("open", dir)(error))
            }
            synced => self.check_sync(synced, dir),
        }
    }

    /// Makes segments and their names durable.
    pub fn sync_segments(&self, names: &BTreeSet<SegmentName>) -> Result<(), StoreError> {
        // The volume may be shared with other writers, so it is synced only to spare many syncs.
        if names.len() > MOST_SYNCS.min(self.limit / 2)
            && let Some(synced) = self.disk.sync_volume()
        {
            return self.check_sync(synced, TOPICS);
        }
        for name in names {
            // A segment is removed only once the journal durably says that it is gone.
            if let Some(file) = if_present(self.existing(name, Part::Batches))? {
                self.sync(&*file, name)?;
            }
        }
        let topics: BTreeSet<_> = names.iter().map(|name| name.partition.topic).collect();
        if topics.is_empty() {
            Ok(())
        } else {
            self.sync_names(topics)
        }
    }

    /// Makes the names of these topics' segments durable.
    pub fn sync_names(&self, topics: impl IntoIterator<Item = TopicId>) -> Result<(), StoreError> {
        for topic in topics {
            if_present(self.sync_dir(&topic_dir(topic)))?;
        }
        self.sync_dir(TOPICS)
    }

    /// The kernel reports a failed write to one sync and lets the next succeed without the data,
    /// so after one failure no sync counts, in any job.
    fn check_sync(&self, synced: io::Result<()>, path: impl ToString) -> Result<(), StoreError> {
        let cause = match synced {
            Ok(()) if !self.has_failed.load(Ordering::SeqCst) => return Ok(()),
            Ok(()) => io::Error::other("an earlier sync failed"),
            Err(cause) => cause,
        };
        self.has_failed.store(true, Ordering::SeqCst);
        let path = path.to_string();
        Err(StoreError::Sync { path, cause })
    }

    /// Runs a step that the store can't do without, giving up the reserve if it needs the space.
    pub fn with_reserve<T>(
        &self,
        mut step: impl FnMut() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match step() {
            Err(error) if error.is_shortage() => {
                self.remove_path(RESERVE)?;
                self.has_reserve.store(false, Ordering::Relaxed);
                // A journaling file system reuses blocks only once their release is durable.
                self.sync_dir("")?;
                step()
            }
            outcome => outcome,
        }
    }

    /// Measures the volume, after taking the reserve if that leaves `min_free` bytes.
    pub fn space(&self, min_free: u64) -> Result<Space, StoreError> {
        let measure = || self.disk.space().map_err(StoreError::io("measure", ""));
        let space = measure()?;
        if self.has_reserve.load(Ordering::Relaxed) || space.free < self.reserve_bytes + min_free {
            return Ok(space);
        }
        let reserve = self.disk.open(RESERVE, Mode::Create);
        let taken = reserve.and_then(|file| file.allocate(self.reserve_bytes));
        self.has_reserve.store(taken.is_ok(), Ordering::Relaxed);
        measure()
    }

    /// Asks long jobs to give up.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn check_running(&self) -> Result<(), StoreError> {
        if self.is_stopping.load(Ordering::Relaxed) {
            return Err(StoreError::Stopping);
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, OpenFiles> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
