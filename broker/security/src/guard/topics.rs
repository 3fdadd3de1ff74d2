//! Calls about topics and their logs.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use ottla_metadata::access::Operation::{
    Alter, ClusterAction, Create, Delete, Describe, DescribeConfigs, Read,
};
use ottla_metadata::access::ResourceType;
use ottla_wire::ErrorCode;

use super::{Ruling, cluster, cut, each};
use crate::Caller;

type Described = describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;

fn or_empty(name: &Option<TopicName>) -> &str {
    name.as_ref().map_or("", |name| name.as_str())
}

fn may_create(caller: &Caller<'_>, name: &str) -> Result<(), ErrorCode> {
    match caller.may_cluster(Create) {
        true => Ok(()),
        false => caller.topic(Create, name),
    }
}

pub(super) fn metadata(
    request: &mut MetadataRequest,
    caller: &Caller<'_>,
    version: i16,
) -> Ruling<MetadataResponse> {
    // The handler refuses all of such a request, and looks nothing up for it.
    let has_id = |topic: &MetadataRequestTopic| !topic.topic_id.is_nil();
    if version < 12 && request.topics.iter().flatten().any(has_id) {
        return Ruling::Pass;
    }
    let creates = request.allow_auto_topic_creation && caller.auto_creates;
    let check = |topic: &MetadataRequestTopic| {
        // The handler has its own error for an id that it does not know.
        let Ok(name) = caller.name_of(or_empty(&topic.name), topic.topic_id) else {
            return Ok(());
        };
        caller.topic(Describe, name)?;
        match creates && caller.image.topic_named(name).is_none() {
            true => may_create(caller, name),
            false => Ok(()),
        }
    };
    let denied = request.topics.as_mut().map_or_else(Vec::new, |topics| {
        cut(topics, check, |topic, code| {
            let is_by_name = topic.topic_id.is_nil();
            MetadataResponseTopic::default()
                .with_error_code(code)
                .with_name(is_by_name.then(|| topic.name.clone().unwrap_or_default()))
                .with_topic_id(topic.topic_id)
        })
    });
    // To version 0, an empty list asks for every topic.
    let is_emptied = !denied.is_empty() && request.topics.as_ref().is_some_and(Vec::is_empty);
    let of_topics = request.include_topic_authorized_operations;
    let of_cluster = request.include_cluster_authorized_operations;
    Ruling::amend(move |reply: &mut MetadataResponse, caller| {
        reply.topics.retain_mut(|topic| {
            let Some(name) = &topic.name else {
                return true;
            };
            if of_topics {
                topic.topic_authorized_operations = caller.operations(ResourceType::Topic, name);
            }
            !is_emptied && caller.sees_topic(name)
        });
        reply.topics.extend(denied);
        if of_cluster {
            reply.cluster_authorized_operations = cluster::operations(caller);
        }
    })
}

pub(super) fn describe_partitions(
    request: &mut DescribeTopicPartitionsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeTopicPartitionsResponse> {
    // The visible topics are named one by one, or the next page's cursor could name a hidden one.
    if request.topics.is_empty() {
        let visible = caller
            .image
            .topics()
            .filter(|it| caller.sees_topic(&it.name));
        let named = visible.map(|it| TopicName(it.name.to_string().into()));
        request.topics = named
            .map(|it| TopicRequest::default().with_name(it))
            .collect();
    }
    let from = request.cursor.as_ref().map(|it| it.topic_name.clone());
    request.topics.retain(|it| Some(&it.name) >= from.as_ref());
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Describe, &it.name),
        |it, code| (Described::default().with_error_code(code)).with_name(Some(it.name.clone())),
    );
    if request.topics.is_empty() {
        return Ruling::Refuse(DescribeTopicPartitionsResponse::default().with_topics(denied));
    }
    if !request
        .topics
        .iter()
        .any(|it| Some(&it.name) == from.as_ref())
    {
        request.cursor = None;
    }
    Ruling::amend(|reply: &mut DescribeTopicPartitionsResponse, caller| {
        for topic in &mut reply.topics {
            let operations = caller.operations(ResourceType::Topic, or_empty(&topic.name));
            topic.topic_authorized_operations = operations;
        }
        reply.topics.extend(denied);
    })
}

