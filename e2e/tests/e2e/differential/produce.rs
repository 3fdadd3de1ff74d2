//! Produce, with every kind of batch that a client could get wrong.

use ottla_wire::Compression;
use serde_json::{Value, json};

use super::batch::*;
use super::fetch::read_all;
use super::session::Topic;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    every_version,
    acks,
    codecs,
    odd_records,
    odd_headers,
    broken_framing,
    broken_records,
    size_limits,
    timestamp_rules,
    compacted_topics_need_keys,
];

/// A request that writes `records` to one partition, with `acks=all`.
pub fn request(topic: &Topic, partition: i32, records: Value) -> Value {
    let partitions = json!([{"Index": partition, "Records": records}]);
    let topics = json!([{"Name": topic.name, "TopicId": topic.id, "PartitionData": partitions}]);
    json!({"Acks": -1, "TimeoutMs": 30_000, "TopicData": topics})
}

/// Writes to partition 0, at the newest version.
pub fn write(s: &mut Session, topic: &Topic, batch: &Batch) -> Value {
    s.call(
        "Produce",
        s.newest("Produce"),
        request(topic, 0, batch.hex()),
    )
}

fn every_version(s: &mut Session) {
    let (topic, missing) = (s.topic("t", 2, json!({})), Topic::missing(s));
    let batch = Batch::of(2, s.started_ms);
    // Versions 0 to 2 are advertised for old librdkafka's sake, and refused.
    for v in 0..=s.newest("Produce") {
        s.step("one partition");
        s.call("Produce", v, request(&topic, 0, batch.hex()));
        s.step("missing things");
        s.call("Produce", v, request(&missing, 0, batch.hex()));
        s.call("Produce", v, request(&topic, 2, batch.hex()));
        s.call("Produce", v, request(&topic, -1, batch.hex()));
        s.step("nothing");
        s.call("Produce", v, json!({"Acks": 1, "TopicData": []}));
        s.step("good and bad together");
        let mut mixed = request(&topic, 0, batch.hex());
        mixed["TopicData"][0]["PartitionData"] = json!([
            {"Index": 1, "Records": batch.hex()},
            {"Index": 0, "Records": batch.clone().with(CRC, 1).hex()},
            {"Index": 7, "Records": batch.hex()},
        ]);
        s.call("Produce", v, mixed);
        s.step("zstd");
        let zstd = Batch::compressed(Compression::Zstd, 1, s.started_ms);
        s.call("Produce", v, request(&topic, 0, zstd.hex()));
    }
    read_all(s, &topic);
}

fn acks(s: &mut Session) {
    let topic = s.topic("t", 1, json!({}));
    let batch = Batch::of(1, s.started_ms);
    let with_acks = |topic: &Topic, acks: i16| {
        let mut request = request(topic, 0, batch.hex());
        request["Acks"] = json!(acks);
        request
    };
    for acks in [1, -1, 2, -2] {
        s.call("Produce", 12, with_acks(&topic, acks));
    }
    s.step("acks=0 has no reply");
    let _unanswered = s.send("Produce", 12, with_acks(&topic, 0));
    write(s, &topic, &batch);
    s.step("acks=0 closes the connection on an error");
    s.call("Produce", 12, with_acks(&Topic::missing(s), 0));
    s.step("pipelined");
    let pending = [-1, 1, -1, 1].map(|acks| s.send("Produce", 12, with_acks(&topic, acks)));
    for pending in pending {
        s.receive(pending);
    }
    s.step("a minimum ISR above the replication factor");
    let strict = s.topic("strict", 1, json!({"min.insync.replicas": "2"}));
    write(s, &strict, &batch);
}

fn codecs(s: &mut Session) {
    for stored in ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        s.step(stored);
        let topic = s.topic(stored, 1, json!({"compression.type": stored}));
        for codec in Compression::ALL {
            write(s, &topic, &Batch::compressed(codec, 3, s.started_ms));
        }
        read_all(s, &topic);
    }
}

