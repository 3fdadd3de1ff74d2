//! Seeded damage to valid input. Nothing may panic, and what is accepted must be sound.

use bytes::BytesMut;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use ottla_wire::api::{self, ApiKey, Header};
use ottla_wire::{Batch, Compression, Rules, fetch, produce, validate};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::samples::{self, NOW};

/// Damaged copies of `valid`, at least `min_length` long.
fn mutants(valid: &[u8], count: u64, min_length: usize) -> impl Iterator<Item = BytesMut> {
    (0..count).map(move |seed| {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut bytes = valid.to_vec();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..bytes.len());
            let extreme = *[0, 1, 0x7f, 0x80, 0xff].choose(&mut rng).unwrap();
            match rng.random_range(0..10) {
                0 => bytes.truncate(at.max(min_length)),
                1 => bytes.insert(at, extreme),
                2 => bytes[at..]
                    .iter_mut()
                    .take(8)
                    .for_each(|byte| *byte = extreme),
                3..6 => bytes[at] = extreme,
                _ => bytes[at] ^= 1 << rng.random_range(0..8),
            }
        }
        bytes[..].into()
    })
}

#[test]
fn a_damaged_batch_is_refused_or_comes_out_sound() {
    for compression in Compression::ALL {
        let (mut accepted, mut refused) = (0, 0);
        for mutant in mutants(&samples::batch(compression), 4000, Batch::HEADER_LEN) {
            let mutant = samples::resealed(mutant);
            if let Ok(batch) = Batch::parse(&mutant) {
                assert!(batch.marker().is_none() || batch.is_control());
            }
            let Ok(kept) = validate(mutant, &Rules::default(), NOW) else {
                refused += 1;
                continue;
            };
            accepted += 1;
            let batch = Batch::parse(&kept).unwrap();
            batch.verify_crc().unwrap();
            let records = batch.records().unwrap();
            let offsets = records.iter().map(|record| record.unwrap().offset.0);
            assert!(offsets.eq(0..batch.end_offset().0));
            assert_eq!(validate(kept.clone(), &Rules::default(), NOW), Ok(kept));
        }
        assert!(
            accepted > 100 && refused > 100,
            "{compression}: {accepted} and {refused}"
        );
    }
}

#[test]
fn a_damaged_produce_request_is_refused_or_read_as_kafka_protocol_reads_it() {
    for version in api::versions(ApiKey::Produce) {
        for mutant in mutants(&crate::produce::body(version), 1000, 1) {
            let theirs = api::decode::<ProduceRequest>(mutant.clone().freeze(), version);
            if let (Ok(ours), Ok(theirs)) = (produce::Request::parse(mutant, version), theirs) {
                let ours = ours.topics.into_iter().flat_map(|topic| topic.partitions);
                let theirs = theirs
                    .topic_data
                    .into_iter()
                    .flat_map(|topic| topic.partition_data);
                let theirs = theirs.map(|data| (data.index, data.records.unwrap_or_default()));
                assert!(
                    ours.map(|ours| (ours.index, ours.records.freeze()))
                        .eq(theirs)
                );
            }
        }
    }
}

#[test]
fn a_damaged_fetch_request_is_refused_or_read_as_kafka_protocol_reads_it() {
    for version in api::versions(ApiKey::Fetch) {
        for mutant in mutants(&crate::fetch::body(version), 1000, 1) {
            let theirs = api::decode::<FetchRequest>(mutant.clone().freeze(), version);
            if let (Ok(ours), Ok(theirs)) = (fetch::Request::parse(mutant, version), theirs) {
                let ours = ours.topics.into_iter().flat_map(|topic| topic.partitions);
                let theirs = theirs.topics.into_iter().flat_map(|topic| topic.partitions);
                let theirs = theirs.map(|data| (data.partition, data.fetch_offset));
                assert!(ours.map(|ours| (ours.index, ours.offset.0)).eq(theirs));
            }
        }
    }
}

#[test]
fn a_damaged_header_is_refused_or_names_a_version_that_we_serve() {
    let frame = api::request(
        &samples::header(ApiKey::Fetch, 18),
        &FetchRequest::default(),
    );
    for mut mutant in mutants(&frame.unwrap()[4..24], 5000, 1) {
        if let Ok(header) = Header::parse(&mut mutant)
            && let Some(key) = header.api()
        {
            assert!(api::versions(key).contains(&header.version) || key == ApiKey::ApiVersions);
        }
    }
}
