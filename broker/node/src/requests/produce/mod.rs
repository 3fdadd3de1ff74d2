//! Produce: have the batches validated, append them, and answer once they are as durable as the
//! client asked.

mod transactions;
mod validation;

use bytes::BytesMut;
use kafka_protocol::protocol::StrBytes;
use ottla_log::Origin;
use ottla_metadata::access::Operation;
use ottla_wire::api::{ApiKey, Header};
use ottla_wire::produce::{self, Outcome};
use ottla_wire::{
    BatchHeader, ErrorCode, LeaderEpoch, Offset, PartitionId, Payload, Refusal, Rules,
    TimestampType, Topic, TopicId,
};

use self::transactions::verification;
use self::validation::Offer;
pub use self::validation::{Validated, Validation};
use super::{Handled, MIN_SYNC_TIMEOUT_MS};
use crate::clients::RequestId;
use crate::replication::{Durability, Waiter};
use crate::{Node, Output};

const FIRST_VERSION_OF_TRANSACTIONS_V2: i16 = 12;

/// A topic and a partition of a request, by their positions in it.
type Place = (u32, u32);

#[derive(Debug)]
pub(super) struct Pending {
    header: Header,
    acks: i16,
    timeout_ms: i32,
    transactional_id: Option<StrBytes>,
    topics: Vec<Topic<Entry>>,
    /// Entries that are not settled.
    waiting: usize,
    /// Batches that open a transaction on their partition, until its coordinator has agreed.
    unverified: Vec<Checked>,
}

#[derive(Debug)]
struct Entry {
    outcome: Outcome,
    is_settled: bool,
}

/// A batch that has passed validation, and its place in the request.
#[derive(Debug)]
struct Checked {
    place: Place,
    partition: PartitionId,
    batch: BytesMut,
    header: BatchHeader,
}

impl Pending {
    fn check(&self, offer: Offer) -> Result<Checked, Refusal> {
        let batch = offer.records?;
        let header = BatchHeader::parse(&batch)?;
        Ok(Checked {
            place: offer.place,
            partition: offer.partition,
            batch,
            header,
        })
    }

    fn entry(&mut self, (topic, partition): Place) -> &mut Entry {
        &mut self.topics[topic as usize].partitions[partition as usize]
    }

    fn settle(&mut self, place: Place, result: Result<(), Refusal>) {
        self.waiting -= 1;
        let entry = self.entry(place);
        entry.is_settled = true;
        if let Err(refusal) = result {
            entry.outcome = Outcome::refused(entry.outcome.index, refusal);
        }
    }
}

fn refusal(code: ErrorCode) -> Refusal {
    Refusal::new(code, String::new())
}

impl Node {
    pub(super) fn produce(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let bytes = body.len();
        self.charge(request.connection, &header, bytes);
        let asked = produce::Request::parse(body, header.version)?;
        let whole = self.authorize_transaction(request, &asked);
        let least = match asked.acks {
            -1 => 0,
            _ => MIN_SYNC_TIMEOUT_MS,
        };
        let pending = Pending {
            header,
            acks: asked.acks,
            timeout_ms: asked.timeout_ms.max(least),
            transactional_id: asked.transactional_id,
            topics: Vec::with_capacity(asked.topics.len()),
            waiting: 0,
            unverified: Vec::new(),
        };
        let mut validation = Validation {
            request,
            pending,
            offers: Vec::new(),
            unix_ms: self.now.unix_ms,
            bytes,
        };
        for topic in asked.topics {
            let id = whole.and_then(|()| self.resolve_for(request, Operation::Write, &topic.topic));
            self.offer_topic(&mut validation, id, topic);
        }
        self.requests.validating_bytes += bytes;
        self.clients.set_validating(request.connection, true);
        self.output(Output::Validate(Box::new(validation)));
        Ok(())
    }

