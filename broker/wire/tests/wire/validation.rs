use bytes::BytesMut;
use ottla_wire::ErrorCode::{
    CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, UnsupportedCompressionType,
};
use ottla_wire::{
    Batch, BatchBuilder, Compression, ErrorCode, Offset, ProducerId, Record, Rules, TimestampType,
    marker, validate,
};

use crate::samples::{
    ATTRIBUTES_LOW, LAST_OFFSET_DELTA, MAX_TIMESTAMP, NOW, RECORD_COUNT, batch, contents, patched,
};

fn rules(change: impl FnOnce(&mut Rules)) -> Rules {
    let mut rules = Rules::default();
    change(&mut rules);
    rules
}

fn accepted(batch: BytesMut, rules: Rules) -> BytesMut {
    let accepted = validate(batch, &rules, NOW).unwrap();
    Batch::parse(&accepted).unwrap().verify_crc().unwrap();
    accepted
}

/// The code, and the records that it blames.
fn refused(batch: BytesMut, rules: Rules) -> (ErrorCode, Vec<i32>) {
    let refusal = validate(batch, &rules, NOW).unwrap_err();
    (
        refusal.code,
        refusal
            .record_errors
            .iter()
            .map(|error| error.index)
            .collect(),
    )
}

fn one_record(mut builder: BatchBuilder) -> BytesMut {
    builder.push(NOW, None, None);
    builder.finish()
}

#[test]
fn a_good_batch_comes_back_in_the_same_buffer_unchanged() {
    for compression in Compression::ALL {
        let sent = batch(compression);
        let address = sent.as_ptr();
        let kept = accepted(sent, Rules::default());
        assert_eq!((kept.as_ptr(), kept), (address, batch(compression)));
    }
}

#[test]
fn an_unset_max_timestamp_is_computed_even_when_compressed() {
    for compression in Compression::ALL {
        let sent = patched(batch(compression), MAX_TIMESTAMP, &[0xff; 8]);
        assert_eq!(accepted(sent, Rules::default()), batch(compression));
    }
}

#[test]
fn append_time_replaces_every_timestamp_and_lifts_their_bounds() {
    let rules = rules(|rules| {
        rules.timestamp_type = TimestampType::LogAppendTime;
        rules.timestamp_before_max_ms = 0;
    });
    let kept = accepted(batch(Compression::Lz4), rules);
    let records = Batch::parse(&kept).unwrap().records().unwrap();
    assert!(
        records
            .iter()
            .map(|record| record.unwrap().timestamp)
            .eq([NOW; 3])
    );
}

#[test]
fn a_topic_with_a_codec_gets_every_batch_in_that_codec() {
    for source in Compression::ALL {
        for target in Compression::ALL {
            let kept = accepted(
                batch(source),
                rules(|rules| rules.compression = Some(target)),
            );
            assert_eq!(kept, batch(target));
        }
    }
}

#[test]
fn records_that_are_numbered_wrongly_are_renumbered() {
    let good = batch(Compression::Gzip);
    let original = Batch::parse(&good).unwrap();
    let mut builder = BatchBuilder::replacing(&original);
    for record in &original.records().unwrap() {
        builder.push_record(&Record {
            offset: Offset::ZERO,
            ..record.unwrap()
        });
    }
    assert_eq!(
        contents(&accepted(builder.finish(), Rules::default())),
        contents(&good)
    );
}

#[test]
fn a_client_cannot_choose_a_delete_horizon() {
    let sent = one_record(BatchBuilder::new(Compression::None).delete_horizon(1));
    let kept = accepted(sent.clone(), Rules::default());
    assert_eq!(Batch::parse(&kept).unwrap().delete_horizon(), None);
    assert_eq!(contents(&kept), contents(&sent));
}

