//! Where a log starts and ends, and where it lies: ListOffsets, OffsetForLeaderEpoch,
//! DeleteRecords and the calls about log directories.

use ottla_wire::Compression;
use serde_json::{Value, json};

use super::batch::Batch;
use super::fetch::{self, with};
use super::produce::write;
use super::session::Topic;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    list_offsets,
    lookup_by_time,
    leader_epochs,
    delete_records,
    log_directories
];

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const LARGEST_TIMESTAMP: i64 = -3;

pub fn lookup(topic: &Topic, partition: i32, timestamp: i64) -> Value {
    let partitions = json!([{"PartitionIndex": partition, "Timestamp": timestamp}]);
    json!({"ReplicaId": -1, "Topics": [{"Name": topic.name, "Partitions": partitions}]})
}

pub fn deletion(topic: &Topic, partition: i32, offset: i64) -> Value {
    let partitions = json!([{"PartitionIndex": partition, "Offset": offset}]);
    json!({"TimeoutMs": 30_000, "Topics": [{"Name": topic.name, "Partitions": partitions}]})
}

pub fn epoch_end(topic: &Topic, partition: i32, current: i32, epoch: i32) -> Value {
    let wanted =
        json!({"Partition": partition, "CurrentLeaderEpoch": current, "LeaderEpoch": epoch});
    json!({"ReplicaId": -1, "Topics": [{"Topic": topic.name, "Partitions": [wanted]}]})
}

/// Partition 0 has six records in two batches, and partition 1 has none.
fn half_filled(s: &mut Session, suffix: impl std::fmt::Display, configs: Value) -> Topic {
    let topic = s.topic(suffix, 2, configs);
    for start in [0, 10] {
        write(s, &topic, &Batch::of(3, s.started_ms + start));
    }
    topic
}

fn list_offsets(s: &mut Session) {
    let (topic, now) = (half_filled(s, "t", json!({})), s.started_ms);
    for v in s.versions("ListOffsets") {
        for timestamp in (-7..=0).chain([now + 1, now + 5, now + 13]) {
            s.step("every kind of look-up");
            s.call("ListOffsets", v, lookup(&topic, 0, timestamp));
            s.call("ListOffsets", v, lookup(&topic, 1, timestamp));
        }
        s.step("read_committed");
        s.call(
            "ListOffsets",
            v,
            with(lookup(&topic, 0, LATEST), json!({"IsolationLevel": 1})),
        );
        s.step("missing things");
        s.call("ListOffsets", v, lookup(&topic, 2, LATEST));
        s.call("ListOffsets", v, lookup(&Topic::missing(s), 0, LATEST));
        s.call("ListOffsets", v, json!({"ReplicaId": -1}));
        s.step("a partition twice");
        let mut twice = lookup(&topic, 0, LATEST);
        let partitions =
            [0, 1, 0].map(|index| json!({"PartitionIndex": index, "Timestamp": LATEST}));
        twice["Topics"][0]["Partitions"] = json!(partitions);
        s.call("ListOffsets", v, twice);
        for epoch in [0, 1, -2] {
            s.step(format!("leader epoch {epoch}"));
            let mut fenced = lookup(&topic, 0, LATEST);
            fenced["Topics"][0]["Partitions"][0]["CurrentLeaderEpoch"] = json!(epoch);
            s.call("ListOffsets", v, fenced);
        }
    }
}

fn lookup_by_time(s: &mut Session) {
    let now = s.started_ms;
    for codec in [Compression::None, Compression::Zstd] {
        let topic = s.topic(codec as i64, 1, json!({}));
        for shifts in [[5, 2, 7], [1, 3, 3], [4, 9, 9], [9, 0, 8]] {
            let batch = Batch::build(codec, |builder| {
                for shift in shifts {
                    builder.push(now + shift, None, None);
                }
            });
            write(s, &topic, &batch);
        }
        for timestamp in (now..now + 11).chain([LARGEST_TIMESTAMP]) {
            s.call("ListOffsets", 9, lookup(&topic, 0, timestamp));
        }
    }
}

fn leader_epochs(s: &mut Session) {
    let topic = half_filled(s, "t", json!({}));
    for v in s.versions("OffsetForLeaderEpoch") {
        for partition in 0..3 {
            for (current, epoch) in [(-1, 0), (0, 0), (1, 0), (-2, 0), (0, 1), (0, -1), (0, -2)] {
                s.call(
                    "OffsetForLeaderEpoch",
                    v,
                    epoch_end(&topic, partition, current, epoch),
                );
            }
        }
        s.call(
            "OffsetForLeaderEpoch",
            v,
            epoch_end(&Topic::missing(s), 0, -1, 0),
        );
        s.call("OffsetForLeaderEpoch", v, json!({}));
    }
}

fn delete_records(s: &mut Session) {
    for v in s.versions("DeleteRecords") {
        let topic = half_filled(s, v, json!({}));
        for offset in [0, 1, 4, 2, 7, -2, -1, 6] {
            s.step(format!("up to {offset}"));
            s.call("DeleteRecords", v, deletion(&topic, 0, offset));
            for timestamp in [EARLIEST, LATEST, 0] {
                s.call("ListOffsets", 9, lookup(&topic, 0, timestamp));
            }
            for from in [0, 4] {
                s.call("Fetch", 12, fetch::request(&topic, &[(0, from)]));
            }
        }
        write(s, &topic, &Batch::of(1, s.started_ms));
        s.step("empty and missing things");
        s.call("DeleteRecords", v, deletion(&topic, 1, -1));
        s.call("DeleteRecords", v, deletion(&topic, 2, 0));
        s.call("DeleteRecords", v, deletion(&Topic::missing(s), 0, 0));
        s.call("DeleteRecords", v, json!({}));
    }
    for (index, policy) in ["compact", "compact,delete", ""].into_iter().enumerate() {
        s.step(format!("cleanup.policy={policy}"));
        let topic = half_filled(
            s,
            format!("policy{index}"),
            json!({"cleanup.policy": policy}),
        );
        s.call("DeleteRecords", 2, deletion(&topic, 0, 2));
    }
}

fn log_directories(s: &mut Session) {
    let topic = half_filled(s, "t", json!({}));
    let mut directory = Value::Null;
    for v in s.versions("DescribeLogDirs") {
        let named = json!([
            {"Topic": topic.name, "Partitions": [0, 5]},
            {"Topic": s.name("missing"), "Partitions": [0]},
        ]);
        for topics in [Value::Null, json!([]), named] {
            let reply = s.call("DescribeLogDirs", v, json!({"Topics": topics}));
            directory = reply["Results"][0]["LogDir"].clone();
        }
    }
    for v in s.versions("AlterReplicaLogDirs") {
        let topics = json!([
            {"Name": topic.name, "Partitions": [0, 5]},
            {"Name": s.name("missing"), "Partitions": [0]},
        ]);
        for path in [&directory, &json!("/no/such/directory")] {
            s.call(
                "AlterReplicaLogDirs",
                v,
                json!({"Dirs": [{"Path": path, "Topics": topics}]}),
            );
        }
        s.call("AlterReplicaLogDirs", v, json!({}));
    }
}
