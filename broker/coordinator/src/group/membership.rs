//! The requests of the classic protocol, routed to whichever kind of group they are for.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ErrorCode;

use super::member::Offer;
use super::{Group, Groups};
use crate::context::Call;
use crate::message::code;
use crate::runtime::{Response, Runtime, Scope, millis, refused_by_code};
use crate::{Context, Coordinators};

const FIRST_JOIN_VERSION_WITH_INVITATION: i16 = 4;
const FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_SYNC_VERSION_WITH_PROTOCOL: i16 = 5;
const FIRST_BATCHED_LEAVE_VERSION: i16 = 3;

refused_by_code!(SyncGroupResponse, LeaveGroupResponse);

impl Response for JoinGroupResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, version: i16) {
        let no_protocol = (version < FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL).then(StrBytes::default);
        *self = Self::default()
            .with_error_code(error.code())
            .with_protocol_name(no_protocol)
            .with_member_id(std::mem::take(&mut self.member_id));
    }
}

pub(super) fn refuse_join(runtime: &mut Runtime, call: Call, member: StrBytes, error: ErrorCode) {
    let response = call.refused(JoinGroupResponse::default().with_member_id(member), error);
    runtime.reply(call, &response);
}

/// Whether the client is first given its member id and then joins with it, so that a join which
/// it repeats does not add a second member.
pub(super) fn needs_invitation(call: &Call, request: &JoinGroupRequest) -> bool {
    call.version() >= FIRST_JOIN_VERSION_WITH_INVITATION
        && request.member_id.is_empty()
        && request.group_instance_id.is_none()
}

impl Coordinators {
    pub(crate) fn join_group(&mut self, cx: &Context<'_>, call: Call, request: JoinGroupRequest) {
        let allowed = cx.settings.group_min_session_timeout..=cx.settings.group_max_session_timeout;
        let timeout_ms = request.session_timeout_ms;
        let offer = if request.group_id.is_empty() {
            Err(ErrorCode::InvalidGroupId)
        } else if timeout_ms < 0 || !allowed.contains(&millis(timeout_ms)) {
            Err(ErrorCode::InvalidSessionTimeout)
        } else {
            Offer::parse(&request)
        };
        match offer.and_then(|offer| Ok((offer, self.shard_of_group(cx, &request.group_id)?))) {
            Ok((offer, (groups, mut scope))) => {
                groups.join(&mut scope, call, &request, offer);
                groups.reweigh(&mut scope, &request.group_id);
            }
            Err(error) => refuse_join(&mut self.runtime, call, request.member_id, error),
        }
    }

    pub(crate) fn sync_group(&mut self, cx: &Context<'_>, call: Call, request: SyncGroupRequest) {
        let names_protocol = request.protocol_type.is_some() && request.protocol_name.is_some();
        if call.version() >= FIRST_SYNC_VERSION_WITH_PROTOCOL && !names_protocol {
            let error = ErrorCode::InconsistentGroupProtocol;
            return self.runtime.refuse::<SyncGroupResponse>(call, error);
        }
        let (groups, mut scope) = match self.shard_of_named_group(cx, &request.group_id) {
            Ok(found) => found,
            // So that the client stays with this coordinator, and joins again.
            Err(ErrorCode::CoordinatorLoadInProgress) => {
                let error = ErrorCode::RebalanceInProgress;
                return self.runtime.refuse::<SyncGroupResponse>(call, error);
            }
            Err(error) => return self.runtime.refuse::<SyncGroupResponse>(call, error),
        };
        match groups.groups.get_mut(request.group_id.as_str()) {
            Some(Group::Classic(group)) => group.sync(&mut scope, call, &request),
            Some(Group::Consumer(group)) => {
                let synced = group.sync_classic(&mut scope, &request);
                scope.conclude(call, synced);
            }
            None => scope
                .runtime
                .refuse::<SyncGroupResponse>(call, ErrorCode::UnknownMemberId),
        }
        groups.reweigh(&mut scope, &request.group_id);
    }

    pub(crate) fn heartbeat(&mut self, cx: &Context<'_>, call: Call, request: HeartbeatRequest) {
        let result = match self.shard_of_named_group(cx, &request.group_id) {
            Ok((groups, mut scope)) => match groups.groups.get_mut(request.group_id.as_str()) {
                Some(Group::Classic(group)) => group.heartbeat(&mut scope, &request),
                Some(Group::Consumer(group)) => group.heartbeat_classic(&mut scope, &request),
                None => Err(ErrorCode::UnknownMemberId),
            },
            // Clients have no good answer to this error here, and the member loses nothing.
            Err(ErrorCode::CoordinatorLoadInProgress) => Ok(()),
            Err(error) => Err(error),
        };
        self.runtime.reply(
            call,
            &HeartbeatResponse::default().with_error_code(code(result.err())),
        );
    }

    pub(crate) fn leave_group(&mut self, cx: &Context<'_>, call: Call, request: LeaveGroupRequest) {
        let (groups, mut scope) = match self.shard_of_named_group(cx, &request.group_id) {
            Ok(found) => found,
            Err(error) => return self.runtime.refuse::<LeaveGroupResponse>(call, error),
        };
        let response = if call.version() >= FIRST_BATCHED_LEAVE_VERSION {
            let errors = groups.leave(&mut scope, &request.group_id, &request.members);
            let members = request
                .members
                .into_iter()
                .zip(errors)
                .map(|(member, error)| {
                    MemberResponse::default()
                        .with_member_id(member.member_id)
                        .with_group_instance_id(member.group_instance_id)
                        .with_error_code(code(error))
                });
            LeaveGroupResponse::default().with_members(members.collect())
        } else {
            let member = MemberIdentity::default().with_member_id(request.member_id);
            let errors = groups.leave(&mut scope, &request.group_id, &[member]);
            LeaveGroupResponse::default().with_error_code(code(errors[0]))
        };
        groups.reweigh(&mut scope, &request.group_id);
        scope.respond(call, response);
    }
}

impl Groups {
    fn join(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        request: &JoinGroupRequest,
        offer: Offer,
    ) {
        let id = request.group_id.as_str();
        let group = match self.groups.get_mut(id) {
            Some(Group::Consumer(group)) if !group.members.is_empty() => {
                group.join_classic(scope, call, request, offer, self.topics_version);
                return self.downgrade_if_all_classic(scope, id);
            }
            Some(Group::Classic(group)) => Ok(group),
            _ if request.member_id.is_empty() => self.begin_classic(scope, id),
            _ => Err(ErrorCode::UnknownMemberId),
        };
        match group {
            Ok(group) => group.join(scope, call, request, offer),
            Err(error) => refuse_join(scope.runtime, call, request.member_id.clone(), error),
        }
    }

    /// Removes members, and gives the error for each.
    fn leave(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
        members: &[MemberIdentity],
    ) -> Vec<Option<ErrorCode>> {
        match self.groups.get_mut(id) {
            Some(Group::Classic(group)) => group.leave(scope, members),
            Some(Group::Consumer(group)) => {
                let errors = members
                    .iter()
                    .map(|member| group.leave_classic(scope, member).err());
                let errors = errors.collect();
                self.settle_consumer_group(scope, id);
                errors
            }
            None => vec![Some(ErrorCode::UnknownMemberId); members.len()],
        }
    }
}
