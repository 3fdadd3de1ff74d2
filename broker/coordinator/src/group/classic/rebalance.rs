//! The phases of a rebalance.

use std::time::Duration;

use kafka_protocol::messages::SyncGroupResponse;
use ottla_wire::ErrorCode;

use super::{ClassicGroup, Phase};
use crate::names::Name;
use crate::runtime::{GroupTimer, Scope, millis};

/// The shortest that a phase may be given, so that one which repeats can't spin.
const MIN_PHASE: Duration = Duration::from_millis(100);

impl ClassicGroup {
    /// Holds an empty group's first rebalance until no new member has come for a while, so that
    /// applications that start together are assigned once.
    pub(super) fn gather(&mut self, scope: &mut Scope<'_>, rebalance_timeout_ms: i32) {
        let (now, delay) = (
            scope.cx.now.moment,
            scope.cx.settings.group_initial_rebalance_delay,
        );
        if self.phase == Phase::Empty && !delay.is_zero() {
            (self.phase, self.gathering_limit_ms) = (Phase::Gathering { since: now }, 0);
        }
        if let Phase::Gathering { since } = self.phase {
            self.gathering_limit_ms = self.gathering_limit_ms.max(rebalance_timeout_ms);
            let limit = since + millis(self.gathering_limit_ms).max(delay);
            scope.set_group_timer(&self.id, GroupTimer::Rebalance, delay.min(limit - now));
        }
    }

    /// Starts a join phase unless one is under way, and ends it if nobody is missing.
    pub(super) fn rebalance(&mut self, scope: &mut Scope<'_>) {
        // The first member of an empty group does not wait for ids that may never be used.
        let awaits_invited = self.phase != Phase::Empty && self.has_invited();
        if !self.is_joining() {
            for (id, call) in std::mem::take(&mut self.syncing) {
                scope
                    .runtime
                    .refuse::<SyncGroupResponse>(call, ErrorCode::RebalanceInProgress);
                self.touch(scope, &id);
            }
            self.unsynced.clear();
            self.phase = Phase::Joining;
            self.time_phase(scope);
        }
        let have_all_joined = self.joining.len() == self.members.len() && !awaits_invited;
        if self.members.is_empty() || self.phase == Phase::Joining && have_all_joined {
            self.end_join_phase(scope);
        }
    }

    fn time_phase(&self, scope: &mut Scope<'_>) {
        let timeouts = self
            .members
            .iter()
            .map(|(_, member)| member.client.rebalance_timeout_ms);
        let timeout = millis(timeouts.max().unwrap_or(0)).max(MIN_PHASE);
        scope.set_group_timer(&self.id, GroupTimer::Rebalance, timeout);
    }

    /// The phase has run out of time, and goes on without those who are late.
    pub fn end_phase(&mut self, scope: &mut Scope<'_>) {
        if self.is_joining() {
            self.end_join_phase(scope);
        } else if !self.unsynced.is_empty() {
            self.remove_late(scope, self.unsynced.iter().cloned().collect());
            self.rebalance(scope);
        }
    }

    fn remove_late(&mut self, scope: &mut Scope<'_>, late: Vec<Name>) {
        for id in late {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that is late");
            self.remove(scope, &id, ErrorCode::UnknownMemberId);
        }
    }

    fn end_join_phase(&mut self, scope: &mut Scope<'_>) {
        // A static member keeps its place, and its share, until its session ends.
        let dynamic = self
            .members
            .iter()
            .filter(|(_, member)| member.client.instance_id.is_none());
        let late = dynamic
            .map(|(id, _)| id)
            .filter(|id| !self.joining.contains_key(*id));
        self.remove_late(scope, late.cloned().collect());
        if self.joining.is_empty() && !self.members.is_empty() {
            self.phase = Phase::Joining;
            return self.time_phase(scope);
        }
        let leader = self
            .generation
            .leader
            .take()
            .filter(|id| self.joining.contains_key(&**id));
        self.generation.leader = leader.or_else(|| self.joining.keys().next().map(Name::to_string));
        self.generation.number = self.generation.number.checked_add(1).unwrap_or(1);
        self.generation.protocol = self.members.vote();
        self.generation.emptied_ms = self.members.is_empty().then_some(scope.cx.now.unix_ms);
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            scope.cancel_group_timer(&self.id, GroupTimer::Rebalance);
            return self.save(scope);
        }
        self.phase = Phase::Syncing;
        self.time_phase(scope);
        for (id, call) in std::mem::take(&mut self.joining) {
            scope.runtime.reply(call, &self.joined(&id));
            self.touch(scope, &id);
            self.unsynced.insert(id);
        }
    }
}
