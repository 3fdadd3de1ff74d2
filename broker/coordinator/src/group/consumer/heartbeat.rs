//! ConsumerGroupHeartbeat.

use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Reply,
};
use ottla_wire::{ErrorCode, TopicId};
use prost::Message;

use super::holding::{Held, Partitions};
use super::{ConsumerGroup, Holding, Profile};
use crate::context::Call;
use crate::group::member::Client;
use crate::group::{Group, Groups};
use crate::names::{self, Name, text};
use crate::runtime::{Scope, refused_by_code};
use crate::{Context, Coordinators, partitions};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that stops and means to come back. Its partitions wait for it.
const RESTARTING: i32 = -2;

/// How soon a member asks again while it waits for partitions that others still hold.
const WAITING_INTERVAL: Duration = Duration::from_millis(250);

refused_by_code!(Reply);

struct Refusal(ErrorCode, String);

impl From<ErrorCode> for Refusal {
    fn from(error: ErrorCode) -> Self {
        let reason = match error {
            ErrorCode::GroupIdNotFound => {
                "there is no such consumer group, or it is a classic group that can't be upgraded"
            }
            ErrorCode::UnknownMemberId => "the group has no such member; join it again",
            ErrorCode::FencedMemberEpoch => {
                "the member's epoch is not the one it was given; drop all partitions and join again"
            }
            ErrorCode::FencedInstanceId => "another member has taken over this instance id",
            ErrorCode::UnreleasedInstanceId => "a member with this instance id is still running",
            ErrorCode::GroupMaxSizeReached => "the group is at its limit of members or of bytes",
            ErrorCode::PolicyViolation => "this broker's coordinator.max.bytes is used up",
            other => return Self(other, other.to_string()),
        };
        Self(error, reason.to_owned())
    }
}

impl Refusal {
    fn into_reply(self) -> Reply {
        Reply::default()
            .with_error_code(self.0.code())
            .with_error_message(Some(self.1.into()))
    }
}

/// What is wrong with the request, whatever the state of the group.
fn flaw(request: &Request, version: i16) -> Option<&'static str> {
    let is_blank = |name: &str| name.trim().is_empty();
    let optional = [&request.instance_id, &request.rack_id];
    let mut stored = optional
        .into_iter()
        .chain([&request.subscribed_topic_regex])
        .flatten();
    let is_joining = request.member_epoch == JOINING;
    Some(
        if is_blank(&request.member_id) && (version > 0 || !is_joining) {
            "the member id is empty"
        } else if is_blank(&request.group_id) {
            "the group id is empty"
        } else if optional.into_iter().flatten().any(|name| is_blank(name)) {
            "the instance id and the rack may be null, but not empty"
        } else if !names::fits(&request.member_id) || !stored.all(|name| names::fits(name)) {
            "an id, a rack or a pattern is longer than 32,767 bytes"
        } else if request.member_epoch < RESTARTING {
            "the member epoch is below -2"
        } else if request.member_epoch == RESTARTING && request.instance_id.is_none() {
            "only a static member can leave with epoch -2"
        } else if is_joining && request.rebalance_timeout_ms == -1 {
            "a member that joins must state its rebalance timeout"
        } else if is_joining && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
            "a member that joins must state that it owns no partitions"
        } else if is_joining && !states_subscription(request) {
            "a member that joins must state its topics or a pattern"
        } else {
            return None;
        },
    )
}

