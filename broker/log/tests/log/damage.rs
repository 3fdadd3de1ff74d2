//! Damage to what was synced is never served, and never cut in silence.

use std::sync::Arc;

use ottla_disk::{Disk, Mode};
use ottla_log::{Event, LogConfig, Origin, ReadError, Seek, Store, StoreError};
use ottla_wire::Offset;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Rig, START, everything, segments_of, sized, split};

fn corruption(rig: &Rig) -> Option<Offset> {
    rig.events.iter().find_map(|event| match event {
        Event::Corrupt(_, offset) => Some(*offset),
        _ => None,
    })
}

fn contents(rig: &Rig, path: &str) -> Vec<u8> {
    let file = rig.disk.open(path, Mode::Existing).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

#[test]
fn every_flipped_bit_of_a_batch_is_caught_also_outside_its_checksum() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(3, 1);
    rig.close();
    rig.reopen();
    let (path, bits) = (rig.files(".log").remove(0), appended[0].len() as u64 * 8);
    for bit in bits..2 * bits {
        rig.disk.flip_bit(&path, bit);
        assert_eq!(
            split(&rig.read(everything(Offset::ZERO, Offset(3))).unwrap()),
            appended[..1]
        );
        let outcome = rig.read(everything(Offset(1), Offset(3)));
        assert!(matches!(outcome, Err(ReadError::Disk(_))), "bit {bit}");
        rig.disk.flip_bit(&path, bit);
    }
    assert_eq!(
        (corruption(&rig), rig.log().end()),
        (Some(Offset(1)), Offset(3))
    );
}

#[test]
fn truncating_at_the_damage_and_fetching_again_repairs_a_log() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(100, 1_000);
    rig.disk.flip_bit(
        &rig.files(".log")[0],
        (appended[0].len() as u64 * 40 + 500) * 8,
    );
    rig.read(everything(Offset(40), Offset(100))).unwrap_err();
    rig.store.truncate(rig.id, corruption(&rig).unwrap());
    assert_eq!(
        (rig.log().end(), rig.log().corrupt_at()),
        (Offset(40), None)
    );
    rig.store
        .append_as_follower(rig.id, appended[40..].concat().into(), START)
        .unwrap();
    rig.settle();
    rig.cut_power();
    assert!(rig.batches() == appended);
}

#[test]
fn a_deleted_or_corrupt_index_is_rebuilt_by_the_reads_that_need_it() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(100, 3_000);
    rig.close();
    let path = rig.files(".index").remove(0);
    let index = contents(&rig, &path);
    rig.disk.remove(&path).unwrap();
    rig.reopen();
    assert!(rig.batches() == appended);
    assert_eq!(contents(&rig, &path), index);

    (0..index.len() as u64)
        .step_by(20)
        .for_each(|byte| rig.disk.flip_bit(&path, byte * 8));
    let found = rig.find(Seek::AtOrAfter(START.unix_ms + 99), Offset(100));
    assert_eq!(found.unwrap().offset, Offset(99));
    assert_eq!((contents(&rig, &path), corruption(&rig)), (index, None));
}

#[test]
fn a_missing_segment_is_reported_on_every_opening_until_it_is_dealt_with() {
    let mut rig = Rig::new(segments_of(2_500));
    rig.fill(6, 1_000);
    rig.close();
    rig.disk.remove(&rig.files(".log")[1]).unwrap();
    for _ in 0..2 {
        rig.reopen();
        assert!(rig.store.was_damaged());
        assert_eq!(
            (corruption(&rig), rig.log().end()),
            (Some(Offset(2)), Offset(6))
        );
    }
    rig.store.truncate(rig.id, Offset(2));
    rig.store.clear_damage();
    rig.settle();
    rig.cut_power();
    assert!(!rig.store.was_damaged());
}

/// Three frames of a block each. Those after the first fill two sectors.
fn three_frames() -> Rig {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(3, 600);
    rig
}

