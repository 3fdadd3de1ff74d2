//! Producers without transactions: ids, sequences, epochs and DescribeProducers.

use serde_json::{Value, json};

use super::batch::Batch;
use super::fetch::read_all;
use super::produce::write;
use super::session::Topic;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![ids, sequences, epochs, unknown_producers];

/// A new producer's id. Kafka has none to give until it has fetched its first block.
pub fn producer(s: &mut Session) -> Value {
    let request = json!({"TransactionalId": null});
    s.until("InitProducerId", 4, request, |reply| {
        reply["ErrorCode"] == 0
    })["ProducerId"]
        .clone()
}

fn describe(s: &mut Session, topic: &Topic) {
    let topics = json!([
        {"Name": topic.name, "PartitionIndexes": [0, 9]},
        {"Name": s.name("missing"), "PartitionIndexes": [0]},
        {"Name": s.name("not valid"), "PartitionIndexes": [0]},
    ]);
    s.call("DescribeProducers", 0, json!({"Topics": topics}));
}

/// Writes a batch for each (epoch, first sequence, count).
fn send(s: &mut Session, topic: &Topic, id: &Value, batches: &[(i64, i64, i64)]) {
    for &(epoch, sequence, count) in batches {
        s.step(format!("epoch {epoch}, {count} from sequence {sequence}"));
        write(
            s,
            topic,
            &Batch::of(count, s.started_ms).by(id, epoch, sequence),
        );
    }
}

fn ids(s: &mut Session) {
    let id = producer(s);
    for v in s.versions("InitProducerId") {
        for (id, epoch) in [
            (json!(-1), -1),
            (id.clone(), 0),
            (id.clone(), -1),
            (json!(-1), 0),
        ] {
            let request =
                json!({"TransactionalId": null, "ProducerId": id, "ProducerEpoch": epoch});
            s.call("InitProducerId", v, request);
        }
    }
}

fn sequences(s: &mut Session) {
    let (topic, id) = (s.topic("t", 1, json!({})), producer(s));
    describe(s, &topic);
    let in_order = [0, 2, 4, 6, 8, 10].map(|sequence| (0, sequence, 2));
    send(s, &topic, &id, &in_order);
    // Only the last five are remembered.
    send(s, &topic, &id, &in_order);
    send(
        s,
        &topic,
        &id,
        &[(0, 13, 1), (0, 11, 1), (0, 10, 3), (0, 12, 1)],
    );
    describe(s, &topic);
    read_all(s, &topic);
}

fn epochs(s: &mut Session) {
    let (topic, id) = (s.topic("t", 1, json!({})), producer(s));
    let batches = [
        (0, 0, 1),
        (1, 1, 1),
        (1, 0, 1),
        (0, 1, 1),
        (0, 0, 1),
        (5, 0, 2),
        (-1, 0, 1),
    ];
    send(s, &topic, &id, &batches);
    // A negative epoch is malformed, where Kafka takes it for an old one.
    s.deliberately("*.ErrorCode", json!(47), json!(87));
    send(s, &topic, &id, &[(i16::MAX.into(), 0, 1)]);
    describe(s, &topic);
    read_all(s, &topic);
}

fn unknown_producers(s: &mut Session) {
    let topic = s.topic("t", 1, json!({}));
    write(s, &topic, &Batch::of(1, s.started_ms));
    let (late, wrapping) = (producer(s), producer(s));
    send(s, &topic, &late, &[(3, 40, 2), (3, 42, 1)]);
    s.step("transactional, but without a transactional id");
    write(
        s,
        &topic,
        &Batch::of(1, s.started_ms).by(&late, 3, 43).transactional(),
    );
    let last = i64::from(i32::MAX);
    send(
        s,
        &topic,
        &wrapping,
        &[(0, last - 1, 3), (0, last - 1, 3), (0, 0, 1), (0, 1, 1)],
    );
    describe(s, &topic);

    let (empty, id) = (s.topic("empty", 1, json!({})), producer(s));
    send(s, &empty, &id, &[(0, 1, 1)]);
    // Were it accepted, the batch before it could never be written.
    s.deliberately("*.ErrorCode", json!(0), json!(45));
    s.ignore(&["*.BaseOffset", "*.ErrorMessage"]);
}
