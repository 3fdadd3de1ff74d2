//! The calls about the cluster as a whole, as far as one broker can show them.

use serde_json::{Value, json};

use super::fetch::with;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    api_versions,
    malformed_requests,
    description,
    quorum,
    features,
    elections,
    reassignments,
    unregistering,
    voters,
];

/// Share groups, Streams groups, delegation tokens, telemetry and UnregisterController.
const LEFT_OUT: &[i64] = &[
    38, 39, 40, 41, 71, 72, 76, 77, 78, 79, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94,
];

/// Levels of what only one of the brokers has, and the lower levels that Kafka still supports.
const OTHER_FEATURES: &[&str] = &[
    "*Features[kraft.version]*",
    "*Features[metadata.version]*",
    "*Features[ottla.format.version]*",
    "*Features[share.version]*",
    "*Features[streams.version]*",
    "SupportedFeatures*",
];

fn api_versions(s: &mut Session) {
    let software = |name: &str| json!({"ClientSoftwareName": name, "ClientSoftwareVersion": "1.0"});
    let cluster = s.quiet("DescribeCluster", 0, json!({}))["ClusterId"].clone();
    let to = |cluster: &Value, node: i32| {
        with(
            software("test"),
            json!({"ClusterId": cluster, "NodeId": node}),
        )
    };
    let plain = (0..=s.newest("ApiVersions") + 1).map(|v| (v, software("test")));
    let odd = [
        (3, software("not valid")),
        (3, software("")),
        (5, to(&cluster, 1)),
        (5, to(&cluster, 2)),
        (5, to(&json!("another"), 1)),
        (5, to(&cluster, -1)),
        (5, to(&Value::Null, 1)),
    ];
    for (v, request) in plain.chain(odd) {
        s.call("ApiVersions", v, request);
        s.ignore(OTHER_FEATURES);
        if let Some(apis) = s.last_reply()["ApiKeys"].as_array_mut() {
            apis.retain(|api| !LEFT_OUT.iter().any(|key| api["ApiKey"] == *key));
        }
    }
}

fn malformed_requests(s: &mut Session) {
    let bodies: [(&str, i16, &[u8]); 6] = [
        ("nothing", 1, &[]),
        ("more topics than bytes", 1, &[0x7f, 0xff, 0xff, 0xff]),
        ("a name that ends early", 1, &[0, 0, 0, 1, 0, 9, b'a']),
        ("a null name", 1, &[0, 0, 0, 1, 0xff, 0xff]),
        ("bytes after the body", 1, &[0, 0, 0, 0, 1, 2, 3]),
        ("a version from the future", 99, &[1, 0, 0, 0]),
    ];
    for (what, v, body) in bodies {
        s.step(what);
        let pending = s.send_bytes("Metadata", v, body, json!(hex::encode(body)));
        s.receive(pending);
    }
    s.step("a version that is gone");
    s.call("CreateTopics", 1, json!({}));
}

fn description(s: &mut Session) {
    for v in s.versions("DescribeCluster") {
        for (endpoints, extras) in [(1, false), (1, true), (2, false), (0, false), (9, false)] {
            let request = json!({
                "EndpointType": endpoints,
                "IncludeClusterAuthorizedOperations": extras,
                "IncludeFencedBrokers": extras,
            });
            s.call("DescribeCluster", v, request);
        }
    }
}

fn quorum(s: &mut Session) {
    let topic = |name: &str, indexes: &[i32]| {
        let partitions = indexes.iter().map(|index| json!({"PartitionIndex": index}));
        json!({"TopicName": name, "Partitions": partitions.collect::<Value>()})
    };
    for v in s.versions("DescribeQuorum") {
        for topics in [
            json!([topic("__cluster_metadata", &[0])]),
            json!([topic("__cluster_metadata", &[1])]),
            json!([topic("__cluster_metadata", &[0, 0])]),
            json!([topic("other", &[0])]),
            json!([]),
        ] {
            s.call("DescribeQuorum", v, json!({"Topics": topics}));
            // In a fixed quorum, which this Kafka has, voters have no directory ids.
            s.ignore(&["*.ReplicaDirectoryId"]);
        }
    }
}

fn update(name: &str, level: i16, kind: i8) -> Value {
    json!([{"Feature": name, "MaxVersionLevel": level, "UpgradeType": kind}])
}

fn features(s: &mut Session) {
    for v in s.versions("UpdateFeatures") {
        for updates in [
            update("transaction.version", 2, 1),
            update("transaction.version", 3, 1),
            update("transaction.version", 1, 1),
            update("transaction.version", -1, 2),
            update("group.version", 1, 9),
            update("nonsense", 1, 1),
            json!([]),
        ] {
            s.call("UpdateFeatures", v, json!({"FeatureUpdates": updates}));
        }
    }
}

fn elections(s: &mut Session) {
    let name = s.topic("t", 2, json!({})).name;
    let named = json!([
        {"Topic": name, "Partitions": [0, 2, -1]},
        {"Topic": s.name("missing"), "Partitions": [0]},
    ]);
    for v in s.versions("ElectLeaders") {
        for kind in [0, 1, 2] {
            for topics in [&named, &json!([]), &Value::Null] {
                s.call(
                    "ElectLeaders",
                    v,
                    json!({"ElectionType": kind, "TopicPartitions": topics}),
                );
            }
        }
    }
}

fn reassignments(s: &mut Session) {
    let (name, missing) = (s.topic("t", 2, json!({})).name, s.name("missing"));
    for v in s.versions("AlterPartitionReassignments") {
        for replicas in [
            json!([1]),
            json!([2]),
            json!([1, 1]),
            json!([-1]),
            json!([]),
            Value::Null,
        ] {
            for may_resize in [true, false] {
                let partitions =
                    [0, 2].map(|it| json!({"PartitionIndex": it, "Replicas": replicas}));
                let topics =
                    [&name, &missing].map(|it| json!({"Name": it, "Partitions": partitions}));
                let request = json!({"Topics": topics, "AllowReplicationFactorChange": may_resize});
                s.call("AlterPartitionReassignments", v, request);
            }
        }
        s.call("AlterPartitionReassignments", v, json!({}));
    }
    let named = [&name, &missing].map(|it| json!({"Name": it, "PartitionIndexes": [0, 2]}));
    for topics in [json!(named), json!([]), Value::Null] {
        s.call("ListPartitionReassignments", 0, json!({"Topics": topics}));
    }
}

fn unregistering(s: &mut Session) {
    for id in [2, -1] {
        s.call("UnregisterBroker", 0, json!({"BrokerId": id}));
    }
}

/// This Kafka has a fixed quorum, so only the check that comes first can be compared.
fn voters(s: &mut Session) {
    let voter = json!({"ClusterId": "another", "VoterId": 2, "VoterDirectoryId": "01".repeat(16)});
    for v in s.versions("AddRaftVoter") {
        s.call(
            "AddRaftVoter",
            v,
            with(voter.clone(), json!({"TimeoutMs": 30_000})),
        );
    }
    s.call("RemoveRaftVoter", 0, voter);
}
