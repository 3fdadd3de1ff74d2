//! Creating, growing, deleting and describing topics.

use serde_json::{Value, json};

use super::fetch::with;
use super::schema::NO_ID;
use super::session::{Topic, named_values};
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    creation,
    names,
    assignments,
    growth,
    deletion,
    metadata,
    auto_creation,
    pages,
];

pub fn wish(name: &str, partitions: i32, factor: i32) -> Value {
    json!({"Name": name, "NumPartitions": partitions, "ReplicationFactor": factor})
}

pub fn create(s: &mut Session, v: i16, topics: Value) -> Value {
    s.call("CreateTopics", v, json!({"Topics": topics}))
}

pub fn grow(s: &mut Session, v: i16, topics: Value) -> Value {
    s.call(
        "CreatePartitions",
        v,
        json!({"Topics": topics, "TimeoutMs": 30_000}),
    )
}

pub fn by_name(name: &str) -> Value {
    json!({"Topics": [{"Name": name}], "AllowAutoTopicCreation": false})
}

/// Deletes a topic, and waits until it is seen to be gone.
pub fn delete(s: &mut Session, name: &str) {
    s.call(
        "DeleteTopics",
        5,
        json!({"TopicNames": [name], "TimeoutMs": 30_000}),
    );
    s.until("Metadata", 12, by_name(name), |reply| {
        reply["Topics"][0]["ErrorCode"] != 0
    });
}

fn creation(s: &mut Session) {
    for v in s.versions("CreateTopics") {
        let name = |s: &Session, suffix: &str| s.name(format!("{v}-{suffix}"));
        let (plain, other) = (name(s, "plain"), name(s, "other"));
        s.step("new, then existing");
        create(
            s,
            v,
            json!([wish(&plain, 2, 1), wish(&name(s, "defaults"), -1, -1)]),
        );
        create(s, v, json!([wish(&plain, 2, 1)]));
        s.step("bad counts");
        for (partitions, factor) in [
            (0, 1),
            (-2, 1),
            (1, 0),
            (1, -2),
            (1, 2),
            (0, 0),
            (10_001, 1),
        ] {
            create(s, v, json!([wish(&other, partitions, factor)]));
        }
        s.step("twice in one request");
        create(
            s,
            v,
            json!([
                wish(&other, 1, 1),
                wish(&other, 2, 1),
                wish(&name(s, "once"), 1, 1)
            ]),
        );
        s.step("only validating");
        let dry = json!({"Topics": [wish(&other, 1, 1), wish(&plain, 1, 1)], "validateOnly": true});
        s.call("CreateTopics", v, dry);
        s.step("with settings");
        for configs in [
            json!({"nonsense": "1"}),
            json!({"retention.ms": null}),
            json!({"retention.ms": "soon"}),
            json!({"retention.ms": "5000", "cleanup.policy": "compact,delete"}),
        ] {
            let configured = with(
                wish(&other, 1, 1),
                json!({"Configs": named_values(&configs)}),
            );
            create(s, v, json!([configured]));
        }
        s.step("nothing");
        create(s, v, json!([]));
    }
}

fn names(s: &mut Session) {
    let padded = |s: &Session, len: usize| format!("{:x<len$}", s.name(""));
    let odd = ["", ".", "..", "__cluster_metadata"].map(String::from);
    let own = [
        "a b", "é", "a/b", "A.b_c-9", "A_b.c-9", "a.b.c-9", "A.b_c-9",
    ]
    .map(|it| s.name(it));
    for name in odd
        .into_iter()
        .chain(own)
        .chain([padded(s, 249), padded(s, 250)])
    {
        create(s, 7, json!([wish(&name, 1, 1)]));
    }
}

fn assignments(s: &mut Session) {
    let cases: [&[(i32, &[i32])]; 9] = [
        &[(0, &[1])],
        &[(1, &[1]), (0, &[1])],
        &[(1, &[1])],
        &[(-1, &[1])],
        &[(0, &[1]), (2, &[1])],
        &[(0, &[])],
        &[(0, &[2])],
        &[(0, &[1, 1])],
        &[(0, &[1]), (1, &[1, 2])],
    ];
    for (case, partitions) in cases.into_iter().enumerate() {
        let each = partitions
            .iter()
            .map(|(i, ids)| json!({"PartitionIndex": i, "BrokerIds": ids}));
        let assigned = json!({"Assignments": each.collect::<Value>()});
        for (partitions, factor) in [(1, -1), (-1, 1), (-1, -1)] {
            create(
                s,
                7,
                json!([with(
                    wish(&s.name(case), partitions, factor),
                    assigned.clone()
                )]),
            );
        }
    }
}

