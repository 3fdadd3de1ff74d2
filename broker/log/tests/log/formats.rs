//! A data directory of each stored format, byte for byte.
//!
//! `OTTLA_WRITE_GOLDEN=1` writes the directory of a new format. A released one never changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_disk::{Disk, MemoryDisk, Mode};
use ottla_log::{Aborted, LogConfig, Read, Store, StoreConfig, StoreError};
use ottla_wire::{LeaderEpoch, Offset, ProducerId};

use crate::rig::{Rig, START, everything, from_producer, keyed, marker, partition, sized};

fn golden() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/1")
}

fn config() -> StoreConfig {
    StoreConfig {
        journal_bytes: 16 << 10,
        ..StoreConfig::tiny(1)
    }
}

/// A store that crashed with state in its manifest, and more in its journal.
fn scenario() -> MemoryDisk {
    let mut rig = Rig::with(config(), LogConfig::default());
    let transactional = |sequence| keyed(from_producer(9, 2, sequence).transactional(), "k", None);
    rig.append(sized(17_000, 1));
    rig.append(transactional(0));
    rig.commit();
    rig.append(marker(9, 2, false));
    rig.close();
    rig.reopen();
    rig.epoch = LeaderEpoch(3);
    rig.fill(1, 10);
    rig.store.truncate(rig.id, Offset(3));
    rig.store.advance_start(rig.id, Offset(1));
    rig.store.create(partition(1), LogConfig::default());
    rig.append(transactional(1));
    rig.append(sized(3_000, 2));
    rig.disk.remove("reserve").unwrap();
    rig.disk
}

fn load(disk: &MemoryDisk, dir: &str) {
    for entry in fs::read_dir(golden().join(dir))
        .unwrap()
        .map(Result::unwrap)
    {
        let path = Path::new(dir).join(entry.file_name());
        let path = path.to_str().unwrap();
        if entry.path().is_dir() {
            disk.create_dir(path).unwrap();
            load(disk, path);
        } else {
            let file = disk.open(path, Mode::Create).unwrap();
            file.write_all_at(&fs::read(entry.path()).unwrap(), 0)
                .unwrap();
        }
    }
}

#[test]
fn the_same_calls_still_write_the_same_bytes() {
    let disk = scenario();
    for (path, len) in disk.files() {
        let mut bytes = vec![0; len as usize];
        disk.open(&path, Mode::Existing)
            .unwrap()
            .read_exact_at(&mut bytes, 0)
            .unwrap();
        let stored = golden().join(&path);
        if std::env::var_os("OTTLA_WRITE_GOLDEN").is_some() {
            fs::create_dir_all(stored.parent().unwrap()).unwrap();
            fs::write(&stored, &bytes).unwrap();
        }
        assert!(fs::read(stored).unwrap() == bytes, "{path} has changed");
    }
}

#[test]
fn a_directory_of_format_one_opens() {
    let disk = MemoryDisk::new(0);
    load(&disk, "");
    let mut rig = Rig::on(Arc::new(disk.clone()), disk, config(), LogConfig::default());
    let partitions: Vec<_> = rig.store.logs().map(|(partition, _)| partition).collect();
    assert_eq!(
        (partitions, rig.store.was_damaged()),
        (vec![partition(0), partition(1)], false)
    );
    let log = rig.log();
    assert_eq!((log.start(), log.end()), (Offset(1), Offset(5)));
    assert_eq!(
        log.epoch_end(LeaderEpoch(2)),
        Some((LeaderEpoch(0), Offset(3)))
    );
    let producer = log.producer(ProducerId(9)).unwrap();
    assert_eq!(
        (producer.last_sequence, producer.transaction_start),
        (1, Some(Offset(3)))
    );
    let read = Read {
        with_aborted: true,
        ..everything(Offset(1), Offset(5))
    };
    let aborted = Aborted {
        producer: ProducerId(9),
        first: Offset(1),
    };
    assert_eq!(
        (rig.read(read).unwrap().aborted, rig.batches().len()),
        (vec![aborted], 4)
    );
}

#[test]
fn a_newer_format_is_refused_by_its_number() {
    let disk = MemoryDisk::new(0);
    let version = 2u32.to_le_bytes();
    let copy = [
        &b"OTTLALOG"[..],
        &crc_fast::crc32_iscsi(&version).to_le_bytes(),
        &version,
    ]
    .concat();
    disk.open("manifest", Mode::Create)
        .unwrap()
        .write_all_at(&copy.repeat(2), 0)
        .unwrap();
    assert!(matches!(
        Store::open(Arc::new(disk), config(), START),
        Err(StoreError::Format(2))
    ));
}
