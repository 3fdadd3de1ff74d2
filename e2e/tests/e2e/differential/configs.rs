//! Describing and changing the settings of topics, brokers and groups.

use serde_json::{Value, json};

use super::fetch::with;
use super::session::named_values;
use super::topics::{create, wish};
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    describing,
    values_at_their_limits,
    incremental,
    replacing,
    bad_resources,
    groups,
    listing,
];
pub const EXCLUSIVE: &[Scenario] = scenarios![brokers];

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

fn resource(kind: i8, name: &str) -> Value {
    json!({"ResourceType": kind, "ResourceName": name})
}

fn description(kind: i8, name: &str, keys: Value) -> Value {
    let resource = with(resource(kind, name), json!({"ConfigurationKeys": keys}));
    json!({"Resources": [resource], "IncludeSynonyms": true})
}

pub fn edits(kind: i8, name: &str, edits: &[(&str, i8, Option<&str>)]) -> Value {
    let each = edits.iter().map(|(name, operation, value)| {
        json!({"Name": name, "ConfigOperation": operation, "Value": value})
    });
    json!({"Resources": [with(resource(kind, name), json!({"Configs": each.collect::<Value>()}))]})
}

fn alter(s: &mut Session, kind: i8, name: &str, changes: &[(&str, i8, Option<&str>)]) -> Value {
    s.call("IncrementalAlterConfigs", 1, edits(kind, name, changes))
}

/// Waits until the broker has applied every change so far. It applies them in order, so one more
/// change, to a group that has no other use, will do as a mark.
pub fn settle(s: &mut Session) {
    let (group, mark) = (s.name("mark"), (45_000 + s.tally()).to_string());
    let edit = [("consumer.session.timeout.ms", SET, Some(&*mark))];
    s.quiet("IncrementalAlterConfigs", 1, edits(GROUP, &group, &edit));
    s.until(
        "DescribeConfigs",
        4,
        description(GROUP, &group, json!([edit[0].0])),
        |reply| reply["Results"][0]["Configs"][0]["Value"] == mark,
    );
    s.forget();
}

pub fn describe(s: &mut Session, kind: i8, name: &str, keys: &[&str]) {
    settle(s);
    s.call("DescribeConfigs", 4, description(kind, name, json!(keys)));
}

fn describing(s: &mut Session) {
    let configs = json!({"retention.ms": "5000", "cleanup.policy": "compact", "flush.ms": "9"});
    let name = s.topic("t", 1, configs).name;
    for v in s.versions("DescribeConfigs") {
        for keys in [
            Value::Null,
            json!([]),
            json!(["segment.ms", "nonsense", "retention.ms"]),
        ] {
            for extras in [false, true] {
                let flags = json!({"IncludeSynonyms": extras, "IncludeDocumentation": extras});
                s.call(
                    "DescribeConfigs",
                    v,
                    with(description(TOPIC, &name, keys.clone()), flags),
                );
            }
        }
        let keys = json!([
            "num.partitions",
            "node.id",
            "log.retention.hours",
            "log.retention.ms"
        ]);
        s.call("DescribeConfigs", v, description(BROKER, "1", keys));
        for path in [
            "*[num.partitions].ReadOnly",
            "*[log.retention.hours].ReadOnly",
        ] {
            s.deliberately(path, json!(true), json!(false));
        }
        s.call("DescribeConfigs", v, json!({}));
    }
}

