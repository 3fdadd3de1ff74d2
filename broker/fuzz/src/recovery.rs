//! Opening and reading a store whose manifest, journal, segments and index have been damaged.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use ottla_disk::{Disk, MemoryDisk, Mode};
use ottla_log::{Event, LogConfig, LogId, Lookup, Origin, Read, Seek, Store, StoreConfig};
use ottla_wire::{Compression, LeaderEpoch, Now, Offset, PartitionId, TopicId};
use uuid::Uuid;

const SECTOR: usize = 512;
const BATCHES: i64 = 12;
/// Too few to forge a checksum, or to blank a sector byte by byte.
const MAX_STEPS: usize = 4;

/// A store that crashed with state in its manifest, and more in its journal.
struct Original {
    files: Vec<(String, Vec<u8>)>,
    batches: Vec<Bytes>,
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(original);

/// The input is steps of five bytes: a file, a kind of damage, a position, and an operand.
pub fn run(input: &[u8]) {
    let mut files = ORIGINAL.files.clone();
    let mut may_pass_for_torn = false;
    for &[file, kind, high, low, operand] in input.as_chunks().0.iter().take(MAX_STEPS) {
        let index = usize::from(file) % files.len();
        let (path, bytes) = &mut files[index];
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1);
        may_pass_for_torn |= path.starts_with("journal") && kind % 4 > 0;
        damage(bytes, kind % 4, at, operand);
    }
    let Ok(mut store) = open(&disk_with(&files)) else {
        return;
    };
    let first = store.logs().next();
    let served = first.map_or_else(Vec::new, |(_, id)| read_all(&mut store, id));
    assert!(ORIGINAL.batches.starts_with(&served), "damage was served");
    let is_corrupt = first.is_some_and(|(_, id)| store.log(id).corrupt_at().is_some());
    let is_reported = is_corrupt || store.was_damaged();
    let is_whole = served.len() == ORIGINAL.batches.len();
    assert!(is_whole || is_reported || may_pass_for_torn, "a silent cut");
}

pub fn samples() -> Vec<Vec<u8>> {
    let files = 0..ORIGINAL.files.len() as u8;
    let steps = files.flat_map(|file| (0..4).map(move |kind| [file, kind, 0, 9, 1].repeat(2)));
    steps.collect()
}

fn damage(bytes: &mut Vec<u8>, kind: u8, at: usize, operand: u8) {
    let sector = at / SECTOR * SECTOR;
    match kind {
        _ if bytes.is_empty() => {}
        0 => bytes[at] ^= operand,
        1 => bytes.truncate(at),
        2 => bytes[sector..]
            .iter_mut()
            .take(SECTOR)
            .for_each(|byte| *byte = operand),
        _ => {
            let from = (usize::from(operand) * SECTOR).min(bytes.len());
            let len = SECTOR.min(bytes.len() - from.max(sector));
            bytes.copy_within(from..from + len, sector);
        }
    }
}

/// A file that is empty is left out.
fn disk_with(files: &[(String, Vec<u8>)]) -> MemoryDisk {
    let disk = MemoryDisk::new(0);
    for (path, bytes) in files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let mut dirs = path.match_indices('/').map(|(end, _)| &path[..end]);
        let file = (dirs.try_for_each(|dir| disk.create_dir(dir)))
            .and_then(|()| disk.open(path, Mode::Create));
        let written = file.and_then(|file| file.write_all_at(bytes, 0));
        written.expect("the disk is sound");
    }
    disk
}

fn open(disk: &MemoryDisk) -> Result<Store, ottla_log::StoreError> {
    let config = StoreConfig {
        journal_bytes: 32 << 10,
        ..StoreConfig::tiny(1)
    };
    Store::open(Arc::new(disk.clone()), config, Now::default())
}

/// Runs jobs until there are none.
fn settle(store: &mut Store) -> Vec<Event> {
    while let Some(job) = store.poll_job(Now::default()) {
        store.handle_done(Now::default(), job.run());
    }
    std::iter::from_fn(|| store.poll_event()).collect()
}

/// The batches up to the first that is refused.
fn read_all(store: &mut Store, id: LogId) -> Vec<Bytes> {
    let (mut from, until) = (Offset::ZERO, store.log(id).end());
    store.find_time(id, Seek::AtOrAfter(4), until);
    let mut served = Vec::new();
    while from < until {
        let read = Read {
            from,
            until,
            max_bytes: 0,
            at_least_one: true,
            with_aborted: true,
        };
        let slice = match store.read(id, read) {
            Lookup::Ready(slice) => Some(slice),
            Lookup::Pending(_) => settle(store).into_iter().find_map(|event| match event {
                Event::Read(_, slice) => slice.ok(),
                _ => None,
            }),
        };
        let Some(slice) = slice else { break };
        served.push(slice.records.to_bytes().expect("the disk can be read"));
        from = slice.next;
    }
    served
}

fn original() -> Original {
    let (disk, mut batches) = (MemoryDisk::new(0), Vec::new());
    let mut store = open(&disk).expect("a blank disk opens");
    let topic = TopicId(Uuid::max());
    let id = store.create(PartitionId { topic, index: 0 }, LogConfig::default());
    for n in 0..BATCHES {
        let mut builder = crate::batches::sample(Compression::None);
        builder.push(n, None, Some(&vec![1; [10, 700, 9_000][n as usize % 3]]));
        let (batch, epoch) = (builder.finish(), LeaderEpoch(n as i32 / 5));
        let appended = store.append_as_leader(id, batch, epoch, Origin::Client, Now::default());
        batches.push(appended.expect("the disk has room").batch);
        settle(&mut store);
    }
    let read = |(path, len): (String, u64)| {
        let mut bytes = vec![0; len as usize];
        let file = disk.open(&path, Mode::Existing);
        let read = file.and_then(|file| file.read_exact_at(&mut bytes, 0));
        read.expect("the disk is sound");
        (path, bytes)
    };
    let kept = disk
        .files()
        .into_iter()
        .filter(|(path, _)| path != "reserve");
    let files = kept.map(read).collect();
    Original { files, batches }
}
