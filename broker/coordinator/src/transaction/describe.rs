//! DescribeTransactions and ListTransactions.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_transactions_response::{self as described, TopicData};
use kafka_protocol::messages::list_transactions_response as listed;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse,
};
use ottla_wire::ErrorCode;

use super::{Phase, Transaction, Transactions, shard_of};
use crate::context::Call;
use crate::names::{self, text};
use crate::runtime::{Response, refused_by_code};
use crate::{Context, Coordinators, Kind};

/// States that Kafka passes through in memory alone. A filter may name them.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

refused_by_code!(ListTransactionsResponse);

impl Response for DescribeTransactionsResponse {
    fn refuse(&mut self, error: ErrorCode, entry: usize, _version: i16) {
        let state = &mut self.transaction_states[entry];
        *state = failed(error).with_transactional_id(state.transactional_id.clone());
    }
}

fn failed(error: ErrorCode) -> described::TransactionState {
    described::TransactionState::default().with_error_code(error.code())
}

fn describe(cx: &Context<'_>, state: &Transaction) -> described::TransactionState {
    let topics = state.partitions.iter().filter_map(|topic| {
        let name = text(&cx.image.topic(topic.topic())?.name);
        Some(
            TopicData::default()
                .with_topic(name.into())
                .with_partitions(topic.indexes.clone()),
        )
    });
    described::TransactionState::default()
        .with_transaction_state(state.phase().name().into())
        .with_transaction_timeout_ms(state.timeout_ms)
        .with_transaction_start_time_ms(state.started_ms.unwrap_or(-1))
        .with_producer_id(state.producer.id.into())
        .with_producer_epoch(state.producer.epoch as i16)
        .with_topics(topics.collect())
}

fn is_state_name(name: &str) -> bool {
    let mut phases = (0..).map_while(|number| Phase::try_from(number).ok());
    FLEETING_STATES.contains(&name) || phases.any(|phase| phase.name() == name)
}

impl Transactions {
    /// When each transaction that has not completed was opened, in Unix milliseconds.
    fn open_since(&self) -> impl Iterator<Item = i64> {
        let is_open = |phase: Phase| phase == Phase::Ongoing || phase.is_ending();
        let states = self.ids.values().map(|entry| &entry.state);
        states
            .filter(move |state| is_open(state.phase()))
            .filter_map(|state| state.started_ms)
    }
}

impl Coordinators {
    /// When each open transaction that this node coordinates began, in Unix milliseconds.
    pub fn open_transactions(&self) -> impl Iterator<Item = i64> {
        self.transactions
            .values()
            .flat_map(Transactions::open_since)
    }

    pub(crate) fn describe_transactions(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: DescribeTransactionsRequest,
    ) {
        let mut response = DescribeTransactionsResponse::default();
        let mut shards = Vec::new();
        for (entry, id) in request.transactional_ids.into_iter().enumerate() {
            let found = shard_of(cx, &id).and_then(|shard| {
                let (transactions, _) = self.transactions_in(cx, shard)?;
                shards.push((shard, entry));
                let state = transactions
                    .state(&id)
                    .or(Err(ErrorCode::TransactionalIdNotFound))?;
                Ok(describe(cx, state))
            });
            response
                .transaction_states
                .push(found.unwrap_or_else(failed).with_transactional_id(id));
        }
        self.runtime.respond(cx, call, response, shards);
    }

    pub(crate) fn list_transactions(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: ListTransactionsRequest,
    ) {
        let listed = self
            .runtime
            .loaded_shards(Kind::Transactions)
            .and_then(|shards| Ok((self.matching_transactions(cx, &request)?, shards)));
        let (states, shards) = match listed {
            Ok(listed) => listed,
            Err(error) => return self.runtime.refuse::<ListTransactionsResponse>(call, error),
        };
        let unknown = request
            .state_filters
            .into_iter()
            .filter(|name| !is_state_name(name));
        let response = ListTransactionsResponse::default()
            .with_unknown_state_filters(unknown.collect::<BTreeSet<_>>().into_iter().collect())
            .with_transaction_states(states);
        self.runtime.respond(
            cx,
            call,
            response,
            shards.into_iter().map(|shard| (shard, 0)),
        );
    }

    fn matching_transactions(
        &self,
        cx: &Context<'_>,
        request: &ListTransactionsRequest,
    ) -> Result<Vec<listed::TransactionState>, ErrorCode> {
        let phases: BTreeSet<_> = request
            .state_filters
            .iter()
            .map(|name| name.as_str())
            .collect();
        let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
        let pattern = request
            .transactional_id_pattern
            .as_deref()
            .filter(|text| !text.is_empty());
        let pattern = pattern.map(names::pattern).transpose();
        let pattern = pattern.or(Err(ErrorCode::InvalidRegularExpression))?;
        let matches = |id: &str, state: &Transaction| {
            let age_ms = cx.now.unix_ms - state.started_ms.unwrap_or(-1);
            (phases.is_empty() || phases.contains(state.phase().name()))
                && (producers.is_empty() || producers.contains(&state.producer.id))
                && (request.duration_filter < 0 || age_ms > request.duration_filter)
                && pattern
                    .as_ref()
                    .is_none_or(|pattern| pattern.is_match(id.as_bytes()))
        };
        let all = self.transactions.values().flat_map(|shard| &shard.ids);
        let found = all
            .filter(|(id, entry)| matches(id, &entry.state))
            .map(|(id, entry)| {
                listed::TransactionState::default()
                    .with_transactional_id(text(id).into())
                    .with_producer_id(entry.state.producer.id.into())
                    .with_transaction_state(entry.state.phase().name().into())
            });
        Ok(found.collect())
    }
}
