//! Transactions, in the older flow and in version 2.

use serde_json::{Value, json};

use super::super::batch::Batch;
use super::super::fetch::{self, with};
use super::super::session::Topic;
use super::super::{positions, produce};
use super::classic::Member;
use super::offsets::{self, commit};
use super::{Scenario, Session, at_every_version, await_coordinators, newest, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    initializing,
    the_older_flow_at_every_version,
    version_2,
    refused_requests,
    batched_additions,
    writes_outside_a_transaction,
    a_new_producer_fences_the_old,
    a_timeout,
    offsets_in_a_transaction,
    members_in_a_transaction,
    listing,
    an_administrator_aborts,
];

const COORDINATOR_LOAD_IN_PROGRESS: i64 = 14;
const INVALID_TXN_STATE: i64 = 48;
const CONCURRENT_TRANSACTIONS: i64 = 51;
const PRODUCER_FENCED: i64 = 90;
const TRANSACTION_ABORTABLE: i64 = 120;

#[derive(Clone)]
pub struct Producer {
    pub name: String,
    pub id: Value,
    pub epoch: i64,
}

impl Producer {
    pub fn start(s: &mut Session, suffix: impl std::fmt::Display) -> Self {
        Self::start_with_timeout(s, suffix, 60_000)
    }

    fn start_with_timeout(s: &mut Session, suffix: impl std::fmt::Display, ms: i32) -> Self {
        let name = s.name(suffix);
        let request = json!({"TransactionalId": name, "TransactionTimeoutMs": ms});
        let is_final = |reply: &Value| {
            ![CONCURRENT_TRANSACTIONS, COORDINATOR_LOAD_IN_PROGRESS]
                .map(Value::from)
                .contains(&reply["ErrorCode"])
        };
        let reply = s.until("InitProducerId", 5, request, is_final);
        Self {
            name,
            id: reply["ProducerId"].clone(),
            epoch: reply["ProducerEpoch"].as_i64().unwrap(),
        }
    }

    pub fn request(&self, fields: Value) -> Value {
        let own = json!({
            "..": true,
            "TransactionalId": self.name,
            "TransactionTimeoutMs": 60_000,
            "ProducerId": self.id,
            "ProducerEpoch": self.epoch,
        });
        with(own, fields)
    }

    /// An AddPartitionsToTxn for any version.
    pub fn adding(&self, topic: &Topic, partitions: &[i32]) -> Value {
        let topics = json!([{"Name": topic.name, "Partitions": partitions}]);
        json!({
            "Transactions": [self.request(json!({"Topics": topics}))],
            "V3AndBelowTransactionalId": self.name,
            "V3AndBelowProducerId": self.id,
            "V3AndBelowProducerEpoch": self.epoch,
            "V3AndBelowTopics": topics,
        })
    }

    /// Writes one record to partition 0.
    pub fn write(&self, s: &mut Session, v: i16, topic: &Topic, sequence: i64) -> Value {
        let batch = Batch::of(1, s.started_ms)
            .by(&self.id, self.epoch, sequence)
            .transactional();
        let reply = s.call(
            "Produce",
            v,
            self.request(produce::request(topic, 0, batch.hex())),
        );
        spell_as_for_old_clients(&mut s.last_reply()["Responses"][0]["PartitionResponses"][0]);
        reply
    }

    /// Ends the transaction, and waits until its markers are written.
    pub fn end(&mut self, s: &mut Session, v: i16, commit: bool) {
        let reply = s.call("EndTxn", v, self.request(json!({"Committed": commit})));
        if reply["ErrorCode"] == 0 {
            self.epoch = reply["ProducerEpoch"].as_i64().unwrap_or(self.epoch);
        }
        self.await_state(s, |state| !state.starts_with("Prepare"));
    }

    fn await_state(&self, s: &mut Session, settled: impl Fn(&str) -> bool) {
        s.until(
            "DescribeTransactions",
            0,
            json!({"TransactionalIds": [self.name]}),
            |reply| {
                reply["TransactionStates"][0]["TransactionState"]
                    .as_str()
                    .is_some_and(&settled)
            },
        );
        // Kafka lists a topic's partitions in the order of a hash table.
        if let Some(partitions) = s
            .last_reply()
            .pointer_mut("/TransactionStates/0/Topics/0/Partitions")
        {
            partitions
                .as_array_mut()
                .unwrap()
                .sort_by_key(Value::as_i64);
        }
    }

    fn describe(&self, s: &mut Session) {
        self.await_state(s, |_| true);
    }

