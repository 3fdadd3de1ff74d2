//! Idempotence and transactions, as one partition sees them.

use bytes::BytesMut;
use ottla_log::{Aborted, AppendError, Event, LogConfig, Origin, Read, StoreConfig};
use ottla_wire::{ErrorCode, Offset, ProducerId};

use crate::rig::{Rig, START, everything, from_producer, keyed, marker, sized};

fn idempotent(id: i64, epoch: i16, sequence: i32) -> BytesMut {
    keyed(from_producer(id, epoch, sequence), "k", Some("v"))
}

fn transactional(id: i64, epoch: i16, sequence: i32) -> BytesMut {
    keyed(
        from_producer(id, epoch, sequence).transactional(),
        "k",
        Some("v"),
    )
}

fn refusal(rig: &mut Rig, batch: BytesMut, origin: Origin) -> ErrorCode {
    rig.try_append(batch, origin).unwrap_err().code()
}

fn aborted(rig: &mut Rig, from: i64, until: i64) -> Vec<(i64, i64)> {
    let read = Read {
        with_aborted: true,
        ..everything(Offset(from), Offset(until))
    };
    let plain = |Aborted { producer, first }| (producer.0, first.0);
    rig.read(read)
        .unwrap()
        .aborted
        .into_iter()
        .map(plain)
        .collect()
}

#[test]
fn a_retry_of_any_of_the_last_five_batches_gets_its_original_offset_after_any_restart() {
    let mut rig = Rig::new(LogConfig::default());
    (0..7).for_each(|sequence| drop(rig.append(idempotent(1, 0, sequence))));
    // The first restart replays the journal, and the second reads the manifest.
    for _ in 0..3 {
        for sequence in 2..7 {
            let retry = rig.append(idempotent(1, 0, sequence));
            assert_eq!(
                (retry.duplicate, retry.base),
                (true, Offset(sequence.into()))
            );
        }
        for sequence in [1, 8] {
            let code = refusal(&mut rig, idempotent(1, 0, sequence), Origin::Client);
            assert_eq!(code, ErrorCode::OutOfOrderSequenceNumber);
        }
        rig.cut_power();
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(idempotent(1, 0, 0));
    let code = refusal(&mut rig, idempotent(1, 1, 1), Origin::Client);
    assert_eq!(code, ErrorCode::OutOfOrderSequenceNumber);
    assert!(!rig.append(idempotent(1, 1, 0)).duplicate);
    let code = refusal(&mut rig, idempotent(1, 0, 1), Origin::Client);
    assert_eq!(code, ErrorCode::InvalidProducerEpoch);
}

#[test]
fn an_unknown_producer_may_start_anywhere_unless_the_log_is_new_or_it_uses_version_two() {
    let mut rig = Rig::new(LogConfig::default());
    let code = refusal(&mut rig, idempotent(1, 0, 5), Origin::Client);
    assert_eq!(code, ErrorCode::OutOfOrderSequenceNumber);
    rig.append(sized(1, 0));
    assert_eq!(
        refusal(&mut rig, transactional(1, 0, 5), Origin::ClientV2),
        code
    );
    rig.append(idempotent(1, 0, i32::MAX));
    assert_eq!(
        rig.append(idempotent(1, 0, 0)).base,
        Offset(2),
        "sequences wrap"
    );
}

#[test]
fn a_sequence_that_restarted_on_a_leader_that_forgot_its_producer_goes_on_here() {
    let mut rig = Rig::new(LogConfig::default());
    for (offset, sequence) in [0, 1, 0].into_iter().enumerate() {
        let mut batch = idempotent(1, 0, sequence);
        ottla_wire::stamp(&mut batch, Offset(offset as i64), rig.epoch);
        rig.store
            .append_as_follower(rig.id, batch.freeze(), START)
            .unwrap();
    }
    assert!(!rig.append(idempotent(1, 0, 1)).duplicate);
}

#[test]
fn a_truncated_batch_is_no_duplicate_whether_or_not_it_was_committed() {
    for is_committed in [false, true] {
        let mut rig = Rig::new(LogConfig::default());
        (0..200).for_each(|sequence| drop(rig.append(idempotent(1, 0, sequence))));
        if is_committed {
            rig.commit();
            rig.wait(1);
        }
        rig.cut_power();
        rig.store.truncate(rig.id, Offset(190));
        assert_eq!(rig.log().is_loading(), is_committed);
        if is_committed {
            let refused = rig.try_append(idempotent(1, 0, 190), Origin::Client);
            assert_eq!(refused.unwrap_err(), AppendError::Loading);
            rig.settle();
            assert!(
                rig.events
                    .iter()
                    .any(|event| matches!(event, Event::Loaded(_)))
            );
        }
        assert!(rig.append(idempotent(1, 0, 185)).duplicate);
        assert!(!rig.append(idempotent(1, 0, 190)).duplicate);
    }
}

#[test]
fn idle_producers_expire_unless_they_have_a_transaction_open() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(idempotent(1, 0, 0));
    rig.append(transactional(2, 0, 0));
    rig.wait(24 * 3_600);
    assert_eq!(rig.log().producers().count(), 2);
    rig.wait(1);
    assert_eq!(
        rig.log()
            .producers()
            .map(|info| info.id)
            .collect::<Vec<_>>(),
        [ProducerId(2)]
    );
}

