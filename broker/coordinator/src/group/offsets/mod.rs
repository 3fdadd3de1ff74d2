//! Committed offsets, and those that wait for their transaction to end.

mod commit;
mod delete;
mod fetch;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{Batch, BatchBuilder, Compression, ErrorCode, Offset, PartitionId, ProducerId};

pub(super) use commit::Committer;

use crate::Marker;
use crate::names::Name;
use crate::partitions::StoredTopicId;
use crate::record::{self, Key};
use crate::runtime::{Scope, Timer};
use table::{Table, slot};

const SMALL_METADATA_BYTES: usize = 256;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Commit {
    #[prost(sint64, tag = "1")]
    pub offset: i64,
    #[prost(sint32, tag = "2")]
    pub leader_epoch: i32,
    #[prost(string, tag = "3")]
    pub metadata: String,
    #[prost(int64, tag = "4")]
    pub committed_ms: i64,
    /// Set by old clients that choose their own retention.
    #[prost(int64, optional, tag = "5")]
    pub expires_ms: Option<i64>,
    /// The life of the topic that it is for.
    #[prost(message, required, tag = "6")]
    pub topic: StoredTopicId,
}

/// A group, a topic and a partition.
pub(super) type Place<'a> = (&'a str, &'a str, i32);

fn key((group, topic, partition): Place<'_>) -> Key<'_> {
    Key::Offset {
        group,
        topic,
        partition,
    }
}

/// The offsets of one group. No pending table is empty.
#[derive(Default)]
struct GroupOffsets {
    committed: Table,
    pending: BTreeMap<ProducerId, Table>,
}

impl GroupOffsets {
    fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending
            .values()
            .any(|table| table.get(topic, partition).is_some())
    }

    fn places(&self, chosen: impl Fn(&Commit) -> bool) -> BTreeSet<(Name, i32)> {
        let all = self
            .pending
            .values()
            .chain([&self.committed])
            .flat_map(Table::iter);
        let chosen = all.filter(|(.., commit)| chosen(commit));
        chosen
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect()
    }
}

/// A transactional producer, as far as this shard has seen it.
#[derive(Default)]
struct Producer {
    epoch: i32,
    coordinator_epoch: i32,
    /// It may have given up on any connection before this one.
    trusted_from: u64,
    /// The groups that its open transaction has committed to; none if it has no transaction here.
    groups: BTreeSet<Name>,
}

#[derive(Default)]
pub(crate) struct Offsets {
    /// No group's offsets are empty.
    groups: BTreeMap<Name, GroupOffsets>,
    producers: BTreeMap<ProducerId, Producer>,
}

impl Offsets {
    pub(super) fn groups(&self) -> Vec<Name> {
        self.groups.keys().cloned().collect()
    }