    /// The ways in which a request can name the wrong producer.
    fn impostors(&self, s: &Session) -> [Self; 5] {
        [
            Self {
                name: String::new(),
                ..self.clone()
            },
            Self {
                name: s.name("missing"),
                ..self.clone()
            },
            Self {
                id: json!(i64::MAX),
                ..self.clone()
            },
            Self {
                epoch: self.epoch - 1,
                ..self.clone()
            },
            Self {
                epoch: self.epoch + 1,
                ..self.clone()
            },
        ]
    }
}

/// When Kafka verifies an old and a new client's writes together, either may get the other's code.
fn spell_as_for_old_clients(partition: &mut Value) {
    if partition["ErrorCode"] == TRANSACTION_ABORTABLE {
        partition["ErrorCode"] = json!(INVALID_TXN_STATE);
    }
}

/// A TxnOffsetCommit of one partition, whose transaction may not be open.
pub fn commit_offsets(s: &mut Session, v: i16, request: Value) {
    s.call("TxnOffsetCommit", v, request);
    spell_as_for_old_clients(&mut s.last_reply()["Topics"][0]["Partitions"][0]);
}

/// Compares what a consumer of committed records sees of partition 0.
pub fn read_committed(s: &mut Session, topic: &Topic) {
    let level = json!({"IsolationLevel": 1});
    newest(
        s,
        "Fetch",
        with(fetch::request(topic, &[(0, 0)]), level.clone()),
    );
    // Kafka also lists aborted transactions that start after all that it sends.
    let partition = &mut s.last_reply()["Responses"][0]["Partitions"][0];
    let stable = partition["LastStableOffset"].as_i64();
    if let Some(aborted) = partition["AbortedTransactions"].as_array_mut() {
        aborted.retain(|one| one["FirstOffset"].as_i64() < stable);
    }
    newest(
        s,
        "ListOffsets",
        with(positions::lookup(topic, 0, positions::LATEST), level),
    );
}

fn set_up(s: &mut Session) -> Topic {
    await_coordinators(s);
    s.topic("t", 2, json!({}))
}

fn initializing(s: &mut Session) {
    await_coordinators(s);
    let producer = Producer::start(s, "p");
    let starts = [
        json!({}),
        json!({"TransactionalId": ""}),
        json!({"TransactionTimeoutMs": 0}),
        json!({"TransactionTimeoutMs": 900_000}),
        json!({"TransactionTimeoutMs": 900_001}),
        json!({"ProducerId": 5}),
        json!({"ProducerEpoch": 5}),
    ];
    for fields in starts {
        s.step(fields.to_string());
        let start = with(json!({"ProducerId": -1, "ProducerEpoch": -1}), fields);
        at_every_version(s, "InitProducerId", &producer.request(start));
    }
    for v in 3..=s.newest("InitProducerId") {
        let producer = Producer::start(s, v);
        for epoch in [0, 0, 1, 0, 1, 5] {
            s.step(format!("a producer that was at epoch {epoch}"));
            s.call(
                "InitProducerId",
                v,
                producer.request(json!({"ProducerEpoch": epoch})),
            );
        }
        s.call(
            "InitProducerId",
            v,
            producer.request(json!({"ProducerId": i64::MAX})),
        );
        s.call(
            "InitProducerId",
            v,
            producer.request(json!({"TransactionalId": s.name(v + 10)})),
        );
        producer.describe(s);
    }
}

fn the_older_flow_at_every_version(s: &mut Session) {
    let topic = set_up(s);
    let mut producer = Producer::start(s, "p");
    for v in 0..=4 {
        let commit = v % 2 == 0;
        s.step(format!("EndTxn v{v}"));
        s.call(
            "AddPartitionsToTxn",
            v.min(3),
            producer.adding(&topic, &[0]),
        );
        s.call(
            "AddPartitionsToTxn",
            v.min(3),
            producer.adding(&topic, &[0, 1]),
        );
        producer.write(s, 7 + v, &topic, v.into());
        producer.describe(s);
        read_committed(s, &topic);
        for commit in [commit, commit, !commit] {
            producer.end(s, v, commit);
        }
        read_committed(s, &topic);
    }
}

fn version_2(s: &mut Session) {
    let topic = set_up(s);
    let mut producer = Producer::start(s, "p");
    s.step("with nothing begun");
    producer.end(s, 5, true);
    producer.end(s, 5, false);
    for commit in [true, false] {
        s.step(format!("commit: {commit}"));
        producer.write(s, 12, &topic, 1);
        producer.write(s, 12, &topic, 0);
        producer.write(s, 13, &topic, 1);
        let before = producer.clone();
        producer.end(s, 5, commit);
        s.step("late requests");
        before.clone().end(s, 5, commit);
        before.clone().end(s, 5, !commit);
        before.write(s, 12, &topic, 2);
        producer.end(s, 5, true);
        read_committed(s, &topic);
        s.step("a late end leaves the next transaction alone");
        producer.write(s, 12, &topic, 0);
        before.clone().end(s, 5, commit);
        producer.end(s, 5, commit);
        producer.end(s, 5, false);
    }
    read_committed(s, &topic);
}

