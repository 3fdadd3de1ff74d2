//! Reads, searches by time, and what a follower may append.

use bytes::{Bytes, BytesMut};
use ottla_log::{AppendError, Event, LogConfig, Lookup, Read, ReadError, Seek};
use ottla_wire::{BatchBuilder, BatchError, Chunk, Compression, LeaderEpoch, Offset, stamp};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Rig, START, everything, partition, segments_of, sized, split};

fn stamped(records: usize, base: i64, epoch: i32) -> BytesMut {
    let mut builder = BatchBuilder::new(Compression::None);
    (0..records).for_each(|_| builder.push(0, None, None));
    let mut batch = builder.finish();
    stamp(&mut batch, Offset(base), LeaderEpoch(epoch));
    batch
}

#[test]
fn a_reader_that_keeps_up_needs_no_job() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(100, 500);
    let Lookup::Ready(slice) = rig.store.read(rig.id, everything(Offset(97), Offset(99))) else {
        panic!("the tail should have had it");
    };
    assert_eq!(
        (split(&slice), slice.next),
        (appended[97..99].to_vec(), Offset(99))
    );
    let cold = rig.store.read(rig.id, everything(Offset::ZERO, Offset(99)));
    assert!(matches!(cold, Lookup::Pending(_)));
}

#[test]
fn a_large_cold_read_is_a_file_range_whose_bytes_outlive_truncation_and_deletion() {
    let mut rig = Rig::new(LogConfig::default());
    let appended = rig.fill(30, 10_000);
    let slice = rig.read(everything(Offset(10), Offset(20))).unwrap();
    assert!(matches!(slice.records.chunks(), [Chunk::File(_)]));
    rig.store.truncate(rig.id, Offset(12));
    rig.fill(30, 9_000);
    rig.store.delete(rig.id);
    rig.settle();
    assert!(split(&slice) == appended[10..20] && rig.files(".log").is_empty());
}

#[test]
fn a_batch_over_the_limit_is_read_only_if_one_is_demanded() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(50, 1_000);
    for (from, at_least_one) in [(0, false), (0, true), (48, false), (48, true)] {
        let read = Read {
            max_bytes: 10,
            at_least_one,
            ..everything(Offset(from), Offset(50))
        };
        assert_eq!(
            rig.read(read).unwrap().next,
            Offset(from + i64::from(at_least_one))
        );
    }
}

#[test]
fn a_pending_read_of_a_deleted_log_is_still_answered() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(50, 1_000);
    rig.store.read(rig.id, everything(Offset::ZERO, Offset(5)));
    let job = rig.store.poll_job(START).unwrap();
    rig.store.delete(rig.id);
    rig.settle();
    rig.store.handle_done(START, job.run());
    rig.settle();
    assert!(matches!(
        rig.events.last(),
        Some(Event::Read(_, Err(ReadError::Deleted)))
    ));
}

#[test]
fn a_partition_that_is_deleted_and_created_again_starts_empty() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(50, 1_000);
    rig.store.delete(rig.id);
    rig.id = rig.store.create(partition(0), LogConfig::default());
    let appended = rig.fill(2, 10);
    rig.cut_power();
    assert_eq!(rig.batches(), appended);
}

#[test]
fn a_follower_takes_none_of_a_run_with_a_bad_batch() {
    let mut rig = Rig::new(LogConfig::default());
    let mut flipped = stamped(1, 2, 3);
    *flipped.last_mut().unwrap() ^= 1;
    let mut refusal = |second: &[u8]| {
        let run = Bytes::from([&stamped(2, 0, 3)[..], second].concat());
        rig.store
            .append_as_follower(rig.id, run, START)
            .unwrap_err()
    };
    assert!(matches!(
        refusal(&flipped),
        AppendError::Batch(BatchError::Checksum { .. })
    ));
    assert!(matches!(
        refusal(&flipped[..62]),
        AppendError::Batch(BatchError::Truncated { .. })
    ));
    assert!(matches!(
        refusal(&stamped(2, 1, 3)),
        AppendError::Overlap { .. }
    ));
    assert!(matches!(
        refusal(&stamped(1, 2, 2)),
        AppendError::LeaderEpoch { .. }
    ));
    assert_eq!(rig.log().end(), Offset::ZERO);
}

#[test]
fn the_first_batch_after_a_reset_may_begin_before_the_start() {
    let mut rig = Rig::new(LogConfig::default());
    rig.store.reset(rig.id, Offset(12), Default::default());
    let batch = stamped(5, 10, 3).freeze();
    rig.store
        .append_as_follower(rig.id, batch.clone(), START)
        .unwrap();
    rig.settle();
    rig.cut_power();
    assert_eq!(
        (rig.log().start(), rig.log().end()),
        (Offset(12), Offset(15))
    );
    assert_eq!(rig.batches(), [batch]);
}

#[test]
fn searches_by_time_agree_with_a_walk_over_every_record() {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut rig = Rig::new(segments_of(60_000));
    let mut timestamps = Vec::new();
    for round in 0..300 {
        let codec = [Compression::None, Compression::Lz4][round % 2];
        let mut builder = BatchBuilder::new(codec);
        for _ in 0..3 {
            let timestamp = round as i64 * 3 + rng.random_range(0..200);
            builder.push(timestamp, None, Some(&[0; 400]));
            timestamps.push(timestamp);
        }
        rig.append(builder.finish());
    }
    rig.commit();
    rig.store.advance_start(rig.id, Offset(100));
    rig.store.truncate(rig.id, Offset(810));
    rig.append(sized(1, 5));
    timestamps.splice(810.., [5]);
    for _ in 0..100 {
        let (lowest, until) = (rng.random_range(0..1_100), rng.random_range(90..=811));
        let records = || (100..until).map(|offset| (offset, timestamps[offset as usize]));
        let mut find = |seek| {
            rig.find(seek, Offset(until))
                .map(|found| (found.offset.0, found.timestamp))
        };
        assert_eq!(
            find(Seek::AtOrAfter(lowest)),
            records().find(|(_, time)| *time >= lowest)
        );
        assert_eq!(find(Seek::Max), records().min_by_key(|(_, time)| -time));
    }
}