    /// Refuses what can be refused without a look at the records, so that a client without the
    /// right to write can't have anything decompressed.
    fn offer_topic(
        &self,
        validation: &mut Validation,
        id: Result<TopicId, ErrorCode>,
        asked: Topic<produce::Partition>,
    ) {
        let pending = &mut validation.pending;
        let position = pending.topics.len() as u32;
        let unsettled = |asked: &produce::Partition| Entry {
            outcome: Outcome::appended(asked.index, Offset::NONE, Offset::NONE),
            is_settled: false,
        };
        let partitions = asked.partitions.iter().map(unsettled).collect();
        pending.topics.push(Topic {
            topic: asked.topic,
            partitions,
        });
        pending.waiting += asked.partitions.len();
        for (produce::Partition { index, records }, within) in asked.partitions.into_iter().zip(0..)
        {
            let place = (position, within);
            let partition = match id {
                Ok(topic) => PartitionId { topic, index },
                Err(code) => {
                    pending.settle(place, Err(refusal(code)));
                    continue;
                }
            };
            let rules = self.rules_for(pending, partition);
            validation.offers.push(Offer {
                place,
                partition,
                rules: rules.as_ref().copied().unwrap_or_default(),
                is_one_batch: BatchHeader::parse(&records)
                    .is_ok_and(|it| it.size() == records.len()),
                records: rules.map(|_| records),
            });
        }
    }

    /// Appends what passed. Leaders and topics may have changed meanwhile, which the append finds.
    pub(crate) fn append_validated(&mut self, Validated(validation): Validated) {
        let (request, mut pending) = (validation.request, validation.pending);
        self.requests.validating_bytes -= validation.bytes;
        for offer in validation.offers {
            let (place, partition, is_one_batch) =
                (offer.place, offer.partition, offer.is_one_batch);
            match pending.check(offer) {
                Ok(checked) if self.opens_transaction(&checked) => pending.unverified.push(checked),
                Ok(checked) => self.append(request, &mut pending, checked),
                Err(refusal) if is_one_batch => {
                    self.refuse(&mut pending, place, partition, refusal)
                }
                Err(refusal) => pending.settle(place, Err(refusal)),
            }
        }
        let verification = verification(&mut pending);
        let is_done = pending.waiting == 0;
        self.clients.expire_after(request, pending.timeout_ms);
        self.requests.produces.insert(request, pending);
        self.clients.set_validating(request.connection, false);
        self.output(Output::Resume(request.connection));
        match verification {
            Some(verification) => self.verify_transaction(request, verification),
            None if is_done => self.finish_produce(request),
            None => self.clients.share(request),
        }
    }

    /// Kafka says where the log starts when it is the log that refuses a batch.
    fn refuse(&mut self, pending: &mut Pending, place: Place, id: PartitionId, refusal: Refusal) {
        let refusal = self.replicas.excuse_gap(id, refusal);
        let is_from_log = matches!(
            refusal.code,
            ErrorCode::InvalidRecord
                | ErrorCode::InvalidTimestamp
                | ErrorCode::InvalidProducerEpoch
                | ErrorCode::NotEnoughReplicas
                | ErrorCode::OutOfOrderSequenceNumber
                | ErrorCode::UnknownProducerId
        );
        pending.settle(place, Err(refusal));
        if let Some(replica) = self.replicas.get(id).filter(|_| is_from_log) {
            pending.entry(place).outcome.log_start = self.replicas.log(replica).start();
        }
    }

    fn rules_for(&self, pending: &Pending, partition: PartitionId) -> Result<Rules, Refusal> {
        if !matches!(pending.acks, -1..=1) {
            return Err(refusal(ErrorCode::InvalidRequiredAcks));
        }
        let (_, leader) = self.led(partition, LeaderEpoch::NONE).map_err(refusal)?;
        let topic = &self.topics[&partition.topic];
        if topic.is_internal {
            let message = format!("{} is written only by the brokers", topic.name);
            return Err(Refusal::new(ErrorCode::InvalidTopicException, message));
        }
        if pending.acks == -1 && !leader.has_min_isr() {
            let message = format!(
                "{}-{} is under min.insync.replicas",
                topic.name, partition.index
            );
            return Err(Refusal::new(ErrorCode::NotEnoughReplicas, message));
        }
        Ok(Rules {
            produce_version: pending.header.version,
            ..topic.rules
        })
    }

