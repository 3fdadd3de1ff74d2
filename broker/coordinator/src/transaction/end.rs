//! EndTxn.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use ottla_wire::ErrorCode;

use super::state::Ending;
use super::{Ask, Phase, Producer, Transaction, Transactions, confirmed, for_version};
use crate::context::Call;
use crate::runtime::{Response, Scope};
use crate::{Context, Coordinators, Output};

/// From this version on, every transaction has an epoch of its own.
const FIRST_V2_VERSION: i16 = 5;

#[derive(Clone, Copy)]
pub(super) struct End {
    producer: Producer,
    commit: bool,
}

impl Response for EndTxnResponse {
    fn refuse(&mut self, error: ErrorCode, _entry: usize, version: i16) {
        *self = Self::default().with_error_code(for_version(error, version >= 2));
    }
}

impl Coordinators {
    pub(crate) fn end_transaction(&mut self, cx: &Context<'_>, call: Call, request: EndTxnRequest) {
        let producer = Producer::new(request.producer_id.0, request.producer_epoch);
        let end = End {
            producer,
            commit: request.committed,
        };
        self.ask(cx, &request.transactional_id, Ask::End(call, end));
    }
}

impl Transactions {
    /// Gives the request back if it has to wait.
    pub(super) fn serve_end(
        &mut self,
        scope: &mut Scope<'_>,
        id: &str,
        call: Call,
        end: End,
    ) -> Option<Ask> {
        let is_v2 = call.version() >= FIRST_V2_VERSION;
        if !is_v2 && self.may_be_left_over(id, &call, end) {
            scope.runtime.output(Output::Close(call.caller.ticket));
            return None;
        }
        let decide = if is_v2 { decide_v2 } else { decide_v1 };
        let ended = match self.state(id).and_then(|state| decide(state, end)) {
            Err(ErrorCode::ConcurrentTransactions) => return Some(Ask::End(call, end)),
            Ok(Some(ending)) => self.prepare(scope, id, ending),
            Ok(None) => Ok(()),
            Err(refusal) => Err(confirmed(scope, refusal)),
        };
        let response = ended.and_then(|()| self.state(id)).map(|state| {
            EndTxnResponse::default()
                .with_producer_id(state.producer.id.into())
                .with_producer_epoch(state.producer.epoch as i16)
        });
        scope.conclude(call, response);
        None
    }

    /// Whether the request may be a delayed one that was meant for an earlier transaction.
    ///
    /// In the older flow nothing in the request says which transaction it ends. A producer sends
    /// it again only after dropping the connection, so one that comes on a connection older than
    /// one that it has added partitions on is suspect. So is one from before this coordinator took
    /// over an open transaction. Closing that connection is harmless if it is alive after all: the
    /// client connects anew and asks again.
    fn may_be_left_over(&self, id: &str, call: &Call, end: End) -> bool {
        let entry = self
            .ids
            .get(id)
            .filter(|entry| entry.state.producer == end.producer);
        entry.is_some_and(|entry| call.caller.connection < entry.trusted_from)
    }
}

/// How to end the transaction, or nothing if the request repeats one that has been carried out.
type Decision = Result<Option<Ending>, ErrorCode>;

fn repeated(state: &Transaction, commit: bool) -> Decision {
    if state.phase() != Phase::Empty && state.phase().is_commit() == commit {
        Ok(None)
    } else {
        Err(ErrorCode::InvalidTxnState)
    }
}

fn decide_v1(state: &Transaction, End { producer, commit }: End) -> Decision {
    state.admit(producer)?;
    match state.phase() {
        Phase::Ongoing => Ok(Some(Ending::SameEpoch { commit })),
        _ => repeated(state, commit),
    }
}

fn decide_v2(state: &Transaction, End { producer, commit }: End) -> Decision {
    let phase = state.phase();
    if phase != Phase::Ongoing && state.ended_epoch && state.previous == Some(producer) {
        // After a timeout the producer has done nothing wrong, and INVALID_TXN_STATE would be fatal
        // to it.
        if commit && state.was_forced {
            return Err(ErrorCode::ProducerFenced);
        }
        return repeated(state, commit);
    }
    state.admit(producer)?;
    match phase {
        Phase::Ongoing => Ok(Some(Ending::NewEpoch { commit })),
        _ if commit => Err(ErrorCode::InvalidTxnState),
        _ if phase.is_ending() => Err(ErrorCode::ConcurrentTransactions),
        // The producer can't know whether a write of its own is still on its way to open one.
        _ => Ok(Some(Ending::NewEpoch { commit })),
    }
}
