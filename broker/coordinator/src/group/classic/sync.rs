//! SyncGroup.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ErrorCode;

use super::{ClassicGroup, Phase};
use crate::context::Call;
use crate::group::member::MAX_GROUP_BYTES;
use crate::names::{Name, text};
use crate::runtime::{GroupTimer, Scope};

/// Checks the protocol that a SyncGroup names, if it names one.
pub(in crate::group) fn check_protocol(
    request: &SyncGroupRequest,
    protocol_type: Option<&str>,
    protocol: Option<&str>,
) -> Result<(), ErrorCode> {
    let differs = |stated: &Option<StrBytes>, agreed: Option<&str>| {
        stated
            .as_deref()
            .zip(agreed)
            .is_some_and(|(stated, agreed)| stated != agreed)
    };
    if differs(&request.protocol_type, protocol_type) || differs(&request.protocol_name, protocol) {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    Ok(())
}

impl ClassicGroup {
    pub fn sync(&mut self, scope: &mut Scope<'_>, call: Call, request: &SyncGroupRequest) {
        let id = match self.admit_sync(scope, request) {
            Ok(id) => id,
            Err(error) => return scope.runtime.refuse::<SyncGroupResponse>(call, error),
        };
        if self.unsynced.remove(&id) && self.unsynced.is_empty() {
            scope.cancel_group_timer(&self.id, GroupTimer::Rebalance);
        }
        if let Some(earlier) = self.syncing.insert(id.clone(), call) {
            scope
                .runtime
                .refuse::<SyncGroupResponse>(earlier, ErrorCode::RebalanceInProgress);
        }
        if self.phase == Phase::Syncing && self.is_leader(&id) {
            self.assign(scope, request);
        }
        if self.phase == Phase::Stable {
            for (id, call) in std::mem::take(&mut self.syncing) {
                self.touch(scope, &id);
                scope.respond(call, self.synced(&id));
            }
        }
    }

    fn admit_sync(&self, scope: &Scope<'_>, request: &SyncGroupRequest) -> Result<Name, ErrorCode> {
        let instance = request.group_instance_id.as_deref();
        let id = self.identify(&request.member_id, instance, request.generation_id)?;
        let agreed = &self.generation;
        check_protocol(
            request,
            agreed.protocol_type.as_deref(),
            agreed.protocol.as_deref(),
        )?;
        let bytes: usize = request
            .assignments
            .iter()
            .map(|share| share.assignment.len())
            .sum();
        if self.is_joining() {
            Err(ErrorCode::RebalanceInProgress)
        } else if bytes > MAX_GROUP_BYTES.min(self.assigned_bytes + scope.room()) {
            Err(ErrorCode::MessageTooLarge)
        } else {
            Ok(id)
        }
    }

    fn assign(&mut self, scope: &mut Scope<'_>, request: &SyncGroupRequest) {
        let shares = request.assignments.iter();
        let shares: BTreeMap<&str, &[u8]> = shares
            .map(|share| (share.member_id.as_str(), &share.assignment[..]))
            .collect();
        for (id, member) in self.members.iter_mut() {
            let share = shares.get(&**id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(share);
        }
        self.assigned_bytes = shares.values().map(|share| share.len()).sum();
        self.phase = Phase::Stable;
        self.save(scope);
        let (generation, members) = (self.generation.number, self.members.len());
        tracing::info!(group = ?self.id, generation, members, "the group has rebalanced");
    }

    fn synced(&self, id: &str) -> SyncGroupResponse {
        let assignment = self.members.get(id).map(|member| member.assignment.clone());
        SyncGroupResponse::default()
            .with_protocol_type(self.generation.protocol_type.as_deref().map(text))
            .with_protocol_name(self.generation.protocol.as_deref().map(text))
            .with_assignment(assignment.unwrap_or_default())
    }
}
