//! Transactional producers, in both versions of the protocol.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, GroupId,
    InitProducerIdRequest, TransactionalId, TxnOffsetCommitRequest,
};
use ottla_wire::{ErrorCode, PartitionId, ProducerId};

use super::producer::{placed, request};
use super::records::{Author, Outgoing};
use super::{Client, Coordinator, Route, topic_name};
use crate::checkers::{Slot, TransactionId, Writer};
use crate::scenario::Topic;
use crate::world::World;

/// The prefix of the groups whose committed offset is the number of a transaction.
pub const GROUP_PREFIX: &str = "progress-";
const TIMEOUT_MS: u64 = 3000;
/// How often a batch is sent before its transaction is given up.
const ATTEMPTS: usize = 4;

struct Transactor<'a> {
    client: Client<'a>,
    name: TransactionalId,
    coordinator: Coordinator,
    /// Version 2 adds partitions by itself, and bumps the epoch with each transaction.
    is_v2: bool,
    id: ProducerId,
    epoch: i16,
    sequences: BTreeMap<PartitionId, i32>,
}

/// Ends once it has committed a transaction that it began after the faults.
pub async fn write(world: &World, id: usize) {
    let mut transactor = Transactor::start(world, id).await;
    loop {
        let is_last = !world.is_faulty();
        if transactor.transact().await && is_last {
            return;
        }
        world.rest().await;
    }
}

/// Now and then starts another instance of the same producer, which fences the first.
pub async fn rival(world: &World, id: usize) {
    while world.is_faulty() {
        Transactor::start(world, id).await.transact().await;
        world.sleep(world.dice.millis(500, 4000)).await;
    }
}

impl<'a> Transactor<'a> {
    async fn start(world: &'a World, id: usize) -> Self {
        let name = TransactionalId(format!("transactor-{id}").into());
        let mut transactor = Self {
            client: Client::new(world),
            coordinator: Coordinator::Transactions(name.0.clone()),
            name,
            is_v2: world.dice.percent(60),
            id: ProducerId(-1),
            epoch: -1,
            sequences: BTreeMap::new(),
        };
        transactor.initialize().await;
        transactor
    }

