//! The `consumer` group protocol, and groups that mix it with the classic one.

use serde_json::{Value, json};

use super::super::fetch::with;
use super::super::session::Topic;
use super::classic::{Member, describing};
use super::offsets::{commit, fetch};
use super::{Scenario, Session, at_every_version, await_coordinators, newest, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    a_life_at_every_version,
    refused_heartbeats,
    a_partition_changes_hands,
    epochs_of_commits,
    static_members,
    patterns_and_growing_topics,
    an_upgrade_and_a_downgrade,
    empty_groups_change_protocol,
];

const API: &str = "ConsumerGroupHeartbeat";

/// A member, which chooses its own id.
#[derive(Clone)]
struct Consumer {
    group: String,
    id: String,
    epoch: i64,
}

impl Consumer {
    fn new(s: &Session, group: impl std::fmt::Display, id: &str) -> Self {
        Self {
            group: s.name(group),
            id: id.to_owned(),
            epoch: 0,
        }
    }

    fn request(&self, fields: Value) -> Value {
        let own = json!({
            "..": true,
            "GroupId": self.group,
            "MemberId": self.id,
            "MemberEpoch": self.epoch,
            "GenerationIdOrMemberEpoch": self.epoch,
        });
        with(own, fields)
    }

    fn beat(&mut self, s: &mut Session, fields: Value) -> Value {
        let reply = newest(s, API, self.request(fields));
        if reply["ErrorCode"] == 0 {
            self.epoch = reply["MemberEpoch"].as_i64().unwrap();
        }
        reply
    }

    /// A heartbeat by a member that has to wait for partitions, and is told to ask again soon.
    fn beat_waiting(&mut self, s: &mut Session, fields: Value) {
        self.beat(s, fields);
        s.deliberately("HeartbeatIntervalMs", json!(5000), json!(250));
    }

    fn describe(&self, s: &mut Session) {
        newest(
            s,
            "ConsumerGroupDescribe",
            json!({"GroupIds": [self.group]}),
        );
    }
}

/// With the range assignor, which leaves a broker no choice.
fn joining(topic: &Topic) -> Value {
    json!({
        "MemberEpoch": 0,
        "RebalanceTimeoutMs": 60_000,
        "SubscribedTopicNames": [topic.name],
        "ServerAssignor": "range",
        "TopicPartitions": [],
    })
}

fn owning(topic: &Topic, partitions: &[i32]) -> Value {
    json!({"TopicPartitions": [{"TopicId": topic.id, "Partitions": partitions}]})
}

fn set_up(s: &mut Session) -> Topic {
    await_coordinators(s);
    s.coordinated_topic("t", 2)
}

fn a_life_at_every_version(s: &mut Session) {
    let topic = set_up(s);
    for v in s.versions(API) {
        let mut member = Consumer::new(s, v, if v == 0 { "" } else { "a" });
        let more = json!({"RackId": "east", "ServerAssignor": null});
        let reply = s.call(API, v, member.request(with(joining(&topic), more)));
        member.id = reply["MemberId"].as_str().unwrap().to_owned();
        member.epoch = reply["MemberEpoch"].as_i64().unwrap();
        s.call(API, v, member.request(owning(&topic, &[0, 1])));
        let groups = json!([member.group]);
        let both = describing(&groups);
        at_every_version(s, "ConsumerGroupDescribe", &both);
        at_every_version(s, "DescribeGroups", &both);
        at_every_version(s, "ListGroups", &json!({"TypesFilter": ["consumer"]}));
        newest(s, "DeleteGroups", json!({"GroupsNames": groups}));
        s.call(API, v, member.request(json!({"MemberEpoch": -1})));
        member.describe(s);
        newest(s, "DeleteGroups", json!({"GroupsNames": groups}));
        member.describe(s);
    }
}

