//! The transaction coordinator.
//!
//! Where Kafka answers CONCURRENT_TRANSACTIONS while the last transaction's markers are written,
//! and the client sleeps before it tries again, the request is parked here and served the moment
//! they are committed.

mod abort;
mod add;
mod describe;
mod end;
mod enlist;
mod init;
mod markers;
mod state;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::messages::{AddOffsetsToTxnResponse, EndTxnResponse, InitProducerIdResponse};
use ottla_wire::{Batch, ErrorCode, Offset};

pub use enlist::Enlistment;
pub(crate) use enlist::Enlistments;
pub(crate) use init::Starved;
pub(crate) use markers::Deliveries;
pub(crate) use state::{Phase, Producer, Transaction};

use crate::context::Call;
use crate::message::Enlist;
use crate::names::{self, Name};
use crate::record::{self, FormatError, Key};
use crate::runtime::{Recipient, Runtime, Scope, Timer, millis};
use crate::{Context, Coordinators, Kind, Shard};
use state::Ending;

/// How long a request waits for the last transaction to end before the client is told to retry.
const PATIENCE: Duration = Duration::from_secs(3);

/// The pause before a timed-out transaction is aborted again, if no producer id was at hand.
const ABORT_RETRY: Duration = Duration::from_millis(100);

/// A request that can wait for the last transaction to end.
enum Ask {
    Init(Call, init::Init),
    AddPartitions(Call, Enlist, add::Draft),
    AddOffsets(Call, Enlist),
    Enlist(Recipient, Enlist),
    End(Call, end::End),
}

impl Ask {
    fn refuse(self, runtime: &mut Runtime, error: ErrorCode) {
        match self {
            Self::Init(call, _) => runtime.refuse::<InitProducerIdResponse>(call, error),
            Self::AddPartitions(call, _, draft) => {
                let response = call.refused(draft, error);
                runtime.reply(call, &response);
            }
            Self::AddOffsets(call, _) => runtime.refuse::<AddOffsetsToTxnResponse>(call, error),
            Self::Enlist(asker, _) => runtime.tell(asker, Some(error)),
            Self::End(call, _) => runtime.refuse::<EndTxnResponse>(call, error),
        }
    }
}

/// PRODUCER_FENCED as clients from before that code know it.
fn for_version(error: ErrorCode, knows_fenced: bool) -> i16 {
    match error {
        ErrorCode::ProducerFenced if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        other => other.code(),
    }
}

struct Entry {
    state: Transaction,
    /// The end of the record that holds `state`.
    written: Offset,
    /// The producer may have given up on any connection before this one, in its present epoch.
    trusted_from: u64,
    /// The markers that are not committed yet.
    markers_left: usize,
    parked: Vec<Ask>,
}

impl Entry {
    fn new(state: Transaction, written: Offset) -> Self {
        Self {
            state,
            written,
            trusted_from: 0,
            markers_left: 0,
            parked: Vec::new(),
        }
    }
}

/// One shard of transactional ids.
#[derive(Default)]
pub(crate) struct Transactions {
    ids: BTreeMap<Name, Entry>,
    /// Ending transactions, whose markers go out once the log is committed up to the offset.
    decided: VecDeque<(Offset, Name)>,
}

