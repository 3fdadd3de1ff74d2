//! Adding partitions to a transaction, and checking that they are in it.

use std::collections::BTreeSet;

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
};
use ottla_wire::{ErrorCode, PartitionId};

use super::{Ask, Producer, Transactions, confirmed, for_version, shard_of};
use crate::context::Call;
use crate::message::{Enlist, Outcome, code};
use crate::runtime::{Recipient, Response, Scope};
use crate::{Context, Coordinators, Kind, Output, Shard, partitions};

/// From this version on, a request holds several transactions. Only Kafka's brokers send it.
const FIRST_BATCHED_VERSION: i16 = 4;

/// A reply that names the request's partitions, with no errors yet.
pub(super) type Draft = AddPartitionsToTxnResponse;

impl Response for AddPartitionsToTxnResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, version: i16) {
        let topics = match self.results_by_transaction.get_mut(entry) {
            Some(transaction) => &mut transaction.topic_results,
            None => &mut self.results_by_topic_v3_and_below,
        };
        for partition in results(topics) {
            partition.partition_error_code = for_version(error, version >= 2);
        }
    }
}

impl Response for AddOffsetsToTxnResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, version: i16) {
        self.error_code = for_version(error, version >= 2);
    }
}

fn results(
    topics: &mut [AddPartitionsToTxnTopicResult],
) -> impl Iterator<Item = &mut AddPartitionsToTxnPartitionResult> {
    topics
        .iter_mut()
        .flat_map(|topic| &mut topic.results_by_partition)
}

/// The result for each partition, and the partitions themselves if all of them exist.
fn resolve(
    cx: &Context<'_>,
    topics: &[AddPartitionsToTxnTopic],
) -> (Vec<AddPartitionsToTxnTopicResult>, Option<Vec<PartitionId>>) {
    let find = |topic: &AddPartitionsToTxnTopic, index| cx.partition_named(&topic.name, index);
    let named = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(move |&at| (topic, at)));
    let found: Option<Vec<_>> = named.map(|(topic, index)| find(topic, index)).collect();
    let result = |topic, index| {
        let error = match find(topic, index) {
            None => Some(ErrorCode::UnknownTopicOrPartition),
            Some(_) => found.is_none().then_some(ErrorCode::OperationNotAttempted),
        };
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(code(error))
    };
    let results = topics.iter().map(|topic| {
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(
                topic
                    .partitions
                    .iter()
                    .map(|&at| result(topic, at))
                    .collect(),
            )
    });
    (results.collect(), found)
}

fn addition(id: &str, producer: i64, epoch: i16, partitions: &[PartitionId]) -> Enlist {
    Enlist {
        transactional_id: id.to_owned(),
        producer,
        epoch: epoch.into(),
        partitions: partitions::pack(partitions),
        adds: true,
    }
}

impl Coordinators {
    pub(crate) fn add_partitions(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: AddPartitionsToTxnRequest,
    ) {
        let mut draft = Draft::default();
        if call.version() >= FIRST_BATCHED_VERSION {
            let mut shards = Vec::new();
            for (entry, transaction) in request.transactions.into_iter().enumerate() {
                let (result, shard) = self.add_batched(cx, transaction);
                draft.results_by_transaction.push(result);
                shards.extend(shard.map(|shard| (shard, entry)));
            }
            return self.runtime.respond(cx, call, draft, shards);
        }
        let found;
        (draft.results_by_topic_v3_and_below, found) = resolve(cx, &request.v3_and_below_topics);
        let Some(partitions) = found else {
            return self.runtime.reply(call, &draft);
        };
        let id = &request.v3_and_below_transactional_id;
        let producer = request.v3_and_below_producer_id.0;
        let enlist = addition(
            id,
            producer,
            request.v3_and_below_producer_epoch,
            &partitions,
        );
        self.ask(cx, id, Ask::AddPartitions(call, enlist, draft));
    }

    /// One transaction of a batched request, and the shard that its result depends on.
    fn add_batched(
        &mut self,
        cx: &Context<'_>,
        asked: AddPartitionsToTxnTransaction,
    ) -> (AddPartitionsToTxnResult, Option<Shard>) {
        let (mut topics, found) = resolve(cx, &asked.topics);
        let id = asked.transactional_id;
        let shard = shard_of(cx, &id);
        if let Some(partitions) = found {
            let mut enlist = addition(&id, asked.producer_id.0, asked.producer_epoch, &partitions);
            enlist.adds = !asked.verify_only;
            let outcome = shard
                .and_then(|shard| self.transactions_in(cx, shard))
                .and_then(|(transactions, mut scope)| {
                    transactions.enlist(&mut scope, &enlist, None)
                })
                .unwrap_or_else(|error| Outcome::new([Some(error)]));
            for (position, result) in results(&mut topics).enumerate() {
                result.partition_error_code = code(outcome.error(position));
            }
        }
        let result = AddPartitionsToTxnResult::default().with_transactional_id(id);
        (result.with_topic_results(topics), shard.ok())
    }

