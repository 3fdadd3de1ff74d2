//! Rolling, retention, and moving a log's start.

use std::time::Duration;

use ottla_log::{Event, LogConfig};
use ottla_wire::{LeaderEpoch, Offset};

use crate::rig::{Rig, START, segments_of, sized};

fn kept_for_a_minute() -> LogConfig {
    LogConfig {
        retention_ms: Some(60_000),
        ..segments_of(2_500)
    }
}

#[test]
fn segments_roll_by_size_and_by_age() {
    let mut rig = Rig::new(LogConfig {
        segment_ms: 10_000,
        ..segments_of(2_500)
    });
    rig.fill(5, 1_000);
    rig.wait(11);
    rig.append(sized(1, START.unix_ms));
    rig.close();
    assert_eq!(rig.files(".log").len(), 4);
}

#[test]
fn jitter_spreads_the_ages_at_which_segments_roll() {
    let mut rig = Rig::new(LogConfig {
        segment_ms: 20_000,
        segment_jitter_ms: 10_000,
        ..LogConfig::default()
    });
    for _ in 0..200 {
        rig.append(sized(0, 0));
        rig.wait(1);
    }
    rig.close();
    let sizes = rig
        .disk
        .files()
        .into_iter()
        .filter(|(path, _)| path.ends_with(".log"));
    let mut seconds: Vec<_> = sizes
        .map(|(_, len)| len / sized(0, 0).len() as u64)
        .collect();
    seconds.pop();
    assert!(
        seconds.iter().all(|open| (11..=21).contains(open)),
        "{seconds:?}"
    );
    assert!(seconds.iter().any(|open| *open != seconds[0]));
}

#[test]
fn old_segments_go_but_never_above_the_high_watermark() {
    let mut rig = Rig::new(kept_for_a_minute());
    rig.fill(6, 1_000);
    rig.store.set_committed(rig.id, Offset(3));
    rig.wait(59);
    assert_eq!(rig.log().start(), Offset::ZERO);
    rig.wait(2);
    assert_eq!(rig.log().start(), Offset(2));
    rig.commit();
    rig.wait(1);
    rig.cut_power();
    assert_eq!(
        (rig.log().start(), rig.log().end(), rig.log().size()),
        (Offset(6), Offset(6), 0)
    );
    assert_eq!(
        (rig.log().last_epoch(), rig.files(".log").len()),
        (LeaderEpoch(0), 0)
    );
    assert_eq!(rig.append(sized(1, 0)).base, Offset(6));
}

#[test]
fn a_timestamp_in_the_future_does_not_block_retention() {
    let mut rig = Rig::new(kept_for_a_minute());
    rig.append(sized(10, i64::MAX));
    rig.commit();
    rig.wait(61);
    assert_eq!(rig.log().start(), Offset(1));
}

#[test]
fn retention_by_size_keeps_at_least_that_many_bytes() {
    let mut rig = Rig::new(LogConfig {
        retention_bytes: Some(3_000),
        ..segments_of(2_500)
    });
    rig.fill(10, 1_000);
    rig.commit();
    rig.wait(1);
    assert_eq!(rig.log().start(), Offset(6));
}

#[test]
fn a_recovered_log_loses_nothing_until_it_is_configured() {
    let mut rig = Rig::new(kept_for_a_minute());
    rig.fill(3, 1_000);
    rig.commit();
    rig.close();
    rig.store.configure(rig.id, LogConfig::default());
    rig.reopen();
    rig.wait(1_000_000);
    assert_eq!(rig.batches().len(), 3);
}

#[test]
fn a_new_start_is_reported_once_it_is_durable() {
    let mut rig = Rig::new(segments_of(2_500));
    let appended = rig.fill(6, 1_000);
    rig.store.set_committed(rig.id, Offset(3));
    rig.store.advance_start(rig.id, Offset(5));
    assert_eq!(
        (rig.log().start(), rig.log().synced_start()),
        (Offset(3), Offset::ZERO)
    );
    rig.settle();
    assert!(
        rig.events
            .iter()
            .any(|event| matches!(event, Event::StartMoved(_)))
    );
    rig.cut_power();
    assert_eq!(
        (rig.log().committed(), rig.batches()),
        (Offset(3), appended[3..].to_vec())
    );
}

#[test]
fn a_pin_holds_retention_back_until_it_expires() {
    let mut rig = Rig::new(kept_for_a_minute());
    rig.fill(6, 1_000);
    rig.commit();
    rig.store.pin(
        [(rig.id, Offset(3)..Offset(6))],
        START.moment + Duration::from_secs(100),
    );
    rig.wait(99);
    assert_eq!(rig.log().start(), Offset(2));
    rig.wait(1);
    assert_eq!(rig.log().start(), Offset(6));
}
