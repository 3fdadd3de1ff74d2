//! The ways in which offsets go: on request, with their topic or group, and with age.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use ottla_wire::ErrorCode;

use super::{Commit, Offsets};
use crate::context::Call;
use crate::group::{Group, Groups};
use crate::message::code;
use crate::names::Name;
use crate::runtime::{Scope, refused_by_code};
use crate::{Context, Coordinators};

refused_by_code!(OffsetDeleteResponse);

impl Offsets {
    pub(in crate::group) fn erase_group(&mut self, scope: &mut Scope<'_>, group: &str) {
        let places = self
            .groups
            .get(group)
            .map(|offsets| offsets.places(|_| true));
        self.erase(scope, group, places.unwrap_or_default());
    }

    pub(in crate::group) fn erase_deleted_topics(&mut self, scope: &mut Scope<'_>) {
        let image = scope.cx.image;
        let is_orphan = |commit: &Commit| image.topic(commit.topic.into()).is_none();
        let orphans = self
            .groups
            .iter()
            .map(|(group, offsets)| (group, offsets.places(is_orphan)));
        let orphans = orphans.filter(|(_, places)| !places.is_empty());
        let orphans: Vec<_> = orphans
            .map(|(group, places)| (group.clone(), places))
            .collect();
        for (group, places) in orphans {
            self.erase(scope, &group, places);
        }
    }

    /// Erases the chosen offsets of a group, apart from those that a transaction is replacing.
    pub(in crate::group) fn erase_expired(
        &mut self,
        scope: &mut Scope<'_>,
        group: &str,
        is_expired: impl Fn(&str, &Commit) -> bool,
    ) {
        let Some(offsets) = self.groups.get(group) else {
            return;
        };
        let expired = offsets
            .committed
            .iter()
            .filter(|&(topic, partition, commit)| {
                is_expired(topic, commit) && !offsets.is_pending(topic, partition)
            });
        let places = expired
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        self.erase(scope, group, places);
    }

    fn has(&self, group: &str, topic: &str, partition: i32) -> bool {
        self.groups.get(group).is_some_and(|offsets| {
            offsets.committed.get(topic, partition).is_some()
                || offsets.is_pending(topic, partition)
        })
    }
}

impl Coordinators {
    pub(crate) fn delete_offsets(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: OffsetDeleteRequest,
    ) {
        match self.shard_of_named_group(cx, &request.group_id) {
            Ok((groups, mut scope)) => {
                let deleted = groups.delete_offsets(&mut scope, &request);
                groups.reweigh(&mut scope, &request.group_id);
                scope.conclude(call, deleted);
            }
            Err(error) => self.runtime.refuse::<OffsetDeleteResponse>(call, error),
        }
    }
}

impl Groups {
    fn delete_offsets(
        &mut self,
        scope: &mut Scope<'_>,
        request: &OffsetDeleteRequest,
    ) -> Result<OffsetDeleteResponse, ErrorCode> {
        let id = request.group_id.as_str();
        let subscribed = match self.groups.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)? {
            Group::Classic(group) if !group.members.is_empty() && !group.is_of_consumers() => {
                return Err(ErrorCode::NonEmptyGroup);
            }
            Group::Classic(group) => group.subscribed_topics(),
            Group::Consumer(group) => Some(group.subscribed_topics(scope.cx)),
        };
        let mut places = BTreeSet::new();
        let mut delete = |topic: &str, index| {
            scope
                .cx
                .partition_named(topic, index)
                .ok_or(ErrorCode::UnknownTopicOrPartition)?;
            if subscribed
                .as_ref()
                .is_none_or(|topics| topics.contains(topic))
            {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            places.extend(
                self.offsets
                    .has(id, topic, index)
                    .then(|| (Name::from(topic), index)),
            );
            Ok(())
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code(delete(&topic.name, asked.partition_index).err()))
            });
            let result = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
            result.with_partitions(partitions.collect())
        });
        let response = OffsetDeleteResponse::default().with_topics(topics.collect());
        self.offsets.erase(scope, id, places);
        Ok(response)
    }
}
