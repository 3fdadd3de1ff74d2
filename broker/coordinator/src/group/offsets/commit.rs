//! OffsetCommit and TxnOffsetCommit.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use ottla_metadata::Topic;
use ottla_wire::{ErrorCode, PartitionId, ProducerId, TopicId};

use super::{Commit, Place};
use crate::context::Call;
use crate::group::{Group, Groups};
use crate::message::{Enlist, code};
use crate::runtime::{Response, Scope};
use crate::{Context, Coordinators, Kind, Output, partitions};

const FIRST_VERSION_FOR_CONSUMER_GROUPS: i16 = 9;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;
const FIRST_TXN_VERSION_THAT_ADDS: i16 = 5;
const FIRST_TXN_VERSION_WITH_TOPIC_IDS: i16 = 6;

/// The most that one request may write. Each record repeats the group's id and the topic's name.
const MAX_COMMIT_BYTES: usize = 8 << 20;
const RECORD_OVERHEAD_BYTES: usize = 64;

/// Who commits offsets.
pub(in crate::group) struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// A classic member's generation, a consumer member's epoch, or -1.
    pub epoch: i32,
    pub is_transactional: bool,
    pub version: i16,
}

impl Committer<'_> {
    /// Whether the client understands GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH.
    pub fn knows_consumer_groups(&self) -> bool {
        match self.is_transactional {
            true => self.version >= FIRST_TXN_VERSION_WITH_TOPIC_IDS,
            false => self.version >= FIRST_VERSION_FOR_CONSUMER_GROUPS,
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.epoch < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

/// The commits of one request that are well formed.
struct Accepted<'a> {
    group: &'a str,
    commits: Vec<(Place<'a>, Commit)>,
    /// Whether any partition exists. If none does, the group is not even looked at.
    concerns_group: bool,
}

impl<'a> Accepted<'a> {
    fn new(group: &'a str) -> Self {
        Self {
            group,
            commits: Vec::new(),
            concerns_group: false,
        }
    }

    /// Takes one partition's commit, and gives its error code.
    fn take(
        &mut self,
        cx: &Context<'_>,
        topic: Result<&'a Topic, ErrorCode>,
        index: i32,
        (offset, leader_epoch, metadata): (i64, i32, Option<&str>),
    ) -> i16 {
        let metadata = metadata.unwrap_or_default();
        let taken = topic.and_then(|topic| {
            topic
                .partition(index)
                .ok_or(ErrorCode::UnknownTopicOrPartition)?;
            self.concerns_group = true;
            // Kafka counts UTF-16 units, whatever the setting's name says.
            if metadata.encode_utf16().count() > cx.settings.offset_metadata_max_bytes {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            let commit = Commit {
                offset,
                leader_epoch,
                metadata: metadata.to_owned(),
                committed_ms: cx.now.unix_ms,
                expires_ms: None,
                topic: topic.id.into(),
            };
            self.commits
                .push(((self.group, &topic.name, index), commit));
            Ok(())
        });
        code(taken.err())
    }

    fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        let commits = self.commits.iter();
        commits.map(|&((.., index), ref commit)| PartitionId {
            topic: commit.topic.into(),
            index,
        })
    }

    fn bytes(&self) -> usize {
        let size = |((group, topic, _), commit): &(Place<'_>, Commit)| {
            group.len() + topic.len() + commit.metadata.len() + RECORD_OVERHEAD_BYTES
        };
        self.commits.iter().map(size).sum()
    }
}

/// Fails every partition that exists.
fn refuse_partitions<'a>(codes: impl Iterator<Item = &'a mut i16>, error: ErrorCode) {
    let unknown = [
        ErrorCode::UnknownTopicOrPartition.code(),
        ErrorCode::UnknownTopicId.code(),
    ];
    codes
        .filter(|code| !unknown.contains(code))
        .for_each(|code| *code = error.code());
}

impl Response for OffsetCommitResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, _version: i16) {
        let partitions = self
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions);
        refuse_partitions(partitions.map(|partition| &mut partition.error_code), error);
    }
}

impl Response for TxnOffsetCommitResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, version: i16) {
        // Clients of the first two versions take a loading coordinator for a fatal error.
        let is_unknown = error == ErrorCode::CoordinatorLoadInProgress && version < 2;
        let error = if is_unknown {
            ErrorCode::CoordinatorNotAvailable
        } else {
            error
        };
        let partitions = self
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions);
        refuse_partitions(partitions.map(|partition| &mut partition.error_code), error);
    }
}

/// The topics of the reply to either request, whose types differ only in name.
macro_rules! results {
    ($cx:expr, $request:expr, $by_id:expr, $accepted:expr, $topic:ty, $partition:ty) => {{
        let named = $request
            .topics
            .iter()
            .filter(|asked| !asked.partitions.is_empty());
        let topics = named.map(|asked| {
            let topic = $cx.asked_topic(&asked.name, $by_id.then_some(TopicId(asked.topic_id)));
            let partitions = asked.partitions.iter().map(|asked| {
                let metadata = asked.committed_metadata.as_deref();
                let value = (
                    asked.committed_offset,
                    asked.committed_leader_epoch,
                    metadata,
                );
                <$partition>::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code($accepted.take($cx, topic, asked.partition_index, value))
            });
            <$topic>::default()
                .with_name(asked.name.clone())
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions.collect())
        });
        topics.collect()
    }};
}