    pub(crate) fn add_offsets(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        ask: AddOffsetsToTxnRequest,
    ) {
        let Some(partition) = cx.partition_for(Kind::Groups, &ask.group_id) else {
            // Clients look for the group's coordinator only after this, which makes the topic.
            self.runtime.output(Output::EnsureTopic(Kind::Groups));
            let error = ErrorCode::CoordinatorLoadInProgress;
            return self.runtime.refuse::<AddOffsetsToTxnResponse>(call, error);
        };
        let id = &ask.transactional_id;
        let enlist = addition(id, ask.producer_id.0, ask.producer_epoch, &[partition]);
        self.ask(cx, id, Ask::AddOffsets(call, enlist));
    }

    /// A partition's leader asks before a transaction's first append there.
    pub(crate) fn handle_enlist(&mut self, cx: &Context<'_>, asker: Recipient, enlist: Enlist) {
        // A partition that we have not heard of yet would pass for deleted, and get no marker.
        if !partitions::unpack(&enlist.partitions).all(|partition| cx.has_partition(partition)) {
            return self
                .runtime
                .tell(asker, Some(ErrorCode::CoordinatorLoadInProgress));
        }
        let id = enlist.transactional_id.clone();
        self.ask(cx, &id, Ask::Enlist(asker, enlist));
    }
}

/// Each `serve` gives the request back if it has to wait.
impl Transactions {
    pub(super) fn serve_add(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        enlist: Enlist,
        draft: Draft,
    ) -> Option<Ask> {
        let response = match self.enlist(scope, &enlist, Some(&call)) {
            Err(ErrorCode::ConcurrentTransactions) => {
                return Some(Ask::AddPartitions(call, enlist, draft));
            }
            Err(error) => call.refused(draft, error),
            Ok(_) => draft,
        };
        scope.respond(call, response);
        None
    }

    pub(super) fn serve_add_offsets(
        &mut self,
        scope: &mut Scope<'_>,
        call: Call,
        enlist: Enlist,
    ) -> Option<Ask> {
        match self.enlist(scope, &enlist, Some(&call)) {
            Err(ErrorCode::ConcurrentTransactions) => return Some(Ask::AddOffsets(call, enlist)),
            result => scope.conclude(call, result.map(|_| AddOffsetsToTxnResponse::default())),
        }
        None
    }

    pub(super) fn serve_enlist(
        &mut self,
        scope: &mut Scope<'_>,
        asker: Recipient,
        enlist: Enlist,
    ) -> Option<Ask> {
        let written = scope.written();
        let outcome = match self.enlist(scope, &enlist, None) {
            Err(ErrorCode::ConcurrentTransactions) => return Some(Ask::Enlist(asker, enlist)),
            result => result.unwrap_or_else(|error| Outcome::new([Some(error)])),
        };
        // Other ids keep a busy shard unsettled, and their records are no reason to wait.
        match self.ids.get(enlist.transactional_id.as_str()) {
            Some(entry) if entry.written <= scope.committed() && scope.written() == written => {
                scope.runtime.succeed(asker, Some(outcome));
            }
            _ => scope.notify(asker, Some(outcome)),
        }
        None
    }

    fn enlist(
        &mut self,
        scope: &mut Scope<'_>,
        enlist: &Enlist,
        call: Option<&Call>,
    ) -> Result<Outcome, ErrorCode> {
        let id = enlist.transactional_id.as_str();
        let producer = Producer {
            id: enlist.producer,
            epoch: enlist.epoch,
        };
        let admitted = self
            .state(id)
            .and_then(|state| state.admit(producer).map(|()| state));
        let state = admitted.map_err(|refusal| confirmed(scope, refusal))?;
        if state.phase().is_ending() {
            return Err(ErrorCode::ConcurrentTransactions);
        }
        let asked = partitions::unpack(&enlist.partitions);
        if !enlist.adds {
            let added: BTreeSet<_> = partitions::unpack(&state.partitions).collect();
            let check =
                |asked| (!added.contains(&asked)).then_some(ErrorCode::TransactionAbortable);
            let errors: Vec<_> = asked.map(check).collect();
            if let Some(&refusal) = errors.iter().flatten().next() {
                confirmed(scope, refusal);
            }
            return Ok(Outcome::new(errors));
        }
        if let Some(next) = state.add(asked, scope.cx.now.unix_ms) {
            self.store(scope, id, next);
        }
        if let (Some(entry), Some(call)) = (self.ids.get_mut(id), call) {
            entry.trusted_from = entry.trusted_from.max(call.caller.connection);
        }
        Ok(Outcome::new([None]))
    }
}