impl Transactions {
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), FormatError> {
        for record in batch.records()?.iter() {
            let record = record?;
            let Key::Transaction(id) = Key::decode(record.key)? else {
                return Err(FormatError::Key);
            };
            match record.value.map(record::decode_value).transpose()? {
                Some(state) => self
                    .ids
                    .insert(id.into(), Entry::new(state, record.offset + 1)),
                None => self.ids.remove(id),
            };
        }
        Ok(())
    }

    /// Takes up where the last coordinator left off.
    pub fn resume(&mut self, scope: &mut Scope<'_>) {
        for (id, entry) in &mut self.ids {
            if entry.state.phase() == Phase::Ongoing {
                entry.trusted_from = scope.cx.next_connection;
            }
            schedule(scope, id, &entry.state);
            scope.reweigh(0, weight(id, &entry.state));
            if entry.state.phase().is_ending() {
                self.decided.push_back((scope.written(), id.clone()));
            }
        }
        if !self.ids.is_empty() {
            scope.runtime.stock_producer_ids();
        }
    }

    pub fn abandon(self, runtime: &mut Runtime) {
        for ask in self.ids.into_values().flat_map(|entry| entry.parked) {
            ask.refuse(runtime, ErrorCode::NotCoordinator);
        }
    }

    fn state(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        self.ids
            .get(id)
            .map(|entry| &entry.state)
            .ok_or(ErrorCode::InvalidProducerIdMapping)
    }

    /// The only way in which an id's state changes.
    fn store(&mut self, scope: &mut Scope<'_>, id: &str, mut state: Transaction) {
        state.updated_ms = scope.cx.now.unix_ms;
        scope.write(Key::Transaction(id), &state);
        let written = scope.written();
        let id = self
            .ids
            .get_key_value(id)
            .map_or_else(|| id.into(), |(id, _)| id.clone());
        if state.phase().is_ending() {
            self.decided.push_back((written, id.clone()));
        }
        let before = self.state(&id).map_or(0, |before| weight(&id, before));
        scope.reweigh(before, weight(&id, &state));
        let entry = self.ids.entry(id.clone());
        let entry = entry.or_insert_with(|| Entry::new(Transaction::default(), written));
        if state.phase() != Phase::Ongoing || entry.state.phase() != Phase::Ongoing {
            schedule(scope, &id, &state);
        }
        if state.producer != entry.state.producer {
            entry.trusted_from = 0;
        }
        (entry.state, entry.written) = (state, written);
    }

    fn prepare(&mut self, scope: &mut Scope<'_>, id: &str, how: Ending) -> Result<(), ErrorCode> {
        let fresh = || scope.runtime.take_producer_id();
        let prepared = self.state(id)?.prepare(how, scope.cx.now.unix_ms, fresh)?;
        self.store(scope, id, prepared);
        Ok(())
    }

    fn serve(&mut self, scope: &mut Scope<'_>, id: &str, ask: Ask) {
        let unserved = match ask {
            Ask::Init(call, init) => self.serve_init(scope, id, call, init),
            Ask::AddPartitions(call, enlist, draft) => self.serve_add(scope, call, enlist, draft),
            Ask::AddOffsets(call, enlist) => self.serve_add_offsets(scope, call, enlist),
            Ask::Enlist(asker, enlist) => self.serve_enlist(scope, asker, enlist),
            Ask::End(call, end) => self.serve_end(scope, id, call, end),
        };
        if let (Some(ask), Some(entry)) = (unserved, self.ids.get_mut(id)) {
            entry.parked.push(ask);
            let timer = Timer::Parked(scope.shard, id.into());
            scope
                .runtime
                .deadlines
                .ensure(timer, scope.cx.now.moment + PATIENCE);
        }
    }

    /// Records that every marker is committed, and serves whoever waited for that.
    fn complete(&mut self, scope: &mut Scope<'_>, id: &Name) {
        let Some(entry) = self.ids.get_mut(id) else {
            return;
        };
        let (state, parked) = (entry.state.complete(), std::mem::take(&mut entry.parked));
        self.store(scope, id, state);
        scope
            .runtime
            .deadlines
            .cancel(Timer::Parked(scope.shard, id.clone()));
        for ask in parked {
            self.serve(scope, id, ask);
        }
    }

    pub fn turn_away_parked(&mut self, runtime: &mut Runtime, id: &str) {
        for ask in self
            .ids
            .get_mut(id)
            .into_iter()
            .flat_map(|entry| entry.parked.drain(..))
        {
            ask.refuse(runtime, ErrorCode::ConcurrentTransactions);
        }
    }

    pub fn handle_timeout(&mut self, scope: &mut Scope<'_>, id: &Name) {
        match self.state(id).map(Transaction::phase) {
            Ok(Phase::Ongoing) => match self.prepare(scope, id, Ending::Forced) {
                Ok(()) => {
                    tracing::info!(transactional_id = ?id, "aborting a timed-out transaction")
                }
                Err(_) => scope.set_timer(Timer::Transaction(scope.shard, id.clone()), ABORT_RETRY),
            },
            Ok(phase) if !phase.is_ending() => {
                scope.erase(Key::Transaction(id));
                let before = self
                    .ids
                    .remove(id)
                    .map_or(0, |entry| weight(id, &entry.state));
                scope.reweigh(before, 0);
            }
            _ => {}
        }
    }
}

/// Makes the reply that follows wait for a commit, and gives the refusal back.
///
/// A coordinator that has been replaced and doesn't know it yet would refuse a producer that is in
/// good standing, and clients take that for fatal. It can't commit, so it never gets to say so.
fn confirmed(scope: &mut Scope<'_>, refusal: ErrorCode) -> ErrorCode {
    if refusal != ErrorCode::ConcurrentTransactions {
        // No transactional id is empty.
        scope.erase(Key::Transaction(""));
    }
    refusal
}

fn weight(id: &str, state: &Transaction) -> usize {
    let topics = state
        .partitions
        .iter()
        .map(|topic| 64 + 8 * topic.indexes.len());
    800 + id.len() + topics.sum::<usize>()
}

/// Sets the timer of an id whose phase has changed.
fn schedule(scope: &mut Scope<'_>, id: &Name, state: &Transaction) {
    let (since_ms, allowed) = match state.started_ms {
        Some(started_ms) if state.phase() == Phase::Ongoing => {
            (started_ms, millis(state.timeout_ms))
        }
        _ => (
            state.updated_ms,
            scope.cx.settings.transactional_id_expiration,
        ),
    };
    let left = allowed.saturating_sub(millis(scope.cx.now.unix_ms.saturating_sub(since_ms)));
    scope.set_timer(Timer::Transaction(scope.shard, id.clone()), left);
}

fn shard_of(cx: &Context<'_>, id: &str) -> Result<Shard, ErrorCode> {
    if id.is_empty() || !names::fits(id) {
        return Err(ErrorCode::InvalidRequest);
    }
    cx.shard_of(Kind::Transactions, id)
}

impl Coordinators {
    fn ask(&mut self, cx: &Context<'_>, id: &str, ask: Ask) {
        match shard_of(cx, id).and_then(|shard| self.transactions_in(cx, shard)) {
            Ok((transactions, mut scope)) => transactions.serve(&mut scope, id, ask),
            Err(error) => ask.refuse(&mut self.runtime, error),
        }
    }
}
