//! Groups of the `consumer` protocol (KIP-848), whose coordinator assigns the partitions.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and a target assignment
//! is computed for it. Each member then moves toward its target on its own heartbeats.

mod assignor;
mod heartbeat;
mod holding;
mod member;
mod mixed;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{ErrorCode, PartitionId};
use regex::bytes::Regex;

pub(super) use holding::Holding;
pub(super) use member::{Member, Profile, StoredMember};

use super::Stored;
use super::member::Roster;
use super::offsets::Committer;
use crate::names::Name;
use crate::partitions::StoredTopicId;
use crate::record::Key;
use crate::runtime::{GroupTimer, Scope, millis};
use holding::Partitions;

const PARTITION_WEIGHT: usize = 150;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct TopicSize {
    #[prost(message, required, tag = "1")]
    id: StoredTopicId,
    #[prost(int32, tag = "2")]
    partitions: i32,
}

/// The group's own record. Each member has one besides.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Epochs {
    #[prost(int32, tag = "1")]
    pub group: i32,
    /// The group epoch for which the members' targets were computed.
    #[prost(int32, tag = "2")]
    pub assignment: i32,
    /// The subscribed topics as they were then.
    #[prost(message, repeated, tag = "3")]
    topics: Vec<TopicSize>,
    /// When the last member left, in Unix milliseconds.
    #[prost(int64, optional, tag = "4")]
    pub emptied_ms: Option<i64>,
}

/// Operations change it in memory and note what they touched; [`Self::save`] then writes that.
pub(super) struct ConsumerGroup {
    id: Name,
    pub epochs: Epochs,
    pub members: Roster<Member>,
    /// The partitions that some member holds.
    taken: Partitions,
    /// The members' patterns, compiled.
    patterns: BTreeMap<String, Regex>,
    /// The shard's version of the topics when the subscriptions were last resolved.
    topics_version: Option<u64>,
    /// Whether a member has left or changed its subscription since the epoch last rose.
    needs_new_epoch: bool,
    are_epochs_unsaved: bool,
    unsaved_members: BTreeSet<Name>,
}

impl ConsumerGroup {
    fn new(id: Name, epochs: Epochs) -> Self {
        Self {
            id,
            epochs,
            members: Roster::default(),
            taken: Partitions::new(),
            patterns: BTreeMap::new(),
            topics_version: None,
            needs_new_epoch: false,
            are_epochs_unsaved: false,
            unsaved_members: BTreeSet::new(),
        }
    }

    pub fn restore(
        scope: &mut Scope<'_>,
        id: Name,
        epochs: Epochs,
        members: BTreeMap<Name, StoredMember>,
    ) -> Self {
        let mut group = Self::new(id, epochs);
        for (id, stored) in members {
            group.insert(id.clone(), stored.into());
            group.touch(scope, &id);
            group.time_revocation(scope, &id);
        }
        group.unsaved_members.clear();
        group
    }

    /// A group that takes over from a classic one.
    pub fn adopt(
        scope: &mut Scope<'_>,
        id: Name,
        epoch: i32,
        members: Vec<(Name, Member)>,
    ) -> Self {
        let mut group = Self::new(
            id,
            Epochs {
                group: epoch,
                assignment: epoch,
                ..Epochs::default()
            },
        );
        for (id, member) in members {
            group.insert(id.clone(), member);
            group.touch(scope, &id);
        }
        group.are_epochs_unsaved = true;
        group
    }

    pub fn is_stable(&self) -> bool {
        let Epochs {
            group, assignment, ..
        } = self.epochs;
        let mut members = self.members.iter();
        let is_assigned = group == assignment && !self.needs_new_epoch;
        is_assigned && members.all(|(_, member)| member.holding.is_settled_at(assignment))
    }

    pub fn weight(&self) -> usize {
        let sizes = self
            .epochs
            .topics
            .iter()
            .map(|topic| topic.partitions as usize);
        self.members.weight() + sizes.sum::<usize>() * PARTITION_WEIGHT
    }

