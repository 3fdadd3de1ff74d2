//! DeleteTopics.

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use ottla_metadata::{Image, Record, Refusal, Topic};
use ottla_wire::{ErrorCode, TopicId};
use uuid::Uuid;

use super::{check_not_internal, find};
use crate::call::{Change, Decide};
use crate::configs::Layers;
use crate::reply::{Outcome, invalid_request, once_each, repeated, topic_name};

/// A topic by name or by id. The one that is not given is null or nil.
type Target<'a> = (Option<&'a TopicName>, Uuid);

impl Decide for DeleteTopicsRequest {
    fn decide(&self, change: &mut Change, version: i16) -> Result<DeleteTopicsResponse, Refusal> {
        let image = change.image;
        if !Layers::new(image, None, change.settings)
            .settings()
            .delete_topic_enable
        {
            let code = match version {
                ..3 => ErrorCode::InvalidRequest,
                _ => ErrorCode::TopicDeletionDisabled,
            };
            return Err(Refusal::new(code, "delete.topic.enable is false"));
        }
        let targets = targets(self);
        let found: Vec<_> = once_each(&targets, |target| *target)
            .map(|(&target, once)| (target, once.and_then(|()| resolve(image, target))))
            .collect();
        let named_both_ways = repeated(
            found
                .iter()
                .filter_map(|(_, it)| Some(it.as_ref().ok()?.id)),
        );
        let mut results = Vec::new();
        for (target, topic) in found {
            results.push(match topic {
                Err(refusal) => refused(target, &refusal),
                Ok(topic) if !named_both_ways.contains(&topic.id) => {
                    let deleted = check_not_internal(topic, "deleting")
                        .map(|()| change.records.push(Record::DeleteTopic(topic.id)));
                    about(topic, deleted)
                }
                Ok(_) if target.0.is_none() => continue,
                Ok(topic) => {
                    let twice = invalid_request("the request gives both its name and its id");
                    about(topic, Err(twice))
                }
            });
        }
        Ok(DeleteTopicsResponse::default().with_responses(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> DeleteTopicsResponse {
        let results = targets(self)
            .into_iter()
            .map(|target| refused(target, refusal));
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}

fn targets(request: &DeleteTopicsRequest) -> Vec<Target<'_>> {
    let by_name = request
        .topic_names
        .iter()
        .map(|name| (Some(name), Uuid::nil()));
    let either = request
        .topics
        .iter()
        .map(|it| (it.name.as_ref(), it.topic_id));
    by_name.chain(either).collect()
}

fn resolve<'a>(image: &'a Image, (name, id): Target) -> Result<&'a Topic, Refusal> {
    match (name, id.is_nil()) {
        (Some(name), true) => find(image, name),
        (None, false) => image.topic(TopicId(id)).ok_or_else(|| {
            let message = format!("no topic has the id {}", TopicId(id));
            Refusal::new(ErrorCode::UnknownTopicId, message)
        }),
        _ => Err(invalid_request("give either a topic's name or its id")),
    }
}

fn about(topic: &Topic, result: Result<(), Refusal>) -> DeletableTopicResult {
    let named = DeletableTopicResult::of(result).with_name(Some(topic_name(&topic.name)));
    named.with_topic_id(topic.id.0)
}

fn refused((name, id): Target, refusal: &Refusal) -> DeletableTopicResult {
    DeletableTopicResult::refused(refusal)
        .with_name(name.cloned())
        .with_topic_id(id)
}
