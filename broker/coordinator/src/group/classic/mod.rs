//! Groups of the classic protocol, whose members agree on an assignment among themselves.
//!
//! A rebalance has two phases: every member joins, and then syncs to get what the leader has
//! assigned. Only its result is written to the log. If the coordinator dies in between, its
//! successor starts from the last result, and the members join again.

mod join;
mod rebalance;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, SyncGroupResponse};
use ottla_wire::{ErrorCode, Moment};
use prost::Message;

pub(super) use sync::check_protocol;

use super::member::{Client, Listed, Offer, Roster};
use super::membership::refuse_join;
use super::offsets::Committer;
use super::{Stored, embedded};
use crate::context::Call;
use crate::names::{Name, text};
use crate::runtime::{GroupTimer, Runtime, Scope, millis};

const INVITATION_WEIGHT: usize = 700;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Member {
    #[prost(message, required, tag = "1")]
    pub client: Client,
    #[prost(message, required, tag = "2")]
    pub offer: Offer,
    /// From the last rebalance that completed.
    #[prost(bytes = "bytes", tag = "3")]
    pub assignment: Bytes,
}

impl Listed for Member {
    fn client(&self) -> &Client {
        &self.client
    }

    fn offer(&self) -> Option<&Offer> {
        Some(&self.offer)
    }

    fn bytes(&self) -> usize {
        self.client.encoded_len() + self.offer.encoded_len()
    }
}

/// What the members of a generation have agreed on.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Generation {
    #[prost(int32, tag = "1")]
    pub number: i32,
    /// Unset until somebody joins.
    #[prost(string, optional, tag = "2")]
    pub protocol_type: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub protocol: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub leader: Option<String>,
    /// When the last member left, in Unix milliseconds.
    #[prost(int64, optional, tag = "5")]
    pub emptied_ms: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct StoredClassicGroup {
    #[prost(message, required, tag = "1")]
    pub generation: Generation,
    #[prost(btree_map = "string, message", tag = "2")]
    pub members: BTreeMap<String, Member>,
    /// The assignments are not in force, and the members must join again.
    #[prost(bool, tag = "3")]
    pub is_unsettled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    /// The first join phase, which waits for more members to start.
    Gathering {
        since: Moment,
    },
    Joining,
    Syncing,
    Stable,
}

pub(super) struct ClassicGroup {
    id: Name,
    pub phase: Phase,
    pub generation: Generation,
    pub members: Roster<Member>,
    /// Member ids that are handed out and not yet used.
    invited: BTreeSet<Name>,
    /// The members that wait for the join phase to end.
    joining: BTreeMap<Name, Call>,
    /// The members that wait for the leader's assignment.
    syncing: BTreeMap<Name, Call>,
    /// The members that have yet to ask for their assignment in this generation.
    unsynced: BTreeSet<Name>,
    /// The longest rebalance timeout of those who have joined while gathering.
    gathering_limit_ms: i32,
    /// The size of the members' assignments when they were made.
    assigned_bytes: usize,
}