    /// Gets a new epoch, which aborts whatever is open. If fenced, it starts as a new instance.
    async fn initialize(&mut self) {
        loop {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(self.name.clone()))
                .with_transaction_timeout_ms(TIMEOUT_MS as i32)
                .with_producer_id(self.id.0.into())
                .with_producer_epoch(self.epoch);
            match self
                .client
                .insist(&self.coordinator, (&request, 5), |it| it.error_code)
                .await
            {
                Ok(reply) => return self.adopt(reply.producer_id.0, reply.producer_epoch),
                Err(error) => {
                    expect_fenced(error);
                    self.adopt(-1, -1);
                }
            }
        }
    }

    fn adopt(&mut self, id: i64, epoch: i16) {
        (self.id, self.epoch) = (ProducerId(id), epoch);
        self.sequences.clear();
    }

    /// Runs one transaction, and says whether it is known to have committed.
    async fn transact(&mut self) -> bool {
        let world = self.client.world;
        let id = world.checkers().transactions.begin();
        tracing::debug!(?id, producer = %self.id, self.epoch, self.is_v2, "begins");
        let outcome = self.try_transact(id).await;
        tracing::debug!(?id, ?outcome, "ends");
        if let Err(error) = outcome {
            expect_fenced(error);
            self.initialize().await;
        }
        outcome == Ok(true)
    }

    async fn try_transact(&mut self, id: TransactionId) -> Result<bool, ErrorCode> {
        let (world, dice) = (self.client.world, &self.client.world.dice);
        let mut is_whole = true;
        for _ in 0..dice.range(1..=3) {
            let topic = dice.pick(&world.scenario.topics);
            let topic = if topic == Topic::Scratch {
                Topic::Events
            } else {
                topic
            };
            let route = dice.pick(&self.client.routes(topic).await);
            is_whole = is_whole && self.produce(id, route).await?;
        }
        // A batch that may yet arrive must not join the next transaction, and in version 1 only
        // InitProducerId can fence it.
        if !is_whole && !self.is_v2 {
            self.initialize().await;
            return Ok(false);
        }
        let (began, offset) = (world.now(), id.0 as i64);
        let slot = dice
            .percent(40)
            .then(|| (format!("{GROUP_PREFIX}{}", self.name.0), 0));
        if let Some(slot) = &slot {
            world.checkers().offsets.attempted(slot, offset);
            self.commit_offset(slot, offset).await?;
        }
        if world.is_faulty() && dice.percent(10) {
            world.sleep(dice.millis(0, 2 * TIMEOUT_MS)).await;
        }
        let commit = is_whole && dice.percent(70);
        self.end(id, commit).await?;
        if let Some(slot) = slot.filter(|_| commit) {
            world
                .checkers()
                .offsets
                .acknowledged(&slot, offset, began, world.now());
        }
        Ok(commit)
    }

    /// Says whether the batch is known to be in the log.
    async fn produce(&mut self, id: TransactionId, route: Route) -> Result<bool, ErrorCode> {
        let (world, partition) = (self.client.world, route.partition);
        if !self.is_v2 {
            self.add_partition(route).await?;
        }
        let sequence = self.sequences.entry(partition).or_default();
        let writer = Writer::Transaction(id);
        let author = Author {
            writer,
            id: self.id,
            epoch: self.epoch,
            sequence: *sequence,
        };
        let batch = Outgoing::draw(world, &route, Some(author));
        *sequence += batch.ids.len() as i32;
        let request = request(world, &[&batch], -1).with_transactional_id(Some(self.name.clone()));
        let version = if self.is_v2 { 12 } else { 11 };
        for _ in 0..ATTEMPTS {
            let routes = self.client.routes(route.topic).await;
            let leader = routes
                .iter()
                .find(|it| it.partition == partition)
                .and_then(|it| it.leader);
            let leader = leader.unwrap_or(self.client.any_node());
            let reply = self
                .client
                .connections
                .call(leader, &request, version)
                .await;
            let answer = reply.map(|reply| placed(&reply, partition));
            tracing::debug!(%leader, %partition, ids = ?batch.ids, ?answer, "produced");
            match answer {
                Some(Ok(base)) => {
                    batch.acknowledged(world, base);
                    return Ok(true);
                }
                Some(Err(ErrorCode::ConcurrentTransactions)) | None => {}
                Some(Err(error)) if error.is_retriable() => {}
                Some(Err(error)) => return Err(error),
            }
            self.client.back_off().await;
        }
        Ok(false)
    }

    async fn add_partition(&mut self, route: Route) -> Result<(), ErrorCode> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(route.topic))
            .with_partitions(vec![route.partition.index]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.0.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let answer = self
            .client
            .insist(&self.coordinator, (&request, 3), |reply| {
                reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            });
        answer.await.map(drop)
    }

    async fn commit_offset(&mut self, (group, index): &Slot, offset: i64) -> Result<(), ErrorCode> {
        let group = GroupId(group.clone().into());
        if !self.is_v2 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.name.clone())
                .with_producer_id(self.id.0.into())
                .with_producer_epoch(self.epoch)
                .with_group_id(group.clone());
            self.client
                .insist(&self.coordinator, (&request, 4), |it| it.error_code)
                .await?;
        }
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(*index)
            .with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(Topic::Events));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.0.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let (coordinator, request) = (Coordinator::Group(group.0), (&request, self.version()));
        let answer = self.client.insist(&coordinator, request, |it| {
            it.topics[0].partitions[0].error_code
        });
        answer.await.map(drop)
    }

    async fn end(&mut self, id: TransactionId, commit: bool) -> Result<(), ErrorCode> {
        let world = self.client.world;
        if commit {
            world.checkers().transactions.allow_commit(id);
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.0.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let request = (&request, self.version());
        let reply = self
            .client
            .insist(&self.coordinator, request, |it| it.error_code)
            .await?;
        world
            .checkers()
            .transactions
            .ended(id, commit, format_args!("the reply to EndTxn"));
        if self.is_v2 {
            self.adopt(reply.producer_id.0, reply.producer_epoch);
        }
        Ok(())
    }

    /// Of EndTxn and TxnOffsetCommit.
    fn version(&self) -> i16 {
        if self.is_v2 { 5 } else { 4 }
    }
}

/// A client recovers from these. Any other error would end an application.
fn expect_fenced(error: ErrorCode) {
    use ErrorCode::{InvalidProducerEpoch, ProducerFenced, TransactionAbortable};
    let is_expected = matches!(
        error,
        ProducerFenced | InvalidProducerEpoch | TransactionAbortable
    );
    assert!(is_expected, "a transactional producer got {error}");
}
