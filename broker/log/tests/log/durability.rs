//! What is durable when, and what it costs.

use std::sync::Arc;

use ottla_disk::{MemoryDisk, OsDisk};
use ottla_log::{AppendError, Event, JobKind, LogConfig, Origin, Store, StoreConfig, StoreError};
use ottla_wire::{LeaderEpoch, Offset};

use crate::rig::{Rig, START, partition, segments_of, sized};

fn roomy() -> StoreConfig {
    StoreConfig {
        journal_bytes: 1 << 20,
        tail_bytes: 1 << 20,
        large_append_bytes: 64 << 10,
        ..StoreConfig::tiny(1)
    }
}

#[test]
fn a_round_is_one_write_whatever_the_number_of_partitions() {
    let mut rig = Rig::with(roomy(), LogConfig::default());
    let create = |index| rig.store.create(partition(index), LogConfig::default());
    let ids: Vec<_> = (1..100).map(create).collect();
    for &id in &ids {
        let appended =
            rig.store
                .append_as_leader(id, sized(10, 0), rig.epoch, Origin::Client, START);
        assert_eq!(appended.unwrap().end, Offset(1));
        assert_eq!(rig.store.log(id).synced_end(), Offset::ZERO);
    }
    // The simulated disk counts a durable write as a write and a sync.
    rig.disk.stop_after(2);
    rig.settle();
    assert!(
        ids.iter()
            .all(|id| rig.store.log(*id).synced_end() == Offset(1))
    );
    assert_eq!(
        rig.events
            .iter()
            .filter(|event| matches!(event, Event::Synced(_)))
            .count(),
        99
    );
}

#[test]
fn large_appends_are_written_once() {
    let mut rig = Rig::with(roomy(), LogConfig::default());
    let before = rig.disk.bytes_written();
    let appended = rig.fill(20, 200_000);
    rig.close();
    assert!(rig.disk.bytes_written() - before < 20 * 200_000 * 11 / 10);
    rig.cut_power();
    assert!(rig.batches() == appended);
}

#[test]
fn a_power_cut_at_every_step_keeps_all_that_was_synced() {
    for steps in 0.. {
        let mut rig = Rig::with(StoreConfig::tiny(steps), segments_of(9_000));
        rig.settle();
        rig.disk.stop_after(steps);
        let mut appended = Vec::new();
        for n in 0..40 {
            let batch = sized([100, 900, 5_000][n % 3], n as i64);
            appended.extend(
                rig.try_append(batch, Origin::Client)
                    .map(|appended| appended.batch),
            );
            rig.settle();
        }
        let synced = rig.log().synced_end();
        let has_stopped = rig
            .events
            .iter()
            .any(|event| matches!(event, Event::Failed(_)));
        rig.cut_power();
        let kept = rig.batches();
        assert!(
            rig.log().end() >= synced && appended.starts_with(&kept),
            "step {steps}"
        );
        if !has_stopped {
            assert!(steps > 100);
            return;
        }
    }
}

#[test]
fn a_power_cut_at_every_step_of_the_first_opening_leaves_a_usable_directory() {
    for seed in 0..200 {
        let disk = MemoryDisk::new(seed);
        disk.stop_after(seed % 25);
        let _ = Store::open(Arc::new(disk.clone()), StoreConfig::tiny(seed), START);
        disk.power_cut();
        let store = Store::open(Arc::new(disk), StoreConfig::tiny(seed), START).unwrap();
        assert!(!store.was_damaged());
    }
}

#[test]
fn a_failed_sync_stops_the_store_and_is_never_retried() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(3, 100);
    rig.disk.fail_sync_after(0);
    rig.append(sized(100, 0));
    assert!(matches!(
        rig.events.last(),
        Some(Event::Failed(StoreError::Sync { .. }))
    ));
    assert_eq!(
        rig.try_append(sized(1, 0), Origin::Client).unwrap_err(),
        AppendError::Failed
    );
    rig.wait(5);
    assert_eq!(rig.log().synced_end(), Offset(3));

    // Without a reboot the lost write can still be read, so recovery must make it durable.
    rig.reopen();
    let recovered = rig.batches();
    rig.cut_power();
    assert!(recovered.starts_with(&appended) && rig.batches() == recovered);
}

#[test]
fn a_round_that_was_out_during_a_truncation_does_not_vouch_for_the_new_batches() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(2, 10);
    rig.try_append(sized(10, 0), Origin::Client).unwrap();
    let old = rig.store.poll_job(START).unwrap();
    rig.store.truncate(rig.id, Offset(1));
    for _ in 0..3 {
        rig.try_append(sized(20, 0), Origin::Client).unwrap();
    }
    rig.store.handle_done(START, old.run());
    assert_eq!(rig.log().synced_end(), Offset(1));
    rig.settle();
    assert_eq!(rig.log().synced_end(), Offset(4));
}

#[test]
fn a_reset_vouches_for_nothing_until_it_is_durable() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(2, 10);
    rig.store.reset(rig.id, Offset(50), Default::default());
    assert_eq!(
        (rig.log().end(), rig.log().synced_end()),
        (Offset(50), Offset::ZERO)
    );
    rig.settle();
    assert_eq!(rig.log().synced_end(), Offset(50));
}

