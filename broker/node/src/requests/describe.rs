//! Calls about this broker's own copies: their producers, their sizes and their directory.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BytesMut;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse, DescribeProducersRequest, DescribeProducersResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use ottla_log::ProducerInfo;
use ottla_wire::api::Header;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset, PartitionId};

use super::{Handled, decode, error_code};
use crate::Node;
use crate::clients::RequestId;

impl Node {
    pub(super) fn describe_producers(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: DescribeProducersRequest = decode(&header, body)?;
        let topics = asked.topics.into_iter().map(|topic| {
            let indexes = topic.partition_indexes.iter();
            let partitions = indexes
                .map(|index| self.producers_of(&topic.name, *index))
                .collect();
            TopicResponse::default()
                .with_name(topic.name)
                .with_partitions(partitions)
        });
        let reply = DescribeProducersResponse::default().with_topics(topics.collect());
        self.reply(request, &header, &reply);
        Ok(())
    }

    fn producers_of(&self, topic: &str, index: i32) -> PartitionResponse {
        let found = ottla_admin::check_topic_name(topic)
            .map_err(|_| ErrorCode::InvalidTopicException)
            .and_then(|()| self.partition_named(topic, index))
            .and_then(|partition| self.replica(partition, LeaderEpoch::NONE));
        let producers = found
            .iter()
            .flat_map(|replica| self.replicas.log(replica).producers());
        PartitionResponse::default()
            .with_partition_index(index)
            .with_error_code(error_code(&found))
            .with_error_message(None)
            .with_active_producers(producers.map(producer_state).collect())
    }

    pub(super) fn describe_log_dirs(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: DescribeLogDirsRequest = decode(&header, body)?;
        let partitions: BTreeSet<PartitionId> = match &asked.topics {
            None => self
                .replicas
                .iter()
                .map(|(partition, _)| partition)
                .collect(),
            Some(topics) => (topics.iter())
                .flat_map(|topic| topic.partitions.iter().map(|index| (&topic.topic, *index)))
                .filter_map(|(topic, index)| self.partition_named(topic, index).ok())
                .collect(),
        };
        let mut sizes: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for id in partitions {
            if let (Some(replica), Some(topic)) =
                (self.replicas.get(id), self.image.topic(id.topic))
            {
                let size = self.replicas.log(replica).size() as i64;
                let entry = DescribeLogDirsPartition::default().with_partition_index(id.index);
                sizes
                    .entry(&topic.name)
                    .or_default()
                    .push(entry.with_partition_size(size));
            }
        }
        let topics = sizes.into_iter().map(|(name, partitions)| {
            let name = TopicName(StrBytes::from_string(name.to_owned()));
            DescribeLogDirsTopic::default()
                .with_name(name)
                .with_partitions(partitions)
        });
        let space = self.store().space();
        let directory = DescribeLogDirsResult::default()
            .with_log_dir(StrBytes::from_string(self.config.log_dir.clone()))
            .with_topics(topics.collect())
            .with_total_bytes(i64::try_from(space.total).unwrap_or(i64::MAX))
            .with_usable_bytes(i64::try_from(space.free).unwrap_or(i64::MAX));
        self.reply(
            request,
            &header,
            &DescribeLogDirsResponse::default().with_results(vec![directory]),
        );
        Ok(())
    }

    /// There is one directory, so a replica is where it should be already, or can't be put there.
    pub(super) fn alter_replica_log_dirs(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: AlterReplicaLogDirsRequest = decode(&header, body)?;
        let mut results: BTreeMap<&TopicName, BTreeMap<i32, i16>> = BTreeMap::new();
        for directory in &asked.dirs {
            for topic in &directory.topics {
                for &index in &topic.partitions {
                    let result = self.check_log_dir(&topic.name, index, &directory.path);
                    results
                        .entry(&topic.name)
                        .or_default()
                        .insert(index, error_code(&result));
                }
            }
        }
        let results = results.into_iter().map(|(name, codes)| {
            let partitions = codes.into_iter().map(|(index, code)| {
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(name.clone())
                .with_partitions(partitions.collect())
        });
        let reply = AlterReplicaLogDirsResponse::default().with_results(results.collect());
        self.reply(request, &header, &reply);
        Ok(())
    }

    fn check_log_dir(&self, topic: &str, index: i32, path: &str) -> Result<(), ErrorCode> {
        if path != self.config.log_dir {
            return Err(ErrorCode::LogDirNotFound);
        }
        match self.replica(self.partition_named(topic, index)?, LeaderEpoch::NONE) {
            Err(ErrorCode::NotLeaderOrFollower) => Err(ErrorCode::ReplicaNotAvailable),
            other => other.map(|_| ()),
        }
    }
}

fn producer_state(producer: ProducerInfo) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.transaction_start.unwrap_or(Offset::NONE).0)
}