/// The log's end and whether damage is reported. That must outlast a second crash.
fn recovered(mut rig: Rig) -> (i64, bool) {
    let [first, second] = [(); 2].map(|()| {
        rig.cut_power();
        (rig.log().end().0, rig.store.was_damaged())
    });
    assert_eq!(first, second);
    first
}

#[test]
fn a_flipped_bit_in_any_frame_is_damage_even_in_the_very_last() {
    for frame in 1..3 {
        for bit in (0..1024 * 8).step_by(101) {
            let rig = three_frames();
            rig.disk.flip_bit("journal-0", frame * 4_096 * 8 + bit);
            assert_eq!(recovered(rig), (frame as i64, true), "bit {bit}");
        }
    }
}

#[test]
fn a_sector_that_never_landed_is_a_torn_write_in_the_last_frame_and_damage_in_another() {
    for (frame, sector, is_damage) in [(1, 0, true), (1, 1, true), (2, 0, false), (2, 1, false)] {
        let rig = three_frames();
        let journal = rig.disk.open("journal-0", Mode::Existing).unwrap();
        let position = frame * 4_096 + sector * 512;
        journal.write_all_at(&[0; 512], position).unwrap();
        journal.sync().unwrap();
        assert_eq!(recovered(rig), (frame as i64, is_damage));
    }
}

#[test]
fn a_missing_journal_is_damage() {
    let mut rig = Rig::new(LogConfig::default());
    rig.settle();
    rig.reopen();
    rig.fill(3, 100);
    rig.disk.remove("journal-0").unwrap();
    rig.reopen();
    assert!(rig.store.was_damaged());
    assert!(rig.try_append(sized(1, 0), Origin::Client).is_ok());
}

#[test]
fn one_whole_copy_of_the_manifest_is_enough_and_without_one_nothing_is_touched() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(3, 100);
    rig.close();
    rig.disk.flip_bit("manifest", 200);
    rig.reopen();
    assert_eq!(rig.batches(), appended);

    let open = || Store::open(Arc::new(rig.disk.clone()), rig.config.clone(), START).unwrap_err();
    for bit in [200, contents(&rig, "manifest").len() as u64 * 8 - 1] {
        rig.disk.flip_bit("manifest", bit);
    }
    assert!(matches!(open(), StoreError::Unusable(_)));
    rig.disk.remove("manifest").unwrap();
    assert!(open().to_string().starts_with("the manifest is missing"));
    assert_eq!(rig.files(".log").len(), 1);
}

#[test]
fn a_flipped_bit_in_any_file_is_harmless_or_reported() {
    for seed in 0..200 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut rig = Rig::new(segments_of(30_000));
        let mut appended = Vec::new();
        for _ in 0..rng.random_range(1..30) {
            appended.extend(rig.fill(1, rng.random_range(0..4_000)));
        }
        let files = rig.disk.files();
        let (path, len) = &files[rng.random_range(0..files.len())];
        rig.disk.flip_bit(path, rng.random_range(0..len * 8));
        rig.cut_power();

        let (mut served, end) = (Vec::new(), rig.log().end());
        while (served.len() as i64) < end.0
            && let Ok(slice) = rig.read(everything(Offset(served.len() as i64), end))
        {
            served.extend(split(&slice));
        }
        let is_reported = rig.store.was_damaged() || corruption(&rig).is_some();
        assert!(appended.starts_with(&served), "seed {seed}");
        assert!(served.len() == appended.len() || is_reported, "seed {seed}");
    }
}

#[test]
fn a_scrub_keeps_to_its_allowance_and_finds_damage_that_no_reader_has_met() {
    let mut rig = Rig::new(segments_of(200_000));
    rig.fill(100, 5_000);
    rig.disk.flip_bit(&rig.files(".log")[1], 150_000 * 8);
    let mut calls = 0;
    while rig.store.scrub(70_000, START).passes == 0 {
        rig.settle();
        calls += 1;
    }
    assert!(calls >= 4, "{calls}");
    assert_eq!(
        (corruption(&rig), rig.store.scrub(0, START).faults),
        (Some(Offset(68)), 1)
    );
}
