//! The parts that many replies have in common.

use std::collections::BTreeSet;

use kafka_protocol::messages::{self as m, BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;
use ottla_metadata::Refusal;
use ottla_wire::{ErrorCode, NodeId};

/// A reply, or part of one, with an error code and a message.
pub(crate) trait Outcome: Default {
    fn new(refusal: Option<&Refusal>) -> Self;

    fn ok() -> Self {
        Self::new(None)
    }

    fn refused(refusal: &Refusal) -> Self {
        Self::new(Some(refusal))
    }

    fn of<T>(result: Result<T, Refusal>) -> Self {
        Self::new(result.as_ref().err())
    }
}

macro_rules! outcomes {
    ($($type:ty,)*) => {$(
        impl Outcome for $type {
            fn new(refusal: Option<&Refusal>) -> Self {
                Self::default()
                    .with_error_code(refusal.map_or(0, |refusal| refusal.code.code()))
                    .with_error_message(refusal.map(|refusal| text(&refusal.message)))
            }
        }
    )*};
}

outcomes! {
    m::AddRaftVoterResponse,
    m::AlterPartitionReassignmentsResponse,
    m::DescribeAclsResponse,
    m::DescribeClientQuotasResponse,
    m::DescribeClusterResponse,
    m::DescribeQuorumResponse,
    m::ListPartitionReassignmentsResponse,
    m::RemoveRaftVoterResponse,
    m::UnregisterBrokerResponse,
    m::UpdateFeaturesResponse,
    m::alter_client_quotas_response::EntryData,
    m::alter_configs_response::AlterConfigsResourceResponse,
    m::alter_partition_reassignments_response::ReassignablePartitionResponse,
    m::alter_user_scram_credentials_response::AlterUserScramCredentialsResult,
    m::create_acls_response::AclCreationResult,
    m::create_partitions_response::CreatePartitionsTopicResult,
    m::create_topics_response::CreatableTopicResult,
    m::delete_acls_response::DeleteAclsFilterResult,
    m::delete_topics_response::DeletableTopicResult,
    m::describe_configs_response::DescribeConfigsResult,
    m::describe_quorum_response::PartitionData,
    m::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult,
    m::elect_leaders_response::PartitionResult,
    m::incremental_alter_configs_response::AlterConfigsResourceResponse,
    m::update_features_response::UpdatableFeatureResult,
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub(crate) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub(crate) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub(crate) fn invalid_request(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

/// The keys that occur more than once.
pub(crate) fn repeated<K: Ord>(keys: impl IntoIterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    keys.into_iter()
        .filter_map(|key| seen.replace(key))
        .collect()
}

/// The first item for each key, or a refusal if the key occurs again: a request that says two
/// things about one topic has neither done.
pub(crate) fn once_each<'a, T, K: Ord>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Result<(), Refusal>)> {
    let twice = repeated(items.iter().map(&key));
    let mut answered = BTreeSet::new();
    items.iter().filter_map(move |item| {
        if !twice.contains(&key(item)) {
            return Some((item, Ok(())));
        }
        let refusal = invalid_request("the request names this topic more than once");
        answered.insert(key(item)).then_some((item, Err(refusal)))
    })
}
