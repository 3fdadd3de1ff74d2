//! A consumer that reads every partition of a topic, and now and then starts over.

use std::collections::BTreeMap;

use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest};
use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId};

use super::records::Fetched;
use super::session::Session;
use super::{Client, Route, outcome, topic_name};
use crate::scenario::Topic;
use crate::world::{Phase, World};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

#[derive(Clone, Copy)]
struct Position {
    offset: Offset,
    /// The leader epoch of the last batch read.
    epoch: LeaderEpoch,
    /// The follower that the leader has sent this consumer to.
    follower: Option<NodeId>,
}

impl Position {
    fn at(offset: Offset) -> Self {
        Self {
            offset,
            epoch: LeaderEpoch::NONE,
            follower: None,
        }
    }
}

struct Consumer<'a> {
    client: Client<'a>,
    topic: Topic,
    /// What every request starts from.
    template: FetchRequest,
    version: i16,
    partition_max_bytes: i32,
    /// `None` if it fetches without sessions.
    sessions: Option<BTreeMap<NodeId, Session>>,
    positions: BTreeMap<PartitionId, Position>,
}

/// Ends once nothing more is written and it has read all that was promised to anyone.
pub async fn read(world: &World, topic: Topic) {
    let (dice, scenario) = (&world.dice, &world.scenario);
    let version = dice.range(
        if topic == Topic::Scratch {
            13
        } else {
            dice.pick(&[4, 12])
        }..=18,
    );
    let rack = scenario
        .rack(dice.pick(&scenario.nodes))
        .unwrap_or_default();
    let template = FetchRequest::default()
        .with_min_bytes(dice.pick(&[1, 1, 500]))
        .with_max_wait_ms(dice.pick(&[0, 100, 500]))
        .with_max_bytes(dice.pick(&[3000, 1 << 20]))
        .with_isolation_level(dice.percent(70).into())
        .with_rack_id(rack.into());
    let mut consumer = Consumer {
        client: Client::new(world),
        topic,
        template,
        version,
        partition_max_bytes: dice.pick(&[1500, 1 << 20]),
        sessions: (version >= 7 && dice.percent(60)).then(BTreeMap::new),
        positions: BTreeMap::new(),
    };
    while world.phase.get() < Phase::Draining || !consumer.has_read_everything() {
        consumer.poll().await;
        if world.is_faulty() {
            world.rest().await;
        } else {
            world.sleep(dice.millis(1, 100)).await;
        }
    }
}

