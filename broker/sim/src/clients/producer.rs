//! Producers outside transactions.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Request;
use ottla_wire::{ErrorCode, NodeId, Offset, PartitionId, ProducerId};

use super::records::{Author, Outgoing};
use super::{BY_ID, Client, Route, outcome, topic_name};
use crate::checkers::Writer;
use crate::scenario::Topic;
use crate::world::World;

/// As many batches as a broker remembers of a producer.
const IN_FLIGHT: usize = 5;

/// One batch for each of some partitions of one topic.
pub(super) fn request(world: &World, batches: &[&Outgoing], acks: i16) -> ProduceRequest {
    let partition = |batch: &&Outgoing| {
        let data = PartitionProduceData::default().with_index(batch.partition.index);
        data.with_records(Some(batch.bytes.clone()))
    };
    let topic = TopicProduceData::default()
        .with_name(topic_name(batches[0].topic))
        .with_topic_id(batches[0].partition.topic.0)
        .with_partition_data(batches.iter().map(partition).collect());
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(world.dice.pick(&[300, 30_000]))
        .with_topic_data(vec![topic])
}

/// Where the reply put a partition's batch.
pub(super) fn placed(reply: &ProduceResponse, partition: PartitionId) -> Result<Offset, ErrorCode> {
    let mut answers = reply.responses[0].partition_responses.iter();
    let answer = answers
        .find(|it| it.index == partition.index)
        .expect("each partition is answered");
    outcome(answer.error_code).map(|()| Offset(answer.base_offset))
}

/// What a producer has under way for one partition.
#[derive(Default)]
struct Queue {
    unacknowledged: VecDeque<Outgoing>,
    next_sequence: i32,
    has_landed: bool,
}

struct Producer<'a> {
    client: Client<'a>,
    id: ProducerId,
    version: i16,
    queues: BTreeMap<PartitionId, Queue>,
}

/// Writes with `acks=all`, several requests at a time, and retries each batch until it lands.
pub async fn idempotent(world: &World, topic: Topic) {
    let mut client = Client::new(world);
    let id = producer_id(&mut client).await;
    let version = if topic == Topic::Scratch {
        BY_ID
    } else {
        world.dice.range(3..=BY_ID)
    };
    let mut producer = Producer {
        client,
        id,
        version,
        queues: BTreeMap::new(),
    };
    while world.is_faulty() {
        if world.dice.percent(5) {
            producer.client.refresh(topic).await;
        }
        let routes = producer.client.routes(topic).await;
        for _ in 0..world.dice.pick(&[1, 1, 2, 5]) {
            producer.enqueue(&world.dice.pick(&routes));
        }
        producer.flush(&routes).await;
        world.rest().await;
    }
    producer
        .client
        .routes(topic)
        .await
        .iter()
        .for_each(|route| producer.enqueue(route));
    loop {
        let routes = producer.client.routes(topic).await;
        // What was meant for an earlier life of the topic can never land.
        let is_live = |id: &PartitionId| world.checkers().metadata.image().partition(*id).is_some();
        producer
            .queues
            .retain(|id, queue| is_live(id) && !queue.unacknowledged.is_empty());
        if producer.queues.is_empty() {
            return;
        }
        producer.flush(&routes).await;
    }
}

async fn producer_id(client: &mut Client<'_>) -> ProducerId {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    loop {
        let reply = client
            .connections
            .call(client.any_node(), &request, 4)
            .await;
        match reply.map(|reply| outcome(reply.error_code).map(|()| reply.producer_id.0)) {
            Some(Ok(id)) => return ProducerId(id),
            Some(Err(error)) => assert!(error.is_retriable(), "InitProducerId failed: {error}"),
            None => {}
        }
        client.back_off().await;
    }
}

