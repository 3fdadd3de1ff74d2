//! What the node lends to the coordinators with each input.

use std::net::IpAddr;
use std::sync::Arc;

use ottla_metadata::{Image, Topic};
use ottla_settings::{BrokerSettings, GroupSettings};
use ottla_wire::api::Header;
use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, Now, PartitionId, TopicId};

use crate::runtime::Response;
use crate::{Kind, Shard};

/// The time, and the cluster as this node knows it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Now,
    pub image: &'a Image,
    pub settings: &'a BrokerSettings,
    /// The [`Caller::connection`] of the next one to be accepted.
    pub next_connection: u64,
}

/// The node's name for a request that it has passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Where a request came from.
#[derive(Clone, Debug)]
pub struct Caller {
    pub ticket: Ticket,
    pub listener: Arc<str>,
    pub address: IpAddr,
    /// Higher for a connection that was accepted later.
    pub connection: u64,
}

/// A request that is owed a reply. It is not `Clone`, so it can't get two.
#[derive(Debug)]
pub(crate) struct Call {
    pub caller: Caller,
    pub header: Header,
}

impl Call {
    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn refused<R: Response>(&self, mut response: R, error: ErrorCode) -> R {
        response.refuse(error, 0, self.version());
        response
    }

    pub fn refusal<R: Response + Default>(&self, error: ErrorCode) -> R {
        self.refused(R::default(), error)
    }
}

/// The id of the partition of `topic` at `index`, if there is one.
pub(crate) fn partition_at(topic: &Topic, index: i32) -> Option<PartitionId> {
    topic.partition(index).map(|_| PartitionId {
        topic: topic.id,
        index,
    })
}

impl<'a> Context<'a> {
    /// The shard that `partition` is, if it is of an internal topic.
    pub fn shard_at(&self, partition: PartitionId) -> Option<Shard> {
        let kind = Kind::of_topic(&self.image.topic(partition.topic)?.name)?;
        Some(Shard {
            kind,
            index: partition.index,
        })
    }

    /// The partition that `shard` is.
    pub fn partition_of(&self, shard: Shard) -> Option<PartitionId> {
        self.partition_named(shard.kind.topic(), shard.index)
    }

    pub(crate) fn partition_named(&self, topic: &str, index: i32) -> Option<PartitionId> {
        partition_at(self.image.topic_named(topic)?, index)
    }

    /// The topic that a request names: by id where its version has ids, and by name before that.
    pub(crate) fn asked_topic(
        &self,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<&'a Topic, ErrorCode> {
        match id {
            Some(id) => self.image.topic(id).ok_or(ErrorCode::UnknownTopicId),
            None => self
                .image
                .topic_named(name)
                .ok_or(ErrorCode::UnknownTopicOrPartition),
        }
    }

    pub(crate) fn has_partition(&self, partition: PartitionId) -> bool {
        self.image.partition(partition).is_some()
    }

    pub(crate) fn leader(&self, partition: PartitionId) -> Option<(NodeId, LeaderEpoch)> {
        let partition = self.image.partition(partition)?;
        Some((partition.leader?, partition.leader_epoch))
    }

    pub(crate) fn shard_of(&self, kind: Kind, key: &str) -> Result<Shard, ErrorCode> {
        let topic = self
            .image
            .topic_named(kind.topic())
            .ok_or(ErrorCode::NotCoordinator)?;
        Ok(Shard::of_key(kind, key, topic.partitions.len() as i32))
    }

    pub(crate) fn partition_for(&self, kind: Kind, key: &str) -> Option<PartitionId> {
        self.partition_of(self.shard_of(kind, key).ok()?)
    }

    pub(crate) fn coordinator_of(&self, kind: Kind, key: &str) -> Option<NodeId> {
        self.leader(self.partition_for(kind, key)?)
            .map(|(node, _)| node)
    }

    pub(crate) fn group_settings(&self, group: &str) -> GroupSettings {
        match self.image.group_overrides().get(group) {
            Some(overrides) => GroupSettings::resolve(overrides, self.settings),
            None => GroupSettings {
                session_timeout: self.settings.consumer_session_timeout,
                heartbeat_interval: self.settings.consumer_heartbeat_interval,
            },
        }
    }
}
