//! What a user may do, call by call, under each kind of ACL.
//!
//! A case gives a new user some rights over resources of its own, and has it try every call.

mod calls;
mod estate;

use std::fmt::Debug;

use ottla_metadata::access::Operation::{self, *};
use ottla_metadata::access::ResourceType::{self, Cluster, Group, Topic, TransactionalId};
use ottla_metadata::access::{CLUSTER_RESOURCE, PatternType, Permission};
use serde_json::{Value, json};

use self::estate::Estate;
use super::configs::settle;
use super::coordination::await_coordinators;
use super::fetch::with;
use super::line::Party;
use super::{Scenario, Session, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    old_versions,
    one_operation,
    one_operation_on_the_cluster,
    some_resources,
    denials,
    principals_and_hosts,
    a_pattern_finds_only_visible_topics,
    logging_in,
];

const NAMED: [ResourceType; 3] = [Topic, Group, TransactionalId];
const OPERATIONS: [Operation; 8] = [
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
];

/// How an ACL names the resources of a case.
#[derive(Clone, Copy)]
enum Reach {
    /// Those that are the user's own, one by one.
    Literal,
    /// The same, by their prefix.
    Prefix,
    /// Everyone's.
    Wildcard,
}

/// ACLs for some kinds of resource, and the fields in which they differ from an allowance.
struct Grant<'a>(Operation, &'a [ResourceType], Reach, Value);

fn allow(operation: Operation, kinds: &[ResourceType], reach: Reach) -> Grant<'_> {
    Grant(operation, kinds, reach, json!({}))
}

fn deny(operation: Operation, kinds: &[ResourceType], reach: Reach) -> Grant<'_> {
    let denial = json!({"PermissionType": Permission::Deny.code()});
    Grant(operation, kinds, reach, denial)
}

impl Grant<'_> {
    fn acls(&self, user: &str, estate: &Estate) -> Vec<Value> {
        let Self(operation, kinds, reach, fields) = self;
        let of_kind = |&kind: &ResourceType| {
            let (pattern, names) = match (kind, reach) {
                (Cluster, _) => (PatternType::Literal, vec![CLUSTER_RESOURCE.to_owned()]),
                (_, Reach::Literal) => (PatternType::Literal, estate.own_names()),
                (_, Reach::Prefix) => (PatternType::Prefixed, vec![estate.own("")]),
                (_, Reach::Wildcard) => (PatternType::Literal, vec!["*".to_owned()]),
            };
            names.into_iter().map(move |name| {
                let acl = json!({
                    "ResourceType": kind.code(), "ResourceName": name,
                    "ResourcePatternType": pattern.code(), "Principal": format!("User:{user}"),
                    "Host": "*", "Operation": operation.code(),
                    "PermissionType": Permission::Allow.code(),
                });
                with(acl, fields.clone())
            })
        };
        kinds.iter().flat_map(of_kind).collect()
    }
}

/// Sets a case up, and returns its resources and its user.
fn prepare(s: &mut Session, case: &str, grants: &[Grant]) -> (Estate, Party) {
    s.step(format!("preparing {case}"));
    let (mut estate, user) = (Estate::create(s, case), s.name(case));
    s.broker.add_user(&user);
    let acls = grants.iter().flat_map(|it| it.acls(&user, &estate));
    let request = json!({"Creations": acls.collect::<Value>()});
    s.quiet("CreateAcls", 3, request);
    // Kafka shows a change in its settings before the rest of that batch has taken effect.
    settle(s);
    settle(s);
    estate.occupy(s);
    s.step(case);
    (estate, Party::User(user))
}

fn compare(s: &mut Session, case: impl Debug, grants: &[Grant]) {
    compare_at(s, case, grants, |s, api| vec![s.newest(api)]);
}

fn compare_at(
    s: &mut Session,
    case: impl Debug,
    grants: &[Grant],
    versions: fn(&Session, &str) -> Vec<i16>,
) {
    let case = format!("{case:?}").replace(|it: char| !it.is_alphanumeric(), "");
    let (estate, user) = prepare(s, &case, grants);
    s.be(user);
    for (api, request) in estate.calls(s.started_ms) {
        for v in versions(s, api) {
            if fits(api, v, &request) {
                s.call(api, v, request.clone());
            }
        }
    }
    s.be(Party::Admin);
    estate.vacate(s);
}