fn growth(s: &mut Session) {
    let to = |name: &str, count: i32| json!({"Name": name, "Count": count, "Assignments": null});
    for v in s.versions("CreatePartitions") {
        let name = s.topic(v, 2, json!({})).name;
        for count in [3, 3, 2, 0, -1] {
            grow(s, v, json!([to(&name, count)]));
        }
        s.step("assigned");
        for assigned in [
            json!([]),
            json!([[1], [1]]),
            json!([[2]]),
            json!([[]]),
            json!([[1]]),
        ] {
            let each = assigned
                .as_array()
                .unwrap()
                .iter()
                .map(|ids| json!({"BrokerIds": ids}));
            grow(
                s,
                v,
                json!([with(
                    to(&name, 4),
                    json!({"Assignments": each.collect::<Value>()})
                )]),
            );
        }
        s.step("missing, twice, nothing, and only validating");
        grow(
            s,
            v,
            json!([
                to(&s.name("missing"), 2),
                to("", 2),
                to(&name, 5),
                to(&name, 6)
            ]),
        );
        grow(s, v, json!([]));
        let dry = json!({"Topics": [to(&name, 9)], "ValidateOnly": true, "TimeoutMs": 30_000});
        s.call("CreatePartitions", v, dry);
        s.await_partitions(&name, 4);
        s.call("Metadata", 12, by_name(&name));
    }
}

fn deletion(s: &mut Session) {
    let request = |topics: Value| json!({"Topics": topics, "TimeoutMs": 30_000});
    let missing = Topic::missing(s);
    for v in s.versions("DeleteTopics") {
        let name = s.topic(v, 1, json!({})).name;
        for names in [
            vec![&*name, &name],
            vec![&name, &missing.name, ""],
            vec![&name],
            vec![],
        ] {
            let topics = names.iter().map(|name| json!({"Name": name})).collect();
            s.call(
                "DeleteTopics",
                v,
                with(request(topics), json!({"TopicNames": names})),
            );
        }
    }
    let Topic { name, id } = s.topic("by-id", 1, json!({}));
    for topics in [
        json!([{"Name": name, "TopicId": id}]),
        json!([{"Name": name}, {"TopicId": id}]),
        json!([{"TopicId": id}, {"TopicId": id}]),
        json!([{"TopicId": NO_ID}]),
        json!([{"TopicId": missing.id}]),
        json!([{"TopicId": id}]),
        json!([{"TopicId": id}]),
    ] {
        s.step("by id");
        s.call("DeleteTopics", 6, request(topics));
    }
}

fn metadata(s: &mut Session) {
    let (one, two) = (s.topic("one", 1, json!({})), s.topic("two", 3, json!({})));
    let missing = Topic::missing(s);
    let request = |topics: Value| json!({"Topics": topics, "AllowAutoTopicCreation": false});
    for v in s.versions("Metadata") {
        s.step("all, or none");
        s.call("Metadata", v, request(json!([])));
        if v >= 1 {
            s.call("Metadata", v, request(Value::Null));
        }
        s.step("by name");
        let names = [&two.name, &one.name, &two.name, &s.name("not valid"), ""];
        s.call(
            "Metadata",
            v,
            request(
                names
                    .map(|name| json!({"Name": name}))
                    .into_iter()
                    .collect(),
            ),
        );
        let operations = json!({
            "IncludeClusterAuthorizedOperations": true,
            "IncludeTopicAuthorizedOperations": true,
        });
        s.call("Metadata", v, with(by_name(&one.name), operations.clone()));
        if v >= 4 {
            s.call("Metadata", v, with(by_name(&missing.name), operations));
        }
        if v >= 10 {
            s.step("by id");
            for topics in [
                json!([{"Name": null, "TopicId": one.id}, {"Name": null, "TopicId": missing.id}]),
                json!([{"Name": two.name, "TopicId": one.id}]),
                json!([{"Name": null, "TopicId": one.id}, {"Name": two.name}]),
            ] {
                s.call("Metadata", v, request(topics));
            }
        }
    }
}

fn auto_creation(s: &mut Session) {
    for v in [0, 3, 4, 13] {
        let request = json!({"Topics": [{"Name": s.name(v)}, {"Name": s.name("not valid")}]});
        s.until("Metadata", v, request, |reply| {
            let topics = reply["Topics"].as_array().unwrap();
            topics.iter().any(|topic| topic["ErrorCode"] == 0)
        });
    }
}

fn pages(s: &mut Session) {
    let [a, b, c] = [("a", 2), ("b", 3), ("c", 1)].map(|(it, n)| s.topic(it, n, json!({})).name);
    let names = [&c, &a, &s.name("b-missing"), &b, &a, &s.name("not valid")];
    let topics = names.map(|name| json!({"Name": name}));
    let at = |name: &str, index: i32| json!({"TopicName": name, "PartitionIndex": index});
    for limit in [-1, 0, 1, 2, 5, 6, 2000] {
        for cursor in [
            Value::Null,
            at(&a, 1),
            at(&b, 3),
            at(&b, 9),
            at(&b, -1),
            at("other", 0),
        ] {
            let request =
                json!({"Topics": topics, "ResponsePartitionLimit": limit, "Cursor": cursor});
            s.call("DescribeTopicPartitions", 0, request);
        }
    }
    s.step("all topics");
    s.call(
        "DescribeTopicPartitions",
        0,
        json!({"ResponsePartitionLimit": 3, "Cursor": at(&a, 1)}),
    );
    s.call("DescribeTopicPartitions", 0, json!({"Cursor": at("~", 0)}));
}
