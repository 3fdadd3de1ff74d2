//! Fetch: offsets, limits, waiting and sessions.

use ottla_wire::Compression;
use serde_json::{Value, json};

use super::batch::Batch;
use super::produce::{self, write};
use super::session::Topic;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    every_version,
    epochs,
    byte_limits,
    waiting,
    zstd_needs_version_10,
    sessions,
    session_errors,
    a_deleted_topic,
];

const PLENTY: i64 = 1 << 20;

/// A request that doesn't wait, for each (partition, offset).
pub fn request(topic: &Topic, from: &[(i32, i64)]) -> Value {
    let each = from.iter().map(|(partition, offset)| {
        json!({"Partition": partition, "FetchOffset": offset, "PartitionMaxBytes": PLENTY})
    });
    let partitions: Value = each.collect();
    json!({"Topics": [{"Topic": topic.name, "TopicId": topic.id, "Partitions": partitions}]})
}

/// `request` with more fields at its top.
pub fn with(mut request: Value, fields: Value) -> Value {
    request
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    request
}

/// Compares all that partition 0 holds.
pub fn read_all(s: &mut Session, topic: &Topic) {
    s.step("reading it all back");
    s.call("Fetch", s.newest("Fetch"), request(topic, &[(0, 0)]));
}

/// A topic with three batches of two records in each of three partitions.
fn filled(s: &mut Session, suffix: &str) -> Topic {
    let topic = s.topic(suffix, 3, json!({}));
    for partition in (0..3).cycle().take(9) {
        append(s, &topic, partition);
    }
    topic
}

fn append(s: &mut Session, topic: &Topic, partition: i32) {
    let batch = Batch::of(2, s.started_ms);
    s.call(
        "Produce",
        12,
        produce::request(topic, partition, batch.hex()),
    );
}

fn every_version(s: &mut Session) {
    let (topic, empty) = (filled(s, "t"), s.topic("empty", 1, json!({})));
    for v in s.versions("Fetch") {
        for offset in [0, 3, 6, 7, -1, i64::MAX] {
            s.step(format!("from offset {offset}"));
            s.call("Fetch", v, request(&topic, &[(0, offset)]));
        }
        s.step("read_committed");
        for offset in [2, 6, 7] {
            s.call(
                "Fetch",
                v,
                with(
                    request(&topic, &[(0, offset)]),
                    json!({"IsolationLevel": 1}),
                ),
            );
        }
        s.step("several partitions");
        s.call("Fetch", v, request(&topic, &[(2, 4), (0, 6), (1, 5)]));
        s.step("missing things");
        s.call("Fetch", v, request(&topic, &[(0, 4), (3, 0), (-1, 0)]));
        s.call("Fetch", v, request(&Topic::missing(s), &[(0, 0)]));
        s.step("nothing");
        s.call("Fetch", v, request(&empty, &[(0, 0)]));
        s.call("Fetch", v, request(&topic, &[]));
        s.call("Fetch", v, json!({}));
        s.step("a rack that no broker is in");
        s.call(
            "Fetch",
            v,
            with(request(&topic, &[(0, 4)]), json!({"RackId": "far"})),
        );
    }
}

fn epochs(s: &mut Session) {
    let topic = filled(s, "t");
    for v in [9, 12, 16, 18] {
        for (field, epoch, offset) in [
            ("CurrentLeaderEpoch", 0, 4),
            ("CurrentLeaderEpoch", 1, 4),
            ("CurrentLeaderEpoch", -2, 4),
            ("LastFetchedEpoch", 0, 4),
            ("LastFetchedEpoch", 0, 9),
            ("LastFetchedEpoch", 1, 4),
        ] {
            s.step(format!("{field} {epoch} at offset {offset}"));
            let mut request = request(&topic, &[(0, offset)]);
            request["Topics"][0]["Partitions"][0][field] = json!(epoch);
            s.call("Fetch", v, request);
        }
    }
}

fn byte_limits(s: &mut Session) {
    let topic = filled(s, "t");
    let one = Batch::of(2, s.started_ms).0.len() as i64;
    for total in [0, 1, one, 2 * one - 1, 2 * one, 4 * one, PLENTY] {
        for each in [0, 1, one, 2 * one, PLENTY] {
            s.step(format!(
                "{total} bytes in all and {each} each, with batches of {one}"
            ));
            let mut request = request(&topic, &[(1, 6), (0, 0), (2, 0)]);
            for partition in request["Topics"][0]["Partitions"].as_array_mut().unwrap() {
                partition["PartitionMaxBytes"] = json!(each);
            }
            s.call("Fetch", 12, with(request, json!({"MaxBytes": total})));
        }
    }
}

