//! The classic group protocol, and the administration of its groups.

use serde_json::{Value, json};

use super::super::fetch::with;
use super::{Scenario, Session, at_every_version, await_coordinators, newest, scenarios};

pub const SCENARIOS: &[Scenario] = scenarios![
    a_life_at_every_version,
    refused_joins,
    strangers,
    two_members,
    a_rebalance_that_is_interrupted,
    the_choice_of_protocol,
    static_members,
    timeouts,
    administration,
];

const MEMBER_ID_REQUIRED: i64 = 79;

/// A member's view of its group: the fields that all of its requests carry.
#[derive(Clone)]
pub struct Member(pub Value);

impl Member {
    /// One that has not joined, of a group that is not of consumers.
    pub fn new(group: &str) -> Self {
        Self(json!({
            "..": true,
            "GroupId": group,
            "SessionTimeoutMs": 60_000,
            "RebalanceTimeoutMs": 60_000,
            "ProtocolType": "connect",
            "Protocols": [{"Name": "first", "Metadata": "01"}],
        }))
    }

    /// A consumer of `topic`.
    pub fn consumer(group: &str, topic: &str) -> Self {
        let metadata = format!(
            "000000000001{:04x}{}ffffffff",
            topic.len(),
            hex::encode(topic)
        );
        let protocols = json!([{"Name": "range", "Metadata": metadata}]);
        Self::new(group).and(json!({"ProtocolType": "consumer", "Protocols": protocols}))
    }

    pub fn and(&self, fields: Value) -> Self {
        Self(with(self.0.clone(), fields))
    }

    pub fn id(&self) -> &Value {
        &self.0["MemberId"]
    }

    /// Takes its id and generation from the reply to a join.
    pub fn note(&mut self, reply: &Value) {
        *self = self.and(json!({
            "MemberId": reply["MemberId"],
            "GenerationId": reply["GenerationId"],
            "ProtocolName": reply["ProtocolName"],
            "GenerationIdOrMemberEpoch": reply["GenerationId"],
        }));
    }

    pub fn join_at(&mut self, s: &mut Session, v: i16) {
        let reply = s.call("JoinGroup", v, self.0.clone());
        self.note(&reply);
        if reply["ErrorCode"] == MEMBER_ID_REQUIRED {
            self.join_at(s, v);
        }
    }

    /// Syncs, and as the leader gives `share` to itself.
    pub fn sync(&self, s: &mut Session, share: &str) {
        let shares = json!([{"MemberId": self.id(), "Assignment": share}]);
        newest(s, "SyncGroup", self.and(json!({"Assignments": shares})).0);
    }

    /// Joins and syncs a group that has nobody else.
    pub fn settle(mut self, s: &mut Session) -> Self {
        self.join_at(s, s.newest("JoinGroup"));
        self.sync(s, "");
        self
    }

    pub fn leave(&self, s: &mut Session) {
        newest(s, "LeaveGroup", self.leaving());
    }

    fn leaving(&self) -> Value {
        let me = json!({"MemberId": self.id(), "GroupInstanceId": self.0["GroupInstanceId"]});
        self.and(json!({"Members": [me]})).0
    }

    fn describe(&self, s: &mut Session) {
        newest(s, "DescribeGroups", json!({"Groups": [self.0["GroupId"]]}));
    }

    pub fn await_state(&self, s: &mut Session, state: &str) {
        let request = json!({"Groups": [self.0["GroupId"]]});
        s.until("DescribeGroups", 5, request, |reply| {
            reply["Groups"][0]["GroupState"] == state
        });
    }

    /// Brings a second member into this one's stable group, up to the end of the join phase.
    pub fn admit(
        &mut self,
        s: &mut Session,
        mut other: Self,
        meanwhile: impl Fn(&mut Session),
    ) -> Self {
        if other.0["GroupInstanceId"].is_null() {
            other.note(&s.call("JoinGroup", 9, other.0.clone()));
        }
        let waiting = s.on(1).send("JoinGroup", 9, other.0.clone());
        self.await_state(s.on(0), "PreparingRebalance");
        meanwhile(s);
        self.join_at(s, 9);
        other.note(&s.receive(waiting));
        other
    }
}

/// A request for either of the two calls that describe groups.
pub fn describing(groups: &Value) -> Value {
    json!({"..": true, "Groups": groups, "GroupIds": groups, "IncludeAuthorizedOperations": true})
}

