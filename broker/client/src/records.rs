//! Writes and reads one partition. Record batches pass through as bytes.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use ottla_wire::{Offset, TopicId};

use crate::client::partition_name;
use crate::error::only;
use crate::{Client, Result, check, text};

const FETCH_BYTES: i32 = 1 << 20;

/// Whether a reader sees the records of open and aborted transactions, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    /// The first record at or after this many milliseconds since 1970.
    Time(i64),
}

impl Client {
    /// Appends one batch with `acks=all`, and returns its first offset.
    pub async fn produce(&mut self, topic: &str, index: i32, batch: Bytes) -> Result<Offset> {
        let timeout_ms = self.broker_timeout_ms();
        let request = |id: TopicId| {
            let data = PartitionProduceData::default()
                .with_index(index)
                .with_records(Some(batch));
            let data = TopicProduceData::default()
                .with_name(text(topic))
                .with_topic_id(id.0)
                .with_partition_data(vec![data]);
            ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(timeout_ms)
                .with_topic_data(vec![data])
        };
        self.ask_leader(topic, index, request, |subject, reply| {
            let result = only(subject, only(subject, reply.responses)?.partition_responses)?;
            check(subject, result.error_code, result.error_message.as_ref())?;
            Ok(Offset(result.base_offset))
        })
        .await
    }

    /// Reads about a mebibyte of batches, waiting up to `wait` for the first.
    ///
    /// The first batch may begin before `from`, and the last may be cut short.
    pub async fn fetch(
        &mut self,
        topic: &str,
        index: i32,
        from: Offset,
        isolation: Isolation,
        wait: Duration,
    ) -> Result<PartitionData> {
        let wait_ms = i32::try_from(wait.as_millis()).unwrap_or(i32::MAX);
        let wait_ms = wait_ms.min(self.broker_timeout_ms());
        let request = |id: TopicId| {
            let wanted = FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(from.0)
                .with_partition_max_bytes(FETCH_BYTES);
            let wanted = FetchTopic::default()
                .with_topic(text(topic))
                .with_topic_id(id.0)
                .with_partitions(vec![wanted]);
            FetchRequest::default()
                .with_max_wait_ms(wait_ms)
                .with_min_bytes(1)
                .with_isolation_level(isolation as i8)
                .with_topics(vec![wanted])
        };
        self.ask_leader(topic, index, request, |subject, reply| {
            check(subject, reply.error_code, None)?;
            let data = only(subject, only(subject, reply.responses)?.partitions)?;
            check(subject, data.error_code, None)?;
            Ok(data)
        })
        .await
    }

    /// The offset at `position`, or [`Offset::NONE`] if every record is older than a time.
    pub async fn offset(
        &mut self,
        topic: &str,
        index: i32,
        position: Position,
        isolation: Isolation,
    ) -> Result<Offset> {
        let timestamp = match position {
            Position::Start => -2,
            Position::End => -1,
            Position::Time(ms) => ms.max(0),
        };
        let request = |_| {
            let wanted = ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_timestamp(timestamp);
            let wanted = ListOffsetsTopic::default()
                .with_name(text(topic))
                .with_partitions(vec![wanted]);
            ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation as i8)
                .with_topics(vec![wanted])
        };
        self.ask_leader(topic, index, request, |subject, reply| {
            let result = only(subject, only(subject, reply.topics)?.partitions)?;
            check(subject, result.error_code, None)?;
            Ok(Offset(result.offset))
        })
        .await
    }

    /// Calls the partition's leader. After a failure, the next call looks the leader up again.
    async fn ask_leader<R: Request, T>(
        &mut self,
        topic: &str,
        index: i32,
        request: impl FnOnce(TopicId) -> R,
        read: impl FnOnce(&str, R::Response) -> Result<T>,
    ) -> Result<T> {
        let reply = match self.leader(topic, index).await {
            Ok((leader, id)) => leader.call(&request(id)).await,
            Err(error) => Err(error),
        };
        let result = reply.and_then(|reply| read(&partition_name(topic, index), reply));
        result.inspect_err(|_| self.forget(topic))
    }
}