#[test]
fn a_bad_header_gets_kafkas_error() {
    let good = || batch(Compression::None);
    let plain = || BatchBuilder::new(Compression::None);
    let mut flipped = good();
    flipped[100] ^= 1;
    let counting = |count: u8| {
        let spanning = patched(good(), LAST_OFFSET_DELTA + 3, &[count - 1]);
        patched(spanning, RECORD_COUNT + 3, &[count])
    };
    let cases = [
        ("a flipped bit", flipped, CorruptMessage),
        ("nothing", BytesMut::new(), InvalidRecord),
        ("half a batch", good().split_to(200), InvalidRecord),
        (
            "two batches",
            BytesMut::from(&good().repeat(2)[..]),
            InvalidRecord,
        ),
        ("format 1", patched(good(), 16, &[1]), InvalidRecord),
        ("no records", plain().finish(), InvalidRecord),
        (
            "a gap",
            patched(good(), LAST_OFFSET_DELTA + 3, &[5]),
            InvalidRecord,
        ),
        ("a record too many", counting(2), InvalidRecord),
        ("a record too few", counting(4), InvalidRecord),
        (
            "a marker",
            marker(ProducerId(1), 0, true, 0, NOW),
            InvalidRecord,
        ),
        (
            "no sequence",
            one_record(plain().producer(ProducerId(1), 0, -1)),
            InvalidRecord,
        ),
        (
            "no epoch",
            one_record(plain().producer(ProducerId(1), -1, 0)),
            InvalidRecord,
        ),
        (
            "no producer",
            one_record(plain().transactional()),
            InvalidRecord,
        ),
        ("format 3", patched(good(), 16, &[3]), CorruptMessage),
        ("an offset", patched(good(), 7, &[1]), InvalidRecord),
    ];
    for (name, sent, code) in cases {
        assert_eq!(refused(sent, Rules::default()).0, code, "{name}");
    }
}

#[test]
fn zstd_needs_produce_version_seven() {
    let at = |version| rules(|rules| rules.produce_version = version);
    assert_eq!(
        refused(batch(Compression::Zstd), at(6)).0,
        UnsupportedCompressionType
    );
    accepted(batch(Compression::Zstd), at(7));
}

#[test]
fn the_size_limit_holds_before_and_after_recompression() {
    let size = batch(Compression::Zstd).len();
    let exact = rules(|rules| rules.max_bytes = size);
    accepted(batch(Compression::Zstd), exact);
    let smaller = Rules {
        max_bytes: size - 1,
        ..exact
    };
    let expanding = Rules {
        compression: Some(Compression::None),
        ..exact
    };
    for rules in [smaller, expanding] {
        assert_eq!(refused(batch(Compression::Zstd), rules).0, MessageTooLarge);
    }
}

#[test]
fn bad_records_are_named_and_a_bad_timestamp_decides_the_code() {
    let compacted = rules(|rules| rules.compacted = true);
    assert_eq!(
        refused(batch(Compression::Snappy), compacted),
        (InvalidRecord, vec![1])
    );
    let strict = Rules {
        timestamp_before_max_ms: 5,
        ..compacted
    };
    assert_eq!(
        refused(batch(Compression::Snappy), strict),
        (InvalidTimestamp, vec![1, 2])
    );
}

#[test]
fn a_timestamp_may_be_absent_or_an_hour_ahead_but_no_more() {
    let mut builder = BatchBuilder::new(Compression::None);
    for timestamp in [-1, NOW + 3_600_000, NOW + 3_600_001, i64::MIN] {
        builder.push(timestamp, None, None);
    }
    let rules = rules(|rules| rules.timestamp_before_max_ms = 0);
    assert_eq!(
        refused(builder.finish(), rules),
        (InvalidTimestamp, vec![2, 3])
    );
}

#[test]
fn a_clients_claim_of_append_time_is_dropped_or_refused() {
    let claiming = patched(batch(Compression::None), ATTRIBUTES_LOW, &[0x08]);
    assert_eq!(
        accepted(claiming.clone(), Rules::default()),
        batch(Compression::None)
    );
    let appending = rules(|rules| rules.timestamp_type = TimestampType::LogAppendTime);
    assert_eq!(refused(claiming, appending).0, InvalidTimestamp);
}

#[test]
fn the_limit_on_a_decompressed_record_spares_plain_batches() {
    let limit = |bytes| rules(|rules| rules.max_record_bytes = bytes);
    assert_eq!(
        refused(batch(Compression::Lz4), limit(300)).0,
        InvalidRecord
    );
    accepted(batch(Compression::Lz4), limit(310));
    accepted(batch(Compression::None), limit(300));
}
