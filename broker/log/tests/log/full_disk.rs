//! A full disk is a normal state.

use bytes::Bytes;
use ottla_log::{AppendError, Event, LogConfig, Origin};
use ottla_wire::Offset;

use crate::rig::{Rig, marker, partition, segments_of, sized};

fn append_until_full(rig: &mut Rig, len: usize) -> Vec<Bytes> {
    let mut appended = Vec::new();
    loop {
        match rig.try_append(sized(len, 0), Origin::Client) {
            Ok(batch) => appended.push(batch.batch),
            Err(error) => {
                assert!(error == AppendError::Full && error.code().is_retriable());
                assert!(
                    !rig.events
                        .iter()
                        .any(|event| matches!(event, Event::Failed(_)))
                );
                return appended;
            }
        }
        rig.settle();
    }
}

fn take_all_free_space(rig: &Rig) {
    rig.disk
        .set_capacity(rig.disk.files().iter().map(|(_, len)| len).sum());
}

#[test]
fn appends_are_refused_before_the_disk_is_full_and_resume_when_retention_makes_room() {
    let mut rig = Rig::new(segments_of(20_000));
    rig.disk.set_capacity(400_000);
    rig.wait(1);
    let appended = append_until_full(&mut rig, 1_000);
    assert!(rig.store.space().free > 50_000 && !rig.store.is_backlogged());
    assert!(rig.batches() == appended);

    append_until_full(&mut rig, 0);
    rig.try_append(marker(1, 0, true), Origin::Coordinator)
        .unwrap();
    let essential = LogConfig {
        essential: true,
        ..LogConfig::default()
    };
    let offsets = rig.store.create(partition(1), essential);
    rig.store
        .append_as_leader(offsets, sized(1_000, 0), rig.epoch, Origin::Client, rig.now)
        .unwrap();

    rig.commit();
    rig.store.configure(
        rig.id,
        LogConfig {
            retention_bytes: Some(1),
            ..segments_of(20_000)
        },
    );
    rig.wait(1);
    assert!(!rig.store.is_full() && append_until_full(&mut rig, 1_000).len() > 100);
}

#[test]
fn a_disk_that_something_else_fills_loses_nothing_and_takes_writes_again_by_itself() {
    for len in [1_000, 5_000] {
        let mut rig = Rig::new(LogConfig::default());
        let mut appended = rig.fill(5, len);
        take_all_free_space(&rig);
        appended.extend(append_until_full(&mut rig, len));
        assert_eq!(rig.log().synced_end(), Offset(appended.len() as i64));
        assert!(rig.store.is_full() && !rig.store.is_backlogged());

        rig.disk.set_capacity(1 << 30);
        rig.wait(1);
        appended.extend(rig.fill(30, len));
        rig.cut_power();
        assert!(rig.batches() == appended);
    }
}

#[test]
fn a_store_opens_on_a_full_disk_and_deleting_a_log_frees_it() {
    let mut rig = Rig::new(LogConfig::default());
    let mut appended = rig.fill(100, 1_000);
    take_all_free_space(&rig);
    appended.extend(append_until_full(&mut rig, 1_000));
    rig.close();
    rig.cut_power();
    assert!(rig.store.is_full() && rig.batches() == appended);
    rig.store.delete(rig.id);
    rig.settle();
    assert!(!rig.store.is_full());
}

#[test]
fn recovery_reports_progress_that_rises_with_the_journal() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(5, 100);
    rig.disk.crash();
    let (disk, mut heard) = (std::sync::Arc::new(rig.disk.clone()), Vec::new());
    let report = |percent| heard.push(percent);
    ottla_log::Store::open_reporting(disk, rig.config, rig.now, report).unwrap();
    heard.dedup();
    assert!(heard.is_sorted() && heard.len() > 5, "{heard:?}");
    assert!(heard.ends_with(&[80, 90]), "{heard:?}");
}

#[test]
fn a_journal_that_cannot_grow_waits_for_space_and_loses_nothing() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(5, 1_000);
    take_all_free_space(&rig);
    for index in 1..100 {
        rig.store.create(partition(index), LogConfig::default());
        rig.wait(1);
    }
    let has_failed = |event: &Event| matches!(event, Event::Failed(_));
    assert!(!rig.events.iter().any(has_failed) && rig.store.is_full());
    assert!(rig.files("reserve").is_empty() && rig.batches() == appended);

    rig.disk.set_capacity(1 << 30);
    rig.wait(1);
    rig.cut_power();
    assert!(rig.store.logs().count() == 100 && rig.batches() == appended);
}