fn a_life_at_every_version(s: &mut Session) {
    await_coordinators(s);
    for v in s.versions("JoinGroup") {
        s.step(format!("with JoinGroup v{v}"));
        let mut member = Member::new(&s.name(v));
        member.join_at(s, v);
        member.describe(s);
        let shares = json!([{"MemberId": member.id(), "Assignment": "0a0b"}]);
        let sync = member.and(json!({"Assignments": shares, "ProtocolName": "first"}));
        s.call("SyncGroup", v.min(5), sync.0);
        s.call("Heartbeat", v.min(4), member.0.clone());
        let groups = json!({"Groups": [s.name(v)], "IncludeAuthorizedOperations": true});
        s.call("DescribeGroups", v.min(6), groups);
        s.call("LeaveGroup", v.min(5), member.leaving());
        member.describe(s);
        s.call("LeaveGroup", v.min(5), member.leaving());
    }
}

fn refused_joins(s: &mut Session) {
    await_coordinators(s);
    let stable = s.name("stable");
    Member::new(&stable).settle(s);
    let flaws = [
        json!({"GroupId": ""}),
        json!({"SessionTimeoutMs": 99}),
        json!({"SessionTimeoutMs": -1}),
        json!({"SessionTimeoutMs": 1_800_001}),
        json!({"MemberId": "nobody"}),
        json!({"ProtocolType": ""}),
        json!({"Protocols": []}),
        json!({"GroupId": stable, "MemberId": "nobody"}),
        json!({"GroupId": stable, "MemberId": "nobody", "GroupInstanceId": "none"}),
        json!({"GroupId": stable, "ProtocolType": "other"}),
        json!({"GroupId": stable, "Protocols": [{"Name": "other", "Metadata": ""}]}),
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        s.step(flaw.to_string());
        at_every_version(s, "JoinGroup", &Member::new(&s.name(index)).and(flaw).0);
    }
}

fn strangers(s: &mut Session) {
    await_coordinators(s);
    let member = Member::new(&s.name("g")).settle(s);
    let flaws = [
        json!({"GroupId": ""}),
        json!({"GroupId": s.name("missing")}),
        json!({"MemberId": "nobody"}),
        json!({"MemberId": ""}),
        json!({"GenerationId": 2}),
        json!({"GenerationId": -1}),
        json!({"GroupInstanceId": "none"}),
        json!({"ProtocolType": "other"}),
        json!({"ProtocolName": "other"}),
        json!({"ProtocolName": null}),
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        s.step(flaw.to_string());
        let stranger = member.and(flaw);
        at_every_version(s, "SyncGroup", &stranger.0);
        at_every_version(s, "Heartbeat", &stranger.0);
        if index < 4 {
            at_every_version(s, "LeaveGroup", &stranger.leaving());
        }
    }
    s.step("nobody leaves");
    newest(s, "LeaveGroup", member.and(json!({"Members": []})).0);
    newest(s, "Heartbeat", member.0);
}

fn two_members(s: &mut Session) {
    await_coordinators(s);
    let mut leader = Member::new(&s.name("g")).settle(s);
    let before = leader.clone();
    let mut follower = leader.admit(s, Member::new(&s.name("g")), |s| {
        newest(s, "Heartbeat", before.0.clone());
        before.sync(s, "");
    });
    s.step("between the join and the sync");
    newest(s, "Heartbeat", follower.0.clone());
    newest(s, "Heartbeat", before.0);
    follower.join_at(s, 9);
    leader.join_at(s, 9);
    let waiting = s.on(1).send("SyncGroup", 5, follower.0.clone());
    let shares = json!([
        {"MemberId": follower.id(), "Assignment": "0f"},
        {"MemberId": "nobody", "Assignment": "ff"},
    ]);
    s.on(0)
        .call("SyncGroup", 5, leader.and(json!({"Assignments": shares})).0);
    s.receive(waiting);
    s.step("stable");
    leader.describe(s);
    follower.join_at(s, 9);
    follower.sync(s, "ee");
    s.step("the leader leaves");
    leader.leave(s);
    newest(s, "Heartbeat", follower.0.clone());
    follower.settle(s).describe(s);
}

