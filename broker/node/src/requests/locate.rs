//! Finding the replica that a request names, or telling the client where to go instead.

use ottla_wire::{Endpoint, ErrorCode, Leader, LeaderEpoch, PartitionId, TopicId, TopicRef};

use crate::Node;
use crate::clients::RequestId;
use crate::replication::{self, Replica};

impl Node {
    pub(crate) fn resolve(&self, topic: &TopicRef) -> Result<TopicId, ErrorCode> {
        match topic {
            TopicRef::Name(name) => self.resolve_name(name),
            TopicRef::Id(id) => self
                .image
                .topic(*id)
                .map(|_| *id)
                .ok_or(ErrorCode::UnknownTopicId),
        }
    }

    fn resolve_name(&self, name: &str) -> Result<TopicId, ErrorCode> {
        let topic = self.image.topic_named(name);
        topic
            .map(|topic| topic.id)
            .ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// This broker's copy, if it agrees with the client on the leader epoch. A client that names
    /// none is not checked.
    pub(crate) fn replica(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<&Replica, ErrorCode> {
        match self.replicas.get(id) {
            Some(replica) if epoch == LeaderEpoch::NONE || epoch == replica.epoch => Ok(replica),
            Some(replica) if epoch < replica.epoch => Err(ErrorCode::FencedLeaderEpoch),
            Some(_) => Err(ErrorCode::UnknownLeaderEpoch),
            None if self.image.partition(id).is_some() => Err(ErrorCode::NotLeaderOrFollower),
            None => Err(ErrorCode::UnknownTopicOrPartition),
        }
    }

    /// As [`Self::replica`], for a partition that this broker must lead.
    pub(crate) fn led(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<(&Replica, &replication::Leader), ErrorCode> {
        let replica = self.replica(id, epoch)?;
        Ok((
            replica,
            replica.leader().ok_or(ErrorCode::NotLeaderOrFollower)?,
        ))
    }

    pub(crate) fn partition_named(
        &self,
        topic: &str,
        index: i32,
    ) -> Result<PartitionId, ErrorCode> {
        Ok(PartitionId {
            topic: self.resolve_name(topic)?,
            index,
        })
    }

    /// Names the present leader beside an error that a change of leader explains, and adds its
    /// address to `endpoints`. That spares the client a pause and a Metadata request.
    pub(super) fn leader_hint(
        &self,
        request: RequestId,
        (topic, index): (&TopicRef, i32),
        error: Option<ErrorCode>,
        endpoints: &mut Vec<Endpoint>,
    ) -> Option<Leader> {
        error.filter(|e| {
            matches!(
                e,
                ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch
            )
        })?;
        let partition = self.image.partition(PartitionId {
            topic: self.resolve(topic).ok()?,
            index,
        })?;
        let broker = self.image.broker(partition.leader?)?;
        if endpoints.iter().all(|endpoint| endpoint.id != broker.id) {
            let listener = broker.listener(&self.clients.get(request.connection)?.listener)?;
            endpoints.push(Endpoint {
                id: broker.id,
                host: listener.host.clone(),
                port: listener.port,
                rack: broker.rack.clone(),
            });
        }
        Some(Leader {
            id: broker.id,
            epoch: partition.leader_epoch,
        })
    }
}
