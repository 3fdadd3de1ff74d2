//! Committing, fetching and deleting offsets.

use serde_json::{Value, json};

use super::super::fetch::with;
use super::super::session::Topic;
use super::classic::Member;
use super::{Scenario, Session, at_every_version, await_coordinators, newest, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    every_version,
    odd_commits,
    commits_by_members,
    deleting,
    a_deleted_topic
];

/// The topics of a request that commits one offset.
pub fn commit(topic: &Topic, partition: i32, offset: i64) -> Value {
    let partitions = json!([{"..": true, "PartitionIndex": partition, "CommittedOffset": offset}]);
    let topic =
        json!({"..": true, "Name": topic.name, "TopicId": topic.id, "Partitions": partitions});
    json!({"Topics": [topic]})
}

/// A request, at any version, for a topic's first three partitions or else for all offsets.
pub fn fetch(group: &str, topic: Option<&Topic>) -> Value {
    let named = |Topic { name, id }: &Topic| {
        let topic = json!({"..": true, "Name": name, "TopicId": id, "PartitionIndexes": [0, 1, 2]});
        json!([topic])
    };
    let one = json!({"..": true, "GroupId": group, "Topics": topic.map(named)});
    with(one.clone(), json!({"Groups": [one]}))
}

fn in_group(group: &str, request: Value) -> Value {
    with(request, json!({"GroupId": group}))
}

fn every_version(s: &mut Session) {
    await_coordinators(s);
    let (topic, missing, group) = (s.coordinated_topic("t", 2), Topic::missing(s), s.name("g"));
    for v in s.versions("OffsetCommit") {
        s.step(format!("after OffsetCommit v{v}"));
        let mut request = in_group(&group, commit(&topic, 0, 100 + i64::from(v)));
        let partition = &mut request["Topics"][0]["Partitions"][0];
        *partition = with(
            partition.clone(),
            json!({"CommittedLeaderEpoch": 7, "CommittedMetadata": "é"}),
        );
        s.call("OffsetCommit", v, request);
        at_every_version(s, "OffsetFetch", &fetch(&group, Some(&topic)));
        s.step("missing things");
        s.call("OffsetCommit", v, in_group(&group, commit(&missing, 0, 1)));
        s.call("OffsetCommit", v, in_group(&group, commit(&topic, 2, 1)));
        s.call("OffsetCommit", v, in_group(&group, commit(&topic, -1, 1)));
        s.call(
            "OffsetCommit",
            v,
            json!({"GroupId": s.name("untouched"), "Topics": []}),
        );
        let stranger = json!({"GenerationIdOrMemberEpoch": 1, "MemberId": "nobody"});
        s.call(
            "OffsetCommit",
            v,
            with(in_group(&s.name("no"), commit(&topic, 0, 1)), stranger),
        );
    }
    for v in s.versions("OffsetFetch") {
        for group in [&group, &s.name("no")] {
            s.call("OffsetFetch", v, fetch(group, Some(&missing)));
            let none = json!({"GroupId": group, "Topics": []});
            s.call(
                "OffsetFetch",
                v,
                with(none.clone(), json!({"Groups": [none]})),
            );
            if v >= 2 {
                s.call("OffsetFetch", v, fetch(group, None));
            }
        }
    }
    s.step("several groups");
    let groups = json!([fetch(&group, None), fetch(&s.name("no"), Some(&topic))]);
    newest(s, "OffsetFetch", json!({"Groups": groups}));
    newest(s, "OffsetFetch", json!({"Groups": []}));
    newest(s, "ListGroups", json!({}));
    newest(s, "DescribeGroups", json!({"Groups": [group]}));
}