    pub fn state_name(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.epochs.group > self.epochs.assignment {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn save(&mut self, scope: &mut Scope<'_>) {
        self.raise_epoch_if_needed();
        if std::mem::take(&mut self.are_epochs_unsaved) {
            self.epochs.emptied_ms = self.members.is_empty().then_some(scope.cx.now.unix_ms);
            if self.members.is_empty() {
                (self.epochs.assignment, self.epochs.topics) = (self.epochs.group, Vec::new());
            }
            Stored::Consumer(self.epochs.clone()).write(scope, &self.id);
        }
        for id in std::mem::take(&mut self.unsaved_members) {
            let key = Key::Member {
                group: &self.id,
                member: &id,
            };
            match self.members.get(&id) {
                Some(member) => scope.write(key, &StoredMember::from(member)),
                None => scope.erase(key),
            }
        }
    }

    fn raise_epoch_if_needed(&mut self) {
        if std::mem::take(&mut self.needs_new_epoch) {
            self.epochs.group = self.epochs.group.saturating_add(1);
            self.are_epochs_unsaved = true;
        }
    }

    fn insert(&mut self, id: Name, member: Member) {
        self.taken.extend(member.holding.partitions());
        self.unsaved_members.insert(id.clone());
        self.members.insert(id, member);
    }

    /// Takes a member out, without a new epoch: another may take its place.
    fn take(&mut self, scope: &mut Scope<'_>, id: &Name) -> Option<Member> {
        let member = self.members.remove(id)?;
        for partition in member.holding.partitions() {
            self.taken.remove(partition);
        }
        self.unsaved_members.insert(id.clone());
        scope.cancel_group_timer(&self.id, GroupTimer::Session(id.clone()));
        scope.cancel_group_timer(&self.id, GroupTimer::Overdue(id.clone()));
        Some(member)
    }

    pub fn remove(&mut self, scope: &mut Scope<'_>, id: &Name) {
        self.needs_new_epoch |= self.take(scope, id).is_some();
    }

    /// Records what a member, new or known, says about itself. It may be the new process of the
    /// static member that it `replaces`, and then inherits that one's partitions.
    fn enroll(
        &mut self,
        scope: &mut Scope<'_>,
        id: &Name,
        replaces: Option<&Name>,
        profile: Profile,
    ) {
        if replaces.is_none()
            && self
                .members
                .get(id)
                .is_some_and(|known| known.profile == profile)
        {
            return;
        }
        let mut member = match replaces.and_then(|old| self.take(scope, old)) {
            Some(old) => Member {
                holding: Holding {
                    epoch: 0,
                    previous_epoch: 0,
                    ..old.holding
                },
                ..old
            },
            None => self.members.remove(id).unwrap_or_default(),
        };
        self.needs_new_epoch |= member.profile.subscription() != profile.subscription()
            || member.profile.assignor != profile.assignor;
        member.profile = profile;
        self.insert(id.clone(), member);
    }

    fn hold(&mut self, id: &Name, holding: Holding) {
        let Some(member) = self.members.get_mut(id) else {
            return;
        };
        for partition in member.holding.partitions() {
            self.taken.remove(partition);
        }
        self.taken.extend(holding.partitions());
        member.holding = holding;
        self.unsaved_members.insert(id.clone());
    }

    /// Moves a member toward its target, and says whether what it is assigned has changed.
    fn reconcile(&mut self, scope: &mut Scope<'_>, id: &Name, owned: Option<&Partitions>) -> bool {
        let Some(Member {
            target, holding, ..
        }) = self.members.get(id)
        else {
            return false;
        };
        let is_taken = |partition: &PartitionId| self.taken.contains(partition);
        let Some(next) = holding.step((target, self.epochs.assignment), owned, is_taken) else {
            return false;
        };
        let has_changed = !next.assigned.keys().eq(holding.assigned.keys());
        self.hold(id, next);
        self.time_revocation(scope, id);
        has_changed
    }

    /// Starts the member's session anew.
    fn touch(&self, scope: &mut Scope<'_>, id: &Name) {
        let timeout = match self
            .members
            .get(id)
            .and_then(|member| member.profile.offer.as_ref())
        {
            Some(offer) => millis(offer.session_timeout_ms),
            None => scope.cx.group_settings(&self.id).session_timeout,
        };
        scope.set_group_timer(&self.id, GroupTimer::Session(id.clone()), timeout);
    }

    /// Gives a member its rebalance timeout to give partitions up, if it has to.
    fn time_revocation(&self, scope: &mut Scope<'_>, id: &Name) {
        let timer = GroupTimer::Overdue(id.clone());
        match self
            .members
            .get(id)
            .filter(|member| !member.holding.revoking.is_empty())
        {
            Some(member) => {
                let timeout = millis(member.profile.client.rebalance_timeout_ms);
                scope.set_group_timer(&self.id, timer, timeout);
            }
            None => scope.cancel_group_timer(&self.id, timer),
        }
    }

    /// Checks that offsets may be committed for `partitions`.
    pub fn admit_commit(
        &self,
        by: &Committer<'_>,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        if by.epoch < 0 && self.members.is_empty() || by.is_transactional && by.is_anonymous() {
            return Ok(());
        }
        let Member {
            profile, holding, ..
        } = self
            .members
            .get(by.member_id)
            .ok_or(ErrorCode::UnknownMemberId)?;
        let is_classic = profile.offer.is_some();
        if !is_classic && !by.is_transactional && !by.knows_consumer_groups() {
            return Err(ErrorCode::UnsupportedVersion);
        }
        // A commit can cross the reply that raises the member's epoch. It is still good for
        // partitions that the member has held since before it was sent.
        let was_held = |partition| {
            holding
                .held_since(partition)
                .is_some_and(|at| at <= by.epoch)
        };
        if by.epoch == holding.epoch || by.epoch < holding.epoch && partitions.all(was_held) {
            Ok(())
        } else if is_classic || !by.knows_consumer_groups() {
            Err(ErrorCode::IllegalGeneration)
        } else {
            Err(ErrorCode::StaleMemberEpoch)
        }
    }

    /// Checks a member that asks for offsets. Others may ask too, with no id and no epoch.
    pub fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        match member_id.and_then(|id| self.members.get(id)) {
            None => Err(ErrorCode::UnknownMemberId),
            Some(member) if member.holding.epoch == epoch => Ok(()),
            Some(member) if member.profile.offer.is_some() => Err(ErrorCode::IllegalGeneration),
            Some(_) => Err(ErrorCode::StaleMemberEpoch),
        }
    }
}