fn refused_requests(s: &mut Session) {
    let (topic, missing) = (set_up(s), Topic::missing(s));
    Producer::start(s, "p");
    let producer = Producer::start(s, "p");
    s.step("with no transaction");
    for v in 0..=4 {
        s.call(
            "EndTxn",
            v,
            producer.request(json!({"Committed": v % 2 == 0})),
        );
    }
    for (topic, partitions) in [
        (&missing, &[0][..]),
        (&topic, &[0, 2]),
        (&topic, &[]),
        (&topic, &[0]),
    ] {
        s.step(format!("adding {partitions:?}"));
        at_every_version(s, "AddPartitionsToTxn", &producer.adding(topic, partitions));
        producer.describe(s);
    }
    for (index, impostor) in producer.impostors(s).into_iter().enumerate() {
        s.step(format!("impostor {index}"));
        let in_group =
            impostor.request(with(commit(&topic, 0, 1), json!({"GroupId": s.name("g")})));
        at_every_version(s, "AddPartitionsToTxn", &impostor.adding(&topic, &[1]));
        for api in ["AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn"] {
            at_every_version(s, api, &in_group);
        }
        for v in [10, 11, 12] {
            impostor.write(s, v, &topic, 0);
        }
    }
    let ids = json!(["", s.name("missing"), producer.name]);
    s.call("DescribeTransactions", 0, json!({"TransactionalIds": ids}));
}

fn batched_additions(s: &mut Session) {
    let topic = set_up(s);
    let producers = ["a", "b"].map(|name| Producer::start(s, name));
    for v in 4..=s.newest("AddPartitionsToTxn") {
        for (verifies, partitions) in [(true, &[0][..]), (false, &[0]), (true, &[0, 1])] {
            let transactions = producers.each_ref().map(|producer| {
                let one = producer.adding(&topic, partitions)["Transactions"][0].clone();
                with(one, json!({"VerifyOnly": verifies}))
            });
            s.call(
                "AddPartitionsToTxn",
                v,
                json!({"Transactions": transactions}),
            );
        }
    }
}

fn writes_outside_a_transaction(s: &mut Session) {
    let topic = set_up(s);
    let mut producer = Producer::start(s, "p");
    let in_group = producer.request(with(commit(&topic, 0, 1), json!({"GroupId": s.name("g")})));
    for step in [
        "before one",
        "in one that has other partitions",
        "after one",
    ] {
        s.step(step);
        for v in [3, 10, 11] {
            producer.write(s, v, &topic, 0);
        }
        for v in 0..=4 {
            commit_offsets(s, v, in_group.clone());
        }
        s.call("AddPartitionsToTxn", 3, producer.adding(&topic, &[1]));
        if step.starts_with("in") {
            producer.end(s, 3, false);
        }
    }
    read_committed(s, &topic);
}

fn a_new_producer_fences_the_old(s: &mut Session) {
    let topic = set_up(s);
    let old = Producer::start(s, "p");
    old.write(s, 12, &topic, 0);
    let mut new = Producer::start(s, "p");
    new.describe(s);
    for v in [11, 12] {
        old.write(s, v, &topic, 1);
    }
    at_every_version(s, "EndTxn", &old.request(json!({"Committed": true})));
    newest(s, "InitProducerId", old.request(json!({})));
    new.write(s, 12, &topic, 0);
    new.end(s, 5, true);
    read_committed(s, &topic);
}

fn a_timeout(s: &mut Session) {
    let topic = set_up(s);
    let mut producer = Producer::start_with_timeout(s, "p", 2000);
    producer.write(s, 12, &topic, 0);
    producer.await_state(s, |state| state == "CompleteAbort");
    read_committed(s, &topic);
    for v in [11, 12] {
        producer.write(s, v, &topic, 1);
    }
    at_every_version(s, "EndTxn", &producer.request(json!({"Committed": true})));
    s.deliberately(
        "ErrorCode",
        json!(INVALID_TXN_STATE),
        json!(PRODUCER_FENCED),
    );
    newest(s, "InitProducerId", producer.request(json!({})));
    producer.end(s, 5, false);
}