fn refused_heartbeats(s: &mut Session) {
    let topic = set_up(s);
    let mut member = Consumer::new(s, "g", "a");
    member.beat(s, joining(&topic));
    let flaws = [
        json!({"GroupId": ""}),
        json!({"GroupId": " "}),
        json!({"MemberId": "", "MemberEpoch": 1}),
        json!({"InstanceId": ""}),
        json!({"RackId": ""}),
        json!({"RebalanceTimeoutMs": -1}),
        json!({"TopicPartitions": null}),
        owning(&topic, &[0]),
        json!({"SubscribedTopicNames": null}),
        json!({"ServerAssignor": "none"}),
        json!({"MemberEpoch": -3}),
        json!({"MemberEpoch": -2}),
        json!({"MemberEpoch": -2, "InstanceId": "none"}),
        json!({"MemberEpoch": 99}),
        json!({"MemberEpoch": 1, "MemberId": "nobody"}),
        json!({"MemberEpoch": -1, "MemberId": "nobody"}),
        json!({"MemberEpoch": 1, "GroupId": s.name("missing")}),
        json!({"MemberEpoch": -1, "GroupId": s.name("missing")}),
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        s.step(format!("flaw {index}"));
        at_every_version(s, API, &member.request(with(joining(&topic), flaw)));
    }
    member.beat(s, with(joining(&topic), json!({"MemberId": ""})));
    member.beat(s, json!({"SubscribedTopicRegex": "("}));
    member.describe(s);
}

/// Two members, of which the second has taken partition 1 from the first.
fn share(
    s: &mut Session,
    topic: &Topic,
    meanwhile: impl Fn(&mut Session, &Consumer),
) -> [Consumer; 2] {
    let [mut first, mut second] = ["a", "b"].map(|id| Consumer::new(s, "g", id));
    first.beat(s, joining(topic));
    second.beat_waiting(s, joining(topic));
    first.describe(s);
    first.beat(s, json!({}));
    first.beat(s, owning(topic, &[0, 1]));
    second.beat_waiting(s, json!({}));
    meanwhile(s, &first);
    first.beat(s, owning(topic, &[0]));
    second.beat(s, json!({}));
    first.describe(s);
    [first, second]
}

fn a_partition_changes_hands(s: &mut Session) {
    let topic = set_up(s);
    let [mut first, mut second] = share(s, &topic, |s, first| first.describe(s));
    s.step("a member that missed a reply");
    let behind = Consumer {
        epoch: first.epoch - 1,
        ..first.clone()
    };
    for fields in [json!({}), owning(&topic, &[0, 1]), owning(&topic, &[0])] {
        behind.clone().beat(s, fields);
    }
    s.step("a member that was fenced joins again");
    first.beat(s, joining(&topic));
    s.step("a member unsubscribes");
    second.beat(s, json!({"SubscribedTopicNames": []}));
    second.beat(s, json!({"TopicPartitions": []}));
    first.beat(s, json!({}));
    second.beat(s, json!({"MemberEpoch": -1}));
    first.describe(s);
    first.beat(s, json!({}));
    first.describe(s);
}

fn epochs_of_commits(s: &mut Session) {
    let topic = set_up(s);
    let try_all = |s: &mut Session, member: &Consumer| {
        for (epoch, partition) in (-1..=member.epoch + 1).flat_map(|epoch| [(epoch, 0), (epoch, 1)])
        {
            s.step(format!(
                "{} at epoch {epoch}, partition {partition}",
                member.id
            ));
            let member = Consumer {
                epoch,
                ..member.clone()
            };
            newest(
                s,
                "OffsetCommit",
                member.request(commit(&topic, partition, epoch)),
            );
            let asked = member.request(fetch(&member.group, Some(&topic)));
            newest(s, "OffsetFetch", json!({"Groups": [asked]}));
        }
    };
    let members = share(s, &topic, try_all);
    members.iter().for_each(|member| try_all(s, member));
    at_every_version(s, "OffsetCommit", &members[0].request(commit(&topic, 0, 9)));
    let stranger = Consumer {
        id: String::new(),
        epoch: -1,
        ..members[0].clone()
    };
    newest(s, "OffsetCommit", stranger.request(commit(&topic, 0, 9)));
    newest(s, "OffsetDelete", stranger.request(commit(&topic, 0, 9)));
    at_every_version(s, "OffsetFetch", &fetch(&stranger.group, Some(&topic)));
}

fn static_members(s: &mut Session) {
    let topic = set_up(s);
    let instance = json!({"InstanceId": "i"});
    let [mut old, mut new] = ["a", "b"].map(|id| Consumer::new(s, "g", id));
    old.beat(s, with(joining(&topic), instance.clone()));
    new.beat(s, with(joining(&topic), instance.clone()));
    let zombie = old.clone();
    old.beat(s, json!({"InstanceId": "i", "MemberEpoch": -2}));
    old.describe(s);
    new.beat(s, with(joining(&topic), instance.clone()));
    zombie.clone().beat(s, instance);
    zombie.clone().beat(s, json!({}));
    new.describe(s);
    s.step("an administrator removes it");
    newest(
        s,
        "LeaveGroup",
        new.request(json!({"Members": [{"GroupInstanceId": "i"}]})),
    );
    new.describe(s);
}

