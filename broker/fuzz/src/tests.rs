//! A short, seeded run of each target, and the inputs with which a fuzzer has found faults.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{batches, control, recovery, replication, requests};

fn survives(run: fn(&[u8]), samples: &[Vec<u8>], count: usize) {
    let mut rng = SmallRng::seed_from_u64(0);
    for _ in 0..count {
        let mut input = samples.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(0..4) {
            let at = rng.random_range(0..input.len());
            input[at] = rng.random();
        }
        let outcome = std::panic::catch_unwind(|| run(&input));
        assert!(outcome.is_ok(), "on b\"{}\"", input.escape_ascii());
    }
}

#[test]
fn a_broker_survives_damaged_requests() {
    survives(requests::run, &requests::samples(), 150);
}

#[test]
fn a_damaged_batch_is_refused_or_comes_out_sound() {
    survives(batches::run, &batches::samples(), 5_000);
}

#[test]
fn a_broker_survives_damaged_replication_frames() {
    survives(replication::run, &replication::samples(), 50);
}

#[test]
fn a_broker_survives_damaged_control_messages_and_hellos() {
    survives(control::run, &control::samples(), 50);
}

#[test]
fn a_damaged_store_serves_only_what_was_written() {
    survives(recovery::run, &recovery::samples(), 300);
}
