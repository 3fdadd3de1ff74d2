//! Seeded random sequences of calls on a few topics, which reach states that nobody thought of.

use std::env;

use ottla_wire::Compression;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::batch::Batch;
use super::configs::{self, APPEND, DELETE, SET, SUBTRACT, TOPIC};
use super::positions::{self, EARLIEST, LATEST};
use super::session::Topic;
use super::{Scenario, Session, fetch, idempotence, produce, scenarios, topics};

pub const SCENARIOS: &[Scenario] = scenarios![sequences];

const SEEDS: u64 = 6;
const CALLS: usize = 400;

fn sequences(s: &mut Session) {
    let first = env::var("OTTLA_DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + SEEDS {
        let mut walk = Walk {
            rng: SmallRng::seed_from_u64(seed),
            topics: [0, 1].map(|it| s.topic(format!("{seed}-{it}"), 2, json!({}))),
            producers: [(); 2].map(|()| idempotence::producer(s)),
            sequences: [[0; 2]; 2],
            epochs: [0; 2],
            s,
        };
        for call in 0..CALLS {
            walk.s.step(format!("seed {seed}, call {call}"));
            walk.step();
        }
    }
}

struct Walk<'a, 'b> {
    s: &'a mut Session<'b>,
    rng: SmallRng,
    topics: [Topic; 2],
    producers: [Value; 2],
    /// Each producer's next sequence for each topic's partition 0, if nothing went wrong.
    sequences: [[i64; 2]; 2],
    epochs: [i64; 2],
}

impl Walk<'_, '_> {
    fn step(&mut self) {
        let which = self.rng.random_range(0..2);
        let topic = &self.topics[which].clone();
        let partition = self.pick(&[0, 0, 0, 0, 1, 2]);
        let offset = self.rng.random_range(-1..40);
        match self.rng.random_range(0..100) {
            0..20 => {
                let request = produce::request(topic, partition, self.batch().hex());
                self.call("Produce", request);
            }
            20..40 => self.produce_idempotently(which),
            40..65 => {
                let limits = json!({
                    "MaxBytes": self.pick(&[1, 1 << 20]),
                    "IsolationLevel": self.pick(&[0, 1]),
                });
                let request = fetch::request(topic, &[(partition, offset)]);
                self.call("Fetch", fetch::with(request, limits));
            }
            65..80 => {
                let timestamp = self.timestamp();
                let timestamp = self.pick(&[EARLIEST, LATEST, timestamp]);
                self.call(
                    "ListOffsets",
                    positions::lookup(topic, partition, timestamp),
                );
            }
            80..85 => {
                let request = positions::epoch_end(topic, partition, -1, self.pick(&[-1, 0, 1]));
                self.call("OffsetForLeaderEpoch", request);
            }
            85..88 => drop(self.call(
                "DeleteRecords",
                positions::deletion(topic, partition, offset),
            )),
            88..92 => drop(self.call("Metadata", topics::by_name(&topic.name))),
            92..97 => self.reconfigure(topic),
            97..99 => self.grow(topic),
            _ => self.recreate(which),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn call(&mut self, api: &'static str, request: Value) -> Value {
        let version = self.rng.random_range(self.s.versions(api));
        self.s.call(api, version, request)
    }

    fn timestamp(&mut self) -> i64 {
        self.s.started_ms + self.rng.random_range(0..200)
    }

    fn batch(&mut self) -> Batch {
        let codec = self.pick(&Compression::ALL[..4]);
        Batch::build(codec, |builder| {
            for _ in 0..self.rng.random_range(1..5) {
                let key = self.pick(&[Some(&b"a"[..]), Some(b"b"), Some(b""), Some(b"c"), None]);
                let value = vec![self.rng.random(); self.pick(&[0, 1, 10, 400])];
                builder.push(self.timestamp(), key, Some(&value));
            }
        })
    }

    fn produce_idempotently(&mut self, which: usize) {
        let producer = self.rng.random_range(0..2);
        if self.rng.random_ratio(1, 15) {
            self.epochs[producer] += 1;
            self.sequences[producer] = [0; 2];
        }
        let next = self.sequences[producer][which];
        // A producer's first batch is in order, since the brokers differ on purpose otherwise.
        let slip = if next == 0 {
            0
        } else {
            self.pick(&[0, 0, 0, 0, -2, -4, -12, 1])
        };
        let epoch = (self.epochs[producer] - self.pick(&[0, 0, 0, 0, 0, 0, 0, 1])).max(0);
        let batch = Batch::of(2, self.timestamp());
        let batch = batch.by(&self.producers[producer], epoch, (next + slip).max(0));
        let reply = self.call(
            "Produce",
            produce::request(&self.topics[which], 0, batch.hex()),
        );
        if slip == 0 && reply["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0 {
            self.sequences[producer][which] += 2;
        }
    }

    fn reconfigure(&mut self, topic: &Topic) {
        let edit = self.pick(&[
            ("cleanup.policy", APPEND, Some("compact")),
            ("cleanup.policy", SUBTRACT, Some("compact")),
            ("compression.type", SET, Some("gzip")),
            ("compression.type", SET, Some("uncompressed")),
            ("compression.type", DELETE, None),
            ("max.message.bytes", SET, Some("20")),
            ("max.message.bytes", DELETE, None),
            ("max.message.bytes", DELETE, None),
        ]);
        self.call(
            "IncrementalAlterConfigs",
            configs::edits(TOPIC, &topic.name, &[edit]),
        );
        configs::describe(self.s, TOPIC, &topic.name, &[edit.0]);
        // Kafka describes a setting a moment before its log has it, but not after the next change.
        self.s.call("Metadata", 12, topics::by_name(&topic.name));
        configs::settle(self.s);
    }

    fn grow(&mut self, topic: &Topic) {
        topics::grow(
            self.s,
            3,
            json!([{"Name": topic.name, "Count": 3, "Assignments": null}]),
        );
        self.s.await_partitions(&topic.name, 3);
    }

    fn recreate(&mut self, which: usize) {
        let name = self.topics[which].name.clone();
        topics::delete(self.s, &name);
        let suffix = &name[self.s.prefix.len()..];
        self.topics[which] = self.s.topic(suffix, 2, json!({}));
        for sequences in &mut self.sequences {
            sequences[which] = 0;
        }
    }
}
