//! Seeded random sequences of group and transaction calls.

use std::env;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::super::fetch::with;
use super::super::session::Topic;
use super::classic::Member;
use super::offsets::{commit, fetch};
use super::transactions::{Producer, commit_offsets, read_committed};
use super::{Scenario, Session, await_coordinators, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![older_flow, version_2];

const SEEDS: u64 = 3;
const CALLS: usize = 250;

fn older_flow(s: &mut Session) {
    walk(s, false);
}

fn version_2(s: &mut Session) {
    walk(s, true);
}

fn walk(s: &mut Session, is_v2: bool) {
    await_coordinators(s);
    let first = env::var("OTTLA_DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + SEEDS {
        let mut walk = Walk {
            rng: SmallRng::seed_from_u64(seed),
            topic: s.coordinated_topic(seed, 2),
            member: Member::new(&s.name(seed)),
            producers: [0, 1].map(|which| Producer::start(s, format!("{seed}-{which}"))),
            sequences: [0; 2],
            seed,
            is_v2,
            s,
        };
        for call in 0..CALLS {
            walk.s.step(format!("seed {seed}, call {call}"));
            if walk.rng.random_bool(0.4) {
                walk.step_group()
            } else {
                walk.step_transaction()
            }
        }
    }
}

/// Two producers and a group with at most one member, so that no call blocks.
struct Walk<'a, 'b> {
    s: &'a mut Session<'b>,
    rng: SmallRng,
    seed: u64,
    is_v2: bool,
    topic: Topic,
    member: Member,
    producers: [Producer; 2],
    sequences: [i64; 2],
}

impl Walk<'_, '_> {
    fn call(&mut self, api: &'static str, request: Value) {
        let version = self.rng.random_range(self.s.versions(api));
        self.s.call(api, version, request);
    }

    /// A commit by the member, by the member as it was or might be, or by a tool.
    fn commit(&mut self) -> Value {
        let voices = [
            json!({}),
            json!({"GenerationIdOrMemberEpoch": self.rng.random_range(0..4)}),
            json!({"GenerationIdOrMemberEpoch": -1, "MemberId": ""}),
        ];
        let voice = voices.choose(&mut self.rng).unwrap().clone();
        let (partition, offset) = (self.rng.random_range(0..3), self.rng.random_range(0..99));
        self.member
            .and(voice)
            .and(commit(&self.topic, partition, offset))
            .0
    }

    fn step_group(&mut self) {
        let group = self.s.name(self.seed);
        let request = self.commit();
        match self.rng.random_range(0..12) {
            0 => self.member.join_at(self.s, self.rng.random_range(0..=9)),
            1 => self.call(
                "SyncGroup",
                with(self.member.0.clone(), json!({"ProtocolName": "first"})),
            ),
            2 => self.call("Heartbeat", self.member.0.clone()),
            3 if !self.member.id().is_null() => {
                self.member.leave(self.s);
                self.member = Member::new(&group);
            }
            4 => self.call("OffsetDelete", request),
            5 => self.call("DeleteGroups", json!({"GroupsNames": [group]})),
            6 => self.call("DescribeGroups", json!({"Groups": [group]})),
            7 | 8 => self.call("OffsetCommit", request),
            _ => {
                let strict = json!({"RequireStable": self.rng.random_bool(0.5)});
                self.call(
                    "OffsetFetch",
                    with(fetch(&group, Some(&self.topic)), strict),
                );
            }
        }
    }

    fn step_transaction(&mut self) {
        let which = self.rng.random_range(0..2);
        let mut producer = self.producers[which].clone();
        let (request, epoch) = (producer.request(self.commit()), producer.epoch);
        let mut pick = |older, newer| {
            self.rng
                .random_range(if self.is_v2 { newer } else { older })
        };
        let [produce, offsets, end] = [
            pick(3..=11, 12..=13),
            pick(0..=4, 5..=6),
            pick(0..=4, 5..=5),
        ];
        match self.rng.random_range(0..14) {
            0 => producer = Producer::start(self.s, format!("{}-{which}", self.seed)),
            1 | 2 if !self.is_v2 => {
                self.call("AddPartitionsToTxn", producer.adding(&self.topic, &[0]))
            }
            3 if !self.is_v2 => self.call("AddOffsetsToTxn", request),
            4 | 5 => commit_offsets(self.s, offsets, request),
            6..=8 => producer.end(self.s, end, self.rng.random_bool(0.6)),
            9 => read_committed(self.s, &self.topic),
            _ => {
                let reply = producer.write(self.s, produce, &self.topic, self.sequences[which]);
                let is_written = reply["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0;
                self.sequences[which] += i64::from(is_written);
            }
        }
        if producer.epoch != epoch {
            self.sequences[which] = 0;
        }
        self.producers[which] = producer;
    }
}