fn a_rebalance_that_is_interrupted(s: &mut Session) {
    await_coordinators(s);
    let mut leader = Member::new(&s.name("g")).settle(s);
    let follower = leader.admit(s, Member::new(&s.name("g")), |_| {});
    let waiting = s.on(1).send("SyncGroup", 5, follower.0.clone());
    leader.leave(s.on(0));
    s.receive(waiting);
    s.step("a waiting member is removed");
    let mut leader = follower.settle(s);
    let mut late = Member::new(&s.name("g"));
    late.note(&s.call("JoinGroup", 9, late.0.clone()));
    let waiting = s.on(1).send("JoinGroup", 9, late.0.clone());
    leader.await_state(s.on(0), "PreparingRebalance");
    late.leave(s);
    s.receive(waiting);
    leader.join_at(s, 9);
    s.step("an id that was handed out and given back");
    let mut invited = Member::new(&s.name("g"));
    invited.note(&s.call("JoinGroup", 9, invited.0.clone()));
    invited.leave(s);
    invited.join_at(s, 9);
}

fn the_choice_of_protocol(s: &mut Session) {
    await_coordinators(s);
    let offering = |s: &Session, names: &[&str]| {
        let protocol = |name: &&str| json!({"Name": name, "Metadata": hex::encode(name)});
        let protocols: Value = names.iter().map(protocol).collect();
        Member::new(&s.name("g")).and(json!({"Protocols": protocols}))
    };
    let mut leader = offering(s, &["new", "old"]).settle(s);
    let older = leader.admit(s, offering(s, &["other", "old"]), |_| {});
    leader.sync(s, "01");
    leader.describe(s);
    older.leave(s);
    leader.settle(s).describe(s);
}

fn static_members(s: &mut Session) {
    await_coordinators(s);
    let instance = |s: &Session, id| Member::new(&s.name("g")).and(json!({"GroupInstanceId": id}));
    let mut leader = instance(s, "a").settle(s);
    let follower = leader.admit(s, instance(s, "b"), |_| {});
    leader.sync(s, "0a");
    follower.sync(s, "");
    for (id, v) in [("b", 9), ("a", 9), ("a", 8), ("b", 5)] {
        s.step(format!("{id} restarts, with JoinGroup v{v}"));
        let mut restarted = instance(s, id);
        restarted.join_at(s, v);
        restarted.sync(s, "ff");
    }
    s.step("the old process is fenced");
    for api in ["Heartbeat", "SyncGroup", "JoinGroup"] {
        newest(s, api, follower.0.clone());
    }
    follower.leave(s);
    s.step("an administrator removes instances");
    let members = json!([{"GroupInstanceId": "b"}, {"GroupInstanceId": "none"}, {}]);
    newest(s, "LeaveGroup", leader.and(json!({"Members": members})).0);
    leader.describe(s);
    instance(s, "a").settle(s).describe(s);
}

fn timeouts(s: &mut Session) {
    await_coordinators(s);
    s.step("a session ends");
    let mut silent = Member::new(&s.name("session")).and(json!({"SessionTimeoutMs": 200}));
    silent.join_at(s, 3);
    silent.await_state(s, "Empty");
    newest(s, "Heartbeat", silent.0);
    s.step("a member never syncs");
    let mut stuck = Member::new(&s.name("sync")).and(json!({"RebalanceTimeoutMs": 200}));
    stuck.join_at(s, 3);
    stuck.await_state(s, "Empty");
    s.step("a member does not join again");
    let hasty = Member::new(&s.name("join")).and(json!({"RebalanceTimeoutMs": 2000}));
    let late = hasty.clone().settle(s);
    hasty.settle(s);
    newest(s, "Heartbeat", late.0);
}

fn administration(s: &mut Session) {
    await_coordinators(s);
    let (stable, empty, missing) = (s.name("stable"), s.name("empty"), s.name("missing"));
    Member::new(&stable).settle(s);
    Member::new(&empty).settle(s).leave(s);
    for states in [
        json!([]),
        json!(["Stable"]),
        json!([" EMPTY ", "none"]),
        json!(["none"]),
    ] {
        for types in [
            json!([]),
            json!(["Classic"]),
            json!(["consumer"]),
            json!(["none"]),
        ] {
            at_every_version(
                s,
                "ListGroups",
                &json!({"StatesFilter": states, "TypesFilter": types}),
            );
        }
    }
    for groups in [json!([]), json!([stable, empty, missing])] {
        let request = describing(&groups);
        at_every_version(s, "DescribeGroups", &request);
        at_every_version(s, "ConsumerGroupDescribe", &request);
    }
    for v in s.versions("DeleteGroups") {
        Member::new(&empty).settle(s).leave(s);
        s.call(
            "DeleteGroups",
            v,
            json!({"GroupsNames": [stable, empty, missing, empty]}),
        );
        s.call("DeleteGroups", v, json!({"GroupsNames": []}));
        newest(s, "ListGroups", json!({}));
    }
}
