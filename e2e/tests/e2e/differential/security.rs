//! Administering ACLs, SCRAM credentials and quotas, on a listener that allows everything.

use serde_json::{Value, json};

use super::configs::settle;
use super::fetch::with;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![acls, bad_acls, credentials, quotas, sasl_unasked];

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

/// Lets `principal` read a topic.
pub fn acl(principal: &str, name: &str, pattern: i8) -> Value {
    json!({
        "ResourceType": 2, "ResourceName": name, "ResourcePatternType": pattern,
        "Principal": principal, "Host": "*", "Operation": 3, "PermissionType": 3,
    })
}

pub fn filter(principal: &str, name: Value, pattern: i8) -> Value {
    json!({
        "ResourceTypeFilter": ANY, "ResourceNameFilter": name, "PatternTypeFilter": pattern,
        "PrincipalFilter": principal, "HostFilter": null, "Operation": ANY, "PermissionType": ANY,
    })
}

fn acls(s: &mut Session) {
    for v in s.versions("CreateAcls") {
        let user = format!("User:{}", s.name(v));
        let denial = json!({"PermissionType": 2, "Host": "10.0.0.1", "Operation": 2});
        let creations = json!([
            acl(&user, "orders", LITERAL),
            acl(&user, "orders", LITERAL),
            acl(&user, "ord", PREFIXED),
            acl(&user, "*", LITERAL),
            with(acl(&user, "orders", LITERAL), denial),
        ]);
        s.call("CreateAcls", v, json!({"Creations": creations}));
        s.call("CreateAcls", v, json!({}));
        settle(s);
        let all = filter(&user, Value::Null, ANY);
        for name in [
            Value::Null,
            json!("orders"),
            json!("ord"),
            json!("*"),
            json!(""),
        ] {
            for pattern in [ANY, MATCH, LITERAL, PREFIXED] {
                s.call("DescribeAcls", v, filter(&user, name.clone(), pattern));
            }
        }
        for narrower in [
            json!({"Operation": 2}),
            json!({"PermissionType": 3}),
            json!({"HostFilter": "*"}),
            json!({"ResourceTypeFilter": 3}),
        ] {
            s.call("DescribeAcls", v, with(all.clone(), narrower));
        }
        for filters in [
            json!([]),
            json!([filter(&user, json!("ord"), MATCH)]),
            json!([all, all]),
        ] {
            s.call("DeleteAcls", v, json!({"Filters": filters}));
            settle(s);
            s.call("DescribeAcls", v, all.clone());
        }
    }
}

fn bad_acls(s: &mut Session) {
    let user = format!("User:{}", s.name("u"));
    let creation = |fault| json!({"Creations": [with(acl(&user, "t", LITERAL), fault)]});
    for fault in [
        json!({"ResourceName": ""}),
        json!({"ResourceType": 4}),
        json!({"ResourceType": 99}),
        json!({"Principal": "nobody"}),
        json!({"Operation": 99}),
    ] {
        s.call("CreateAcls", 3, creation(fault));
    }
    for wildcard in [
        json!({"PermissionType": ANY}),
        json!({"ResourcePatternType": MATCH}),
    ] {
        s.call("CreateAcls", 3, creation(wildcard));
        s.deliberately("*.ErrorCode", json!(-1), json!(42));
    }
}