impl Producer<'_> {
    fn enqueue(&mut self, route: &Route) {
        let world = self.client.world;
        let queue = self.queues.entry(route.partition).or_default();
        // A partition that does not know a producer takes any sequence from it, unless it is new.
        // So if the first batch were refused, the second could get in ahead of it.
        let limit = if queue.has_landed || route.topic == Topic::Scratch {
            IN_FLIGHT
        } else {
            1
        };
        if queue.unacknowledged.len() < limit {
            let writer = Writer::Idempotent(world.task());
            let author = Author {
                writer,
                id: self.id,
                epoch: 0,
                sequence: queue.next_sequence,
            };
            let batch = Outgoing::draw(world, route, Some(author));
            queue.next_sequence += batch.ids.len() as i32;
            queue.unacknowledged.push_back(batch);
        }
    }

    /// Sends all that is unacknowledged once.
    async fn flush(&mut self, routes: &[Route]) {
        let world = self.client.world;
        for leader in world.dice.shuffled(world.scenario.nodes.iter().copied()) {
            let led = routes.iter().filter(|route| route.leader == Some(leader));
            let led: Vec<_> = led.map(|route| route.partition).collect();
            self.pipeline(leader, &led).await;
        }
        if self
            .queues
            .values()
            .any(|queue| !queue.unacknowledged.is_empty())
        {
            self.client.back_off().await;
        }
    }

    /// Sends each partition's n-th batch in the n-th request, and only then reads the replies.
    async fn pipeline(&mut self, leader: NodeId, partitions: &[PartitionId]) -> Option<()> {
        let (world, connections) = (self.client.world, &mut self.client.connections);
        let mut requests = Vec::new();
        for depth in 0..IN_FLIGHT {
            let nth = |id| self.queues.get(id)?.unacknowledged.get(depth);
            let batches: Vec<_> = partitions.iter().filter_map(nth).collect();
            if !batches.is_empty() {
                let request = request(world, &batches, -1);
                connections
                    .send(leader, ProduceRequest::KEY, &request, self.version)
                    .await?;
                requests.push(
                    batches
                        .iter()
                        .map(|it| (it.partition, it.ids[0]))
                        .collect::<Vec<_>>(),
                );
            }
        }
        for batches in requests {
            let reply = connections
                .receive::<ProduceRequest>(leader, self.version)
                .await?;
            for (partition, first) in batches {
                let queue = self.queues.get_mut(&partition)?;
                let position = queue
                    .unacknowledged
                    .iter()
                    .position(|it| it.ids[0] == first)?;
                queue.answered(world, position, placed(&reply, partition));
            }
        }
        Some(())
    }
}

impl Queue {
    fn answered(&mut self, world: &World, position: usize, answer: Result<Offset, ErrorCode>) {
        let batch = &self.unacknowledged[position];
        match answer {
            Ok(base) => {
                batch.acknowledged(world, base);
                self.has_landed = true;
                // Behind a batch that failed it is sent again, and so never falls out of the five.
                if position == 0 {
                    self.unacknowledged.pop_front();
                }
            }
            Err(error) => {
                let (partition, ids) = (batch.partition, &batch.ids);
                tracing::debug!(%partition, ?ids, %error, "refused");
                let follows_a_gap = error == ErrorCode::OutOfOrderSequenceNumber && position > 0;
                let is_fatal = !error.is_retriable() && !follows_a_gap;
                assert!(
                    !is_fatal,
                    "a producer got {error} for {ids:?} in {partition}"
                );
            }
        }
    }
}

/// Writes with `acks=0` or `acks=1`, which promises nothing but leaves logs with tails to cut.
pub async fn careless(world: &World, topic: Topic) {
    let mut client = Client::new(world);
    while world.is_faulty() {
        let route = world.dice.pick(&client.routes(topic).await);
        let acks = world.dice.pick(&[0, 1, 1]);
        let request = request(world, &[&Outgoing::draw(world, &route, None)], acks);
        let leader = route.leader.unwrap_or(client.any_node());
        client
            .connections
            .send(leader, ProduceRequest::KEY, &request, 9)
            .await;
        if acks == 0 {
            client.connections.expect_nothing(leader);
        } else {
            let reply = client
                .connections
                .receive::<ProduceRequest>(leader, 9)
                .await;
            if reply.is_none_or(|reply| placed(&reply, route.partition).is_err()) {
                client.back_off().await;
            }
        }
        world.rest().await;
    }
}