impl Groups {
    fn admit_commit(
        &mut self,
        scope: &mut Scope<'_>,
        by: &Committer<'_>,
        accepted: &Accepted<'_>,
    ) -> Result<(), ErrorCode> {
        if accepted.bytes() > MAX_COMMIT_BYTES {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        let mut commits = accepted.commits.iter();
        if !commits.all(|(place, commit)| self.offsets.replaces_its_like(*place, commit)) {
            scope.admit_lasting()?;
        }
        match self.groups.get(accepted.group) {
            Some(Group::Classic(group)) => group.admit_commit(scope, by),
            Some(Group::Consumer(group)) => group.admit_commit(by, accepted.partitions()),
            None if by.epoch < 0 => self.ensure(scope, accepted.group).map(drop),
            None if by.knows_consumer_groups() => Err(ErrorCode::GroupIdNotFound),
            None => Err(ErrorCode::IllegalGeneration),
        }
    }
}

impl Coordinators {
    /// Runs `write` in the group's shard, and replies once that is committed.
    fn store_commits<'a>(
        &mut self,
        cx: &Context<'_>,
        (call, response): (Call, impl Response),
        accepted: Accepted<'a>,
        write: impl FnOnce(&mut Groups, &mut Scope<'_>, Accepted<'a>) -> Result<(), ErrorCode>,
    ) {
        if !accepted.concerns_group {
            return self.runtime.reply(call, &response);
        }
        let shard = self
            .shard_of_group(cx, accepted.group)
            .and_then(|(groups, mut scope)| {
                let group = accepted.group;
                write(groups, &mut scope, accepted)?;
                groups.reweigh(&mut scope, group);
                Ok(scope.shard)
            });
        match shard {
            Ok(shard) => self.runtime.respond(cx, call, response, [(shard, 0)]),
            Err(error) => {
                let response = call.refused(response, error);
                self.runtime.reply(call, &response);
            }
        }
    }

    pub(crate) fn commit_offsets(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: OffsetCommitRequest,
    ) {
        let mut accepted = Accepted::new(&request.group_id);
        let by_id = call.version() >= FIRST_VERSION_WITH_TOPIC_IDS;
        let response = OffsetCommitResponse::default().with_topics(results!(
            cx,
            request,
            by_id,
            accepted,
            OffsetCommitResponseTopic,
            OffsetCommitResponsePartition
        ));
        let by = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            epoch: request.generation_id_or_member_epoch,
            is_transactional: false,
            version: call.version(),
        };
        let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != -1);
        let expires_ms = retention_ms.map(|ms| cx.now.unix_ms.saturating_add(ms));
        self.store_commits(cx, (call, response), accepted, |groups, scope, accepted| {
            groups.admit_commit(scope, &by, &accepted)?;
            for (place, commit) in accepted.commits {
                groups.offsets.write(
                    scope,
                    place,
                    Commit {
                        expires_ms,
                        ..commit
                    },
                );
            }
            Ok(())
        });
    }

    pub(crate) fn commit_offsets_in_transaction(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: TxnOffsetCommitRequest,
    ) {
        let (producer, epoch) = (ProducerId(request.producer_id.0), request.producer_epoch);
        let is_open = self
            .shard_of_named_group(cx, &request.group_id)
            .and_then(|(groups, _)| {
                groups.offsets.check_epoch(producer, epoch.into())?;
                Ok(groups.offsets.has_open_transaction(producer, epoch))
            });
        let by_id = call.version() >= FIRST_TXN_VERSION_WITH_TOPIC_IDS;
        let has_partition = request.topics.iter().any(|asked| {
            let topic = cx.asked_topic(&asked.name, by_id.then_some(TopicId(asked.topic_id)));
            let mut indexes = asked.partitions.iter().map(|asked| asked.partition_index);
            topic.is_ok_and(|topic| indexes.any(|index| topic.partition(index).is_some()))
        });
        if is_open != Ok(false) || !has_partition {
            return self.commit_enlisted_offsets(cx, call, &request, is_open.err());
        }
        let enlist = Enlist {
            transactional_id: request.transactional_id.to_string(),
            producer: producer.0,
            epoch: epoch.into(),
            partitions: partitions::pack(&cx.partition_for(Kind::Groups, &request.group_id)),
            adds: call.version() >= FIRST_TXN_VERSION_THAT_ADDS,
        };
        self.enlist_offsets(cx, enlist, call, request);
    }

    /// The rest of a TxnOffsetCommit, once it is known whether its transaction is open.
    pub(crate) fn commit_enlisted_offsets(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: &TxnOffsetCommitRequest,
        error: Option<ErrorCode>,
    ) {
        let producer = (ProducerId(request.producer_id.0), request.producer_epoch);
        let connection = call.caller.connection;
        if call.version() < FIRST_TXN_VERSION_THAT_ADDS
            && let Ok((groups, _)) = self.shard_of_named_group(cx, &request.group_id)
            && groups.offsets.may_be_left_over(producer, connection)
        {
            return self.runtime.output(Output::Close(call.caller.ticket));
        }
        let mut accepted = Accepted::new(&request.group_id);
        let by_id = call.version() >= FIRST_TXN_VERSION_WITH_TOPIC_IDS;
        let response = TxnOffsetCommitResponse::default().with_topics(results!(
            cx,
            request,
            by_id,
            accepted,
            TxnOffsetCommitResponseTopic,
            TxnOffsetCommitResponsePartition
        ));
        if let Some(error) = error {
            let response = call.refused(response, error);
            return self.runtime.reply(call, &response);
        }
        let by = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            epoch: request.generation_id_or_member_epoch,
            is_transactional: true,
            version: call.version(),
        };
        self.store_commits(cx, (call, response), accepted, |groups, scope, accepted| {
            groups.offsets.check_epoch(producer.0, producer.1.into())?;
            groups.admit_commit(scope, &by, &accepted)?;
            let commits = accepted.commits.into_iter();
            (groups.offsets).write_pending(scope, producer, connection, commits);
            Ok(())
        });
    }
}
