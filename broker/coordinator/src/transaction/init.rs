//! InitProducerId.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use ottla_wire::{ErrorCode, Moment};

use super::state::Ending;
use super::{Ask, PATIENCE, Phase, Producer, Transaction, Transactions, confirmed, for_version};
use crate::context::Call;

use crate::runtime::{Response, Scope, Timer, millis};
use crate::{Context, Coordinators};

/// The pause between two requests to a controller that gives no producer ids.
const ALLOCATION_RETRY: Duration = Duration::from_millis(100);

/// Requests that wait for a block of producer ids, each until a deadline.
#[derive(Default)]
pub(crate) struct Starved(VecDeque<(Moment, Call, InitProducerIdRequest)>);

#[derive(Clone, Copy)]
pub(super) struct Init {
    /// Who the caller has been, if it is recovering from an error rather than starting.
    known: Option<Producer>,
    timeout_ms: i32,
}

impl Response for InitProducerIdResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, version: i16) {
        *self = granted(Producer::new(-1, -1)).with_error_code(for_version(error, version >= 4));
    }
}

fn granted(producer: Producer) -> InitProducerIdResponse {
    InitProducerIdResponse::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch as i16)
}

fn parse(cx: &Context<'_>, request: &InitProducerIdRequest) -> Result<Init, ErrorCode> {
    let known = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Producer::new(id, epoch)),
    };
    let timeout_ms = request.transaction_timeout_ms;
    let is_allowed = timeout_ms > 0 && millis(timeout_ms) <= cx.settings.transaction_max_timeout;
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) if !is_allowed => Err(ErrorCode::InvalidTransactionTimeout),
        _ => Ok(Init { known, timeout_ms }),
    }
}

impl Coordinators {
    pub(crate) fn init_producer_id(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: InitProducerIdRequest,
    ) {
        let init = match parse(cx, &request) {
            Ok(init) => init,
            Err(error) => return self.runtime.refuse::<InitProducerIdResponse>(call, error),
        };
        if self.runtime.producer_ids.is_empty() {
            self.starved
                .0
                .push_back((cx.now.moment + PATIENCE, call, request));
            self.runtime
                .deadlines
                .ensure(Timer::ProducerIds, cx.now.moment + ALLOCATION_RETRY);
            return self.runtime.stock_producer_ids();
        }
        match request.transactional_id {
            Some(id) => self.ask(cx, &id, Ask::Init(call, init)),
            None => {
                let granted = self
                    .runtime
                    .take_producer_id()
                    .map(|id| granted(Producer::new(id.0, 0)));
                let response = granted.unwrap_or_else(|error| call.refusal(error));
                self.runtime.reply(call, &response);
            }
        }
    }

    /// The answer to [`Output::NeedProducerIds`](crate::Output::NeedProducerIds), if it got one.
    pub fn handle_producer_ids(&mut self, cx: &Context<'_>, block: Option<Range<i64>>) {
        self.runtime.producer_ids.refill(block);
        while !self.runtime.producer_ids.is_empty()
            && let Some((_, call, request)) = self.starved.0.pop_front()
        {
            self.init_producer_id(cx, call, request);
        }
    }

    pub(crate) fn handle_producer_ids_overdue(&mut self, cx: &Context<'_>) {
        let now = cx.now.moment;
        while let Some((_, call, _)) = self.starved.0.pop_front_if(|(until, ..)| *until <= now) {
            let error = ErrorCode::CoordinatorLoadInProgress;
            self.runtime.refuse::<InitProducerIdResponse>(call, error);
        }
        if !self.starved.0.is_empty() {
            self.runtime.stock_producer_ids();
            self.runtime
                .deadlines
                .set(Timer::ProducerIds, now + ALLOCATION_RETRY);
        }
    }
}

impl Transactions {
    /// Gives the request back if it has to wait.
    pub(super) fn serve_init(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
        call: Call,
        init: Init,
    ) -> Option<Ask> {
        match self.initialize(scope, id, init) {
            Err(ErrorCode::ConcurrentTransactions) => return Some(Ask::Init(call, init)),
            result => scope.conclude(call, result.map(granted)),
        }
        None
    }

    fn initialize(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
        Init { known, timeout_ms }: Init,
    ) -> Result<Producer, ErrorCode> {
        let next = match self.state(id) {
            Err(_) => {
                scope.admit_lasting()?;
                Transaction::new(scope.runtime.take_producer_id()?, timeout_ms)
            }
            Ok(state) => {
                // Once a transaction is open, its producer has plainly had its answer.
                let may_retry = state.phase() != Phase::Ongoing && known == state.previous;
                if known.is_some_and(|known| known != state.producer) && !may_retry {
                    return Err(confirmed(scope, ErrorCode::ProducerFenced));
                }
                match state.phase() {
                    Phase::Ongoing => {
                        self.prepare(scope, id, Ending::Forced)?;
                        return Err(ErrorCode::ConcurrentTransactions);
                    }
                    phase if phase.is_ending() => return Err(ErrorCode::ConcurrentTransactions),
                    _ => {
                        state.initialize(known, timeout_ms, || scope.runtime.take_producer_id())?
                    }
                }
            }
        };
        let producer = next.producer;
        self.store(scope, id, next);
        Ok(producer)
    }
}
