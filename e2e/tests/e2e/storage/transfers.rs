//! A transactional application: it reads numbered requests, and moves money for each.

use std::cell::Cell;

use anyhow::{Context, Result};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    EndTxnRequest, InitProducerIdRequest, ProduceRequest, TxnOffsetCommitRequest,
};
use ottla_client::{Client, Coordinator, check, text};
use ottla_e2e::eventually;
use ottla_wire::{BatchBuilder, Compression, ProducerId};

pub const REQUESTS: &str = "requests";
pub const ACCOUNTS: &str = "accounts";
pub const PARTITIONS: i64 = 6;

/// Its name is its transactional id and its group. It uses transactions of version 2.
pub struct Teller {
    client: Client,
    name: String,
    id: i64,
    epoch: i16,
}

impl Teller {
    pub async fn new(mut client: Client, name: &str) -> Result<Self> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(name)))
            .with_transaction_timeout_ms(120_000);
        let reply = eventually("a producer id", async || {
            let reply = client
                .coordinator(Coordinator::Transaction, name)
                .await?
                .call_at(5, &request)
                .await?;
            check(name, reply.error_code, None)?;
            Ok(reply)
        });
        let reply = reply.await?;
        Ok(Self {
            client,
            name: name.to_owned(),
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        })
    }

    /// Serves requests from `next` on until told to stop. Every third attempt is aborted.
    pub async fn work(&mut self, mut next: i64, must_stop: &Cell<bool>) -> Result<()> {
        for attempt in (1..).take_while(|_| !must_stop.get()) {
            let commit = attempt % 3 != 0;
            self.transfer(next, commit).await?;
            next += i64::from(commit);
        }
        Ok(())
    }

    /// Writes `NAME REQUEST AMOUNT` to two partitions, and commits the next request's offset.
    pub async fn transfer(&mut self, request: i64, commit: bool) -> Result<()> {
        for (side, amount) in [(0, -request - 1), (1, request + 1)] {
            let (index, line) = (
                (request + side) % PARTITIONS,
                format!("{} {request} {amount}", self.name),
            );
            eventually("a write", async || self.write(index as i32, &line).await).await?;
        }
        eventually("an offset's commit", async || {
            self.send_offset(request + 1).await
        })
        .await?;
        eventually("a transaction's end", async || self.end(commit).await).await
    }

    async fn write(&mut self, index: i32, line: &str) -> Result<()> {
        let builder =
            BatchBuilder::new(Compression::None).producer(ProducerId(self.id), self.epoch, 0);
        let mut builder = builder.transactional();
        builder.push(
            std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64,
            None,
            Some(line.as_bytes()),
        );
        let data = PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(builder.finish().freeze()));
        let data = TopicProduceData::default()
            .with_name(text(ACCOUNTS))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(text(&self.name)))
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![data]);
        let reply = self
            .client
            .leader(ACCOUNTS, index)
            .await?
            .0
            .call_at(12, &request)
            .await?;
        let result = reply
            .responses
            .first()
            .and_then(|topic| topic.partition_responses.first());
        let written = check(ACCOUNTS, result.context("no answer")?.error_code, None);
        Ok(written.inspect_err(|_| self.client.forget(ACCOUNTS))?)
    }

    async fn send_offset(&mut self, offset: i64) -> Result<()> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(REQUESTS))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.name))
            .with_group_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        let reply = self
            .client
            .coordinator(Coordinator::Group, &self.name)
            .await?
            .call_at(5, &request)
            .await?;
        let result = reply
            .topics
            .first()
            .and_then(|topic| topic.partitions.first());
        Ok(check(
            &self.name,
            result.context("no answer")?.error_code,
            None,
        )?)
    }

    async fn end(&mut self, commit: bool) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let coordinator = self
            .client
            .coordinator(Coordinator::Transaction, &self.name)
            .await?;
        let reply = coordinator.call_at(5, &request).await?;
        check(&self.name, reply.error_code, None)?;
        (self.id, self.epoch) = (reply.producer_id.0, reply.producer_epoch);
        Ok(())
    }
}