impl ClassicGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            generation: Generation::default(),
            members: Roster::default(),
            invited: BTreeSet::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            gathering_limit_ms: 0,
            assigned_bytes: 0,
        }
    }

    pub fn restore(scope: &mut Scope<'_>, id: Name, stored: StoredClassicGroup) -> Self {
        let mut group = Self {
            generation: stored.generation,
            ..Self::new(id)
        };
        for (id, member) in stored.members {
            let id = Name::from(id);
            group.assigned_bytes += member.assignment.len();
            group.members.insert(id.clone(), member);
            group.touch(scope, &id);
            group.phase = Phase::Stable;
        }
        if stored.is_unsettled || group.members.len() > scope.cx.settings.group_max_size {
            group.rebalance(scope);
        }
        group
    }

    fn save(&self, scope: &mut Scope<'_>) {
        let members = self
            .members
            .iter()
            .map(|(id, member)| (id.to_string(), member.clone()));
        let (generation, members) = (self.generation.clone(), members.collect());
        let stored = StoredClassicGroup {
            generation,
            members,
            is_unsettled: false,
        };
        Stored::Classic(stored).write(scope, &self.id);
    }

    pub fn weight(&self) -> usize {
        let assigned = if self.members.is_empty() {
            0
        } else {
            self.assigned_bytes
        };
        self.members.weight() + assigned + self.invited.len() * INVITATION_WEIGHT
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn is_of_consumers(&self) -> bool {
        self.generation.protocol_type.as_deref() == Some(embedded::CONSUMER)
    }

    pub fn has_invited(&self) -> bool {
        !self.invited.is_empty()
    }

    /// The topics that its members read, if that can be told.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            let protocol = self
                .generation
                .protocol
                .as_deref()
                .filter(|_| self.is_of_consumers())?;
            topics.extend(embedded::topics(member.offer.metadata(protocol))?);
        }
        Some(topics)
    }

    /// Starts the member's session anew.
    fn touch(&self, scope: &mut Scope<'_>, id: &Name) {
        if let Some(member) = self.members.get(id) {
            let timeout = millis(member.offer.session_timeout_ms);
            scope.set_group_timer(&self.id, GroupTimer::Session(id.clone()), timeout);
        }
    }

    fn identify(
        &self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<Name, ErrorCode> {
        let (id, _) = self.members.identify(id, instance)?;
        let is_current = generation == self.generation.number;
        is_current
            .then(|| id.clone())
            .ok_or(ErrorCode::IllegalGeneration)
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining)
    }

    pub fn heartbeat(
        &self,
        scope: &mut Scope<'_>,
        beat: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        let instance = beat.group_instance_id.as_deref();
        self.touch(
            scope,
            &self.identify(&beat.member_id, instance, beat.generation_id)?,
        );
        if self.is_joining() {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Checks that offsets may be committed, which also counts as a heartbeat.
    pub fn admit_commit(&self, scope: &mut Scope<'_>, by: &Committer<'_>) -> Result<(), ErrorCode> {
        if by.epoch < 0 && self.members.is_empty() || by.is_transactional && by.is_anonymous() {
            return Ok(());
        }
        let id = self.identify(by.member_id, by.instance_id, by.epoch)?;
        if !by.is_transactional {
            if self.phase == Phase::Syncing {
                return Err(ErrorCode::RebalanceInProgress);
            }
            self.touch(scope, &id);
        }
        Ok(())
    }

    pub fn leave(
        &mut self,
        scope: &mut Scope<'_>,
        who: &[MemberIdentity],
    ) -> Vec<Option<ErrorCode>> {
        let members_before = self.members.len();
        let mut leave = |leaver: &MemberIdentity| {
            let id = match self.invited.get(leaver.member_id.as_str()) {
                Some(invited) => invited.clone(),
                None => {
                    let instance = leaver.group_instance_id.as_deref();
                    self.members.identify_leaver(&leaver.member_id, instance)?
                }
            };
            self.remove(scope, &id, ErrorCode::UnknownMemberId);
            Ok(())
        };
        let errors = who.iter().map(|leaver| leave(leaver).err()).collect();
        self.carry_on(scope, members_before);
        errors
    }

    pub fn handle_silence(&mut self, scope: &mut Scope<'_>, id: &Name) {
        // It is we who keep such a member waiting. Its session starts again with our reply.
        if self.joining.contains_key(id) || self.syncing.contains_key(id) {
            return;
        }
        let members_before = self.members.len();
        if self.remove(scope, id, ErrorCode::UnknownMemberId).is_some() {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that timed out");
        }
        self.carry_on(scope, members_before);
    }

    /// Goes on after members or invitations have been removed.
    fn carry_on(&mut self, scope: &mut Scope<'_>, members_before: usize) {
        if self.members.len() < members_before || self.is_joining() {
            self.rebalance(scope);
        }
    }

    /// Removes a member or an invitation. What the member is waiting for fails with `error`.
    fn remove(&mut self, scope: &mut Scope<'_>, id: &Name, error: ErrorCode) -> Option<Member> {
        scope.cancel_group_timer(&self.id, GroupTimer::Session(id.clone()));
        if let Some(call) = self.joining.remove(id) {
            let named = if error == ErrorCode::UnknownMemberId {
                ""
            } else {
                id
            };
            refuse_join(scope.runtime, call, text(named), error);
        }
        if let Some(call) = self.syncing.remove(id) {
            scope.runtime.refuse::<SyncGroupResponse>(call, error);
        }
        self.invited.remove(id);
        self.unsynced.remove(id);
        self.members.remove(id)
    }

    pub fn turn_away_waiting(&mut self, runtime: &mut Runtime, error: ErrorCode) {
        for (id, call) in std::mem::take(&mut self.joining) {
            refuse_join(runtime, call, text(&id), error);
        }
        for call in std::mem::take(&mut self.syncing).into_values() {
            runtime.refuse::<SyncGroupResponse>(call, error);
        }
    }
}