impl Consumer<'_> {
    fn has_read_everything(&self) -> bool {
        let checkers = self.client.world.checkers();
        let topic = checkers.metadata.image().topic_named(self.topic.name());
        topic
            .into_iter()
            .flat_map(|topic| topic.iter())
            .all(|(partition, _)| {
                self.position(partition).offset >= checkers.durability.promised(partition)
            })
    }

    fn position(&self, partition: PartitionId) -> Position {
        self.positions
            .get(&partition)
            .copied()
            .unwrap_or(Position::at(Offset::ZERO))
    }

    async fn poll(&mut self) {
        let (world, dice) = (self.client.world, &self.client.world.dice);
        if dice.percent(10) {
            self.client.refresh(self.topic).await;
        }
        let routes = self.client.routes(self.topic).await;
        let route = dice.pick(&routes);
        if world.is_faulty() && dice.percent(3) {
            self.positions.remove(&route.partition);
        }
        // ListOffsets names a topic, and so can't tell its lives apart.
        if self.topic != Topic::Scratch && dice.percent(25) {
            self.check_latest(route).await;
            self.check_position(route).await;
        }
        let mut sources = BTreeMap::<_, Vec<_>>::new();
        for route in routes {
            let source = self.position(route.partition).follower.or(route.leader);
            sources.entry(source).or_default().push(route);
        }
        let mut is_well = true;
        for (source, routes) in sources {
            is_well &= self.fetch(source, &routes).await.is_some();
        }
        if !is_well {
            self.positions
                .values_mut()
                .for_each(|position| position.follower = None);
            self.client.back_off().await;
        }
    }

    async fn fetch(&mut self, node: Option<NodeId>, routes: &[Route]) -> Option<()> {
        let node = node?;
        let wanted = routes.iter().map(|route| {
            FetchPartition::default()
                .with_partition(route.partition.index)
                .with_current_leader_epoch(route.epoch.0)
                .with_fetch_offset(self.position(route.partition).offset.0)
                .with_partition_max_bytes(self.partition_max_bytes)
        });
        let (wanted, mut request) = (wanted.collect(), self.template.clone());
        let mut unkept = Session::default();
        let session = self
            .sessions
            .as_mut()
            .map_or(&mut unkept, |all| all.entry(node).or_default());
        session.fill(
            &mut request,
            (self.topic, routes[0].partition.topic),
            wanted,
        );
        if self.sessions.is_none() {
            request.session_epoch = -1;
        }
        let world = self.client.world;
        let floor = |it: &Route| {
            world
                .checkers()
                .watermarks
                .floor_within(it.partition, it.epoch)
        };
        let floors: Vec<_> = routes.iter().map(floor).collect();
        let reply = self
            .client
            .connections
            .call(node, &request, self.version)
            .await;
        if let Some(sessions) = &mut self.sessions {
            sessions.entry(node).or_default().answered(reply.as_ref());
        }
        let reply = reply.filter(|reply| reply.error_code == 0)?;
        let mut is_well = true;
        for answer in reply
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
        {
            let asked = routes
                .iter()
                .position(|it| it.partition.index == answer.partition_index);
            let asked = asked.expect("only what was asked for is answered");
            let route = routes[asked];
            if answer.error_code == 0 && self.speaks_for_epoch(node, route) {
                world
                    .checkers()
                    .watermarks
                    .check(floors[asked], Offset(answer.high_watermark));
            }
            is_well &= self.handle_answer(node, route, answer).await.is_some();
        }
        is_well.then_some(())
    }

    /// Whether an answer from `node` is known to be from the leader of the route's epoch.
    fn speaks_for_epoch(&self, node: NodeId, route: Route) -> bool {
        self.version >= 9 && route.leader == Some(node)
    }

    async fn handle_answer(&mut self, node: NodeId, route: Route, it: PartitionData) -> Option<()> {
        let Position { offset, epoch, .. } = self.position(route.partition);
        let Err(error) = outcome(it.error_code) else {
            return self.consume(route, it);
        };
        tracing::debug!(%node, partition = %route.partition, %offset, %error, "fetch failed");
        if error == ErrorCode::OffsetOutOfRange {
            let start = self.list_offset(route, EARLIEST).await?;
            self.client
                .world
                .checkers()
                .lost
                .check_start(self.topic, route.partition, start);
            // A deposed leader, or a follower, may be behind what was read elsewhere.
            let is_current = self.speaks_for_epoch(node, route) && route.epoch >= epoch;
            assert!(
                start > offset || !is_current,
                "lost: {route:?} has no offset {offset}"
            );
            self.positions
                .insert(route.partition, Position::at(start.max(offset)));
        } else {
            assert!(
                error.is_retriable(),
                "a consumer got {error} from {route:?}"
            );
        }
        None
    }

    fn consume(&mut self, route: Route, answer: PartitionData) -> Option<()> {
        let (world, partition) = (self.client.world, route.partition);
        let mut position = self.position(partition);
        let reads_committed = self.template.isolation_level == 1;
        let aborted = answer.aborted_transactions.unwrap_or_default().into_iter();
        let aborted = aborted.map(|it| (ProducerId(it.producer_id.0), Offset(it.first_offset)));
        let records = answer.records.expect("records are never null");
        let fetched = Fetched::parse(
            &records,
            position.offset,
            reads_committed.then(|| aborted.collect()),
        );
        let Fetched {
            entries,
            next,
            epoch,
        } = fetched.inspect_err(|error| corrupt(world, error)).ok()?;
        let (from, end) = (position.offset, Offset(answer.high_watermark));
        tracing::debug!(%partition, %from, %next, %end, "fetched");

        let limit = if reads_committed {
            answer.last_stable_offset
        } else {
            answer.high_watermark
        };
        assert!(
            next == from || next.0 <= limit,
            "{partition} was read past {limit}"
        );
        let has_gap = next - from != entries.len() as i64;
        assert!(
            !has_gap || self.topic == Topic::Table,
            "lost: {partition} has a gap below {next}"
        );
        world.promise(partition, end);
        entries
            .iter()
            .for_each(|entry| world.checkers().read(partition, entry));

        position.offset = next;
        position.epoch = epoch.unwrap_or(position.epoch);
        if answer.preferred_read_replica.0 >= 0 {
            position.follower = Some(NodeId(answer.preferred_read_replica.0));
        } else if world.dice.percent(5) {
            position.follower = None;
        }
        self.positions.insert(partition, position);
        Some(())
    }

    async fn check_latest(&mut self, route: Route) {
        let world = self.client.world;
        let floor = world
            .checkers()
            .watermarks
            .floor(route.partition, route.epoch);
        if let Some(latest) = self.list_offset(route, LATEST).await {
            world.checkers().watermarks.check(floor, latest);
            world.promise(route.partition, latest);
        }
    }

    /// What a consumer asks after a change of leader, to learn whether what it read was cut.
    async fn check_position(&mut self, route: Route) -> Option<()> {
        let Position { offset, epoch, .. } = self.position(route.partition);
        let leader = route
            .leader
            .filter(|_| (LeaderEpoch(0)..=route.epoch).contains(&epoch))?;
        let partition = OffsetForLeaderPartition::default()
            .with_partition(route.partition.index)
            .with_current_leader_epoch(route.epoch.0)
            .with_leader_epoch(epoch.0);
        let topic = OffsetForLeaderTopic::default().with_topic(topic_name(self.topic));
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self.client.connections.call(leader, &request, 4).await?;
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code).ok()?;
        let end = answer.end_offset;
        assert!(
            end >= offset.0,
            "lost: {route:?} ends epoch {epoch} at {end}, before {offset}"
        );
        Some(())
    }

    async fn list_offset(&mut self, route: Route, timestamp: i64) -> Option<Offset> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(route.partition.index)
            .with_current_leader_epoch(route.epoch.0)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(topic_name(self.topic));
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self
            .client
            .connections
            .call(route.leader?, &request, 7)
            .await?;
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code)
            .ok()
            .map(|()| Offset(answer.offset))
    }
}

/// A bit can flip after the broker has checked a batch, which is why clients check too.
fn corrupt(world: &World, error: &ottla_wire::BatchError) {
    let is_excused = world
        .cluster()
        .machines
        .iter()
        .any(|machine| machine.drive.is_corrupt);
    assert!(is_excused, "a consumer was sent a corrupt batch: {error}");
}