#[test]
fn at_the_limit_new_producers_wait_until_idle_ones_expire_early() {
    let config = StoreConfig {
        max_producers: 4,
        ..StoreConfig::tiny(1)
    };
    let mut rig = Rig::with(config, LogConfig::default());
    (0..4).for_each(|id| drop(rig.append(idempotent(id, 0, 0))));
    assert!(refusal(&mut rig, idempotent(4, 0, 0), Origin::Client).is_retriable());
    rig.append(idempotent(3, 0, 1));
    rig.try_append(transactional(9, 0, 0), Origin::Coordinator)
        .unwrap();
    rig.wait(301);
    assert_eq!(rig.append(idempotent(4, 0, 0)).base, Offset(6));
}

#[test]
fn a_transaction_is_stable_only_once_its_marker_is_committed() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(sized(1, 0));
    rig.append(transactional(1, 0, 0));
    rig.append(transactional(2, 0, 0));
    rig.commit();
    rig.append(marker(1, 0, true));
    assert_eq!(rig.log().last_stable(), Offset(1));
    rig.commit();
    assert_eq!(rig.log().last_stable(), Offset(2));
    let code = refusal(&mut rig, idempotent(2, 0, 1), Origin::Client);
    assert_eq!(code, ErrorCode::InvalidTxnState);
}

#[test]
fn truncating_a_marker_reopens_its_transaction() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(transactional(1, 0, 0));
    rig.commit();
    rig.append(marker(1, 0, false));
    rig.store.truncate(rig.id, Offset(1));
    assert_eq!(
        rig.log().producer(ProducerId(1)).unwrap().transaction_start,
        Some(Offset::ZERO)
    );
    rig.append(marker(1, 0, true));
    rig.commit();
    assert_eq!(
        (rig.log().last_stable(), aborted(&mut rig, 0, 2)),
        (Offset(2), vec![])
    );
}

#[test]
fn a_read_lists_every_aborted_transaction_that_overlaps_it_with_its_true_first_offset() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(transactional(1, 0, 0));
    for sequence in 0..3 {
        rig.append(transactional(2, 0, sequence));
        rig.append(marker(2, 0, sequence == 1));
        rig.commit();
    }
    rig.append(marker(1, 0, false));
    assert_eq!(aborted(&mut rig, 0, 1), [(1, 0)]);
    assert_eq!(aborted(&mut rig, 2, 5), [(2, 1), (1, 0)]);
    assert_eq!(aborted(&mut rig, 3, 8), [(2, 5), (1, 0)]);
}

#[test]
fn a_late_marker_of_version_two_does_not_end_the_next_transaction_but_a_retry_is_taken() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(transactional(1, 0, 0));
    for _ in 0..2 {
        rig.try_append(marker(1, 1, false), Origin::CoordinatorV2)
            .unwrap();
    }
    assert!(
        !rig.append(transactional(1, 1, 0)).duplicate,
        "sequences restart after an abort"
    );
    let code = refusal(&mut rig, marker(1, 1, false), Origin::CoordinatorV2);
    assert_eq!(code, ErrorCode::InvalidProducerEpoch);
    rig.try_append(marker(1, 1, true), Origin::Coordinator)
        .unwrap();
}

#[test]
fn a_marker_from_a_replaced_coordinator_is_fenced() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(ottla_wire::marker(ProducerId(1), 0, true, 3, START.unix_ms));
    let code = refusal(&mut rig, marker(1, 0, false), Origin::Coordinator);
    assert_eq!(code, ErrorCode::TransactionCoordinatorFenced);
}

#[test]
fn a_retry_of_a_deleted_batch_is_recognised_after_a_repair_and_after_starting_over() {
    // The first cut has the producers read back, and the second empties the log.
    for cut in [3, 1] {
        let mut rig = Rig::new(crate::rig::segments_of(1));
        let sent = |sequence| keyed(from_producer(1, 0, sequence), "key", None);
        let stored = Vec::from_iter((0..4).map(|sequence| rig.append(sent(sequence)).batch));
        rig.commit();
        rig.store.advance_start(rig.id, Offset(2));
        rig.store.truncate(rig.id, Offset(cut));
        rig.close();
        rig.cut_power();
        let refill = stored[cut as usize..].concat().into();
        rig.store
            .append_as_follower(rig.id, refill, rig.now)
            .unwrap();
        for sequence in 0..5 {
            let retry = rig.append(sent(sequence));
            assert_eq!(
                (retry.base.0, retry.duplicate),
                (sequence.into(), sequence < 4)
            );
        }
    }
}
