//! The group coordinator: membership under both protocols, and committed offsets.

mod admin;
mod classic;
mod consumer;
mod embedded;
mod expiry;
mod member;
mod membership;
mod migration;
mod offsets;

use std::collections::BTreeMap;

use ottla_wire::{Batch, ErrorCode};

use crate::names::{self, Name};
use crate::record::{self, FormatError, Key};
use crate::runtime::{GroupTimer, Runtime, Scope};
use crate::{Context, Coordinators, Kind};
use classic::{ClassicGroup, StoredClassicGroup};
use consumer::{ConsumerGroup, Epochs, StoredMember};
use offsets::Offsets;

const GROUP_WEIGHT: usize = 1500;

enum Group {
    /// Also a group that only stores offsets, and that nobody has joined.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Group {
    fn weight(&self) -> usize {
        match self {
            Self::Classic(group) => group.weight(),
            Self::Consumer(group) => group.weight(),
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.members.is_empty(),
            Self::Consumer(group) => group.members.is_empty(),
        }
    }
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Stored {
    #[prost(message, tag = "1")]
    Classic(StoredClassicGroup),
    #[prost(message, tag = "2")]
    Consumer(Epochs),
}

/// The value of a [`Key::Group`].
#[derive(Clone, PartialEq, prost::Message)]
struct StoredGroup {
    #[prost(oneof = "Stored", tags = "1, 2")]
    group: Option<Stored>,
}

impl Stored {
    fn write(self, scope: &mut Scope<'_>, id: &str) {
        scope.write(Key::Group(id), &StoredGroup { group: Some(self) });
    }
}

/// A group's latest records. Compaction leaves them in any order, so they are gathered first.
#[derive(Default)]
struct Loading {
    group: Option<Stored>,
    members: BTreeMap<Name, StoredMember>,
}

/// One shard of groups.
#[derive(Default)]
pub(crate) struct Groups {
    groups: BTreeMap<Name, Group>,
    pub offsets: Offsets,
    loading: BTreeMap<Name, Loading>,
    /// What each group, with its offsets, was last found to weigh.
    weights: BTreeMap<Name, usize>,
    /// Rises whenever a topic is created, grown or deleted.
    topics_version: u64,
}

impl Groups {
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), FormatError> {
        if self.offsets.replay_producer(batch) {
            return Ok(());
        }
        for record in batch.records()?.iter() {
            let record = record?;
            match Key::decode(record.key)? {
                Key::Offset {
                    group,
                    topic,
                    partition,
                } => {
                    let value = record.value.map(record::decode_value).transpose()?;
                    let producer = batch.producer_id();
                    self.offsets
                        .apply((group, topic, partition), value, record.offset, producer);
                }
                Key::Group(id) => {
                    let value = record
                        .value
                        .map(record::decode_value::<StoredGroup>)
                        .transpose()?;
                    self.loading.entry(id.into()).or_default().group = value.and_then(|v| v.group);
                }
                Key::Member { group, member } => {
                    let members = &mut self.loading.entry(group.into()).or_default().members;
                    match record.value.map(record::decode_value).transpose()? {
                        Some(value) => members.insert(member.into(), value),
                        None => members.remove(member),
                    };
                }
                Key::Transaction(_) => return Err(FormatError::Key),
            }
        }
        Ok(())
    }

    /// Takes up where the last coordinator left off. Every member gets a full session to find us.
    pub fn resume(&mut self, scope: &mut Scope<'_>) {
        for (id, Loading { group, members }) in std::mem::take(&mut self.loading) {
            let group = match group {
                Some(Stored::Classic(stored)) => {
                    Group::Classic(ClassicGroup::restore(scope, id.clone(), stored))
                }
                Some(Stored::Consumer(epochs)) => {
                    Group::Consumer(ConsumerGroup::restore(scope, id.clone(), epochs, members))
                }
                None => continue,
            };
            self.insert(scope, id, group);
        }
        for id in self.offsets.groups() {
            if !self.groups.contains_key(&id) {
                self.insert(scope, id.clone(), Group::Classic(ClassicGroup::new(id)));
            }
        }
        self.offsets.resume(scope);
        self.handle_topics_changed(scope);
    }