fn odd_records(s: &mut Session) {
    let (topic, now) = (s.topic("t", 1, json!({})), s.started_ms);
    for codec in [Compression::None, Compression::Gzip] {
        let batch = Batch::build(codec, |builder| {
            builder.push(now, None, None);
            builder.push(now - 5, Some(b""), Some(b""));
            let headers = [
                ("a", Some(&b"1"[..])),
                ("a", None),
                ("", Some(b"")),
                ("é", None),
            ];
            builder.push_with_headers(now + 5, None, Some(&[0xff; 300]), &headers);
            builder.push(0, None, Some(b"from 1970"));
        });
        write(s, &topic, &batch);
        write(s, &topic, &Batch::compressed(codec, 1, -1));
    }
    read_all(s, &topic);
}

fn odd_headers(s: &mut Session) {
    let now = s.started_ms;
    for codec in [Compression::None, Compression::Lz4] {
        let topic = s.topic(codec as i64, 1, json!({}));
        let attributes = |bits: i64| (ATTRIBUTES, codec as i64 | bits);
        for (what, (slot, value)) in [
            ("a base offset", (BASE_OFFSET, 5)),
            ("a leader epoch", (LEADER_EPOCH, 9)),
            ("magic 3", (MAGIC, 3)),
            ("a wrong checksum", (CRC, 0)),
            ("the append time flag", attributes(0x08)),
            ("the control flag", attributes(0x20)),
            ("an unused flag", attributes(0x100)),
            ("a last delta too low", (LAST_OFFSET_DELTA, 1)),
            ("a last delta too high", (LAST_OFFSET_DELTA, 3)),
            ("a negative last delta", (LAST_OFFSET_DELTA, -1)),
            ("no largest timestamp", (MAX_TIMESTAMP, -1)),
            ("a largest timestamp too high", (MAX_TIMESTAMP, now + 999)),
            ("an earlier base timestamp", (BASE_TIMESTAMP, now - 999)),
            ("a producer without a sequence", (PRODUCER_ID, 7)),
            ("an epoch without a producer", (PRODUCER_EPOCH, 3)),
            ("a sequence without a producer", (BASE_SEQUENCE, 3)),
            ("a count of none", (RECORD_COUNT, 0)),
            ("a negative count", (RECORD_COUNT, -1)),
            ("a count too low", (RECORD_COUNT, 2)),
            ("a count too high", (RECORD_COUNT, 4)),
        ] {
            s.step(format!("{what}, {codec:?}"));
            write(
                s,
                &topic,
                &Batch::compressed(codec, 3, now).with(slot, value),
            );
            if (slot, value) == (LAST_OFFSET_DELTA, -1) {
                // To Ottla this is no batch at all, so it never reaches the log.
                s.deliberately("*.LogStartOffset", json!(0), json!(-1));
            }
        }
        read_all(s, &topic);
    }
}

fn broken_framing(s: &mut Session) {
    let topic = s.topic("t", 1, json!({}));
    let good = Batch::of(2, s.started_ms);
    let length = good.0.len() as i64 - 12;
    let bytes = |bytes: &[u8]| Batch(bytes.to_vec()).hex();
    for (what, records) in [
        ("empty", json!("")),
        ("a few bytes", bytes(&good.0[..5])),
        ("half a header", bytes(&good.0[..30])),
        ("a byte short", bytes(&good.0[..good.0.len() - 1])),
        ("two batches", bytes(&good.0.repeat(2))),
        (
            "a length too high",
            good.clone().with(LENGTH, length + 1).hex(),
        ),
        (
            "a length under a header's",
            good.clone().with(LENGTH, 3).hex(),
        ),
        ("a negative length", good.clone().with(LENGTH, -1).hex()),
        ("magic 1", good.clone().with(MAGIC, 1).hex()),
        ("an unknown codec", good.clone().with(ATTRIBUTES, 7).hex()),
    ] {
        s.step(what);
        s.call("Produce", 12, request(&topic, 0, records));
    }
    names_the_fault(s);
    s.ignore(&["*.LogStartOffset"]);
    read_all(s, &topic);
}