pub(super) fn create(
    request: &mut CreateTopicsRequest,
    caller: &Caller<'_>,
    version: i16,
) -> Ruling<CreateTopicsResponse> {
    let denied = cut(
        &mut request.topics,
        |it| may_create(caller, &it.name),
        |it, code| {
            let why = format!("{} needs Create on the topic", caller.principal);
            (CreatableTopicResult::default().with_name(it.name.clone()))
                .with_error_code(code)
                .with_error_message(Some(why.into()))
        },
    );
    Ruling::amend(move |reply: &mut CreateTopicsResponse, caller| {
        for topic in reply.topics.iter_mut().filter(|it| it.error_code == 0) {
            if version >= 5 && !caller.may(DescribeConfigs, ResourceType::Topic, &topic.name) {
                topic.topic_config_error_code = ErrorCode::TopicAuthorizationFailed.code();
                topic.configs = Some(Vec::new());
                (topic.num_partitions, topic.replication_factor) = (-1, -1);
            }
        }
        reply.topics.extend(denied);
    })
}

pub(super) fn delete(
    request: &mut DeleteTopicsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DeleteTopicsResponse> {
    if caller.may_cluster(Delete) {
        return Ruling::Pass;
    }
    let by_name = |name: &str| {
        caller.topic(Describe, name)?;
        let is_known = caller.image.topic_named(name).is_some();
        caller.topic(Delete, name).map_err(|code| match is_known {
            true => code,
            false => ErrorCode::UnknownTopicOrPartition,
        })
    };
    let failed = |code| DeletableTopicResult::default().with_error_code(code);
    let mut denied = cut(
        &mut request.topic_names,
        |name| by_name(name),
        |name, code| failed(code).with_name(Some(name.clone())),
    );
    denied.extend(cut(
        &mut request.topics,
        |it| match it.topic_id.is_nil() {
            true => by_name(or_empty(&it.name)),
            false => caller.topic_or_id(Delete, "", it.topic_id),
        },
        |it, code| {
            let known = caller.name_of("", it.topic_id).ok();
            let visible = known.filter(|name| caller.sees_topic(name));
            let name = (it.name.clone()).or(visible.map(|it| TopicName(it.to_owned().into())));
            failed(code).with_name(name).with_topic_id(it.topic_id)
        },
    ));
    Ruling::adding(denied, |reply| &mut reply.responses)
}

pub(super) fn grow(
    request: &mut CreatePartitionsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<CreatePartitionsResponse> {
    let failed = |code| CreatePartitionsTopicResult::default().with_error_code(code);
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Alter, &it.name),
        |it, code| failed(code).with_name(it.name.clone()),
    );
    Ruling::adding(denied, |reply| &mut reply.results)
}

pub(super) fn list_offsets(
    request: &mut ListOffsetsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<ListOffsetsResponse> {
    let failed = |code| ListOffsetsPartitionResponse::default().with_error_code(code);
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Describe, &it.name),
        |it, code| {
            let all = each(&it.partitions, |p| {
                failed(code).with_partition_index(p.partition_index)
            });
            (ListOffsetsTopicResponse::default().with_name(it.name.clone())).with_partitions(all)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.topics)
}

pub(super) fn epoch_ends(
    request: &mut OffsetForLeaderEpochRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<OffsetForLeaderEpochResponse> {
    if caller.may_cluster(ClusterAction) {
        return Ruling::Pass;
    }
    let failed = |code| EpochEndOffset::default().with_error_code(code);
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Describe, &it.topic),
        |it, code| {
            let all = each(&it.partitions, |p| failed(code).with_partition(p.partition));
            (OffsetForLeaderTopicResult::default().with_topic(it.topic.clone()))
                .with_partitions(all)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.topics)
}

pub(super) fn delete_records(
    request: &mut DeleteRecordsRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DeleteRecordsResponse> {
    let failed = |code, index| {
        let result = DeleteRecordsPartitionResult::default().with_partition_index(index);
        result.with_low_watermark(-1).with_error_code(code)
    };
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Delete, &it.name),
        |it, code| {
            let all = each(&it.partitions, |p| failed(code, p.partition_index));
            (DeleteRecordsTopicResult::default().with_name(it.name.clone())).with_partitions(all)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.topics)
}

pub(super) fn describe_producers(
    request: &mut DescribeProducersRequest,
    caller: &Caller<'_>,
    _: i16,
) -> Ruling<DescribeProducersResponse> {
    let failed = |code| PartitionResponse::default().with_error_code(code);
    let denied = cut(
        &mut request.topics,
        |it| caller.topic(Read, &it.name),
        |it, code| {
            let all = each(&it.partition_indexes, |index| {
                failed(code).with_partition_index(*index)
            });
            (TopicResponse::default().with_name(it.name.clone())).with_partitions(all)
        },
    );
    Ruling::adding(denied, |reply| &mut reply.topics)
}
