//! A consumer that reads every partition of a topic, and now and then starts over.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use ottla_wire::{BatchError, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId};

use super::records::Fetched;
use super::session::Session;
use super::{BY_ID, Client, Route, outcome};
use crate::scenario::Topic;
use crate::world::{Phase, World};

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
    let oldest = match topic {
        Topic::Scratch => BY_ID,
        _ => dice.pick(&[4, 12]),
    };
    let version = dice.range(oldest..=18);
    let rack = scenario.rack(dice.pick(&scenario.nodes));
    let template = FetchRequest::default()
        .with_min_bytes(dice.pick(&[1, 1, 500]))
        .with_max_wait_ms(dice.pick(&[0, 100, 500]))
        .with_max_bytes(dice.pick(&[3000, 1 << 20]))
        .with_isolation_level(dice.percent(70).into())
        .with_rack_id(rack.unwrap_or_default().into());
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
            // One idle partition's long poll would hold up the others, which may be far behind.
            consumer.template.max_wait_ms = consumer.template.max_wait_ms.min(20);
            world.sleep(dice.millis(1, 100)).await;
        }
    }
}

impl Consumer<'_> {
    fn has_read_everything(&self) -> bool {
        let checkers = self.client.world.checkers();
        let topic = checkers.metadata.image().topic_named(self.topic.name());
        let mut partitions = topic.into_iter().flat_map(|topic| topic.iter());
        partitions.all(|(id, _)| self.position(id).offset >= checkers.durability.promised(id))
    }

    fn position(&self, partition: PartitionId) -> Position {
        let known = self.positions.get(&partition).copied();
        known.unwrap_or(Position::at(Offset::ZERO))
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
            let Position { offset, epoch, .. } = self.position(route.partition);
            self.client.check_latest(route).await;
            self.client.check_position(route, epoch, offset).await;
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
            for position in self.positions.values_mut() {
                position.follower = None;
            }
            self.client.back_off().await;
        }
    }

    async fn fetch(&mut self, node: Option<NodeId>, routes: &[Route]) -> Option<()> {
        let (world, node) = (self.client.world, node?);
        let request = self.request(node, routes);
        let floor = |route: &Route| {
            let checkers = world.checkers();
            let floor = checkers
                .watermarks
                .floor_within(route.partition, route.epoch);
            (route.partition.index, (*route, floor))
        };
        let asked: BTreeMap<_, _> = routes.iter().map(floor).collect();
        let connections = &mut self.client.connections;
        let reply = connections.call(node, &request, self.version).await;
        if let Some(sessions) = &mut self.sessions {
            sessions.entry(node).or_default().answered(reply.as_ref());
        }
        let topics = reply.filter(|reply| reply.error_code == 0)?.responses;
        let mut is_well = true;
        for answer in topics.into_iter().flat_map(|topic| topic.partitions) {
            let (route, floor) = asked[&answer.partition_index];
            if answer.error_code == 0 && self.speaks_for_epoch(node, route) {
                let end = Offset(answer.high_watermark);
                world.checkers().watermarks.check(floor, end);
            }
            is_well &= self.handle_answer(node, route, answer).await.is_some();
        }
        is_well.then_some(())
    }

    fn request(&mut self, node: NodeId, routes: &[Route]) -> FetchRequest {
        let wanted = routes.iter().map(|route| {
            FetchPartition::default()
                .with_partition(route.partition.index)
                .with_current_leader_epoch(route.epoch.0)
                .with_fetch_offset(self.position(route.partition).offset.0)
                .with_partition_max_bytes(self.partition_max_bytes)
        });
        let (wanted, mut request) = (wanted.collect(), self.template.clone());
        let topic = (self.topic, routes[0].partition.topic);
        if let Some(sessions) = &mut self.sessions {
            let session = sessions.entry(node).or_default();
            session.fill(&mut request, topic, wanted);
        } else {
            Session::default().fill(&mut request, topic, wanted);
            request.session_epoch = -1;
        }
        request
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
            let start = self.client.earliest(route).await?;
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
        let (from, end) = (position.offset, Offset(answer.high_watermark));
        let fetched = Fetched::parse(&records, from, reads_committed.then(|| aborted.collect()));
        let fetched = fetched.inspect_err(|error| corrupt(world, error)).ok()?;
        let (entries, next) = (fetched.entries, fetched.next);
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
        for entry in &entries {
            world.checkers().read(partition, entry);
        }

        position.offset = next;
        position.epoch = fetched.epoch.unwrap_or(position.epoch);
        if answer.preferred_read_replica.0 >= 0 {
            position.follower = Some(NodeId(answer.preferred_read_replica.0));
        } else if world.dice.percent(5) {
            position.follower = None;
        }
        self.positions.insert(partition, position);
        Some(())
    }
}

/// A bit can flip after the broker has checked a batch, which is why clients check too.
fn corrupt(world: &World, error: &BatchError) {
    let machines = &world.cluster().machines;
    let is_excused = machines.iter().any(|machine| machine.drive.is_corrupt);
    assert!(is_excused, "a consumer was sent a corrupt batch: {error}");
}
