//! DeleteRecords: move a log's start, and answer once every live replica has that on disk.

use std::collections::BTreeMap;

use bytes::BytesMut;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use ottla_wire::api::Header;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset, PartitionId};

use super::{Handled, MIN_SYNC_TIMEOUT_MS, decode, error_code};
use crate::Node;
use crate::clients::RequestId;

const UP_TO_HIGH_WATERMARK: i64 = -1;

pub(super) struct Pending {
    header: Header,
    /// Each partition that is still waiting is in here as timed out.
    reply: DeleteRecordsResponse,
    /// The start that each partition waits for, and its place in the reply.
    waiting: BTreeMap<PartitionId, (Offset, (usize, usize))>,
}

impl Pending {
    fn fill(&mut self, (topic, partition): (usize, usize), result: Result<Offset, ErrorCode>) {
        let entry = &mut self.reply.topics[topic].partitions[partition];
        entry.error_code = error_code(&result);
        entry.low_watermark = result.unwrap_or(Offset::NONE).0;
    }
}

impl Node {
    pub(super) fn delete_records(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: DeleteRecordsRequest = decode(&header, body)?;
        // The last mention of a partition counts.
        let mut wanted: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for topic in asked.topics {
            let offsets = topic
                .partitions
                .iter()
                .map(|wanted| (wanted.partition_index, wanted.offset));
            wanted.entry(topic.name).or_default().extend(offsets);
        }
        let mut pending = Pending {
            header,
            reply: DeleteRecordsResponse::default(),
            waiting: BTreeMap::new(),
        };
        for (position, (name, offsets)) in wanted
            .into_iter()
            .filter(|(_, offsets)| !offsets.is_empty())
            .enumerate()
        {
            let blank =
                |index: &i32| DeleteRecordsPartitionResult::default().with_partition_index(*index);
            let topic = DeleteRecordsTopicResult::default().with_name(name.clone());
            pending
                .reply
                .topics
                .push(topic.with_partitions(offsets.keys().map(blank).collect()));
            for (within, (index, offset)) in offsets.into_iter().enumerate() {
                let place = (position, within);
                match self.start_trim(&name, index, offset) {
                    Ok((partition, start)) => {
                        pending.waiting.insert(partition, (start, place));
                        pending.fill(place, Err(ErrorCode::RequestTimedOut));
                    }
                    Err(code) => pending.fill(place, Err(code)),
                }
            }
        }
        let mut partitions = pending
            .waiting
            .keys()
            .filter_map(|&id| self.image.partition(id));
        let is_replicated = partitions.any(|partition| partition.replicas.len() > 1);
        let least = if is_replicated {
            0
        } else {
            MIN_SYNC_TIMEOUT_MS
        };
        self.requests.trims.insert(request, pending);
        self.clients
            .expire_after(request, asked.timeout_ms.max(least));
        self.review_trim(request, None);
        Ok(())
    }

    fn start_trim(
        &mut self,
        topic: &str,
        index: i32,
        offset: i64,
    ) -> Result<(PartitionId, Offset), ErrorCode> {
        let partition = self.partition_named(topic, index)?;
        let (replica, _) = self.led(partition, LeaderEpoch::NONE)?;
        let topic = &self.topics[&partition.topic];
        if topic.is_internal {
            return Err(ErrorCode::InvalidTopicException);
        }
        if !topic.allows_deletion {
            return Err(ErrorCode::PolicyViolation);
        }
        let committed = self.replicas.log(replica).committed();
        let start = if offset == UP_TO_HIGH_WATERMARK {
            committed
        } else {
            Offset(offset)
        };
        if !(Offset::ZERO..=committed).contains(&start) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        self.replicas.trim(partition, start);
        Ok((partition, start))
    }

    /// Answers the requests that a change to one partition, or to any, has completed.
    pub(crate) fn review_trims(&mut self, changed: Option<PartitionId>) {
        for request in self.requests.trims.keys().copied().collect::<Vec<_>>() {
            self.review_trim(request, changed);
        }
    }

    fn review_trim(&mut self, request: RequestId, changed: Option<PartitionId>) {
        let Some(mut pending) = self.requests.trims.remove(&request) else {
            return;
        };
        let partitions = changed.map_or_else(
            || pending.waiting.keys().copied().collect(),
            |one| vec![one],
        );
        for partition in partitions {
            let Some(&(start, place)) = pending.waiting.get(&partition) else {
                continue;
            };
            let led = self.led(partition, LeaderEpoch::NONE);
            let result = led.map(|(_, leader)| self.replicas.low_watermark(leader));
            if !result.is_ok_and(|reached| reached < start) {
                pending.waiting.remove(&partition);
                pending.fill(place, result);
            }
        }
        let is_done = pending.waiting.is_empty();
        self.requests.trims.insert(request, pending);
        if is_done {
            self.finish_trim(request);
        }
    }

    pub(super) fn finish_trim(&mut self, request: RequestId) {
        if let Some(pending) = self.requests.trims.remove(&request) {
            self.reply(request, &pending.header, &pending.reply);
        }
    }
}