    fn append(&mut self, request: RequestId, pending: &mut Pending, checked: Checked) {
        let Checked {
            place,
            partition,
            batch,
            header,
        } = checked;
        let is_v2 =
            header.is_transactional() && pending.header.version >= FIRST_VERSION_OF_TRANSACTIONS_V2;
        let origin = if is_v2 {
            Origin::ClientV2
        } else {
            Origin::Client
        };
        let until = if pending.acks == -1 {
            Durability::Committed
        } else {
            Durability::Synced
        };
        let wait = Some((until, Waiter::Produce(request, place.0, place.1)));
        let appended = match self.replicas.append(partition, batch, origin, wait) {
            Some(Ok(appended)) => appended,
            Some(Err(error)) => {
                let refusal = Refusal::new(error.code(), error.to_string());
                // Kafka fences a transaction's producer before the batch reaches the log.
                if header.is_transactional() && refusal.code == ErrorCode::InvalidProducerEpoch {
                    return pending.settle(place, Err(refusal));
                }
                return self.refuse(pending, place, partition, refusal);
            }
            None => {
                let refusal = refusal(ErrorCode::NotLeaderOrFollower);
                return self.refuse(pending, place, partition, refusal);
            }
        };
        let outcome = &mut pending.entry(place).outcome;
        outcome.base_offset = appended.base;
        if let Some(replica) = self.replicas.get(partition) {
            outcome.log_start = self.replicas.log(replica).start();
        }
        if appended.duplicate || header.timestamp_type() == TimestampType::LogAppendTime {
            outcome.append_time_ms = Some(appended.timestamp);
        }
        if !appended.duplicate {
            let counters = &self.topics[&partition.topic].counters;
            counters.received_bytes.inc_by(header.size() as u64);
            counters
                .received_records
                .inc_by(header.record_count() as u64);
        }
    }

    pub(crate) fn handle_produce_settled(
        &mut self,
        request: RequestId,
        topic: u32,
        partition: u32,
        result: Result<(), ErrorCode>,
    ) {
        if let Some(pending) = self.requests.produces.get_mut(&request) {
            pending.settle((topic, partition), result.map_err(refusal));
            if pending.waiting == 0 {
                self.finish_produce(request);
            }
        }
    }

    /// Answers. What is not settled by now has timed out.
    pub(super) fn finish_produce(&mut self, request: RequestId) {
        let Some(pending) = self.requests.produces.remove(&request) else {
            return;
        };
        let mut reply = produce::Reply {
            throttle_time_ms: self.throttle_ms(request.connection),
            ..Default::default()
        };
        for Topic { topic, partitions } in pending.topics {
            let outcomes = partitions.into_iter().map(
                |Entry {
                     mut outcome,
                     is_settled,
                 }| {
                    if !is_settled {
                        outcome = Outcome::error(outcome.index, ErrorCode::RequestTimedOut);
                    }
                    (self.clients.metrics).count_error(ApiKey::Produce, outcome.code());
                    let named = (&topic, outcome.index);
                    outcome.leader =
                        self.leader_hint(request, named, outcome.code(), &mut reply.endpoints);
                    outcome
                },
            );
            let partitions = outcomes.collect();
            reply.topics.push(Topic { topic, partitions });
        }
        if pending.acks != 0 {
            return self.answer(request, reply.encode(&pending.header));
        }
        // Closing is the only way to tell a client that expects no reply to look for the leader.
        match reply
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .find_map(Outcome::code)
        {
            Some(code) => self
                .clients
                .close(request.connection, format_args!("with acks=0: {code:?}")),
            None => self.answer(request, Payload::default()),
        }
    }
}
