//! Opening a store: the manifest, then the journal on top of it, then a new checkpoint.
//!
//! No segment is read, so the time depends on the journal and the number of files, and not on the
//! amount of data. Every journaled batch is written to its segment again, which also repairs what
//! a failed sync left only in the page cache.

use std::collections::{BTreeMap, BTreeSet};

use ottla_disk::{AlignedBuffer, BLOCK, Entry};
use ottla_wire::{BatchHeader, Now};
use prost::Message;

use crate::catalog::Catalog;
use crate::config::StoreConfig;
use crate::error::StoreError;
use crate::files::{Files, SegmentName, TOPICS};
use crate::format::{Append, Change, Manifest};
use crate::journal::{self, Cursor, Journal, Replay, UNREADABLE};
use crate::log::LogId;
use crate::manifest::{self, Checkpoint};
use crate::segment::{Extent, Slots};

/// The percentages at which the journal is replayed, and the files are counted.
const REPLAYED: u64 = 80;
const COUNTED: u64 = 90;

pub fn recover(
    files: &Files,
    config: &StoreConfig,
    now: Now,
    report: &mut dyn FnMut(u64),
) -> Result<(Catalog, Journal), StoreError> {
    let manifest = match manifest::read(files)? {
        Some(manifest) => manifest,
        None => initialise(files, config.seed ^ now.unix_ms.cast_unsigned())?,
    };
    let mut catalog = Catalog::restore(&manifest);
    let mut cursor = Cursor {
        salt: manifest.salt,
        generation: manifest.generation,
        position: 0,
    };
    files.create_dir(TOPICS)?;
    let mut rewrite = Rewrite::new(files, config.tail_bytes / 4);
    if manifest.generation > 0 {
        let (journal, most) = (Replay::open(files, cursor)?, 2 * config.journal_bytes);
        let advance = |bytes: u64| report(REPLAYED * bytes.min(most) / most);
        replay(journal, &mut catalog, &mut rewrite, advance)?;
    }
    rewrite.flush()?;
    report(REPLAYED);
    let strays = take_inventory(files, &mut catalog)?;
    report(COUNTED);
    for log in catalog.logs.values_mut() {
        (log.syncing, log.synced) = (log.marks, log.marks);
    }
    catalog.garbage.clear();

    // The two generations that the files hold may end in torn frames, so neither is continued.
    cursor.generation += 2;
    let checkpoint = Checkpoint {
        manifest: catalog.manifest(cursor.generation),
        unsynced: rewrite.unsynced,
    };
    // A first manifest must not promise a journal that isn't there, and a lost journal must not
    // be replaced before the manifest says that it was lost.
    let open_journal = || files.with_reserve(|| Journal::open(files, cursor, config.journal_bytes));
    if manifest.generation == 0 {
        open_journal()?;
    }
    checkpoint.run(files)?;
    for slots in &rewrite.slots {
        slots.write(files);
    }
    remove(files, &strays)?;
    Ok((catalog, open_journal()?))
}

fn initialise(files: &Files, salt: u64) -> Result<Manifest, StoreError> {
    let is_ours = |entry: &Entry| entry.name == TOPICS || journal::PATHS.contains(&&*entry.name);
    if list(files, "")?.iter().any(is_ours) {
        return Err(StoreError::Unusable("the manifest is missing"));
    }
    let checkpoint = Checkpoint {
        manifest: Manifest {
            salt,
            ..Manifest::default()
        },
        unsynced: BTreeSet::new(),
    };
    checkpoint.run(files)?;
    Ok(checkpoint.manifest)
}

/// `advance` hears about how many of the journal's bytes have been read.
fn replay(
    mut journal: Replay,
    catalog: &mut Catalog,
    rewrite: &mut Rewrite<'_>,
    mut advance: impl FnMut(u64),
) -> Result<(), StoreError> {
    let mut read = 0;
    while let Some(records) = journal.next_frame()? {
        let len: usize = records.iter().map(Message::encoded_len).sum();
        read += len.next_multiple_of(BLOCK) as u64;
        advance(read);
        for record in records {
            let id = LogId(record.log);
            match record.change.ok_or(UNREADABLE)? {
                Change::Append(append) => rewrite.append(catalog, id, append)?,
                change => catalog.apply(id, &change).ok_or(UNREADABLE)?,
            }
        }
        rewrite.forget(catalog.garbage.drain(..));
    }
    if journal.has_lost_frames()? {
        tracing::error!("the journal is damaged, and the records after the damage are lost");
        catalog.is_damaged = true;
        // Their indexes may describe the lost batches.
        catalog.logs.values_mut().for_each(|log| log.seal());
    }
    Ok(())
}

