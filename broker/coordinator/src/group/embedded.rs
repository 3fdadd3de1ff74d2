//! The subscriptions and assignments that consumers put inside the classic protocol.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::Decodable;
use ottla_wire::{PartitionId, api};

use super::member::Offer;
use crate::names::text;
use crate::{Context, partitions};

/// The protocol type of groups that embed these.
pub(super) const CONSUMER: &str = "consumer";

/// Later versions only add fields at the end, so they are read as this one.
const NEWEST_VERSION: i16 = 3;

fn version(bytes: &mut Bytes) -> Option<i16> {
    bytes
        .try_get_i16()
        .ok()
        .filter(|&version| version >= 0)
        .map(|v| v.min(NEWEST_VERSION))
}

fn decode<T: Decodable>(mut bytes: Bytes) -> Option<T> {
    let version = version(&mut bytes)?;
    api::decode(bytes, version).ok()
}

fn resolve<'a>(
    cx: &Context<'_>,
    topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
) -> BTreeSet<PartitionId> {
    let known =
        topics.filter_map(|(name, indexes)| Some((cx.image.topic_named(name)?.id, indexes)));
    known
        .flat_map(|(topic, indexes)| partitions::of_topic(topic, indexes))
        .collect()
}

/// The topics of a subscription. Only the first version's fields are read, because some clients
/// state a later version and then leave its fields out.
pub(super) fn topics(mut metadata: Bytes) -> Option<Vec<String>> {
    version(&mut metadata)?;
    let subscription: ConsumerProtocolSubscription = api::decode(metadata, 0).ok()?;
    Some(
        subscription
            .topics
            .iter()
            .map(|topic| topic.to_string())
            .collect(),
    )
}

pub(super) struct Subscription {
    pub topics: Vec<String>,
    pub rack: Option<String>,
    pub owned: BTreeSet<PartitionId>,
}

/// The subscription in a member's favourite protocol.
pub(super) fn subscription(cx: &Context<'_>, offer: &Offer) -> Option<Subscription> {
    let stated: ConsumerProtocolSubscription = decode(offer.protocols.first()?.metadata.clone())?;
    let owned = stated
        .owned_partitions
        .iter()
        .map(|owned| (&owned.topic, &owned.partitions));
    Some(Subscription {
        topics: stated
            .topics
            .iter()
            .map(|topic| topic.to_string())
            .collect(),
        rack: stated
            .rack_id
            .as_deref()
            .filter(|rack| !rack.is_empty())
            .map(str::to_owned),
        owned: resolve(cx, owned),
    })
}

/// The partitions of an assignment, unless it also holds data that only its own assignor knows.
pub(super) fn plain_assignment(cx: &Context<'_>, bytes: Bytes) -> Option<BTreeSet<PartitionId>> {
    if bytes.is_empty() {
        return Some(BTreeSet::new());
    }
    let stated: ConsumerProtocolAssignment = decode(bytes)?;
    let topics = stated
        .assigned_partitions
        .iter()
        .map(|topic| (&topic.topic, &topic.partitions));
    stated
        .user_data
        .as_ref()
        .is_none_or(Bytes::is_empty)
        .then(|| resolve(cx, topics))
}

/// An assignment in the version of the member's own subscription.
pub(super) fn assignment<'a>(
    cx: &Context<'_>,
    offer: &Offer,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> Bytes {
    let favourite = offer
        .protocols
        .first()
        .map(|protocol| protocol.metadata.clone());
    let version = favourite
        .and_then(|mut metadata| version(&mut metadata))
        .unwrap_or(0);
    let topics = partitions::pack(partitions)
        .into_iter()
        .filter_map(|topic| {
            let name = text(&cx.image.topic(topic.topic())?.name);
            Some(
                TopicPartition::default()
                    .with_topic(name.into())
                    .with_partitions(topic.indexes),
            )
        });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let body = api::encode(&assignment, version).expect("topic names fit every version");
    [&version.to_be_bytes(), &body[..]].concat().into()
}
