use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{self as oracle, RecordBatchDecoder, RecordBatchEncoder};
use ottla_wire::{
    Batch, BatchBuilder, BatchError, Compression, LeaderEpoch, Marker, Offset, ProducerId, batches,
    marker, stamp,
};

use crate::samples::{self, NOW};

fn decoded(batch: &[u8]) -> Vec<oracle::Record> {
    RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(batch))
        .unwrap()
        .records
}

#[test]
fn kafka_protocol_reads_what_the_builder_writes() {
    let mut batch = samples::batch(Compression::None);
    stamp(&mut batch, Offset(40), LeaderEpoch(3));
    let records = decoded(&batch);
    let places: Vec<_> = records.iter().map(|r| (r.offset, r.timestamp)).collect();
    assert_eq!(places, [(40, NOW - 5), (41, NOW), (42, NOW - 900)]);
    assert_eq!(
        (records[0].partition_leader_epoch, records[0].producer_id),
        (3, -1)
    );
    assert_eq!(records[0].value.as_deref(), Some(&[7; 300][..]));
    assert_eq!((&records[1].key, &records[2].value), (&None, &None));
    let headers: Vec<_> = records[1].headers.values().collect();
    assert_eq!(headers, [&Some(Bytes::from("v")), &None]);
}

#[test]
fn a_batch_from_kafka_protocol_reads_the_same_here() {
    let mut records = decoded(&samples::batch(Compression::None));
    for (record, index) in records.iter_mut().zip(0..) {
        (record.offset, record.sequence) = (100 + i64::from(index), 8 + index);
        (
            record.producer_id,
            record.producer_epoch,
            record.transactional,
        ) = (5, 6, true);
    }
    let options = oracle::RecordEncodeOptions {
        version: 2,
        compression: oracle::Compression::None,
    };
    let mut bytes = BytesMut::new();
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();

    let batch = Batch::parse(&bytes).unwrap();
    batch.verify_crc().unwrap();
    assert_eq!(
        (batch.base_offset(), batch.end_offset()),
        (Offset(100), Offset(103))
    );
    assert_eq!(
        (batch.producer_id(), batch.producer_epoch()),
        (Some(ProducerId(5)), 6)
    );
    assert_eq!((batch.base_sequence(), batch.last_sequence()), (8, 10));
    assert_eq!(
        (batch.max_timestamp(), batch.is_transactional()),
        (NOW, true)
    );
    let ours = batch.records().unwrap();
    assert_eq!(ours.iter().count(), records.len());
    for (ours, theirs) in ours.iter().map(Result::unwrap).zip(&records) {
        assert_eq!(
            (ours.offset.0, ours.timestamp),
            (theirs.offset, theirs.timestamp)
        );
        assert_eq!(
            (ours.key, ours.value),
            (theirs.key.as_deref(), theirs.value.as_deref())
        );
        let headers = theirs
            .headers
            .iter()
            .map(|(k, v)| (k.as_bytes(), v.as_deref()));
        assert!(ours.headers.iter().eq(headers));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    let mut builder = BatchBuilder::new(Compression::None).producer(ProducerId(1), 0, i32::MAX - 1);
    (0..4).for_each(|_| builder.push(NOW, None, None));
    assert_eq!(Batch::parse(&builder.finish()).unwrap().last_sequence(), 1);
}

#[test]
fn a_marker_has_kafkas_key_and_value() {
    for commit in [false, true] {
        let bytes = marker(ProducerId(4), 2, commit, 0x0102, NOW);
        let record = &decoded(&bytes)[0];
        assert!(record.control && record.transactional);
        assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, commit.into()][..]));
        assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
        let parsed = Batch::parse(&bytes).unwrap().marker();
        assert_eq!(
            parsed,
            Some(Marker {
                commit,
                coordinator_epoch: 0x0102
            })
        );
    }
}

#[test]
fn a_record_that_looks_like_a_marker_is_not_one() {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(NOW, Some(&[0, 0, 0, 1]), Some(&[0; 6]));
    assert_eq!(Batch::parse(&builder.finish()).unwrap().marker(), None);
}

#[test]
fn a_compacted_batch_keeps_its_offsets_and_timestamps_under_a_delete_horizon() {
    for compression in Compression::ALL {
        let mut bytes = samples::batch(compression);
        stamp(&mut bytes, Offset(10), LeaderEpoch(1));
        let original = Batch::parse(&bytes).unwrap();
        let mut builder = BatchBuilder::replacing(&original).delete_horizon(NOW + 60_000);
        builder.push_record(&original.records().unwrap().iter().nth(1).unwrap().unwrap());
        let cleaned = builder.finish();

        let batch = Batch::parse(&cleaned).unwrap();
        batch.verify_crc().unwrap();
        assert_eq!(
            (batch.base_offset(), batch.end_offset()),
            (Offset(10), Offset(13))
        );
        assert_eq!(
            (batch.leader_epoch(), batch.compression()),
            (LeaderEpoch(1), compression)
        );
        assert_eq!(batch.delete_horizon(), Some(NOW + 60_000));
        assert_eq!(samples::contents(&cleaned), samples::contents(&bytes)[1..2]);
    }
}

#[test]
fn an_emptied_batch_is_a_bare_header_that_still_covers_its_offsets() {
    let bytes = samples::batch(Compression::Zstd);
    let emptied = BatchBuilder::replacing(&Batch::parse(&bytes).unwrap()).finish();
    let batch = Batch::parse(&emptied).unwrap();
    assert_eq!(
        (batch.size(), batch.end_offset()),
        (Batch::HEADER_LEN, Offset(3))
    );
    assert_eq!(
        (batch.max_timestamp(), batch.compression()),
        (NOW, Compression::None)
    );
    assert!(samples::contents(&emptied).is_empty());
}

#[test]
fn a_torn_batch_ends_the_iteration_with_an_error() {
    let one = samples::batch(Compression::None);
    let bytes = [&one[..], &one[..], &one[..70]].concat();
    let sizes: Vec<_> = batches(&bytes)
        .map(|batch| batch.map(|batch| batch.size()))
        .collect();
    let torn = BatchError::Truncated {
        needed: one.len(),
        present: 70,
    };
    assert_eq!(sizes, [Ok(one.len()), Ok(one.len()), Err(torn)]);
}
