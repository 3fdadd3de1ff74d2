//! Compaction, and what it must not remove.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BytesMut;
use ottla_log::{Compaction, JobKind, LogConfig, Read, StoreConfig};
use ottla_wire::{Batch, BatchBuilder, Compression, Moment, Offset, ProducerId};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Rig, everything, from_producer, keyed, marker, partition, segments_of, split};

const RULES: Compaction = Compaction {
    delete_retention_ms: 10_000,
    min_lag_ms: 0,
    max_lag_ms: 1,
    min_dirty_ratio: 0.5,
};

fn compacted(rules: Compaction) -> LogConfig {
    LogConfig {
        compaction: Some(rules),
        ..segments_of(400)
    }
}

fn plain(key: &str, value: Option<&str>) -> BytesMut {
    keyed(BatchBuilder::new(Compression::None), key, value)
}

fn in_transaction(id: i64, sequence: i32, key: &str, value: &str) -> BytesMut {
    keyed(
        from_producer(id, 0, sequence).transactional(),
        key,
        Some(value),
    )
}

/// Commits all, and lets compaction run with enough time between passes for tombstones to expire.
fn compact(rig: &mut Rig) {
    rig.commit();
    (0..4).for_each(|_| rig.wait(11));
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Each record as `key=value`, `key` for a tombstone, or `marker`.
fn records(rig: &mut Rig) -> Vec<String> {
    let mut all = Vec::new();
    for bytes in rig.batches() {
        let batch = Batch::parse(&bytes).unwrap();
        for record in batch.records().unwrap().iter().map(Result::unwrap) {
            all.push(match (text(record.key.unwrap()), record.value) {
                _ if batch.is_control() => "marker".to_owned(),
                (key, Some(value)) => format!("{key}={}", text(value)),
                (key, None) => key,
            });
        }
    }
    all
}

/// The table that a `read_committed` consumer builds, by the rules of Kafka's clients.
fn table(rig: &mut Rig) -> BTreeMap<String, String> {
    let (mut table, mut from) = (BTreeMap::new(), rig.log().start());
    while from < rig.log().last_stable() {
        let read = Read {
            with_aborted: true,
            ..everything(from, rig.log().last_stable())
        };
        let mut slice = rig.read(read).unwrap();
        let mut dropping = BTreeSet::new();
        for bytes in split(&slice) {
            let batch = Batch::parse(&bytes).unwrap();
            let begun = slice
                .aborted
                .extract_if(.., |abort| abort.first < batch.end_offset());
            dropping.extend(begun.map(|abort| Some(abort.producer)));
            if batch.marker().is_some_and(|marker| !marker.commit) {
                dropping.remove(&batch.producer_id());
            } else if !batch.is_control() && !dropping.contains(&batch.producer_id()) {
                for record in batch.records().unwrap().iter().map(Result::unwrap) {
                    put(
                        &mut table,
                        text(record.key.unwrap()),
                        record.value.map(text),
                    );
                }
            }
        }
        from = slice.next;
    }
    table
}

fn put(table: &mut BTreeMap<String, String>, key: String, value: Option<String>) {
    match value {
        Some(value) => table.insert(key, value),
        None => table.remove(&key),
    };
}

#[test]
fn only_the_newest_record_of_each_key_stays_even_if_the_keys_outnumber_the_memory() {
    let mut rig = Rig::new(compacted(RULES));
    for round in 0..3 {
        let mut builder = BatchBuilder::new(Compression::Zstd);
        for key in 0..100 {
            builder.push(
                0,
                Some(format!("{key}").as_bytes()),
                Some(format!("{round}").as_bytes()),
            );
        }
        rig.append(builder.finish());
    }
    (0..3).for_each(|_| compact(&mut rig));
    rig.cut_power();
    let expected: Vec<_> = (0..100).map(|key| format!("{key}=2")).collect();
    assert_eq!(
        (records(&mut rig), rig.log().cleaned_to()),
        (expected, Offset(300))
    );
}

#[test]
fn a_tombstone_stays_until_its_time_is_up_and_every_replica_has_passed_it() {
    let mut rig = Rig::new(compacted(RULES));
    for (key, value) in [("a", Some("1")), ("a", None), ("b", None)] {
        rig.append(plain(key, value));
    }
    rig.store.set_removal_horizon(rig.id, Offset(2));
    rig.commit();
    rig.wait(1);
    rig.wait(9);
    assert_eq!(records(&mut rig), ["a", "b"]);
    compact(&mut rig);
    assert_eq!(records(&mut rig), ["b"]);
    rig.store.set_removal_horizon(rig.id, Offset(3));
    compact(&mut rig);
    assert_eq!(records(&mut rig), [""; 0]);
    let last = rig
        .batches()
        .pop()
        .expect("an empty batch lets readers reach the end");
    assert_eq!(Batch::parse(&last).unwrap().end_offset(), Offset(3));
}

#[test]
fn a_rewrite_is_thrown_away_if_the_horizon_falls_while_it_runs() {
    let mut rig = Rig::new(compacted(RULES));
    rig.append(plain("a", None));
    compact(&mut rig);
    rig.now = rig.now + std::time::Duration::from_secs(1);
    rig.store.set_removal_horizon(rig.id, Offset(1));
    while let Some(job) = rig.store.poll_job(rig.now) {
        rig.store.set_removal_horizon(rig.id, Offset::ZERO);
        rig.store.handle_done(rig.now, job.run());
        rig.store.set_removal_horizon(rig.id, Offset(1));
    }
    assert_eq!(
        (records(&mut rig), rig.files(".log").len()),
        (vec!["a".to_owned()], 1)
    );
}

#[test]
fn a_pinned_range_keeps_its_tombstones_and_the_values_that_later_records_replace() {
    let mut rig = Rig::new(compacted(RULES));
    rig.append(plain("a", Some("1")));
    rig.append(plain("b", None));
    compact(&mut rig);
    rig.store
        .pin([(rig.id, Offset(1)..Offset(2))], Moment(u64::MAX));
    rig.append(plain("a", Some("2")));
    rig.store.set_removal_horizon(rig.id, Offset(3));
    compact(&mut rig);
    assert_eq!(records(&mut rig), ["a=1", "b", "a=2"]);
    rig.store.pin([], rig.now.moment);
    compact(&mut rig);
    assert_eq!(records(&mut rig), ["a=2"]);
}

#[test]
fn nothing_is_compacted_past_an_open_transaction_or_within_the_minimum_lag() {
    let mut rig = Rig::new(compacted(Compaction {
        min_lag_ms: 100_000,
        ..RULES
    }));
    rig.append(plain("a", Some("1")));
    rig.append(plain("a", Some("2")));
    compact(&mut rig);
    assert_eq!(records(&mut rig), ["a=1", "a=2"]);
    rig.append(in_transaction(1, 0, "a", "3"));
    (0..4).for_each(|_| compact(&mut rig));
    assert_eq!(records(&mut rig), ["a=2", "a=3"]);
}

#[test]
fn a_marker_goes_only_after_its_transactions_records_and_below_the_horizon() {
    let mut rig = Rig::new(compacted(RULES));
    // This key has the bytes of a commit marker's key.
    rig.append(in_transaction(1, 0, "\0\0\0\x01", "kept"));
    rig.append(marker(1, 0, true));
    rig.append(in_transaction(1, 1, "\0\0\0\x01", "aborted"));
    rig.append(marker(1, 0, false));
    rig.append(in_transaction(1, 2, "b", "later"));
    rig.append(marker(1, 0, true));
    compact(&mut rig);
    assert_eq!(
        records(&mut rig),
        ["\0\0\0\x01=kept", "marker", "marker", "b=later", "marker"]
    );
    rig.store.set_removal_horizon(rig.id, Offset(6));
    compact(&mut rig);
    assert_eq!(
        records(&mut rig),
        ["\0\0\0\x01=kept", "marker", "b=later", "marker"]
    );
    assert_eq!(
        table(&mut rig).len(),
        2,
        "the abort must not be listed without its marker"
    );
}

#[test]
fn a_new_replica_recognises_each_possible_retry_by_a_batch_that_was_emptied() {
    let mut rig = Rig::new(LogConfig {
        segment_bytes: 1_000,
        ..compacted(RULES)
    });
    let sent = |sequence| keyed(from_producer(1, 3, sequence), "a", Some("1"));
    (0..7).for_each(|sequence| drop(rig.append(sent(sequence))));
    rig.append(plain("a", Some("2")));
    // The pause seals the segment. Uncommitted batches must not displace the ones in it.
    rig.wait(1);
    rig.commit();
    (7..12).for_each(|sequence| drop(rig.append(sent(sequence))));
    (0..4).for_each(|_| rig.wait(11));
    rig.store.truncate(rig.id, Offset(8));
    assert_eq!(records(&mut rig), ["a=2"]);
    let read = Read {
        max_bytes: 1,
        ..everything(Offset::ZERO, Offset(8))
    };
    assert_eq!(
        rig.read(read).unwrap().next,
        Offset(8),
        "a read goes on to a live record"
    );
    let batches = rig.batches();
    rig.id = rig.store.create(partition(1), LogConfig::default());
    for batch in batches {
        rig.store
            .append_as_follower(rig.id, batch, rig.now)
            .unwrap();
    }
    for sequence in 2..7 {
        assert_eq!(rig.append(sent(sequence)).base, Offset(sequence.into()));
    }
}

#[test]
fn a_batch_that_grows_when_it_is_compressed_again_may_overflow_its_segment() {
    // Its tombstone gets a time to go, and every timestamp is then counted from that.
    let mut builder = ottla_wire::BatchBuilder::new(ottla_wire::Compression::Snappy);
    let mut rng = SmallRng::seed_from_u64(0);
    for key in 0..100 {
        let (timestamp, value) = (rng.random_range(0..50), (key > 0).then_some(&b"v"[..]));
        builder.push(timestamp, Some(key.to_string().as_bytes()), value);
    }
    let batch = builder.finish();
    let segment_bytes = batch.len() as u64;
    let mut rig = Rig::new(LogConfig {
        segment_bytes,
        ..compacted(RULES)
    });
    rig.append(batch);
    let before = records(&mut rig);
    compact(&mut rig);
    rig.cut_power();
    assert!(rig.batches()[0].len() as u64 > segment_bytes);
    assert_eq!(records(&mut rig), before);
}

/// Appends a record or a whole transaction, and notes what a consumer must make of it.
fn write_something(rig: &mut Rig, rng: &mut SmallRng, expected: &mut BTreeMap<String, String>) {
    let (key, value) = (
        rng.random_range(0..50).to_string(),
        rig.log().end().to_string(),
    );
    if rng.random_bool(0.7) {
        let value = rng.random_bool(0.7).then_some(value);
        rig.append(plain(&key, value.as_deref()));
        return put(expected, key, value);
    }
    let (id, commit) = (rng.random_range(0..2), rng.random());
    let sequence = rig
        .log()
        .producer(ProducerId(id))
        .map_or(0, |known| known.last_sequence + 1);
    rig.append(in_transaction(id, sequence, &key, &value));
    rig.append(marker(id, 0, commit));
    if commit {
        put(expected, key, Some(value));
    }
}

#[test]
fn a_consumers_table_is_the_same_wherever_a_power_cut_interrupts_compaction() {
    for seed in 0..20 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut rig = Rig::with(StoreConfig::tiny(seed), compacted(RULES));
        let mut expected = BTreeMap::new();
        for _ in 0..8 {
            (0..15).for_each(|_| write_something(&mut rig, &mut rng, &mut expected));
            rig.commit();
            rig.store.set_removal_horizon(rig.id, rig.log().end());
            rig.now = rig.now + std::time::Duration::from_secs(6);
            rig.disk.stop_after(rng.random_range(0..120));
            while let Some(job) = rig.store.poll_job(rig.now) {
                assert_ne!(job.kind(), JobKind::Read);
                rig.store.handle_done(rig.now, job.run());
            }
            rig.cut_power();
            rig.commit();
            assert_eq!(table(&mut rig), expected, "seed {seed}");
        }
        rig.store.set_removal_horizon(rig.id, rig.log().end());
        (0..2).for_each(|_| compact(&mut rig));
        let values = records(&mut rig)
            .into_iter()
            .filter(|record| record != "marker")
            .count();
        assert_eq!(
            (values, table(&mut rig)),
            (expected.len(), expected),
            "seed {seed}"
        );
    }
}
