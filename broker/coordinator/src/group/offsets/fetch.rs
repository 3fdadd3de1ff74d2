//! OffsetFetch. Requests from before it was batched are served as a batch of one group.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use ottla_wire::{ErrorCode, TopicId};

use super::GroupOffsets;
use crate::context::Call;
use crate::group::{Group, Groups};
use crate::names::text;
use crate::runtime::Response;
use crate::{Context, Coordinators};

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED_VERSION: i16 = 8;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;

impl Response for OffsetFetchResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, version: i16) {
        if let Some(group) = self.groups.get_mut(entry) {
            (group.error_code, group.topics) = (error.code(), Vec::new());
        } else if version >= FIRST_VERSION_WITH_GROUP_ERROR {
            (self.error_code, self.topics) = (error.code(), Vec::new());
        } else {
            for partition in self
                .topics
                .iter_mut()
                .flat_map(|topic| &mut topic.partitions)
            {
                *partition = unbatched(no_offset(partition.partition_index, Some(error)));
            }
        }
    }
}

fn no_offset(index: i32, error: Option<ErrorCode>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
        .with_error_code(crate::message::code(error))
}

fn unbatched(found: OffsetFetchResponsePartitions) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_partition_index(found.partition_index)
        .with_committed_offset(found.committed_offset)
        .with_committed_leader_epoch(found.committed_leader_epoch)
        .with_metadata(found.metadata)
        .with_error_code(found.error_code)
}

/// One group's offsets, as one request wants them.
struct Reader<'a> {
    cx: &'a Context<'a>,
    offsets: Option<&'a GroupOffsets>,
    require_stable: bool,
    by_id: bool,
}

impl Reader<'_> {
    fn partition(&self, topic: &str, index: i32) -> OffsetFetchResponsePartitions {
        if self.require_stable
            && self
                .offsets
                .is_some_and(|group| group.is_pending(topic, index))
        {
            return no_offset(index, Some(ErrorCode::UnstableOffsetCommit));
        }
        let commit = self
            .offsets
            .and_then(|group| group.committed.get(topic, index));
        // Until the end of the turn, the offsets of a topic that has been deleted are still here.
        match commit.filter(|commit| self.cx.image.topic(commit.topic.into()).is_some()) {
            Some(commit) => no_offset(index, None)
                .with_committed_offset(commit.offset)
                .with_committed_leader_epoch(commit.leader_epoch)
                .with_metadata(Some(text(&commit.metadata))),
            None => no_offset(index, None),
        }
    }

    fn named(&self, asked: &[OffsetFetchRequestTopics]) -> Vec<OffsetFetchResponseTopics> {
        // A partition named many times would multiply its metadata in the reply.
        let mut seen = BTreeSet::new();
        let topics = asked.iter().map(|asked| {
            let name = match self.by_id {
                true => self
                    .cx
                    .image
                    .topic(TopicId(asked.topic_id))
                    .map(|topic| &*topic.name),
                false => Some(asked.name.as_str()),
            };
            let partitions = asked
                .partition_indexes
                .iter()
                .filter_map(|&index| match name {
                    Some(name) => seen
                        .insert((name, index))
                        .then(|| self.partition(name, index)),
                    None => Some(no_offset(index, Some(ErrorCode::UnknownTopicId))),
                });
            OffsetFetchResponseTopics::default()
                .with_name(asked.name.clone())
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions.collect())
        });
        topics.collect()
    }

    fn all(&self) -> Vec<OffsetFetchResponseTopics> {
        let committed = self
            .offsets
            .into_iter()
            .flat_map(|group| group.committed.topics());
        let topics = committed.filter_map(|(name, partitions)| {
            let partitions = partitions.map(|index| self.partition(name, index));
            let topic = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
            let id = self.cx.image.topic_named(name)?.id;
            Some(topic.with_name(text(name).into()).with_topic_id(id.0))
        });
        topics.collect()
    }

    fn read(&self, asked: &OffsetFetchRequestGroup) -> Vec<OffsetFetchResponseTopics> {
        asked
            .topics
            .as_deref()
            .map_or_else(|| self.all(), |topics| self.named(topics))
    }
}

impl Groups {
    fn admit_fetch(
        &self,
        asked: &OffsetFetchRequestGroup,
    ) -> Result<Option<&GroupOffsets>, ErrorCode> {
        if let Some(Group::Consumer(group)) = self.groups.get(asked.group_id.as_str()) {
            group.admit_fetch(asked.member_id.as_deref(), asked.member_epoch)?;
        }
        Ok(self.offsets.groups.get(asked.group_id.as_str()))
    }
}

fn as_batch(request: OffsetFetchRequest, version: i16) -> Vec<OffsetFetchRequestGroup> {
    if version >= FIRST_BATCHED_VERSION {
        return request.groups;
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            let batched = OffsetFetchRequestTopics::default().with_name(topic.name);
            batched.with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    vec![
        OffsetFetchRequestGroup::default()
            .with_group_id(request.group_id)
            .with_topics(topics),
    ]
}

impl Coordinators {
    pub(crate) fn fetch_offsets(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: OffsetFetchRequest,
    ) {
        let (version, require_stable) = (call.version(), request.require_stable);
        let by_id = version >= FIRST_VERSION_WITH_TOPIC_IDS;
        let mut response = OffsetFetchResponse::default();
        let mut shards = Vec::new();
        for (entry, asked) in as_batch(request, version).into_iter().enumerate() {
            let found = self
                .shard_of_group(cx, &asked.group_id)
                .and_then(|(groups, scope)| {
                    shards.push((scope.shard, entry));
                    groups.admit_fetch(&asked)
                });
            let reader = Reader {
                cx,
                offsets: found.unwrap_or_default(),
                require_stable,
                by_id,
            };
            let topics = reader.read(&asked);
            if version >= FIRST_BATCHED_VERSION {
                let group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id);
                response.groups.push(group.with_topics(topics));
            } else {
                response.topics.extend(topics.into_iter().map(|topic| {
                    let partitions = topic.partitions.into_iter().map(unbatched).collect();
                    OffsetFetchResponseTopic::default()
                        .with_name(topic.name)
                        .with_partitions(partitions)
                }));
            }
            if let Err(error) = found {
                response.refuse(error, entry, version);
            }
        }
        self.runtime.respond(cx, call, response, shards);
    }
}