#[test]
fn the_high_watermark_is_saved_within_a_second_and_never_passes_what_is_synced() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(2, 10);
    rig.try_append(sized(10, 0), Origin::Client).unwrap();
    rig.store.set_committed(rig.id, Offset(3));
    assert_eq!(rig.log().committed(), Offset(2));
    rig.wait(1);
    rig.cut_power();
    assert_eq!(
        (rig.log().committed(), rig.log().end()),
        (Offset(2), Offset(3))
    );
}

#[test]
fn empty_logs_have_no_files_and_idle_ones_cause_no_writes() {
    let mut rig = Rig::with(roomy(), LogConfig::default());
    for index in 1..10_000 {
        rig.store.create(partition(index), LogConfig::default());
    }
    rig.wait(1);
    let written = rig.disk.bytes_written();
    rig.wait(600);
    assert_eq!(rig.disk.bytes_written(), written);
    rig.cut_power();
    assert_eq!(
        (rig.store.logs().count(), rig.files(".log").len()),
        (10_000, 0)
    );
}

#[test]
fn a_slow_disk_shows_as_a_backlog_that_ends_when_it_catches_up() {
    let mut rig = Rig::new(LogConfig::default());
    let mut held = Vec::new();
    while !rig.store.is_backlogged() {
        rig.try_append(sized(1_000, 0), Origin::Client).unwrap();
        while let Some(job) = rig.store.poll_job(START) {
            match job.kind() {
                JobKind::Background => held.push(job),
                _ => rig.store.handle_done(START, job.run()),
            }
        }
        assert!(rig.log().size() < 2 * rig.config.tail_bytes as u64);
    }
    for job in held {
        rig.store.handle_done(START, job.run());
    }
    rig.settle();
    assert!(!rig.store.is_backlogged());
}

#[test]
fn the_journal_grows_while_a_checkpoint_is_slow_and_shrinks_afterwards() {
    let config = StoreConfig {
        tail_bytes: 1 << 20,
        ..StoreConfig::tiny(1)
    };
    let usual = config.journal_bytes;
    let longest = |rig: &Rig| {
        let files = rig.disk.files().into_iter();
        files
            .filter_map(|(path, len)| path.starts_with("journal").then_some(len))
            .max()
    };
    for is_cut_off in [false, true] {
        let (mut rig, mut held) = (Rig::with(config.clone(), LogConfig::default()), Vec::new());
        let mut appended = Vec::new();
        while !rig.store.is_backlogged() {
            appended.push(
                rig.try_append(sized(1_000, 0), Origin::Client)
                    .unwrap()
                    .batch,
            );
            while let Some(job) = rig.store.poll_job(START) {
                match job.kind() {
                    JobKind::Background => held.push(job),
                    _ => rig.store.handle_done(START, job.run()),
                }
            }
        }
        assert_eq!(longest(&rig), Some(4 * usual));
        if is_cut_off {
            rig.cut_power();
        } else {
            held.into_iter()
                .for_each(|job| rig.store.handle_done(START, job.run()));
            rig.settle();
            appended.extend(rig.fill(50, 1_000));
        }
        assert_eq!(longest(&rig), Some(usual));
        assert!(rig.batches() == appended);
    }
}

#[test]
fn epochs_answer_as_kafka_does_and_survive_a_restart() {
    let mut rig = Rig::new(LogConfig::default());
    for epoch in [2, 4] {
        rig.epoch = LeaderEpoch(epoch);
        rig.fill(2, 10);
    }
    rig.store.begin_epoch(rig.id, LeaderEpoch(7));
    rig.settle();
    rig.cut_power();
    let end_of = |rig: &Rig, epoch| {
        let answer = rig.log().epoch_end(LeaderEpoch(epoch));
        answer.map(|(epoch, end)| (epoch.0, end.0))
    };
    let answers = [1, 2, 3, 6, 7, 8].map(|epoch| end_of(&rig, epoch));
    assert_eq!(
        answers,
        [
            Some((1, 0)),
            Some((2, 2)),
            Some((2, 2)),
            Some((4, 4)),
            Some((7, 4)),
            None
        ]
    );
    assert_eq!(rig.log().last_epoch(), LeaderEpoch(4));

    // The epoch that wrote nothing gives way to another leader's batches.
    rig.epoch = LeaderEpoch(5);
    rig.fill(1, 10);
    assert_eq!((end_of(&rig, 5), end_of(&rig, 7)), (Some((5, 5)), None));
    rig.store.truncate(rig.id, Offset(2));
    assert_eq!(
        (rig.log().last_epoch(), end_of(&rig, 4)),
        (LeaderEpoch(2), None)
    );
}

#[test]
fn small_and_large_appends_survive_a_restart_on_the_real_file_system() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        let disk = Arc::new(OsDisk::open(&dir.path().join("log")).unwrap());
        Rig::on(
            disk,
            MemoryDisk::new(0),
            StoreConfig::tiny(1),
            segments_of(100_000),
        )
    };
    let mut appended = Vec::new();
    for _ in 0..2 {
        let mut rig = open();
        for len in [10, 30_000, 700, 5_000] {
            appended.extend(rig.fill(4, len));
            assert!(rig.batches() == appended);
        }
    }
    let mut rig = open();
    assert!(rig.batches() == appended);
    rig.store.delete(rig.id);
    rig.settle();
    assert_eq!(
        std::fs::read_dir(dir.path().join("log/topics"))
            .unwrap()
            .count(),
        0
    );
}
