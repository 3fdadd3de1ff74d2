//! A request of every API, about the resources of one case.
//!
//! Most requests name one resource that is the user's own and one that is not. Where success would
//! disturb another scenario, a request has a fault that is found only after the ACLs are checked.

use serde_json::{Value, json};

use super::super::batch::Batch;
use super::super::coordination::classic::describing;
use super::super::coordination::offsets;
use super::super::coordination::transactions::Producer;
use super::super::fetch::with;
use super::super::session::Topic;
use super::super::{fetch, positions, produce, security};
use super::estate::{Estate, merged};

type Calls = Vec<(&'static str, Value)>;

impl Estate {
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
        let no_keys = json!({"..": true, "ConfigurationKeys": ["none"]});
        let resource = |(kind, name)| {
            with(
                no_keys.clone(),
                json!({"ResourceType": kind, "ResourceName": name}),
            )
        };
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
