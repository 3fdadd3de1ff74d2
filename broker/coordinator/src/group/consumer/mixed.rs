//! Members that speak the classic protocol in a consumer group, while a fleet is upgraded.
//!
//! Such a member's generation is its member epoch. It is told of a rebalance whenever it has a
//! step to take, takes the step by joining, and syncs to learn what it now holds.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use ottla_wire::{ErrorCode, TopicId};
use prost::Message;

use super::holding::Partitions;
use super::{ConsumerGroup, Member, Profile};
use crate::context::Call;
use crate::group::classic::check_protocol;
use crate::group::embedded::{self, CONSUMER};
use crate::group::member::{Client, Offer};
use crate::group::membership::{needs_invitation, refuse_join};
use crate::names::{Name, text};
use crate::runtime::{GroupTimer, Scope, Timer, millis};

/// A join that has been accepted.
struct Joiner {
    id: Name,
    replaces: Option<Name>,
    profile: Profile,
    owned: Partitions,
}

impl ConsumerGroup {
    pub fn join_classic(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        request: &JoinGroupRequest,
        offer: Offer,
        topics_version: u64,
    ) {
        let protocol = offer.names().next().map(text);
        let Joiner {
            id,
            replaces,
            profile,
            owned,
        } = match self.admit_classic(scope, &call, request, offer) {
            Ok(joiner) => joiner,
            Err(error) => {
                return refuse_join(scope.runtime, call, request.member_id.clone(), error);
            }
        };
        if needs_invitation(&call, request) {
            return refuse_join(scope.runtime, call, text(&id), ErrorCode::MemberIdRequired);
        }
        let sync_timeout = millis(profile.client.rebalance_timeout_ms);
        self.enroll(scope, &id, replaces.as_ref(), profile);
        self.retarget(scope.cx, topics_version);
        self.reconcile(scope, &id, Some(&owned));
        self.touch(scope, &id);
        scope.set_group_timer(&self.id, GroupTimer::Overdue(id.clone()), sync_timeout);
        self.save(scope);
        let response = JoinGroupResponse::default()
            .with_member_id(text(&id))
            .with_generation_id(
                self.members
                    .get(&id)
                    .map_or(-1, |member| member.holding.epoch),
            )
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(protocol);
        scope.respond(call, response);
    }

    fn admit_classic(
        &self,
        scope: &mut Scope<'_>,
        call: &Call,
        request: &JoinGroupRequest,
        offer: Offer,
    ) -> Result<Joiner, ErrorCode> {
        let is_supported = *request.protocol_type == *CONSUMER
            && offer.names().any(|name| self.members.all_support(name));
        let subscription = embedded::subscription(scope.cx, &offer).filter(|_| is_supported);
        let mut subscription = subscription.ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let instance = request.group_instance_id.as_deref();
        let (id, replaces) = match request.member_id.as_str() {
            "" => {
                let id = TopicId(scope.runtime.random_uuid()).to_string();
                (id.into(), self.members.of_instance(instance).cloned())
            }
            id if instance.is_some() => (self.members.identify(id, instance)?.0.clone(), None),
            id => (Name::from(id), None),
        };
        let owned = std::mem::take(&mut subscription.owned);
        let profile = Profile::of_classic(Client::joining(call, request), offer, subscription);
        let (place, max_size) = (
            replaces.as_ref().unwrap_or(&id),
            scope.cx.settings.consumer_max_size,
        );
        self.members
            .make_room(scope, place, profile.encoded_len(), max_size)?;
        Ok(Joiner {
            id,
            replaces,
            profile,
            owned,
        })
    }

    fn identify_classic(
        &self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<(&Name, &Member, &Offer), ErrorCode> {
        let (id, member) = self.members.identify(id, instance)?;
        let offer = member
            .profile
            .offer
            .as_ref()
            .ok_or(ErrorCode::UnknownMemberId)?;
        let is_current = member.holding.epoch == generation;
        is_current
            .then_some((id, member, offer))
            .ok_or(ErrorCode::IllegalGeneration)
    }

    /// Tells the member to join again, which it must do within its rebalance timeout.
    fn summon<T>(&self, scope: &mut Scope<'_>, id: &Name, member: &Member) -> Result<T, ErrorCode> {
        let timer = Timer::Group(
            scope.shard,
            self.id.clone(),
            GroupTimer::Overdue(id.clone()),
        );
        let deadline = scope.cx.now.moment + millis(member.profile.client.rebalance_timeout_ms);
        scope.runtime.deadlines.ensure(timer, deadline);
        Err(ErrorCode::RebalanceInProgress)
    }

    pub fn sync_classic(
        &self,
        scope: &mut Scope<'_>,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let instance = request.group_instance_id.as_deref();
        let (id, member, offer) =
            self.identify_classic(&request.member_id, instance, request.generation_id)?;
        check_protocol(request, Some(CONSUMER), offer.names().next())?;
        if member.holding.epoch < self.epochs.group && member.holding.revoking.is_empty() {
            return self.summon(scope, id, member);
        }
        scope.cancel_group_timer(&self.id, GroupTimer::Overdue(id.clone()));
        self.touch(scope, id);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(embedded::assignment(
                scope.cx,
                offer,
                member.holding.assigned.keys(),
            )))
    }

    pub fn heartbeat_classic(
        &self,
        scope: &mut Scope<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        let instance = request.group_instance_id.as_deref();
        let (id, member, _) =
            self.identify_classic(&request.member_id, instance, request.generation_id)?;
        self.touch(scope, id);
        let Member {
            target, holding, ..
        } = member;
        let mut missing = target
            .iter()
            .filter(|wanted| !holding.assigned.contains_key(wanted));
        let can_have_the_rest = holding.is_waiting && !missing.any(|one| self.taken.contains(one));
        if holding.epoch < self.epochs.group || !holding.revoking.is_empty() || can_have_the_rest {
            return self.summon(scope, id, member);
        }
        Ok(())
    }

    /// LeaveGroup, which is also how an administrator removes a member of either protocol.
    pub fn leave_classic(
        &mut self,
        scope: &mut Scope<'_>,
        who: &MemberIdentity,
    ) -> Result<(), ErrorCode> {
        let id = self
            .members
            .identify_leaver(&who.member_id, who.group_instance_id.as_deref())?;
        self.remove(scope, &id);
        Ok(())
    }
}
