use std::collections::BTreeSet;

use super::*;
use crate::AlignedBuffer;

/// What is in the file `a` after `scenario` and a power cut, over many seeds.
fn outcomes(scenario: impl Fn(&MemoryDisk, &dyn File)) -> BTreeSet<Option<Vec<u8>>> {
    let outcome = |seed| {
        let disk = MemoryDisk::new(seed);
        scenario(&disk, &*disk.open("a", Mode::Create).unwrap());
        disk.power_cut();
        let content = lock(&disk.0).file("a").ok()?;
        let first_of_each_sector = lock(&content)
            .bytes()
            .iter()
            .step_by(512)
            .copied()
            .collect();
        Some(first_of_each_sector)
    };
    (0..200).map(outcome).collect()
}

#[test]
fn a_power_cut_keeps_any_subset_of_the_unsynced_sectors() {
    let seen = outcomes(|disk, file| {
        file.write_all_at(&[1; 1024], 0).unwrap();
        file.sync().unwrap();
        disk.sync_dir("").unwrap();
        file.write_all_at(&[2; 1024], 0).unwrap();
    });
    assert_eq!(
        seen,
        [[1, 1], [1, 2], [2, 1], [2, 2]]
            .map(|kept| Some(kept.to_vec()))
            .into()
    );
}

#[test]
fn a_synced_file_can_vanish_until_its_directory_is_synced() {
    let seen = outcomes(|_, file| {
        file.write_all_at(&[1], 0).unwrap();
        file.sync().unwrap();
    });
    assert_eq!(seen, [None, Some(vec![1])].into());
}

#[test]
fn a_sync_that_follows_a_failed_one_succeeds_without_the_data() {
    let seen = outcomes(|disk, file| {
        disk.sync_dir("").unwrap();
        disk.fail_sync_after(0);
        file.write_all_at(&[1], 0).unwrap();
        file.sync().unwrap_err();
        file.sync().unwrap();
    });
    assert_eq!(seen, [Some(vec![0]), Some(vec![1])].into());
}

#[test]
fn a_durable_write_must_be_aligned_and_makes_only_itself_durable() {
    let seen = outcomes(|disk, file| {
        disk.sync_dir("").unwrap();
        file.write_all_at(&[1], 0).unwrap();
        let (direct, mut buffer) = (
            disk.open("a", Mode::Durable).unwrap(),
            AlignedBuffer::default(),
        );
        let block = buffer.take(BLOCK);
        block.fill(2);
        direct.write_all_at(block, 512).unwrap_err();
        direct.write_all_at(block, BLOCK as u64).unwrap();
    });
    let ends: Vec<_> = seen
        .iter()
        .flatten()
        .map(|kept| (kept[0], kept[15]))
        .collect();
    assert_eq!(ends, [(0, 2), (1, 2)]);
}