    pub(super) fn has_group(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub(super) fn weight(&self, group: &str) -> usize {
        let offsets = self.groups.get(group).into_iter();
        let tables =
            offsets.flat_map(|offsets| offsets.pending.values().chain([&offsets.committed]));
        tables.map(Table::weight).sum()
    }

    /// Whether a commit takes no more room than the one that it replaces, give or take a little.
    fn replaces_its_like(&self, (group, topic, partition): Place<'_>, commit: &Commit) -> bool {
        let old = self
            .groups
            .get(group)
            .and_then(|offsets| offsets.committed.get(topic, partition));
        old.is_some_and(|old| commit.metadata.len() <= old.metadata.len().max(SMALL_METADATA_BYTES))
    }

    /// Every committed offset, with its group.
    pub fn committed(&self) -> impl Iterator<Item = (&str, PartitionId, Offset)> {
        self.groups.iter().flat_map(|(group, offsets)| {
            offsets.committed.iter().map(move |(_, index, commit)| {
                (
                    &**group,
                    PartitionId {
                        topic: commit.topic.into(),
                        index,
                    },
                    Offset(commit.offset),
                )
            })
        })
    }

    /// Applies the record at `position`. Loading and serving both change offsets through this.
    pub(super) fn apply(
        &mut self,
        (group, topic, partition): Place<'_>,
        value: Option<Commit>,
        position: Offset,
        producer: Option<ProducerId>,
    ) {
        let offsets = slot(&mut self.groups, group);
        match (value, producer) {
            (Some(commit), None) => offsets.committed.put(topic, partition, position, commit),
            (Some(commit), Some(id)) => {
                offsets
                    .pending
                    .entry(id)
                    .or_default()
                    .put(topic, partition, position, commit);
                self.producers
                    .entry(id)
                    .or_default()
                    .groups
                    .insert(group.into());
            }
            (None, _) => {
                offsets.committed.remove(topic, partition);
                offsets.pending.retain(|_, table| {
                    table.remove(topic, partition);
                    !table.is_empty()
                });
                if offsets.is_empty() {
                    self.groups.remove(group);
                }
            }
        }
    }

    /// Notes a batch's producer, and says whether that is all there is to the batch.
    pub(super) fn replay_producer(&mut self, batch: &Batch<'_>) -> bool {
        if let Some(id) = batch.producer_id() {
            self.producers.entry(id).or_default().epoch = batch.producer_epoch().into();
            if let Some(marker) = batch.marker() {
                self.end_transaction(id, marker.commit, marker.coordinator_epoch);
            }
        }
        batch.is_control()
    }

    fn end_transaction(&mut self, id: ProducerId, commit: bool, coordinator_epoch: i32) {
        let producer = self.producers.entry(id).or_default();
        producer.coordinator_epoch = coordinator_epoch;
        for group in std::mem::take(&mut producer.groups) {
            let Some(offsets) = self.groups.get_mut(&group) else {
                continue;
            };
            let table = offsets
                .pending
                .remove(&id)
                .filter(|_| commit)
                .unwrap_or_default();
            offsets.committed.merge(table);
            if offsets.is_empty() {
                self.groups.remove(&group);
            }
        }
    }

    pub(super) fn resume(&mut self, scope: &mut Scope<'_>) {
        for (&id, producer) in &mut self.producers {
            if !producer.groups.is_empty() {
                producer.trusted_from = scope.cx.next_connection;
            }
            time_producer(scope, id);
        }
    }

    pub fn forget_producer(&mut self, id: ProducerId) {
        if self
            .producers
            .get(&id)
            .is_some_and(|producer| producer.groups.is_empty())
        {
            self.producers.remove(&id);
        }
    }

    fn has_open_transaction(&self, id: ProducerId, epoch: i16) -> bool {
        let producer = self
            .producers
            .get(&id)
            .filter(|producer| !producer.groups.is_empty());
        producer.is_some_and(|producer| producer.epoch == i32::from(epoch))
    }

    /// Whether a commit may be a delayed one of an earlier transaction, as an EndTxn may be.
    fn may_be_left_over(&self, (id, epoch): (ProducerId, i16), connection: u64) -> bool {
        let producer = self.producers.get(&id);
        producer.is_some_and(|it| it.epoch == i32::from(epoch) && connection < it.trusted_from)
    }

    fn check_epoch(&self, id: ProducerId, epoch: i32) -> Result<(), ErrorCode> {
        let is_stale = self
            .producers
            .get(&id)
            .is_some_and(|producer| epoch < producer.epoch);
        if is_stale {
            Err(ErrorCode::InvalidProducerEpoch)
        } else {
            Ok(())
        }
    }

    /// Ends a producer's transaction, unless the marker is a late one.
    pub fn write_marker(
        &mut self,
        scope: &mut Scope<'_>,
        marker: &Marker,
    ) -> Result<(), ErrorCode> {
        let id = ProducerId(marker.producer);
        self.check_epoch(id, marker.epoch)?;
        if marker.bumps_epoch && self.has_open_transaction(id, marker.epoch as i16) {
            return Err(ErrorCode::InvalidProducerEpoch);
        }
        let producer = self.producers.entry(id).or_default();
        if marker.coordinator_epoch < producer.coordinator_epoch {
            return Err(ErrorCode::TransactionCoordinatorFenced);
        }
        producer.epoch = marker.epoch;
        scope.write_batch(marker.batch(scope.cx.now.unix_ms), 1);
        self.end_transaction(id, marker.commit, marker.coordinator_epoch);
        time_producer(scope, id);
        Ok(())
    }

    fn write(&mut self, scope: &mut Scope<'_>, place: Place<'_>, commit: Commit) {
        let position = scope.written();
        scope.write(key(place), &commit);
        self.apply(place, Some(commit), position, None);
    }

    fn write_pending<'a>(
        &mut self,
        scope: &mut Scope<'_>,
        (id, epoch): (ProducerId, i16),
        connection: u64,
        commits: impl Iterator<Item = (Place<'a>, Commit)>,
    ) {
        let mut batch = BatchBuilder::new(Compression::None)
            .producer(id, epoch, -1)
            .transactional();
        for (place, commit) in commits {
            let position = scope.written() + batch.record_count().into();
            let value = record::encode_value(&commit);
            batch.push(
                commit.committed_ms,
                Some(&key(place).encode()),
                Some(&value),
            );
            self.apply(place, Some(commit), position, Some(id));
        }
        let records = batch.record_count();
        if records > 0 {
            let producer = self.producers.entry(id).or_default();
            (producer.epoch, producer.trusted_from) = (epoch.into(), connection);
            scope.write_batch(batch.finish(), records);
        }
    }

    fn erase(&mut self, scope: &mut Scope<'_>, group: &str, places: BTreeSet<(Name, i32)>) {
        for (topic, partition) in places {
            let place = (group, &*topic, partition);
            scope.may_split();
            scope.erase(key(place));
            self.apply(place, None, Offset::NONE, None);
        }
    }
}

/// Keeps the producer for longer than the log does, so that the log refuses nothing that we write.
fn time_producer(scope: &mut Scope<'_>, id: ProducerId) {
    scope.set_timer(
        Timer::Producer(scope.shard, id),
        scope.cx.settings.producer_id_expiration * 2,
    );
}
