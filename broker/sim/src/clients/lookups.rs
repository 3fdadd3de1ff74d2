//! Questions about a partition's offsets, and what their answers must respect.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};
use ottla_wire::{LeaderEpoch, Offset};

use super::{Client, Route, outcome, topic_name};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const CONSUMER: i32 = -1;

impl Client<'_> {
    pub(super) async fn earliest(&mut self, route: Route) -> Option<Offset> {
        let start = self.list_offset(route, EARLIEST).await?;
        let checkers = self.world.checkers();
        checkers
            .lost
            .check_start(route.topic, route.partition, start);
        Some(start)
    }

    pub(super) async fn check_latest(&mut self, route: Route) {
        let (
            world,
            Route {
                partition, epoch, ..
            },
        ) = (self.world, route);
        let floor = world.checkers().watermarks.floor(partition, epoch);
        if let Some(latest) = self.list_offset(route, LATEST).await {
            world.checkers().watermarks.check(floor, latest);
            world.promise(partition, latest);
        }
    }

    /// What a consumer asks to learn whether what it read, up to `offset` in `epoch`, was cut.
    pub(super) async fn check_position(
        &mut self,
        route: Route,
        epoch: LeaderEpoch,
        offset: Offset,
    ) -> Option<()> {
        let is_known = (LeaderEpoch(0)..=route.epoch).contains(&epoch);
        let leader = route.leader.filter(|_| is_known)?;
        let partition = OffsetForLeaderPartition::default()
            .with_partition(route.partition.index)
            .with_current_leader_epoch(route.epoch.0)
            .with_leader_epoch(epoch.0);
        let topic = OffsetForLeaderTopic::default().with_topic(topic_name(route.topic));
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id(CONSUMER.into())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self.connections.call(leader, &request, 4).await?;
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code).ok()?;
        let end = Offset(answer.end_offset);
        assert!(
            end >= offset,
            "lost: {route:?} ends epoch {epoch} at {end}, before {offset}"
        );
        Some(())
    }

    async fn list_offset(&mut self, route: Route, timestamp: i64) -> Option<Offset> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(route.partition.index)
            .with_current_leader_epoch(route.epoch.0)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(topic_name(route.topic));
        let request = ListOffsetsRequest::default()
            .with_replica_id(CONSUMER.into())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self.connections.call(route.leader?, &request, 7).await?;
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code).ok()?;
        Some(Offset(answer.offset))
    }
}
