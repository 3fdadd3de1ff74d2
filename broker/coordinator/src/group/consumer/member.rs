//! A member of a consumer group, and its record.

use std::collections::BTreeMap;

use prost::Message;

use super::holding::{Held, Holding, Partitions};
use crate::group::embedded::Subscription;
use crate::group::member::{Client, Listed, Offer};
use crate::partitions::{self, TopicPartitions};

/// What a member has told us about itself.
#[derive(Clone, PartialEq, Message)]
pub(in crate::group) struct Profile {
    #[prost(message, required, tag = "1")]
    pub client: Client,
    #[prost(string, optional, tag = "2")]
    pub rack: Option<String>,
    /// Sorted, and none twice.
    #[prost(string, repeated, tag = "3")]
    pub topics: Vec<String>,
    /// Empty for none.
    #[prost(string, tag = "4")]
    pub pattern: String,
    #[prost(string, optional, tag = "5")]
    pub assignor: Option<String>,
    /// Set if the member speaks the classic protocol.
    #[prost(message, optional, tag = "6")]
    pub offer: Option<Offer>,
}

impl Profile {
    pub fn of_classic(client: Client, offer: Offer, subscription: Subscription) -> Self {
        let rack = subscription.rack;
        let mut profile = Self {
            client,
            rack,
            offer: Some(offer),
            ..Self::default()
        };
        profile.subscribe(subscription.topics);
        profile
    }

    pub fn subscribe(&mut self, mut topics: Vec<String>) {
        topics.sort_unstable();
        topics.dedup();
        self.topics = topics;
    }

    pub fn subscription(&self) -> (&[String], &str) {
        (&self.topics, &self.pattern)
    }
}

#[derive(Clone, Default)]
pub(in crate::group) struct Member {
    pub profile: Profile,
    /// What it should hold at the group's assignment epoch.
    pub target: Partitions,
    pub holding: Holding,
}

impl Listed for Member {
    fn client(&self) -> &Client {
        &self.profile.client
    }

    fn offer(&self) -> Option<&Offer> {
        self.profile.offer.as_ref()
    }

    fn bytes(&self) -> usize {
        self.profile.encoded_len()
    }
}

/// The partitions that were given at one epoch.
#[derive(Clone, PartialEq, Message)]
struct Grant {
    #[prost(int32, tag = "1")]
    epoch: i32,
    #[prost(message, repeated, tag = "2")]
    partitions: Vec<TopicPartitions>,
}

fn grants(held: &Held) -> Vec<Grant> {
    let mut by_epoch: BTreeMap<i32, Vec<_>> = BTreeMap::new();
    for (partition, &epoch) in held {
        by_epoch.entry(epoch).or_default().push(partition);
    }
    let grant = |(epoch, given)| Grant {
        epoch,
        partitions: partitions::pack(given),
    };
    by_epoch.into_iter().map(grant).collect()
}

fn held(grants: &[Grant]) -> Held {
    let given = grants.iter().flat_map(|grant| {
        partitions::unpack(&grant.partitions).map(|partition| (partition, grant.epoch))
    });
    given.collect()
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::group) struct StoredMember {
    #[prost(message, required, tag = "1")]
    profile: Profile,
    #[prost(message, repeated, tag = "2")]
    target: Vec<TopicPartitions>,
    #[prost(sint32, tag = "3")]
    epoch: i32,
    #[prost(sint32, tag = "4")]
    previous_epoch: i32,
    #[prost(message, repeated, tag = "5")]
    assigned: Vec<Grant>,
    #[prost(message, repeated, tag = "6")]
    revoking: Vec<Grant>,
    #[prost(bool, tag = "7")]
    is_waiting: bool,
}

impl From<&Member> for StoredMember {
    fn from(
        Member {
            profile,
            target,
            holding,
        }: &Member,
    ) -> Self {
        Self {
            profile: profile.clone(),
            target: partitions::pack(target),
            epoch: holding.epoch,
            previous_epoch: holding.previous_epoch,
            assigned: grants(&holding.assigned),
            revoking: grants(&holding.revoking),
            is_waiting: holding.is_waiting,
        }
    }
}

impl From<StoredMember> for Member {
    fn from(stored: StoredMember) -> Self {
        let holding = Holding {
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            assigned: held(&stored.assigned),
            revoking: held(&stored.revoking),
            is_waiting: stored.is_waiting,
        };
        Self {
            target: partitions::unpack(&stored.target).collect(),
            profile: stored.profile,
            holding,
        }
    }
}