/// Every setting that Kafka describes for a topic, against values at and around the usual limits.
fn values_at_their_limits(s: &mut Session) {
    let name = s.topic("t", 1, json!({})).name;
    let described = s.quiet("DescribeConfigs", 4, description(TOPIC, &name, Value::Null));
    let configs = described["Results"][0]["Configs"].as_array().unwrap();
    let mut names: Vec<_> = configs
        .iter()
        .map(|it| it["Name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    let numbers = [
        -131_073,
        -3,
        -2,
        -1,
        0,
        1,
        3,
        4,
        9,
        10,
        17,
        18,
        22,
        23,
        (1 << 20) - 1,
        1 << 20,
    ];
    let large = [i64::from(i32::MAX), 1 << 31, i64::MAX].map(|n| n.to_string());
    let words = [
        "9223372036854775808",
        "",
        " 7 ",
        "+7",
        "0.5",
        "1.5",
        "1e3",
        "true",
        "FALSE",
        "yes",
        "gzip",
        "GZIP",
        "none",
        "compact",
        "delete, compact",
        "delete,delete",
        "LogAppendTime",
        "*",
        "0:1",
        "0:1,*",
        "0:",
    ];
    let values: Vec<_> = (numbers.iter().map(i64::to_string).chain(large))
        .chain(words.map(String::from))
        .collect();
    for setting in names {
        for value in &values {
            s.step(format!("{setting}={value}"));
            let request = edits(TOPIC, &name, &[(setting, SET, Some(value))]);
            s.call(
                "IncrementalAlterConfigs",
                1,
                with(request, json!({"ValidateOnly": true})),
            );
        }
    }
}

fn incremental(s: &mut Session) {
    const POLICY: &str = "cleanup.policy";
    const RETENTION: &str = "retention.ms";
    let cases: [&[(&str, i8, Option<&str>)]; 16] = [
        &[
            (RETENTION, SET, Some("5000")),
            (POLICY, APPEND, Some("compact")),
        ],
        &[(POLICY, APPEND, Some("compact"))],
        &[(POLICY, SUBTRACT, Some("delete"))],
        &[(POLICY, SUBTRACT, Some("other"))],
        &[(POLICY, APPEND, Some("other"))],
        &[(POLICY, SUBTRACT, Some("compact"))],
        &[(POLICY, DELETE, None), ("segment.ms", DELETE, Some("1"))],
        &[(RETENTION, APPEND, Some("1"))],
        &[(RETENTION, SET, None)],
        &[(RETENTION, SET, Some("1")), (RETENTION, SET, Some("2"))],
        &[(RETENTION, SET, Some("6000")), ("nonsense", SET, Some("1"))],
        &[("nonsense", DELETE, None)],
        &[
            ("min.compaction.lag.ms", SET, Some("9")),
            ("max.compaction.lag.ms", SET, Some("8")),
        ],
        &[("message.format.version", SET, Some("3.0"))],
        &[(RETENTION, SET, Some(" 7000 "))],
        &[],
    ];
    for v in s.versions("IncrementalAlterConfigs") {
        let name = s.topic(v, 1, json!({})).name;
        for case in cases {
            s.step(format!("{case:?}"));
            s.call("IncrementalAlterConfigs", v, edits(TOPIC, &name, case));
            describe(s, TOPIC, &name, &[POLICY, RETENTION]);
        }
        s.step("a resource twice");
        let once = edits(TOPIC, &name, cases[0])["Resources"][0].clone();
        s.call(
            "IncrementalAlterConfigs",
            v,
            json!({"Resources": [once, once]}),
        );
        s.call("IncrementalAlterConfigs", v, json!({}));
    }
}

fn replacing(s: &mut Session) {
    for v in s.versions("AlterConfigs") {
        let name = s.topic(v, 1, json!({"retention.ms": "5000"})).name;
        for (configs, dry) in [
            (json!({"segment.ms": "9000"}), true),
            (json!({"segment.ms": "9000"}), false),
            (json!({"segment.ms": null}), false),
            (json!({"segment.ms": "0"}), false),
            (json!({}), false),
        ] {
            let resource = with(
                resource(TOPIC, &name),
                json!({"Configs": named_values(&configs)}),
            );
            s.call(
                "AlterConfigs",
                v,
                json!({"Resources": [resource], "ValidateOnly": dry}),
            );
            describe(s, TOPIC, &name, &["retention.ms", "segment.ms"]);
        }
    }
}

fn bad_resources(s: &mut Session) {
    let (missing, invalid) = (s.name("missing"), s.name("not valid"));
    for (kind, name) in [
        (TOPIC, &*missing),
        (TOPIC, &invalid),
        (TOPIC, ""),
        (BROKER, "2"),
        (BROKER, "-1"),
        (BROKER, "one"),
        (8, ""),
        (8, "2"),
        (GROUP, ""),
        (0, "x"),
        (99, "x"),
    ] {
        s.call("DescribeConfigs", 4, description(kind, name, Value::Null));
        alter(s, kind, name, &[]);
        s.call(
            "AlterConfigs",
            2,
            json!({"Resources": [resource(kind, name)]}),
        );
    }
    alter(s, TOPIC, &missing, &[("retention.ms", SET, Some("soon"))]);
}

fn groups(s: &mut Session) {
    const SESSION: &str = "consumer.session.timeout.ms";
    const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
    let group = s.name("g");
    for edit in [
        (SESSION, DELETE, None),
        (SESSION, SET, Some("50000")),
        (SESSION, SET, Some("44999")),
        (SESSION, SET, Some("60001")),
        (HEARTBEAT, SET, Some("4999")),
        (HEARTBEAT, SET, Some("15000")),
        ("nonsense", SET, Some("1")),
    ] {
        s.step(format!("{edit:?}"));
        alter(s, GROUP, &group, &[edit]);
        describe(s, GROUP, &group, &[SESSION, HEARTBEAT]);
    }
    s.call("ListConfigResources", 1, json!({"ResourceTypes": [GROUP]}));
}

fn listing(s: &mut Session) {
    s.topic("t", 1, json!({}));
    s.call("ListConfigResources", 0, json!({}));
    for kinds in [
        &[][..],
        &[TOPIC],
        &[BROKER, 8],
        &[16],
        &[TOPIC, TOPIC],
        &[TOPIC, 99],
        &[0],
    ] {
        s.call("ListConfigResources", 1, json!({"ResourceTypes": kinds}));
    }
}

fn brokers(s: &mut Session) {
    const RETENTION: &str = "log.retention.ms";
    const SIZE: &str = "message.max.bytes";
    let topic = s.topic("t", 1, json!({})).name;
    for (case, (broker, edit)) in [
        ("", (RETENTION, SET, Some("900000000"))),
        ("1", (RETENTION, SET, Some("800000000"))),
        ("", (SIZE, SET, Some("2000000"))),
        ("", (SIZE, SET, Some("large"))),
        ("", (SIZE, APPEND, Some("1"))),
        ("1", ("group.max.size", SET, Some("5"))),
        ("1", ("min.insync.replicas", SET, Some("2"))),
        ("", (RETENTION, DELETE, None)),
        ("1", (RETENTION, DELETE, None)),
        ("", (SIZE, DELETE, None)),
    ]
    .into_iter()
    .enumerate()
    {
        s.step(format!("{edit:?} for broker {broker:?}"));
        alter(s, BROKER, broker, &[edit]);
        for name in ["", "1"] {
            describe(s, BROKER, name, &[RETENTION, SIZE, "group.max.size"]);
        }
        describe(s, TOPIC, &topic, &["retention.ms", "max.message.bytes"]);
        // Kafka's controller would report its own node's overrides as the new topic's.
        if case == 0 {
            create(s, 7, json!([wish(&s.name("new"), 1, 1)]));
        }
    }
}
