//! Groups that move between the two protocols, with their members still running.

use std::collections::BTreeMap;

use ottla_wire::ErrorCode;

use super::classic::{self, ClassicGroup, Generation, StoredClassicGroup};
use super::consumer::{ConsumerGroup, Holding, Member, Profile};
use super::{Group, Groups, Stored, embedded};
use crate::Context;
use crate::names::Name;
use crate::runtime::{GroupTimer, Scope};

/// The epoch of a new consumer group, before its first member raises it.
const FIRST_EPOCH: i32 = 1;

fn is_allowed(cx: &Context<'_>, direction: &str) -> bool {
    let policy = &cx.settings.consumer_migration_policy;
    [direction, "bidirectional"]
        .iter()
        .any(|allowing| policy.eq_ignore_ascii_case(allowing))
}

/// The members of a classic group as a consumer group has them, if all of them can be understood.
fn upgraded_members(cx: &Context<'_>, group: &ClassicGroup) -> Option<Vec<(Name, Member)>> {
    let may_upgrade = is_allowed(cx, "upgrade")
        && group.is_of_consumers()
        && group.members.len() <= cx.settings.consumer_max_size;
    if !may_upgrade && !group.members.is_empty() {
        return None;
    }
    let upgrade = |(id, member): (&Name, &classic::Member)| {
        let subscription = embedded::subscription(cx, &member.offer)?;
        let target = embedded::plain_assignment(cx, member.assignment.clone())?;
        let profile =
            Profile::of_classic(member.client.clone(), member.offer.clone(), subscription);
        let holding = Holding::settled(group.generation.number, &target);
        Some((
            id.clone(),
            Member {
                profile,
                target,
                holding,
            },
        ))
    };
    group.members.iter().map(upgrade).collect()
}

impl Groups {
    /// The group for a member that joins with the `consumer` protocol.
    pub(super) fn begin_consumer(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
    ) -> Result<(), ErrorCode> {
        let group = self.ensure(scope, id)?;
        if let Group::Classic(classic) = group {
            let members = upgraded_members(scope.cx, classic).ok_or(ErrorCode::GroupIdNotFound)?;
            let id = Name::from(id);
            classic.turn_away_waiting(scope.runtime, ErrorCode::RebalanceInProgress);
            scope.cancel_group_timer(&id, GroupTimer::Rebalance);
            let epoch = if members.is_empty() {
                FIRST_EPOCH
            } else {
                classic.generation.number
            };
            *group = Group::Consumer(ConsumerGroup::adopt(scope, id, epoch, members));
        }
        Ok(())
    }

    /// A new classic group, in place of none or of a consumer group without members.
    pub(super) fn begin_classic(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
    ) -> Result<&mut ClassicGroup, ErrorCode> {
        let group = self.ensure(scope, id)?;
        if matches!(group, Group::Consumer(_)) {
            Stored::Classic(StoredClassicGroup::default()).write(scope, id);
            *group = Group::Classic(ClassicGroup::new(id.into()));
        }
        match group {
            Group::Classic(group) => Ok(group),
            Group::Consumer(_) => Err(ErrorCode::GroupIdNotFound),
        }
    }

    /// Writes what has changed in a consumer group, which may leave it with classic members only.
    pub(super) fn settle_consumer_group(&mut self, scope: &mut Scope<'_>, id: &str) {
        self.downgrade_if_all_classic(scope, id);
        if let Some(Group::Consumer(group)) = self.groups.get_mut(id) {
            group.save(scope);
        }
        self.reweigh(scope, id);
    }

    pub(super) fn downgrade_if_all_classic(&mut self, scope: &mut Scope<'_>, id: &str) {
        let Some(slot) = self.groups.get_mut(id) else {
            return;
        };
        let Group::Consumer(group) = slot else { return };
        let may_downgrade = group.members.is_all_classic()
            && (1..=scope.cx.settings.group_max_size).contains(&group.members.len())
            && is_allowed(scope.cx, "downgrade");
        if may_downgrade {
            let stored = downgraded(scope.cx, group);
            for member in group.members.ids() {
                group.remove(scope, &member);
            }
            group.save(scope);
            Stored::Classic(stored.clone()).write(scope, id);
            *slot = Group::Classic(ClassicGroup::restore(scope, id.into(), stored));
        }
    }
}

fn downgraded(cx: &Context<'_>, group: &ConsumerGroup) -> StoredClassicGroup {
    let members = group.members.iter().filter_map(|(id, member)| {
        let (client, offer) = (member.profile.client.clone(), member.profile.offer.clone()?);
        let assignment = embedded::assignment(cx, &offer, member.holding.assigned.keys());
        Some((
            id.to_string(),
            classic::Member {
                client,
                offer,
                assignment,
            },
        ))
    });
    let members: BTreeMap<_, _> = members.collect();
    let generation = Generation {
        number: group.epochs.group,
        protocol_type: Some(embedded::CONSUMER.to_owned()),
        protocol: group.members.vote(),
        leader: members.keys().next().cloned(),
        emptied_ms: None,
    };
    StoredClassicGroup {
        generation,
        members,
        is_unsettled: !group.is_stable(),
    }
}