/// The first versions of two calls have no null with which to ask for every topic.
fn fits(api: &str, version: i16, request: &Value) -> bool {
    !matches!((api, version), ("Metadata", 0) | ("OffsetFetch", 1)) || !request["Topics"].is_null()
}

fn old_versions(s: &mut Session) {
    await_coordinators(s);
    let every = |s: &Session, api: &str| s.versions(api).collect();
    compare_at(s, "nothing", &[], every);
    let client = [Read, Write].map(|it| allow(it, &NAMED, Reach::Prefix));
    compare_at(s, "client", &client, every);
}

fn one_operation(s: &mut Session) {
    await_coordinators(s);
    for operation in OPERATIONS {
        compare(s, operation, &[allow(operation, &NAMED, Reach::Prefix)]);
    }
}

fn one_operation_on_the_cluster(s: &mut Session) {
    await_coordinators(s);
    for &operation in OPERATIONS[2..]
        .iter()
        .chain(&[ClusterAction, IdempotentWrite])
    {
        compare(
            s,
            operation,
            &[allow(operation, &[Cluster], Reach::Literal)],
        );
    }
}

fn some_resources(s: &mut Session) {
    await_coordinators(s);
    for kinds in [
        &[Topic][..],
        &[Group],
        &[TransactionalId],
        &[Group, TransactionalId],
        &NAMED,
    ] {
        compare(s, kinds, &[allow(All, kinds, Reach::Literal)]);
    }
    let everything = [Topic, Group, TransactionalId, Cluster];
    compare(s, "everything", &[allow(All, &everything, Reach::Wildcard)]);
}

fn denials(s: &mut Session) {
    await_coordinators(s);
    for operation in [Read, Write, Delete, Describe, All] {
        let all = allow(All, &NAMED, Reach::Wildcard);
        compare(s, operation, &[all, deny(operation, &NAMED, Reach::Prefix)]);
    }
    for (case, reach) in [("literal", Reach::Literal), ("wildcard", Reach::Wildcard)] {
        let own = allow(All, &NAMED, Reach::Prefix);
        compare(s, case, &[own, deny(All, &[Topic], reach)]);
    }
}

fn principals_and_hosts(s: &mut Session) {
    await_coordinators(s);
    for (case, fields) in [
        ("everyone", json!({"Principal": "User:*"})),
        ("another", json!({"Principal": "User:another"})),
        ("here", json!({"Host": "127.0.0.1"})),
        ("elsewhere", json!({"Host": "192.0.2.1"})),
    ] {
        // With Write for everyone, the users of other scenarios would be given producer ids.
        compare(s, case, &[Grant(Read, &NAMED, Reach::Prefix, fields)]);
    }
}

fn a_pattern_finds_only_visible_topics(s: &mut Session) {
    await_coordinators(s);
    let (estate, user) = prepare(s, "regex", &[allow(Read, &NAMED, Reach::Prefix)]);
    s.be(user);
    let mut request = json!({
        "GroupId": estate.own("by-pattern"), "MemberId": "member", "RebalanceTimeoutMs": 60_000,
        "SubscribedTopicRegex": s.name("regex.*"), "TopicPartitions": [],
    });
    let api = "ConsumerGroupHeartbeat";
    request["MemberEpoch"] = s.quiet(api, 1, request.clone())["MemberEpoch"].take();
    s.until(api, 1, request, |reply| {
        reply["Assignment"]["TopicPartitions"][0].is_object()
    });
    // Kafka matches patterns in the background, and takes an epoch more.
    s.ignore(&["MemberEpoch"]);
}

fn logging_in(s: &mut Session) {
    let handshake = |name| ("SaslHandshake", 1, json!({"Mechanism": name}));
    let token = |text| {
        (
            "SaslAuthenticate",
            2,
            json!({"AuthBytes": hex::encode(text)}),
        )
    };
    let metadata = || ("Metadata", 12, json!({"Topics": []}));
    let scram = || handshake("SCRAM-SHA-512");
    for calls in [
        vec![metadata()],
        vec![handshake("GSSAPI"), scram()],
        vec![scram(), token("n,,n=nobody,r=nonce"), metadata()],
        vec![scram(), token("not SCRAM"), metadata()],
    ] {
        s.be(Party::Stranger);
        for (api, version, request) in calls {
            s.call(api, version, request);
            s.ignore(&["Mechanisms"]);
        }
    }
}
