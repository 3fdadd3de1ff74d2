//! The resources of one case: the user's own, and another's beside each.

use serde_json::{Value, json};

use super::super::coordination::transactions::Producer;
use super::super::coordination::{newest, offsets};
use super::super::fetch::with;
use super::super::session::{Session, Topic};

pub struct Estate {
    prefix: String,
    /// The user's own, and another's.
    pub topics: [Topic; 2],
    /// One of its own that is not there, and an id that no topic has.
    pub missing: Topic,
    /// Its transaction is open on both topics.
    producer: Option<Producer>,
}

/// One request with the entries that each of `requests` has under `list`.
pub fn merged(list: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    let join = |mut all: Value, next: Value| {
        let entries = next[list].as_array().unwrap().iter().cloned();
        all[list].as_array_mut().unwrap().extend(entries);
        all
    };
    requests.into_iter().reduce(join).unwrap()
}

impl Estate {
    pub fn create(s: &mut Session, case: &str) -> Self {
        let topics = ["own-t", "theirs"].map(|it| s.topic(format!("{case}-{it}"), 1, json!({})));
        let prefix = s.name(case);
        let missing = Topic {
            name: format!("{prefix}-own-missing"),
            ..Topic::missing(s)
        };
        // Ids are compared by when they first appear, so the order within a reply must not decide.
        for topic in topics.iter().chain([&missing]) {
            newest(s, "Metadata", json!({"Topics": [{"TopicId": topic.id}]}));
        }
        // A refusal has the producer id 0, so no producer here may have that.
        s.until(
            "InitProducerId",
            5,
            json!({"TransactionalId": null}),
            |it| it["ErrorCode"] == 0,
        );
        s.forget();
        Self {
            prefix,
            topics,
            missing,
            producer: None,
        }
    }

    pub fn own(&self, suffix: &str) -> String {
        format!("{}-own-{suffix}", self.prefix)
    }

    pub fn own_names(&self) -> Vec<String> {
        let suffixes = ["t", "missing", "not legal", "g", "members", "x"];
        suffixes.map(|it| self.own(it)).into()
    }

    /// A resource of its own, and one that is not.
    pub fn pair(&self, suffix: &str) -> [String; 2] {
        [self.own(suffix), format!("{}-their-{suffix}", self.prefix)]
    }

    /// The same request for its own topic, another's and the missing one, as one.
    pub fn on_topics(&self, list: &str, request: impl Fn(&Topic) -> Value) -> Value {
        merged(list, self.topics.iter().chain([&self.missing]).map(request))
    }

    pub fn each_topic(&self, entry: impl Fn(&String) -> Value) -> Value {
        let all = self.topics.iter().chain([&self.missing]);
        all.map(|topic| entry(&topic.name)).collect()
    }

    pub fn commit(&self, group: &str) -> Value {
        let topics = self.on_topics("Topics", |it| offsets::commit(it, 0, 7));
        with(topics, json!({"GroupId": group}))
    }

    pub fn member(&self, epoch: i32, topics: &[Topic]) -> Value {
        json!({
            "GroupId": self.own("members"), "MemberId": "member", "MemberEpoch": epoch,
            "RebalanceTimeoutMs": 60_000, "TopicPartitions": [],
            "SubscribedTopicNames": topics.iter().map(|it| &*it.name).collect::<Value>(),
        })
    }

    /// Gives the groups offsets and a member, and opens the transaction.
    pub fn occupy(&mut self, s: &mut Session) {
        for group in self.pair("g") {
            newest(s, "OffsetCommit", self.commit(&group));
        }
        let joining = self.member(0, &self.topics[..1]);
        newest(s, "ConsumerGroupHeartbeat", joining);
        let producer = Producer::start(s, &self.own("x")[s.prefix.len()..]);
        for topic in &self.topics {
            s.call("AddPartitionsToTxn", 3, producer.adding(topic, &[0]));
        }
        self.producer = Some(producer);
    }

    /// Ends what would time out, since a later case's listings would show when.
    pub fn vacate(mut self, s: &mut Session) {
        s.quiet("ConsumerGroupHeartbeat", 1, self.member(-1, &[]));
        if let Some(producer) = &mut self.producer {
            producer.end(s, 3, false);
        }
    }
}