fn states_subscription(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

fn validate(cx: &Context<'_>, request: &Request, version: i16) -> Result<(), Refusal> {
    if let Some(flaw) = flaw(request, version) {
        return Err(Refusal(ErrorCode::InvalidRequest, flaw.to_owned()));
    }
    let offered = &cx.settings.consumer_assignors;
    if request
        .server_assignor
        .as_deref()
        .is_some_and(|asked| !offered.iter().any(|a| a == asked))
    {
        let reason = format!("this broker's assignors are {}", offered.join(" and "));
        return Err(Refusal(ErrorCode::UnsupportedAssignor, reason));
    }
    if let Some(Err(error)) = request
        .subscribed_topic_regex
        .as_deref()
        .map(names::pattern)
    {
        return Err(Refusal(
            ErrorCode::InvalidRegularExpression,
            error.to_string(),
        ));
    }
    Ok(())
}

impl Coordinators {
    pub(crate) fn consumer_heartbeat(&mut self, cx: &Context<'_>, call: Call, request: Request) {
        let found = validate(cx, &request, call.version())
            .and_then(|()| Ok(self.shard_of_group(cx, &request.group_id)?));
        match found {
            Ok((groups, mut scope)) => {
                let reply = groups.consumer_heartbeat(&mut scope, &call, &request);
                groups.settle_consumer_group(&mut scope, &request.group_id);
                scope.respond(
                    call,
                    reply.unwrap_or_else(|error| Refusal::from(error).into_reply()),
                );
            }
            Err(refusal) => self.runtime.reply(call, &refusal.into_reply()),
        }
    }
}

impl Groups {
    fn consumer_heartbeat(
        &mut self,
        scope: &mut Scope<'_>,
        call: &Call,
        request: &Request,
    ) -> Result<Reply, ErrorCode> {
        if request.member_epoch == JOINING {
            self.begin_consumer(scope, &request.group_id)?;
        }
        match self.groups.get_mut(request.group_id.as_str()) {
            Some(Group::Consumer(group)) if request.member_epoch <= LEAVING => {
                group.leave(scope, request)
            }
            Some(Group::Consumer(group)) => group.beat(scope, call, request, self.topics_version),
            _ => Err(ErrorCode::GroupIdNotFound),
        }
    }
}

impl ConsumerGroup {
    fn leave(&mut self, scope: &mut Scope<'_>, request: &Request) -> Result<Reply, ErrorCode> {
        let (id, member) = self
            .members
            .identify(&request.member_id, request.instance_id.as_deref())?;
        let id = id.clone();
        if request.member_epoch == RESTARTING {
            let away = Holding {
                epoch: RESTARTING,
                revoking: Held::new(),
                ..member.holding.clone()
            };
            self.hold(&id, away);
            self.time_revocation(scope, &id);
        } else {
            self.remove(scope, &id);
        }
        Ok(Reply::default()
            .with_member_id(Some(text(&id)))
            .with_member_epoch(request.member_epoch))
    }

    fn beat(
        &mut self,
        scope: &mut Scope<'_>,
        call: &Call,
        request: &Request,
        topics_version: u64,
    ) -> Result<Reply, ErrorCode> {
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            let topics = topics
                .iter()
                .map(|topic| (TopicId(topic.topic_id), &topic.partitions));
            topics
                .flat_map(|(topic, indexes)| partitions::of_topic(topic, indexes))
                .collect()
        });
        let (id, replaces) = match request.member_epoch {
            JOINING => self.admit_joiner(scope, request)?,
            _ => (self.admit_member(request, owned.as_ref())?, None),
        };
        let place = replaces.as_ref().unwrap_or(&id);
        let known = self.members.get(place).map(|member| member.profile.clone());
        let profile = updated(known.unwrap_or_default(), call, request);
        let max_size = scope.cx.settings.consumer_max_size;
        self.members
            .make_room(scope, place, profile.encoded_len(), max_size)?;

        self.enroll(scope, &id, replaces.as_ref(), profile);
        self.retarget(scope.cx, topics_version);
        let has_changed = self.reconcile(scope, &id, owned.as_ref());
        self.touch(scope, &id);
        // A client states everything after an error, and may have missed a reply.
        let is_full =
            request.rebalance_timeout_ms != -1 && states_subscription(request) && owned.is_some();
        self.progress(scope.cx, &id, has_changed || is_full)
    }

    /// The joiner's id, and the static member whose place it takes.
    fn admit_joiner(
        &self,
        scope: &mut Scope<'_>,
        request: &Request,
    ) -> Result<(Name, Option<Name>), ErrorCode> {
        let id: Name = match request.member_id.as_str() {
            "" => TopicId(scope.runtime.random_uuid()).to_string().into(),
            chosen => chosen.into(),
        };
        let holder = self.members.of_instance(request.instance_id.as_deref());
        let Some((holder, member)) = holder.and_then(|id| Some((id, self.members.get(id)?))) else {
            return Ok((id, None));
        };
        let is_released = member.holding.epoch == RESTARTING || member.profile.offer.is_some();
        if *holder == id || is_released && self.members.get(&id).is_none() {
            Ok((id, Some(holder.clone())))
        } else {
            Err(ErrorCode::UnreleasedInstanceId)
        }
    }

    fn admit_member(
        &self,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<Name, ErrorCode> {
        let (id, member) = self
            .members
            .identify(&request.member_id, request.instance_id.as_deref())?;
        let Holding {
            epoch,
            previous_epoch,
            assigned,
            ..
        } = &member.holding;
        let missed_reply = request.member_epoch == *previous_epoch
            && previous_epoch < epoch
            && owned.is_some_and(|owned| owned.iter().all(|has| assigned.contains_key(has)));
        let is_current = request.member_epoch == *epoch || missed_reply;
        is_current
            .then(|| id.clone())
            .ok_or(ErrorCode::FencedMemberEpoch)
    }

    fn progress(
        &self,
        cx: &Context<'_>,
        id: &str,
        with_assignment: bool,
    ) -> Result<Reply, ErrorCode> {
        let holding = &self
            .members
            .get(id)
            .ok_or(ErrorCode::UnknownMemberId)?
            .holding;
        let mut interval = cx.group_settings(&self.id).heartbeat_interval;
        if holding.is_waiting {
            interval = interval.min(WAITING_INTERVAL);
        }
        let assignment = with_assignment.then(|| {
            let topics = partitions::pack(holding.assigned.keys())
                .into_iter()
                .map(|topic| {
                    TopicPartitions::default()
                        .with_topic_id(topic.topic().0)
                        .with_partitions(topic.indexes)
                });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(Reply::default()
            .with_member_id(Some(text(id)))
            .with_member_epoch(holding.epoch)
            .with_heartbeat_interval_ms(interval.as_millis() as i32)
            .with_assignment(assignment))
    }
}

/// The profile with what the request states. A heartbeat leaves out what has not changed.
fn updated(mut profile: Profile, call: &Call, request: &Request) -> Profile {
    let instance_id = request
        .instance_id
        .as_deref()
        .or(profile.client.instance_id.as_deref());
    let timeout_ms = match request.rebalance_timeout_ms {
        -1 => profile.client.rebalance_timeout_ms,
        stated => stated,
    };
    profile.client = Client::new(call, instance_id, timeout_ms);
    profile.rack = request
        .rack_id
        .as_deref()
        .map(str::to_owned)
        .or(profile.rack);
    profile.assignor = request
        .server_assignor
        .as_deref()
        .map(str::to_owned)
        .or(profile.assignor);
    profile.offer = None;
    if let Some(topics) = &request.subscribed_topic_names {
        profile.subscribe(topics.iter().map(|topic| topic.to_string()).collect());
    }
    if let Some(pattern) = &request.subscribed_topic_regex {
        profile.pattern = pattern.to_string();
    }
    profile
}