/// Writes the journal's batches to their segments, in large pieces and bounded memory.
struct Rewrite<'a> {
    files: &'a Files,
    extents: BTreeMap<SegmentName, Extent>,
    /// How much has been read since the last flush.
    held: usize,
    limit: usize,
    buffer: AlignedBuffer,
    unsynced: BTreeSet<SegmentName>,
    /// For after the checkpoint: a frame that can be read now may not be durable.
    slots: Vec<Slots>,
}

impl<'a> Rewrite<'a> {
    fn new(files: &'a Files, limit: usize) -> Self {
        Self {
            files,
            extents: BTreeMap::new(),
            held: 0,
            limit,
            buffer: AlignedBuffer::default(),
            unsynced: BTreeSet::new(),
            slots: Vec::new(),
        }
    }

    fn append(
        &mut self,
        catalog: &mut Catalog,
        id: LogId,
        append: Append,
    ) -> Result<(), StoreError> {
        let Append { batch, unix_ms } = append;
        let header = BatchHeader::parse(&batch).map_err(|_| UNREADABLE)?;
        let (name, place) = catalog
            .append(id, &header, &batch, unix_ms)
            .ok_or(UNREADABLE)?;
        catalog.log_mut(id).tail.skip_to(header.end_offset());
        if batch.len() < header.size() {
            let before = self.extents.remove(&name);
            return before.map_or(Ok(()), |extent| self.write(&extent));
        }
        self.held += batch.len();
        let extent = self
            .extents
            .entry(name)
            .or_insert_with(|| Extent::new(name, place));
        extent.push(batch);
        if self.held > self.limit {
            self.flush()?;
        }
        Ok(())
    }

    fn forget(&mut self, removed: impl Iterator<Item = SegmentName>) {
        for name in removed {
            self.extents.remove(&name);
        }
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        self.held = 0;
        let extents = std::mem::take(&mut self.extents);
        extents.values().try_for_each(|extent| self.write(extent))
    }

    fn write(&mut self, extent: &Extent) -> Result<(), StoreError> {
        self.files
            .with_reserve(|| extent.write(self.files, &mut self.buffer))?;
        self.unsynced.insert(extent.name);
        self.slots
            .extend(Some(extent.slots()).filter(|slots| !slots.is_empty()));
        Ok(())
    }
}

/// Marks the logs whose files are missing or short. Returns the segment files that no log has, by
/// directory.
fn take_inventory(
    files: &Files,
    catalog: &mut Catalog,
) -> Result<BTreeMap<String, Vec<String>>, StoreError> {
    let mut strays = BTreeMap::new();
    let mut lengths = BTreeMap::new();
    for topic in list(files, TOPICS)?
        .iter()
        .filter(|entry| entry.len.is_none())
    {
        let dir = format!("{TOPICS}/{}", topic.name);
        for Entry { name, len } in list(files, &dir)? {
            lengths.extend(len.map(|len| (format!("{dir}/{name}"), len)));
        }
        strays.insert(dir, Vec::new());
    }
    for log in catalog.logs.values_mut() {
        for segment in &log.segments {
            lengths.remove(&segment.name.index_path());
            let len = lengths.remove(&segment.name.to_string());
            if len.is_none_or(|len| len < segment.size && !segment.is_cut) {
                tracing::error!(segment = %segment.name, "a segment is missing or too short");
                log.corrupt_at.get_or_insert(segment.base());
            }
        }
        if log.corrupt_at.is_some() {
            log.seal();
            catalog.is_damaged = true;
        }
    }
    let is_segment = |path: &String| path.ends_with(".log") || path.ends_with(".log.index");
    for path in lengths.into_keys().filter(is_segment) {
        strays
            .entry(ottla_disk::parent(&path).to_owned())
            .or_default()
            .push(path);
    }
    Ok(strays)
}

/// Durably, because a stray may have a name that the store is about to use.
fn remove(files: &Files, strays: &BTreeMap<String, Vec<String>>) -> Result<(), StoreError> {
    for (dir, paths) in strays {
        paths.iter().try_for_each(|path| files.remove_path(path))?;
        if !paths.is_empty() {
            files.sync_dir(dir)?;
        }
        files.remove_dir_if_empty(dir)?;
    }
    Ok(())
}

fn list(files: &Files, dir: &str) -> Result<Vec<Entry>, StoreError> {
    files.disk.list(dir).map_err(StoreError::io("list", dir))
}
