//! JoinGroup.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use ottla_wire::ErrorCode;

use super::{ClassicGroup, Member, Phase};
use crate::context::Call;
use crate::group::member::{Client, Listed, MAX_MEMBERS, Offer};
use crate::group::membership::{needs_invitation, refuse_join};
use crate::names::{Name, text};
use crate::runtime::{GroupTimer, Scope, millis};

const FIRST_VERSION_THAT_SKIPS_ASSIGNMENT: i16 = 9;

/// How much of the client's name goes into a member id.
const MAX_PREFIX_BYTES: usize = 255;

/// Who a join turns out to be from.
enum Joiner {
    /// A client that must come back with this id.
    Invited(Name),
    New(Name),
    Known(Name),
    /// A static member after a restart.
    Restarted {
        old: Name,
        new: Name,
    },
}

impl ClassicGroup {
    pub fn join(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        request: &JoinGroupRequest,
        offer: Offer,
    ) {
        let member = Member {
            client: Client::joining(&call, request),
            offer,
            ..Member::default()
        };
        match self.admit(scope, &call, request, &member) {
            Err(error) => {
                let is_full = error == ErrorCode::GroupMaxSizeReached;
                let id = if is_full {
                    "".into()
                } else {
                    request.member_id.clone()
                };
                refuse_join(scope.runtime, call, id, error);
            }
            Ok(Joiner::Invited(id)) => {
                let timeout = millis(request.session_timeout_ms);
                scope.set_group_timer(&self.id, GroupTimer::Session(id.clone()), timeout);
                refuse_join(scope.runtime, call, text(&id), ErrorCode::MemberIdRequired);
                self.invited.insert(id);
            }
            Ok(Joiner::New(id)) => {
                self.invited.remove(&id);
                self.generation.protocol_type = Some(request.protocol_type.to_string());
                self.generation.leader.get_or_insert_with(|| id.to_string());
                self.gather(scope, member.client.rebalance_timeout_ms);
                self.members.insert(id.clone(), member);
                self.await_generation(scope, id, call);
            }
            Ok(Joiner::Known(id)) => self.rejoin(scope, call, id, member),
            Ok(Joiner::Restarted { old, new }) => self.replace(scope, call, &old, new, member),
        }
    }

    fn admit(
        &self,
        scope: &mut Scope<'_>,
        call: &Call,
        request: &JoinGroupRequest,
        member: &Member,
    ) -> Result<Joiner, ErrorCode> {
        let (id, instance) = (
            request.member_id.as_str(),
            request.group_instance_id.as_deref(),
        );
        let holder = self.members.of_instance(instance);
        let replaces = holder.map_or(id, |holder| holder);
        self.members.make_room(
            scope,
            replaces,
            member.bytes(),
            scope.cx.settings.group_max_size,
        )?;
        let is_of_type = match &self.generation.protocol_type {
            Some(agreed) if !self.members.is_empty() => **agreed == *request.protocol_type,
            _ => !request.protocol_type.is_empty(),
        };
        if !is_of_type
            || !member
                .offer
                .names()
                .any(|name| self.members.all_support(name))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if !id.is_empty() {
            return match self.invited.get(id) {
                Some(invited) if instance.is_none() => Ok(Joiner::New(invited.clone())),
                _ => Ok(Joiner::Known(
                    self.members.identify(id, instance)?.0.clone(),
                )),
            };
        }
        let prefix = instance.unwrap_or(&member.client.client_id);
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        let new = format!("{prefix}-{}", scope.runtime.random_uuid()).into();
        match holder {
            Some(old) => Ok(Joiner::Restarted {
                old: old.clone(),
                new,
            }),
            None if !needs_invitation(call, request) => Ok(Joiner::New(new)),
            None if self.invited.len() < MAX_MEMBERS => Ok(Joiner::Invited(new)),
            None => Err(ErrorCode::GroupMaxSizeReached),
        }
    }

    fn rejoin(&mut self, scope: &mut Scope<'_>, call: Call, id: Name, mut member: Member) {
        let Some(known) = self.members.get(&id) else {
            return;
        };
        let is_unchanged = known.offer.protocols == member.offer.protocols;
        // A stable group's leader joins to force a rebalance; anyone else has just missed a reply.
        let missed_reply = match self.phase {
            Phase::Syncing => is_unchanged,
            Phase::Stable => is_unchanged && !self.is_leader(&id),
            _ => false,
        };
        if missed_reply {
            return scope.runtime.reply(call, &self.joined(&id));
        }
        member.client.instance_id = known.client.instance_id.clone();
        member.assignment = known.assignment.clone();
        self.members.insert(id.clone(), member);
        self.await_generation(scope, id, call);
    }

    /// Gives a static member's place to its new process, without a rebalance if it can.
    fn replace(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        old: &Name,
        id: Name,
        mut member: Member,
    ) {
        let fenced = self.remove(scope, old, ErrorCode::FencedInstanceId);
        member.assignment = fenced.map(|fenced| fenced.assignment).unwrap_or_default();
        self.members.insert(id.clone(), member);
        let was_leader = self.is_leader(old);
        if was_leader {
            self.generation.leader = Some(id.to_string());
        }
        if self.phase != Phase::Stable || self.members.vote() != self.generation.protocol {
            return self.await_generation(scope, id, call);
        }
        self.save(scope);
        self.touch(scope, &id);
        let mut response = self.joined(&id);
        if call.version() >= FIRST_VERSION_THAT_SKIPS_ASSIGNMENT {
            response.skip_assignment = was_leader;
        } else if was_leader {
            // An older client would compute an assignment that nobody is going to get.
            response = response.with_leader(text(old)).with_members(Vec::new());
        }
        scope.respond(call, response);
    }

    fn await_generation(&mut self, scope: &mut Scope<'_>, id: Name, call: Call) {
        if let Some(earlier) = self.joining.insert(id.clone(), call) {
            refuse_join(
                scope.runtime,
                earlier,
                text(&id),
                ErrorCode::RebalanceInProgress,
            );
        }
        self.rebalance(scope);
    }

    pub(super) fn is_leader(&self, id: &str) -> bool {
        self.generation.leader.as_deref() == Some(id)
    }

    /// What a member is told about the current generation.
    pub(super) fn joined(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.generation.protocol.as_deref().unwrap_or_default();
        let describe = |(id, member): (&Name, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.client.instance_id.as_deref().map(text))
                .with_metadata(member.offer.metadata(protocol))
        };
        let members = self
            .is_leader(id)
            .then(|| self.members.iter().map(describe).collect());
        JoinGroupResponse::default()
            .with_member_id(text(id))
            .with_generation_id(self.generation.number)
            .with_protocol_type(self.generation.protocol_type.as_deref().map(text))
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(self.generation.leader.as_deref().unwrap_or_default()))
            .with_members(members.unwrap_or_default())
    }
}