fn patterns_and_growing_topics(s: &mut Session) {
    let topic = set_up(s);
    s.coordinated_topic("t-not-matched", 1);
    let mut member = Consumer::new(s, "g", "a");
    let pattern = json!({"SubscribedTopicNames": null, "SubscribedTopicRegex": s.name("[t-u]")});
    let joined = s.quiet(API, 1, member.request(with(joining(&topic), pattern)));
    member.epoch = joined["MemberEpoch"].as_i64().unwrap();
    // Kafka resolves a pattern in the background, so its epochs are not to be foreseen.
    let mut await_partitions = |s: &mut Session, count: usize| {
        let request = json!({"GroupIds": [member.group]});
        for _ in 0..500 {
            member.beat(s, json!({}));
            s.forget();
            let group = &newest(s, "ConsumerGroupDescribe", request.clone())["Groups"][0];
            s.ignore(&["*Epoch"]);
            let held = &group["Members"][0]["Assignment"]["TopicPartitions"][0]["Partitions"];
            if held.as_array().is_some_and(|held| held.len() == count) {
                return;
            }
            s.forget();
            std::thread::sleep(std::time::Duration::from_millis(40));
        }
        panic!("the member never got {count} partitions");
    };
    await_partitions(s, 2);
    let grown = json!({"Name": topic.name, "Count": 3, "Assignments": null});
    s.quiet(
        "CreatePartitions",
        3,
        json!({"Topics": [grown], "TimeoutMs": 30_000}),
    );
    await_partitions(s, 3);
}

fn an_upgrade_and_a_downgrade(s: &mut Session) {
    let topic = set_up(s);
    let group = s.name("g");
    let mut classic = Member::consumer(&group, &topic.name).and(json!({"GroupInstanceId": "a"}));
    classic.join_at(s, 9);
    let name = format!("{:04x}{}", topic.name.len(), hex::encode(&topic.name));
    classic.sync(
        s,
        &format!("000000000001{name}000000020000000000000001ffffffff"),
    );
    s.step("a member of the new protocol joins");
    let mut modern = Consumer::new(s, "g", "b");
    modern.beat_waiting(s, with(joining(&topic), json!({"InstanceId": "b"})));
    modern.describe(s);
    newest(s, "Heartbeat", classic.0.clone());
    newest(s, "OffsetCommit", classic.and(commit(&topic, 0, 1)).0);
    let classic = classic.settle(s);
    modern.beat(s, json!({}));
    modern.describe(s);
    s.step("classic requests that are refused");
    for flaw in [
        json!({"GenerationId": 9}),
        json!({"MemberId": "b", "GroupInstanceId": "b"}),
    ] {
        newest(s, "Heartbeat", classic.and(flaw.clone()).0);
        newest(s, "SyncGroup", classic.and(flaw).0);
    }
    newest(s, "JoinGroup", Member::new(&group).0);
    s.step("it leaves again");
    modern.beat(s, json!({"MemberEpoch": -1}));
    newest(s, "DescribeGroups", json!({"Groups": [group]}));
    newest(s, "Heartbeat", classic.0.clone());
    classic.settle(s);
}

fn empty_groups_change_protocol(s: &mut Session) {
    let topic = set_up(s);
    let mut modern = Consumer::new(s, "g", "a");
    let worker = Member::new(&modern.group).settle(s);
    newest(s, "OffsetCommit", worker.and(commit(&topic, 0, 5)).0);
    s.step("not while the group is of something else");
    modern.beat(s, joining(&topic));
    worker.leave(s);
    modern.beat(s, joining(&topic));
    modern.beat(s, json!({"MemberEpoch": -1}));
    for api in ["Heartbeat", "SyncGroup"] {
        newest(s, api, worker.0.clone());
    }
    Member::new(&modern.group).settle(s);
    newest(s, "ListGroups", json!({}));
    newest(s, "OffsetFetch", fetch(&modern.group, None));
}
