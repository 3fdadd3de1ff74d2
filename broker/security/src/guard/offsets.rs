//! Calls about a group's committed offsets.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use ottla_metadata::access::Operation::{Delete, Describe, Read, Write};

use super::{Ruling, cut, each};
use crate::Caller;

/// Cuts the topics of a commit that the caller may not read, or refuses all if `$whole` fails.
macro_rules! guard_commit {
    ($request:ident, $caller:ident, $whole:ident, $reply:ty, $topic:ty, $partition:ty) => {{
        let failed = |code| <$partition>::default().with_error_code(code);
        let denied = cut(
            &mut $request.topics,
            |it| $whole.and_then(|()| $caller.topic_or_id(Read, &it.name, it.topic_id)),
            |it, code| {
                let indexes = it.partitions.iter().map(|it| it.partition_index);
                let all = indexes.map(|index| failed(code).with_partition_index(index));
                (<$topic>::default().with_name(it.name.clone()))
                    .with_topic_id(it.topic_id)
                    .with_partitions(all.collect())
            },
        );
        match $whole.is_err() || ($request.topics.is_empty() && !denied.is_empty()) {
            true => Ruling::Refuse(<$reply>::default().with_topics(denied)),
            false => Ruling::adding(denied, |reply| &mut reply.topics),
        }
    }};
}

pub(super) fn commit(
    request: &mut OffsetCommitRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<OffsetCommitResponse> {
    let whole = caller.group(Read, &request.group_id);
    guard_commit!(
        request,
        caller,
        whole,
        OffsetCommitResponse,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    )
}

pub(super) fn commit_in_transaction(
    request: &mut TxnOffsetCommitRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<TxnOffsetCommitResponse> {
    let whole = (caller.transaction(Write, &request.transactional_id))
        .and_then(|()| caller.group(Read, &request.group_id));
    guard_commit!(
        request,
        caller,
        whole,
        TxnOffsetCommitResponse,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    )
}

pub(super) fn delete(
    request: &mut OffsetDeleteRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<OffsetDeleteResponse> {
    if let Err(code) = caller.group(Delete, &request.group_id) {
        return Ruling::Refuse(OffsetDeleteResponse::default().with_error_code(code.code()));
    }
    let failed = |code| OffsetDeleteResponsePartition::default().with_error_code(code);
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Read, &it.name),
        |it, code| {
            let all = each(&it.partitions, |p| {
                failed(code).with_partition_index(p.partition_index)
            });
            (OffsetDeleteResponseTopic::default().with_name(it.name.clone())).with_partitions(all)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.topics)
}

/// Reading changes nothing, so it is the reply that is judged.
pub(super) fn fetch(
    request: &mut OffsetFetchRequest,
    _: &Caller<'_>,
    version: i16,
) -> Ruling<OffsetFetchResponse> {
    if version < 8 {
        let (group, is_all) = (request.group_id.clone(), request.topics.is_none());
        return Ruling::amend(move |reply, caller| {
            censor_one(reply, caller, &group, is_all, version)
        });
    }
    // Topics that the caller did not name are left out, where those that it did get an error.
    let open = request.groups.iter().filter(|it| it.topics.is_none());
    let open: BTreeSet<GroupId> = open.map(|it| it.group_id.clone()).collect();
    Ruling::amend(move |reply: &mut OffsetFetchResponse, caller| {
        for group in &mut reply.groups {
            if let Err(code) = caller.group(Describe, &group.group_id) {
                (group.error_code, group.topics) = (code.code(), Vec::new());
            }
            if open.contains(&group.group_id) {
                (group.topics).retain(|it| caller.sees_topic_or_id(&it.name, it.topic_id));
            }
            for topic in &mut group.topics {
                if let Err(code) = caller.topic_or_id(Describe, &topic.name, topic.topic_id) {
                    topic.partitions = each(&topic.partitions, |it| {
                        (OffsetFetchResponsePartitions::default().with_error_code(code.code()))
                            .with_partition_index(it.partition_index)
                            .with_committed_offset(-1)
                    });
                }
            }
        }
    })
}

fn censor_one(
    reply: &mut OffsetFetchResponse,
    caller: &Caller<'_>,
    group: &str,
    is_all: bool,
    version: i16,
) {
    let whole = caller.group(Describe, group);
    // Version 1 has no error but those of its partitions.
    if let (Err(code), 2..) = (whole, version) {
        (reply.error_code, reply.topics) = (code.code(), Vec::new());
    }
    (reply.topics).retain(|it| !is_all || caller.sees_topic(&it.name));
    for topic in &mut reply.topics {
        if let Err(code) = whole.and_then(|()| caller.topic(Describe, &topic.name)) {
            topic.partitions = each(&topic.partitions, |it| {
                (OffsetFetchResponsePartition::default().with_error_code(code.code()))
                    .with_partition_index(it.partition_index)
                    .with_committed_offset(-1)
            });
        }
    }
}
