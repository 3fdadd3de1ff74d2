//! The resources of one case, and a request of every API about them.
//!
//! Most requests name one resource that is the user's own and one that is not. Where success would
//! disturb another scenario, a request has a fault that is found only after the ACLs are checked.

use serde_json::{Value, json};

use super::super::batch::Batch;
use super::super::coordination::classic::describing;
use super::super::coordination::transactions::Producer;
use super::super::coordination::{newest, offsets};
use super::super::fetch::with;
use super::super::session::{Session, Topic};
use super::super::{fetch, positions, produce, security};

type Calls = Vec<(&'static str, Value)>;

pub struct Estate {
    prefix: String,
    /// The user's own, and another's.
    topics: [Topic; 2],
    /// One of its own that is not there, and an id that no topic has.
    missing: Topic,
    /// Its transaction is open on both topics.
    producer: Option<Producer>,
}

/// One request with the entries that each of `requests` has under `list`.
fn merged(list: &str, requests: impl IntoIterator<Item = Value>) -> Value {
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
    fn pair(&self, suffix: &str) -> [String; 2] {
        [self.own(suffix), format!("{}-their-{suffix}", self.prefix)]
    }

    /// The same request for its own topic, another's and the missing one, as one.
    fn on_topics(&self, list: &str, request: impl Fn(&Topic) -> Value) -> Value {
        merged(list, self.topics.iter().chain([&self.missing]).map(request))
    }

    fn each_topic(&self, entry: impl Fn(&String) -> Value) -> Value {
        let all = self.topics.iter().chain([&self.missing]);
        all.map(|topic| entry(&topic.name)).collect()
    }

    fn commit(&self, group: &str) -> Value {
        let topics = self.on_topics("Topics", |it| offsets::commit(it, 0, 7));
        with(topics, json!({"GroupId": group}))
    }

    fn member(&self, epoch: i32, topics: &[Topic]) -> Value {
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

    /// Those that delete come last.
    pub fn calls(&self, now_ms: i64) -> Calls {
        let all = [
            self.about_records(now_ms),
            self.about_topics(),
            self.about_groups(),
            self.about_transactions(now_ms),
            self.about_settings(),
            self.about_the_cluster(),
            self.about_access(),
            self.deletions(),
        ];
        all.concat()
    }

    fn about_records(&self, now_ms: i64) -> Calls {
        let write = |it: &Topic| produce::request(it, 0, Batch::of(1, now_ms).hex());
        let read = |topic| ("Fetch", fetch::request(topic, &[(0, 0)]));
        let on_topics = |request: fn(&Topic) -> Value| self.on_topics("Topics", request);
        let producers = self.each_topic(|it| json!({"Name": it, "PartitionIndexes": [0]}));
        vec![
            ("Produce", self.on_topics("TopicData", write)),
            // Kafka moves the partitions that it refuses to the end of a reply.
            read(&self.topics[0]),
            read(&self.topics[1]),
            read(&self.missing),
            ("ListOffsets", on_topics(|it| positions::lookup(it, 0, -1))),
            (
                "OffsetForLeaderEpoch",
                on_topics(|it| positions::epoch_end(it, 0, -1, 0)),
            ),
            (
                "DeleteRecords",
                on_topics(|it| positions::deletion(it, 0, 0)),
            ),
            ("DescribeProducers", json!({"Topics": producers})),
        ]
    }

    fn about_topics(&self) -> Calls {
        let [own, theirs] = &self.topics;
        let metadata = |topics: Value, creates: bool| {
            let request = json!({
                "Topics": topics, "AllowAutoTopicCreation": creates,
                "IncludeClusterAuthorizedOperations": true,
                "IncludeTopicAuthorizedOperations": true,
            });
            ("Metadata", request)
        };
        // It can't be created, so asking for it shows only whether the user may try.
        let illegal = self.own("not legal");
        let named = json!([&own.name, &theirs.name, &illegal].map(|it| json!({"Name": it})));
        let by_id = |topic: &Topic| json!([{"Name": topic.name, "TopicId": topic.id}]);
        let dry_run = |topics| json!({"Topics": topics, "ValidateOnly": true, "TimeoutMs": 30_000});
        let new = |it: &String| json!({"Name": it, "NumPartitions": 1, "ReplicationFactor": 1});
        let grown = |it: &String| json!({"Name": it, "Count": 2, "Assignments": null});
        let described = self.each_topic(|it| json!({"Name": it}));
        let creation =
            json!({"Topics": self.each_topic(new), "validateOnly": true, "timeoutMs": 30_000});
        vec![
            metadata(named.clone(), false),
            metadata(named, true),
            metadata(by_id(own), false),
            metadata(by_id(theirs), false),
            ("Metadata", json!({"Topics": null})),
            ("DescribeTopicPartitions", json!({"Topics": described})),
            ("CreateTopics", creation),
            ("CreatePartitions", dry_run(self.each_topic(grown))),
        ]
    }

    fn about_groups(&self) -> Calls {
        let (groups, [own, _]) = (self.pair("g"), &self.topics);
        let group = &groups[0];
        let stranger = json!({
            "..": true, "GroupId": group, "MemberId": "stranger", "GenerationId": 9,
            "Members": [{"MemberId": "stranger"}], "ProtocolType": "consumer",
            "ProtocolName": "range",
            "SessionTimeoutMs": 1, "Protocols": [{"Name": "range"}],
        });
        let named = |it: &Topic| offsets::fetch(group, Some(it));
        let mut calls = ["JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup"]
            .map(|api| (api, stranger.clone()))
            .to_vec();
        calls.extend([
            (
                "FindCoordinator",
                json!({"Key": group, "CoordinatorKeys": groups}),
            ),
            ("OffsetCommit", self.commit(group)),
            ("OffsetFetch", named(own)),
            ("OffsetFetch", named(&self.topics[1])),
            ("OffsetFetch", named(&self.missing)),
            (
                "OffsetFetch",
                merged("Groups", groups.iter().map(|it| offsets::fetch(it, None))),
            ),
            ("ListGroups", json!({})),
            ("DescribeGroups", describing(&json!(groups))),
            ("DescribeGroups", describing(&json!([self.own("missing")]))),
            (
                "ConsumerGroupDescribe",
                describing(&json!(self.pair("members"))),
            ),
            ("ConsumerGroupHeartbeat", self.member(99, &self.topics[..1])),
            ("ConsumerGroupHeartbeat", self.member(99, &self.topics)),
        ]);
        calls
    }

    fn about_transactions(&self, now_ms: i64) -> Calls {
        let (ids, [own, theirs]) = (self.pair("x"), &self.topics);
        let impostor = Producer {
            name: self.own("x"),
            id: json!(i64::MAX),
            epoch: 0,
        };
        let batch = Batch::of(1, now_ms).by(&impostor.id, 0, 0).transactional();
        let write = |it: &Topic| produce::request(it, 0, batch.hex());
        let both = [own, theirs].map(|it| impostor.adding(it, &[0]));
        let absent = json!([{"Name": self.missing.name, "PartitionIndexes": [0]}]);
        let group = self.own("g");
        vec![
            (
                "FindCoordinator",
                json!({"KeyType": 1, "Key": ids[0], "CoordinatorKeys": ids}),
            ),
            ("InitProducerId", json!({"TransactionalId": null})),
            (
                "InitProducerId",
                json!({"TransactionalId": ids[0], "TransactionTimeoutMs": -1}),
            ),
            ("AddPartitionsToTxn", merged("V3AndBelowTopics", both)),
            (
                "AddOffsetsToTxn",
                impostor.request(json!({"GroupId": group})),
            ),
            ("TxnOffsetCommit", impostor.request(self.commit(&group))),
            (
                "Produce",
                impostor.request(self.on_topics("TopicData", write)),
            ),
            ("EndTxn", impostor.request(json!({}))),
            (
                "WriteTxnMarkers",
                json!({"Markers": [{"ProducerId": i64::MAX, "Topics": absent}]}),
            ),
            ("DescribeTransactions", json!({"TransactionalIds": ids})),
            ("ListTransactions", json!({})),
        ]
    }

    fn about_settings(&self) -> Calls {
        let topics = self.topics.iter().chain([&self.missing]);
        let mut resources: Vec<_> = topics.map(|it| (2, it.name.clone())).collect();
        resources.extend(self.pair("g").map(|it| (32, it)));
        resources.push((4, "1".to_owned()));
        let resource = |(kind, name)| json!({"..": true, "ResourceType": kind, "ResourceName": name, "ConfigurationKeys": ["none"]});
        let resources: Value = resources.into_iter().map(resource).collect();
        let request = json!({"..": true, "Resources": resources, "ValidateOnly": true});
        vec![
            ("DescribeConfigs", request.clone()),
            ("AlterConfigs", request.clone()),
            ("IncrementalAlterConfigs", request),
            ("ListConfigResources", json!({"ResourceTypes": [4]})),
        ]
    }

    fn about_the_cluster(&self) -> Calls {
        let name = &self.topics[0].name;
        let cancelled = json!([{"Name": name, "Partitions": [{"Replicas": null}]}]);
        let elsewhere =
            json!([{"Path": "/nowhere", "Topics": [{"Name": name, "Partitions": [0]}]}]);
        let quorum = json!([{"TopicName": "other", "Partitions": [{}]}]);
        let feature = json!([{"Feature": "nonsense", "MaxVersionLevel": 1}]);
        let voter = json!({"ClusterId": "another", "VoterId": 2});
        vec![
            (
                "DescribeCluster",
                json!({"IncludeClusterAuthorizedOperations": true}),
            ),
            ("DescribeQuorum", json!({"Topics": quorum})),
            ("DescribeLogDirs", json!({"Topics": []})),
            ("AlterReplicaLogDirs", json!({"Dirs": elsewhere})),
            (
                "ElectLeaders",
                json!({"TopicPartitions": [{"Topic": name, "Partitions": [0]}]}),
            ),
            ("AlterPartitionReassignments", json!({"Topics": cancelled})),
            ("ListPartitionReassignments", json!({})),
            ("UpdateFeatures", json!({"FeatureUpdates": feature})),
            ("UnregisterBroker", json!({"BrokerId": 2})),
            (
                "AddRaftVoter",
                with(voter.clone(), json!({"TimeoutMs": 30_000})),
            ),
            ("RemoveRaftVoter", voter),
        ]
    }

    fn about_access(&self) -> Calls {
        let name = self.own("nobody");
        let principal = format!("User:{name}");
        let (acl, filter) = (
            security::acl(&principal, &name, 3),
            security::filter(&principal, json!("none"), 3),
        );
        let entity = json!([{"EntityType": "user", "EntityName": name}]);
        let quota =
            json!([{"Entity": entity, "Ops": [{"Key": "producer_byte_rate", "Value": 1e6}]}]);
        vec![
            ("CreateAcls", json!({"Creations": [acl]})),
            ("DescribeAcls", filter.clone()),
            ("DeleteAcls", json!({"Filters": [filter]})),
            (
                "AlterClientQuotas",
                json!({"Entries": quota, "ValidateOnly": true}),
            ),
            (
                "DescribeClientQuotas",
                json!({"Components": [security::by("user", 0, json!(name))]}),
            ),
            (
                "AlterUserScramCredentials",
                json!({"Deletions": [{"Name": name, "Mechanism": 1}]}),
            ),
            (
                "DescribeUserScramCredentials",
                json!({"Users": [{"Name": name}]}),
            ),
        ]
    }

    fn deletions(&self) -> Calls {
        let offsets = self.each_topic(|it| json!({"Name": it, "Partitions": [{}]}));
        let gone = [&self.missing.name, &self.topics[1].name];
        let by_name = gone.map(|it| json!({"Name": it}));
        let by_id = self.on_topics("Topics", |it| json!({"Topics": [{"TopicId": it.id}]}));
        let patient = |request| with(request, json!({"TimeoutMs": 30_000}));
        vec![
            (
                "OffsetDelete",
                json!({"GroupId": self.own("g"), "Topics": offsets}),
            ),
            ("DeleteGroups", json!({"GroupsNames": self.pair("g")})),
            (
                "DeleteTopics",
                patient(json!({"TopicNames": gone, "Topics": by_name})),
            ),
            ("DeleteTopics", patient(by_id)),
        ]
    }
}