fn credentials(s: &mut Session) {
    let (user, other) = (s.name("u"), s.name("other"));
    let set = |name: &str, mechanism: i8, iterations: i32| {
        let password = "ab".repeat(if mechanism == 1 { 32 } else { 64 });
        json!({
            "Name": name, "Mechanism": mechanism, "Iterations": iterations,
            "Salt": "0102", "SaltedPassword": password,
        })
    };
    let remove = |mechanism: i8| json!({"Name": user, "Mechanism": mechanism});
    for request in [
        json!({}),
        json!({"Upsertions": [set(&user, 1, 4096), set(&other, 2, 16_384)]}),
        json!({"Upsertions": [set(&user, 2, 8192)]}),
        json!({"Upsertions": [set(&user, 2, 4095)]}),
        json!({"Upsertions": [set(&user, 2, 16_385)]}),
        json!({"Upsertions": [set(&user, 9, 4096)]}),
        json!({"Upsertions": [set("", 1, 4096)]}),
        json!({"Upsertions": [set(&user, 1, 5000), set(&user, 1, 6000)]}),
        json!({"Upsertions": [set(&user, 1, 5000)], "Deletions": [remove(1)]}),
        json!({"Deletions": [remove(1)]}),
        json!({"Deletions": [remove(1)]}),
        json!({"Deletions": [remove(9)]}),
        json!({"Deletions": [remove(2)]}),
    ] {
        s.call("AlterUserScramCredentials", 0, request);
        settle(s);
        s.call(
            "DescribeUserScramCredentials",
            0,
            json!({"Users": [{"Name": user}]}),
        );
    }
    for users in [
        Value::Null,
        json!([]),
        json!([{"Name": other}, {"Name": other}]),
    ] {
        s.call("DescribeUserScramCredentials", 0, json!({"Users": users}));
    }
}

/// Part of a filter: `how` is 0 for this name, 1 for the default and 2 for any.
pub fn by(kind: &str, how: i8, name: Value) -> Value {
    json!({"EntityType": kind, "MatchType": how, "Match": name})
}

fn quotas(s: &mut Session) {
    let part = |kind: &str, name: Value| json!({"EntityType": kind, "EntityName": name});
    let set = |key: &str, value: f64| json!({"Key": key, "Value": value});
    for v in s.versions("AlterClientQuotas") {
        let name = s.name(v);
        let user = part("user", json!(name));
        let (produce, fetch) = ("producer_byte_rate", "consumer_byte_rate");
        for (entity, ops) in [
            (json!([user]), json!([set(produce, 1e6), set(fetch, 2e6)])),
            (
                json!([user, part("client-id", json!("app"))]),
                json!([set(fetch, 3e6)]),
            ),
            (
                json!([user, part("client-id", Value::Null)]),
                json!([set(fetch, 4e6)]),
            ),
            (json!([user]), json!([{"Key": fetch, "Remove": true}])),
            (json!([user]), json!([set(produce, 0.0)])),
            (json!([user]), json!([set(produce, 1.5)])),
            (json!([user]), json!([set(produce, 1e6), set(produce, 2e6)])),
            (json!([user]), json!([set("nonsense", 1.0)])),
            (
                json!([part("nonsense", json!("x"))]),
                json!([set(produce, 1e6)]),
            ),
            (json!([]), json!([set(produce, 1e6)])),
        ] {
            s.call(
                "AlterClientQuotas",
                v,
                json!({"Entries": [{"Entity": entity, "Ops": ops}]}),
            );
        }
        let twice = json!([{"Entity": [user, user], "Ops": [set(produce, 1e6)]}]);
        s.call("AlterClientQuotas", v, json!({"Entries": twice}));
        s.deliberately("*.ErrorCode", json!(0), json!(42));
        s.ignore(&["*.Entity[user#1]*", "*.ErrorMessage"]);
        settle(s);
        let named = by("user", 0, json!(name));
        for components in [
            json!([named]),
            json!([named, by("client-id", 0, json!("app"))]),
            json!([named, by("client-id", 1, Value::Null)]),
            json!([named, by("client-id", 2, Value::Null)]),
            json!([named, named]),
            json!([by("user", 0, Value::Null)]),
            json!([by("user", 9, Value::Null)]),
            json!([by("nonsense", 2, Value::Null)]),
        ] {
            for strict in [false, true] {
                s.call(
                    "DescribeClientQuotas",
                    v,
                    json!({"Components": components, "Strict": strict}),
                );
                if let Some(entries) = s.last_reply()["Entries"].as_array_mut() {
                    entries.sort_by_key(|entry| entry["Values"].to_string());
                }
            }
        }
    }
}

fn sasl_unasked(s: &mut Session) {
    for v in s.versions("SaslHandshake") {
        s.call("SaslHandshake", v, json!({"Mechanism": "SCRAM-SHA-512"}));
    }
    for v in s.versions("SaslAuthenticate") {
        s.call("SaslAuthenticate", v, json!({"AuthBytes": "00"}));
    }
}