fn odd_commits(s: &mut Session) {
    await_coordinators(s);
    let (topic, group) = (s.coordinated_topic("t", 2), s.name("g"));
    let oddities = [
        json!([{"CommittedOffset": -1}, {"PartitionIndex": 1, "CommittedOffset": i64::MIN}]),
        json!([{"CommittedOffset": i64::MAX, "CommittedLeaderEpoch": -5}]),
        json!([{"CommittedOffset": 1, "CommittedMetadata": null}]),
        json!([{"CommittedOffset": 2, "CommittedMetadata": "é".repeat(4096)}]),
        json!([
            {"CommittedMetadata": "x".repeat(4097)},
            {"PartitionIndex": 1},
            {"PartitionIndex": 2},
        ]),
        json!([{"CommittedOffset": 3}, {"CommittedOffset": 4}]),
        json!([]),
    ];
    for (index, partitions) in oddities.into_iter().enumerate() {
        s.step(format!("oddity {index}"));
        let mut request = in_group(&group, commit(&topic, 0, 0));
        request["Topics"][0]["Partitions"] = partitions;
        newest(s, "OffsetCommit", request);
        newest(s, "OffsetFetch", fetch(&group, Some(&topic)));
    }
    s.step("the group whose id is empty");
    newest(s, "OffsetCommit", in_group("", commit(&topic, 0, 9)));
    newest(s, "OffsetFetch", fetch("", Some(&topic)));
    newest(s, "DescribeGroups", json!({"Groups": [""]}));
    newest(s, "ConsumerGroupDescribe", json!({"GroupIds": [""]}));
    newest(s, "OffsetDelete", in_group("", commit(&topic, 0, 0)));
    newest(s, "DeleteGroups", json!({"GroupsNames": [""]}));
}

fn commits_by_members(s: &mut Session) {
    await_coordinators(s);
    let (topic, group) = (s.coordinated_topic("t", 1), s.name("g"));
    let commit_as = |s: &mut Session, member: &Member| {
        at_every_version(s, "OffsetCommit", &member.and(commit(&topic, 0, 5)).0);
    };
    let mut member = Member::new(&group)
        .and(json!({"GroupInstanceId": "a"}))
        .settle(s);
    let variants = [
        json!({}),
        json!({"GenerationIdOrMemberEpoch": 2}),
        json!({"GenerationIdOrMemberEpoch": -1}),
        json!({"MemberId": "nobody"}),
        json!({"GroupInstanceId": "none"}),
        json!({"GenerationIdOrMemberEpoch": -1, "MemberId": "", "GroupInstanceId": null}),
    ];
    for variant in variants {
        s.step(variant.to_string());
        commit_as(s, &member.and(variant));
    }
    s.step("during a rebalance");
    let before = member.clone();
    let other = member.admit(s, Member::new(&group), |s| commit_as(s, &before));
    commit_as(s, &member);
    s.step("once the group is empty");
    other.leave(s);
    member.leave(s);
    commit_as(s, &member);
    commit_as(s, &Member::new(&group));
}

fn deleting(s: &mut Session) {
    await_coordinators(s);
    let (read, unread) = (
        s.coordinated_topic("read", 2),
        s.coordinated_topic("unread", 2),
    );
    let members = [
        Member::consumer(&s.name("consumers"), &read.name),
        Member::new(&s.name("workers")),
        Member::new(&s.name("garbled")).and(json!({"ProtocolType": "consumer"})),
    ];
    for member in members {
        let (member, missing) = (member.settle(s), Topic::missing(s));
        let group = member.0["GroupId"].as_str().unwrap();
        s.step(group);
        for topic in [&read, &unread] {
            newest(s, "OffsetCommit", member.and(commit(topic, 0, 5)).0);
        }
        for (topic, partition) in [
            (&read, 0),
            (&unread, 0),
            (&unread, 1),
            (&unread, 2),
            (&missing, 0),
        ] {
            newest(
                s,
                "OffsetDelete",
                in_group(group, commit(topic, partition, 0)),
            );
        }
        newest(s, "OffsetFetch", fetch(group, None));
        member.leave(s);
        newest(s, "OffsetDelete", in_group(group, commit(&read, 0, 0)));
        newest(s, "OffsetFetch", fetch(group, None));
        newest(s, "DeleteGroups", json!({"GroupsNames": [group]}));
        newest(s, "OffsetFetch", fetch(group, Some(&unread)));
        newest(s, "OffsetDelete", in_group(group, commit(&read, 0, 0)));
    }
}

fn a_deleted_topic(s: &mut Session) {
    await_coordinators(s);
    let (topic, group) = (s.coordinated_topic("t", 1), s.name("g"));
    newest(s, "OffsetCommit", in_group(&group, commit(&topic, 0, 5)));
    s.quiet(
        "DeleteTopics",
        5,
        json!({"TopicNames": [topic.name], "TimeoutMs": 30_000}),
    );
    s.until("OffsetFetch", 7, fetch(&group, None), |reply| {
        reply["Topics"] == json!([])
    });
    let reborn = s.coordinated_topic("t", 1);
    at_every_version(s, "OffsetFetch", &fetch(&group, Some(&reborn)));
    newest(s, "OffsetCommit", in_group(&group, commit(&topic, 0, 6)));
}
