//! Calls about producers and their transactions.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;
use ottla_metadata::access::Operation::{
    Alter, ClusterAction, Describe, IdempotentWrite, Read, Write,
};
use ottla_metadata::access::ResourceType;
use ottla_wire::ErrorCode;

use super::{Ruling, cut, each};
use crate::Caller;

pub(super) fn init(
    request: &mut InitProducerIdRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<InitProducerIdResponse> {
    let check = match &request.transactional_id {
        Some(id) => caller.transaction(Write, id),
        None if caller.may_write_some_topic() => Ok(()),
        None => caller.cluster(IdempotentWrite),
    };
    Ruling::whole(check, |code| {
        let reply = InitProducerIdResponse::default().with_error_code(code);
        reply.with_producer_epoch(-1)
    })
}

pub(super) fn add_partitions(
    request: &mut AddPartitionsToTxnRequest,
    caller: &Caller<'_>,
    version: i16,
) -> Ruling<AddPartitionsToTxnResponse> {
    let reply = AddPartitionsToTxnResponse::default();
    // The later versions are those that Kafka's brokers send each other.
    if version >= 4 {
        return Ruling::whole(caller.cluster(ClusterAction), |code| {
            reply.with_error_code(code)
        });
    }
    let whole = caller.transaction(Write, &request.v3_and_below_transactional_id);
    let topics = &request.v3_and_below_topics;
    let checks = each(topics, |it| {
        whole.and_then(|()| caller.topic(Write, &it.name))
    });
    if whole.is_ok() && checks.iter().all(Result::is_ok) {
        return Ruling::Pass;
    }
    let results = topics.iter().zip(checks).map(|(topic, check)| {
        let code = check
            .err()
            .unwrap_or(ErrorCode::OperationNotAttempted)
            .code();
        let failed = AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code);
        let all = each(&topic.partitions, |it| {
            failed.clone().with_partition_index(*it)
        });
        let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        result.with_results_by_partition(all)
    });
    Ruling::Refuse(reply.with_results_by_topic_v3_and_below(results.collect()))
}

pub(super) fn add_offsets(
    request: &mut AddOffsetsToTxnRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<AddOffsetsToTxnResponse> {
    let check = (caller.transaction(Write, &request.transactional_id))
        .and_then(|()| caller.group(Read, &request.group_id));
    Ruling::whole(check, |code| {
        AddOffsetsToTxnResponse::default().with_error_code(code)
    })
}

pub(super) fn end(
    request: &mut EndTxnRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<EndTxnResponse> {
    let check = caller.transaction(Write, &request.transactional_id);
    Ruling::whole(check, |code| {
        EndTxnResponse::default().with_error_code(code)
    })
}

pub(super) fn write_markers(
    request: &mut WriteTxnMarkersRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<WriteTxnMarkersResponse> {
    if caller.may_cluster(ClusterAction) {
        return Ruling::Pass;
    }
    Ruling::whole(caller.cluster(Alter), |code| {
        let failed = WritableTxnMarkerPartitionResult::default().with_error_code(code);
        let markers = each(&request.markers, |marker| {
            let topics = each(&marker.topics, |topic| {
                let at = |index: &i32| failed.clone().with_partition_index(*index);
                (WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()))
                    .with_partitions(each(&topic.partition_indexes, at))
            });
            let result = WritableTxnMarkerResult::default().with_topics(topics);
            result.with_producer_id(marker.producer_id)
        });
        WriteTxnMarkersResponse::default().with_markers(markers)
    })
}

pub(super) fn describe(
    request: &mut DescribeTransactionsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeTransactionsResponse> {
    let failed = |code| TransactionState::default().with_error_code(code);
    let denied = cut(
        &mut request.transactional_ids,
        |id| caller.transaction(Describe, id),
        |id, code| failed(code).with_transactional_id(id.clone()),
    );
    Ruling::amend(|reply: &mut DescribeTransactionsResponse, caller| {
        for state in &mut reply.transaction_states {
            state.topics.retain(|it| caller.sees_topic(&it.topic));
        }
        reply.transaction_states.extend(denied);
    })
}

pub(super) fn list(
    _: &mut ListTransactionsRequest,
    _: &Caller<'_>,
    _: i16,
) -> Ruling<ListTransactionsResponse> {
    Ruling::amend(|reply: &mut ListTransactionsResponse, caller| {
        let sees = |id: &str| caller.may(Describe, ResourceType::TransactionalId, id);
        (reply.transaction_states).retain(|it| sees(&it.transactional_id));
    })
}