fn waiting(s: &mut Session) {
    let topic = filled(s, "t");
    let wait = |from: &[(i32, i64)], ms: i64, bytes: i64| {
        with(
            request(&topic, from),
            json!({"MaxWaitMs": ms, "MinBytes": bytes}),
        )
    };
    s.step("the wait runs out");
    s.call("Fetch", 12, wait(&[(0, 6)], 50, 1));
    s.call("Fetch", 12, wait(&[(0, 4)], 50, PLENTY));
    s.step("there is no need to wait");
    s.call("Fetch", 12, wait(&[(0, 6)], 60_000, 0));
    s.call("Fetch", 12, wait(&[(0, 6)], -1, 1));
    s.call("Fetch", 12, wait(&[(0, 6), (1, 99)], 60_000, 1));
    s.call("Fetch", 12, wait(&[], 60_000, 1));
    s.step("a write ends the wait");
    let pending = s
        .on(1)
        .send("Fetch", 12, wait(&[(0, 6), (1, 6)], 60_000, 1));
    append(s.on(0), &topic, 1);
    s.receive(pending);
}

fn zstd_needs_version_10(s: &mut Session) {
    for stored in ["zstd", "producer"] {
        let topic = s.topic(stored, 1, json!({"compression.type": stored}));
        write(
            s,
            &topic,
            &Batch::compressed(Compression::Zstd, 1, s.started_ms),
        );
        for v in [4, 9, 10] {
            s.step(stored);
            s.call("Fetch", v, request(&topic, &[(0, 0)]));
        }
    }
}

fn in_session(request: Value, id: &Value, epoch: i32) -> Value {
    with(request, json!({"SessionId": id, "SessionEpoch": epoch}))
}

fn sessions(s: &mut Session) {
    for v in [7, 12, 13, 18] {
        let topic = filled(s, &v.to_string());
        s.step("opening");
        let opened = s.call(
            "Fetch",
            v,
            in_session(request(&topic, &[(0, 4), (1, 6)]), &json!(0), 0),
        );
        let id = &opened["SessionId"];
        s.step("a partition that was not moved on is sent again");
        s.call("Fetch", v, in_session(json!({}), id, 1));
        s.step("nothing has changed");
        s.call("Fetch", v, in_session(request(&topic, &[(0, 6)]), id, 2));
        s.step("only what changed");
        append(s, &topic, 1);
        s.call("Fetch", v, in_session(json!({}), id, 3));
        s.step("adding a partition");
        s.call(
            "Fetch",
            v,
            in_session(request(&topic, &[(1, 8), (2, 6)]), id, 4),
        );
        s.step("forgetting a partition");
        append(s, &topic, 0);
        let forgotten = json!([{"Topic": topic.name, "TopicId": topic.id, "Partitions": [0]}]);
        s.call(
            "Fetch",
            v,
            in_session(json!({"ForgottenTopicsData": forgotten}), id, 5),
        );
        s.step("an error is sent every time");
        s.call("Fetch", v, in_session(request(&topic, &[(2, 99)]), id, 6));
        s.call("Fetch", v, in_session(json!({}), id, 7));
        s.step("closing");
        s.call("Fetch", v, in_session(request(&topic, &[(1, 8)]), id, -1));
        s.call("Fetch", v, in_session(json!({}), id, 8));
    }
}

fn session_errors(s: &mut Session) {
    let topic = filled(s, "t");
    let full = request(&topic, &[(0, 6)]);
    let open = |s: &mut Session, v, id: &Value| {
        s.call("Fetch", v, in_session(full.clone(), id, 0))["SessionId"].clone()
    };
    for v in [12, 13] {
        let id = open(s, v, &json!(0));
        s.step("a wrong epoch");
        for epoch in [2, -2, 1, 1] {
            s.call("Fetch", v, in_session(json!({}), &id, epoch));
        }
        s.step("no such session");
        s.call("Fetch", v, in_session(json!({}), &json!(0), 1));
        s.step("starting again");
        let next = open(s, v, &id);
        s.call("Fetch", v, in_session(json!({}), &id, 2));
        s.step("changing between names and ids");
        s.call("Fetch", 25 - v, in_session(full.clone(), &next, 1));
        s.step("a session of nothing");
        s.call("Fetch", v, in_session(json!({}), &json!(0), 0));
        s.step("forgetting the last partition");
        let id = open(s, v, &json!(0));
        let forgotten = json!([{"Topic": topic.name, "TopicId": topic.id, "Partitions": [0]}]);
        s.call(
            "Fetch",
            v,
            in_session(json!({"ForgottenTopicsData": forgotten}), &id, 1),
        );
        s.call("Fetch", v, in_session(json!({}), &id, 2));
        s.step("a missing topic");
        let missing = in_session(request(&Topic::missing(s), &[(0, 0)]), &json!(0), 0);
        let id = s.call("Fetch", v, missing)["SessionId"].clone();
        s.call("Fetch", v, in_session(json!({}), &id, 1));
    }
}

fn a_deleted_topic(s: &mut Session) {
    let old = filled(s, "t");
    super::topics::delete(s, &old.name);
    let new = s.topic("t", 1, json!({}));
    for topic in [&old, &new] {
        for v in [12, 13] {
            s.call("Fetch", v, request(topic, &[(0, 0)]));
            s.call(
                "Produce",
                v,
                produce::request(topic, 0, Batch::of(1, s.started_ms).hex()),
            );
        }
    }
}