fn offsets_in_a_transaction(s: &mut Session) {
    let (topic, missing, group) = (set_up(s), Topic::missing(s), s.name("g"));
    let mut producer = Producer::start(s, "p");
    let fetch_all_ways = |s: &mut Session| {
        for (topic, is_strict) in [(Some(&topic), true), (Some(&topic), false), (None, true)] {
            let request = with(
                offsets::fetch(&group, topic),
                json!({"RequireStable": is_strict}),
            );
            for v in [7, 10] {
                s.call("OffsetFetch", v, request.clone());
            }
        }
    };
    for v in s.versions("TxnOffsetCommit") {
        s.step(format!("TxnOffsetCommit v{v}"));
        let in_group = producer.request(json!({"GroupId": group}));
        if v < 5 {
            s.call("AddOffsetsToTxn", v, in_group.clone());
        }
        for (topic, partition) in [(&topic, 0), (&topic, 2), (&missing, 0)] {
            s.call(
                "TxnOffsetCommit",
                v,
                with(in_group.clone(), commit(topic, partition, v.into())),
            );
        }
        producer.describe(s);
        fetch_all_ways(s);
        producer.end(s, v.min(5), v % 2 == 0);
        fetch_all_ways(s);
    }
    s.step("a later plain commit outranks the transaction's");
    let in_group = producer.request(json!({"GroupId": group}));
    newest(
        s,
        "TxnOffsetCommit",
        with(in_group.clone(), commit(&topic, 0, 50)),
    );
    newest(
        s,
        "OffsetCommit",
        with(in_group.clone(), commit(&topic, 0, 60)),
    );
    s.step("a deletion takes a pending offset too");
    newest(
        s,
        "TxnOffsetCommit",
        with(in_group.clone(), commit(&topic, 1, 70)),
    );
    newest(s, "OffsetDelete", with(in_group, commit(&topic, 1, 0)));
    producer.end(s, 5, true);
    fetch_all_ways(s);
}

fn members_in_a_transaction(s: &mut Session) {
    let (topic, group) = (set_up(s), s.name("g"));
    let producer = Producer::start(s, "p");
    let member = Member::new(&group)
        .and(json!({"GroupInstanceId": "a"}))
        .settle(s);
    let variants = [
        json!({}),
        json!({"GenerationIdOrMemberEpoch": 2}),
        json!({"MemberId": "nobody"}),
        json!({"MemberId": "nobody", "GroupInstanceId": null}),
        json!({"GroupId": s.name("missing")}),
        json!({"GroupId": ""}),
    ];
    for variant in variants {
        s.step(variant.to_string());
        let request = producer.request(member.and(commit(&topic, 0, 1)).and(variant).0);
        newest(s, "AddOffsetsToTxn", request.clone());
        at_every_version(s, "TxnOffsetCommit", &request);
    }
}

fn listing(s: &mut Session) {
    let topic = set_up(s);
    let [_, open, mut done] = ["empty", "open", "done"].map(|name| Producer::start(s, name));
    open.write(s, 12, &topic, 0);
    done.write(s, 12, &topic, 0);
    done.end(s, 5, true);
    let filters = [
        json!({}),
        json!({"StateFilters": ["Ongoing", "Empty"]}),
        json!({"StateFilters": ["ongoing", "Dead"]}),
        json!({"ProducerIdFilters": [open.id, i64::MAX]}),
        json!({"DurationFilter": 3_600_000}),
        json!({"TransactionalIdPattern": s.name("(op|do).*")}),
        json!({"TransactionalIdPattern": "open"}),
        json!({"TransactionalIdPattern": ""}),
        json!({"TransactionalIdPattern": "("}),
    ];
    for (index, filter) in filters.into_iter().enumerate() {
        s.step(format!("filter {index}"));
        at_every_version(s, "ListTransactions", &filter);
    }
}

fn an_administrator_aborts(s: &mut Session) {
    let (topic, missing) = (set_up(s), Topic::missing(s));
    for v in s.versions("WriteTxnMarkers") {
        Producer::start(s, v);
        let producer = Producer::start(s, v);
        producer.write(s, 12, &topic, 0);
        let topics = json!([
            {"Name": topic.name, "PartitionIndexes": [0, 2]},
            {"Name": missing.name, "PartitionIndexes": [0]},
        ]);
        let markers = [
            json!({"ProducerEpoch": 0}),
            json!({"TransactionVersion": 2}),
            json!({"CoordinatorEpoch": 5}),
            json!({"CoordinatorEpoch": 4}),
        ];
        for fields in markers {
            s.step(fields.to_string());
            let marker = producer.request(with(json!({"Topics": topics}), fields));
            s.call("WriteTxnMarkers", v, json!({"Markers": [marker]}));
            read_committed(s, &topic);
        }
        s.call("WriteTxnMarkers", v, json!({"Markers": []}));
    }
}
