//! Groups, offsets and transactions.

pub mod classic;
pub mod consumer;
pub mod offsets;
pub mod transactions;
pub mod walks;

use serde_json::{Value, json};

use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![find_coordinator];

const TRANSACTIONAL_ID_NOT_FOUND: i64 = 105;

/// Waits until the broker has made and loaded every partition of both internal topics.
pub fn await_coordinators(s: &mut Session) {
    for kind in [0, 1] {
        let request = json!({"Key": "any", "KeyType": kind});
        s.until("FindCoordinator", 1, request, |reply| {
            reply["ErrorCode"] == 0
        });
        s.forget();
    }
    // Neighbouring letters hash to neighbouring partitions.
    for key in ["a", "b", "c"] {
        let request = json!({"GroupId": key, "Topics": []});
        s.until("OffsetFetch", 2, request, |reply| reply["ErrorCode"] == 0);
        s.forget();
        s.until(
            "DescribeTransactions",
            0,
            json!({"TransactionalIds": [key]}),
            |reply| reply["TransactionStates"][0]["ErrorCode"] == TRANSACTIONAL_ID_NOT_FOUND,
        );
        s.forget();
    }
}

/// A call at the newest version.
pub fn newest(s: &mut Session, api: &'static str, request: Value) -> Value {
    s.call(api, s.newest(api), request)
}

/// The same call at every version.
fn at_every_version(s: &mut Session, api: &'static str, request: &Value) {
    for v in s.versions(api) {
        s.call(api, v, request.clone());
    }
}

fn find_coordinator(s: &mut Session) {
    await_coordinators(s);
    let (one, other) = (s.name("one"), s.name("other"));
    for kind in [0, 1] {
        s.step(format!("key type {kind}"));
        for (key, keys) in [
            (&*one, json!([one, other, one])),
            ("", json!([""])),
            ("x", json!([])),
        ] {
            let request = json!({"Key": key, "KeyType": kind, "CoordinatorKeys": keys});
            at_every_version(s, "FindCoordinator", &request);
        }
    }
    s.step("a share group, with a key that is not one of its partitions");
    let request = json!({"Key": one, "KeyType": 2, "CoordinatorKeys": [one]});
    at_every_version(s, "FindCoordinator", &request);
}