fn broken_records(s: &mut Session) {
    let (topic, now) = (s.topic("t", 1, json!({})), s.started_ms);
    let counted = |count| {
        Batch::of(2, now)
            .with(RECORD_COUNT, count)
            .with(LAST_OFFSET_DELTA, count - 1)
    };
    // A record starts with its length, attributes, timestamp delta, offset delta and key length.
    let patched = |at: usize, byte| Batch::of(2, now).with_body(|body| body[at] = byte);
    for (what, batch) in [
        ("fewer records than counted", counted(3)),
        ("more records than counted", counted(1)),
        (
            "a byte after the last record",
            Batch::of(2, now).with_body(|body| body.push(0)),
        ),
        ("a record longer than the batch", patched(0, 0x7e)),
        ("a record of negative length", patched(0, 0x03)),
        ("a key longer than its record", patched(4, 0x7e)),
        ("an offset out of order", patched(3, 0x02)),
    ] {
        s.step(what);
        write(s, &topic, &batch);
    }
    for codec in &Compression::ALL[1..] {
        s.step(format!("{codec:?} that is not"));
        write(
            s,
            &topic,
            &Batch::of(2, now).with(ATTRIBUTES, *codec as i64),
        );
        names_the_fault(s);
    }
    read_all(s, &topic);
    // Kafka stores both records under one offset.
    s.deliberately("*.Records[#0].Records[#0].Offset", json!(1), json!(0));
}

/// Kafka has no better answer to a batch that it can't decompress than UNKNOWN_SERVER_ERROR.
fn names_the_fault(s: &mut Session) {
    s.deliberately("*.ErrorCode", json!(-1), json!(87));
}

fn size_limits(s: &mut Session) {
    let now = s.started_ms;
    let sized = |codec, len| Batch::build(codec, |it| it.push(now, None, Some(&vec![7; len])));
    let limit = sized(Compression::None, 1000).0.len().to_string();
    let topic = s.topic("t", 1, json!({"max.message.bytes": limit}));
    let inflating = json!({"max.message.bytes": limit, "compression.type": "uncompressed"});
    let inflating = s.topic("inflating", 1, inflating);
    let capped = s.topic(
        "capped",
        1,
        json!({"max.decompressed.message.bytes": "2000"}),
    );
    for topic in [topic, inflating, capped] {
        for codec in [Compression::None, Compression::Gzip] {
            for len in [1000, 1001, 50_000] {
                s.step(format!("{len} bytes, {codec:?}"));
                write(s, &topic, &sized(codec, len));
            }
        }
    }
    s.step("larger than a segment");
    let roomy = json!({"max.message.bytes": "3000000", "segment.bytes": "1048576"});
    let roomy = s.topic("roomy", 1, roomy);
    write(s, &roomy, &sized(Compression::None, 1_100_000));
    s.deliberately("*.ErrorCode", json!(18), json!(0));
    s.ignore(&["*Offset", "*.ErrorMessage"]);
}

fn timestamp_rules(s: &mut Session) {
    const DAY: i64 = 86_400_000;
    for kind in ["CreateTime", "LogAppendTime"] {
        let configs = json!({
            "message.timestamp.type": kind,
            "message.timestamp.before.max.ms": DAY.to_string(),
        });
        let topic = s.topic(kind, 1, configs);
        for codec in [Compression::None, Compression::Snappy] {
            for shift in [0, -DAY / 2, -2 * DAY, DAY / 48, DAY] {
                s.step(format!("{kind}, {codec:?}, shifted by {shift}"));
                write(
                    s,
                    &topic,
                    &Batch::compressed(codec, 2, s.started_ms + shift),
                );
            }
        }
        read_all(s, &topic);
    }
}

fn compacted_topics_need_keys(s: &mut Session) {
    let (topic, now) = (
        s.topic("t", 1, json!({"cleanup.policy": "compact"})),
        s.started_ms,
    );
    for v in [3, 7, 8, 13] {
        for codec in [Compression::None, Compression::Gzip] {
            let batch = Batch::build(codec, |builder| {
                for key in [Some(&b"a"[..]), None, Some(b""), None] {
                    builder.push(now, key, Some(b"value"));
                }
            });
            s.call("Produce", v, request(&topic, 0, batch.hex()));
        }
    }
    write(s, &topic, &Batch::of(1, now));
}