    pub fn abandon(self, runtime: &mut Runtime) {
        for group in self.groups.into_values() {
            if let Group::Classic(mut group) = group {
                group.turn_away_waiting(runtime, ErrorCode::NotCoordinator);
            }
        }
    }

    pub fn handle_topics_changed(&mut self, scope: &mut Scope<'_>) {
        self.topics_version += 1;
        self.offsets.erase_deleted_topics(scope);
    }

    pub fn handle_timer(&mut self, scope: &mut Scope<'_>, id: &Name, timer: GroupTimer) {
        match (self.groups.get_mut(id), timer) {
            (_, GroupTimer::Expiry) => self.expire(scope, id),
            (Some(Group::Classic(group)), GroupTimer::Rebalance) => group.end_phase(scope),
            (Some(Group::Classic(group)), GroupTimer::Session(member)) => {
                group.handle_silence(scope, &member);
            }
            (
                Some(Group::Consumer(group)),
                GroupTimer::Session(member) | GroupTimer::Overdue(member),
            ) => {
                tracing::info!(group = ?id, ?member, "removing a member that timed out");
                group.remove(scope, &member);
                self.settle_consumer_group(scope, id);
            }
            _ => {}
        }
        self.reweigh(scope, id);
    }

    fn insert(&mut self, scope: &mut Scope<'_>, id: Name, group: Group) {
        let interval = scope.cx.settings.offsets_retention_check_interval;
        scope.set_group_timer(&id, GroupTimer::Expiry, interval);
        self.groups.insert(id.clone(), group);
        self.weights.insert(id.clone(), 0);
        self.reweigh(scope, &id);
    }

    /// Must follow whatever can make a group grow. Its next timer notices if it has shrunk.
    fn reweigh(&mut self, scope: &mut Scope<'_>, id: &str) {
        if let (Some(group), Some(weight)) = (self.groups.get(id), self.weights.get_mut(id)) {
            let now = GROUP_WEIGHT + 2 * id.len() + group.weight() + self.offsets.weight(id);
            scope.reweigh(std::mem::replace(weight, now), now);
        }
    }

    /// The group, which is made, empty and classic, if there is none.
    fn ensure(&mut self, scope: &mut Scope<'_>, id: &str) -> Result<&mut Group, ErrorCode> {
        if !self.groups.contains_key(id) {
            scope.admit_lasting()?;
            let id = Name::from(id);
            self.insert(scope, id.clone(), Group::Classic(ClassicGroup::new(id)));
        }
        self.groups.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)
    }

    /// Deletes a group that has no members, with its offsets.
    fn delete(&mut self, scope: &mut Scope<'_>, id: &str) {
        if let Some((id, _)) = self.groups.remove_entry(id) {
            self.offsets.erase_group(scope, &id);
            scope.erase(Key::Group(&id));
            scope.reweigh(self.weights.remove(&id).unwrap_or(0), 0);
            scope.cancel_group_timer(&id, GroupTimer::Expiry);
        }
    }
}

impl Coordinators {
    /// The shard of a group. Offsets and administration allow the empty id, as Kafka does.
    fn shard_of_group<'a>(
        &'a mut self,
        cx: &'a Context<'a>,
        id: &str,
    ) -> Result<(&'a mut Groups, Scope<'a>), ErrorCode> {
        if !names::fits(id) {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.groups_in(cx, cx.shard_of(Kind::Groups, id)?)
    }

    fn shard_of_named_group<'a>(
        &'a mut self,
        cx: &'a Context<'a>,
        id: &str,
    ) -> Result<(&'a mut Groups, Scope<'a>), ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.shard_of_group(cx, id)
    }
}
