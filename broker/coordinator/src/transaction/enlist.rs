//! A partition's leader making sure of a transaction before its first append there.
//!
//! A write that arrives after its transaction has ended would open one that nobody ends, and the
//! last stable offset would stand still for good.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::TxnOffsetCommitRequest;
use ottla_wire::{ErrorCode, NodeId, PartitionId, ProducerId};

use crate::context::Call;
use crate::message::{Enlist, Message, Outcome};
use crate::runtime::Timer;
use crate::{Context, Coordinators, Kind, Marker, Output, Ticket, partitions};

/// Longer than a coordinator parks a request, so that its own answer usually comes first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

const FIRST_PRODUCE_VERSION_THAT_ADDS: i16 = 12;
const FIRST_PRODUCE_VERSION_WITH_ABORTABLE: i16 = 11;

/// The partitions that a transactional Produce writes to for the first time.
#[derive(Clone, Debug)]
pub struct Enlistment {
    pub transactional_id: String,
    pub producer: ProducerId,
    pub epoch: i16,
    pub partitions: Vec<PartitionId>,
    /// It says whether the partitions are added, or must have been added by the client.
    pub produce_version: i16,
}

enum Purpose {
    Produce { ticket: Ticket, version: i16 },
    Offsets(Call, Box<TxnOffsetCommitRequest>),
}

struct Pending {
    enlist: Enlist,
    purpose: Purpose,
    coordinator: NodeId,
    /// A marker has been written since the question, so a yes may be about an ended transaction.
    is_overtaken: bool,
    /// The count of role changes when the question was put.
    role_changes: u64,
}

/// The questions that this node has out to transaction coordinators.
#[derive(Default)]
pub(crate) struct Enlistments {
    pending: BTreeMap<u64, Pending>,
    by_producer: BTreeSet<(i64, u64)>,
    role_changes: u64,
}

impl Enlistments {
    pub(super) fn note_marker(&mut self, marker: &Marker) {
        let of_producer = (marker.producer, u64::MIN)..=(marker.producer, u64::MAX);
        for (_, question) in self.by_producer.range(of_producer) {
            if let Some(pending) = self.pending.get_mut(question) {
                let ends_an_earlier_one =
                    marker.bumps_epoch && marker.epoch <= pending.enlist.epoch;
                pending.is_overtaken |= !ends_an_earlier_one;
            }
        }
    }

    fn take(&mut self, question: u64) -> Option<Pending> {
        let pending = self.pending.remove(&question)?;
        self.by_producer
            .remove(&(pending.enlist.producer, question));
        Some(pending)
    }
}

impl Coordinators {
    /// This node has gained or lost the lead of some partition, so another may have written markers
    /// to it. Answers to earlier [`enlist`](Self::enlist) calls are checked again.
    pub fn handle_role_change(&mut self) {
        self.enlistments.role_changes += 1;
    }

    /// Asks whether a Produce may open its transaction in partitions that this node leads.
    /// [`Output::Enlisted`] follows.
    pub fn enlist(&mut self, cx: &Context<'_>, ticket: Ticket, enlistment: Enlistment) {
        let version = enlistment.produce_version;
        let enlist = Enlist {
            transactional_id: enlistment.transactional_id,
            producer: enlistment.producer.0,
            epoch: enlistment.epoch.into(),
            partitions: partitions::pack(&enlistment.partitions),
            adds: version >= FIRST_PRODUCE_VERSION_THAT_ADDS,
        };
        self.put_question(cx, enlist, Purpose::Produce { ticket, version });
    }

    pub(crate) fn enlist_offsets(
        &mut self,
        cx: &Context<'_>,
        enlist: Enlist,
        call: Call,
        request: TxnOffsetCommitRequest,
    ) {
        self.put_question(cx, enlist, Purpose::Offsets(call, Box::new(request)));
    }

    fn put_question(&mut self, cx: &Context<'_>, enlist: Enlist, purpose: Purpose) {
        let coordinator = cx.coordinator_of(Kind::Transactions, &enlist.transactional_id);
        let Some(coordinator) = coordinator.filter(|&node| self.can_reach(node)) else {
            return self.conclude_enlistment(cx, &enlist, purpose, &unanswered());
        };
        let question = self.runtime.next_question();
        self.runtime
            .send(coordinator, question, Message::Enlist(enlist.clone()));
        self.runtime
            .deadlines
            .set(Timer::Question(question), cx.now.moment + ANSWER_TIMEOUT);
        self.enlistments
            .by_producer
            .insert((enlist.producer, question));
        let role_changes = self.enlistments.role_changes;
        let pending = Pending {
            enlist,
            purpose,
            coordinator,
            is_overtaken: false,
            role_changes,
        };
        self.enlistments.pending.insert(question, pending);
    }

    pub(crate) fn handle_enlistment_answer(
        &mut self,
        cx: &Context<'_>,
        question: u64,
        outcome: &Outcome,
    ) {
        let Some(pending) = self.enlistments.take(question) else {
            return;
        };
        self.runtime.deadlines.cancel(Timer::Question(question));
        if pending.is_overtaken || pending.role_changes != self.enlistments.role_changes {
            self.put_question(cx, pending.enlist, pending.purpose);
        } else {
            self.conclude_enlistment(cx, &pending.enlist, pending.purpose, outcome);
        }
    }

    pub(crate) fn fail_enlistment(&mut self, cx: &Context<'_>, question: u64) {
        if let Some(pending) = self.enlistments.take(question) {
            self.conclude_enlistment(cx, &pending.enlist, pending.purpose, &unanswered());
        }
    }

    pub(crate) fn fail_enlistments_at(&mut self, cx: &Context<'_>, node: NodeId) {
        let lost = self
            .enlistments
            .pending
            .iter()
            .filter(|(_, asked)| asked.coordinator == node);
        for question in lost.map(|(&question, _)| question).collect::<Vec<_>>() {
            self.fail_enlistment(cx, question);
        }
    }

    fn conclude_enlistment(
        &mut self,
        cx: &Context<'_>,
        enlist: &Enlist,
        purpose: Purpose,
        outcome: &Outcome,
    ) {
        match purpose {
            Purpose::Produce { ticket, version } => {
                let knows_abortable = version >= FIRST_PRODUCE_VERSION_WITH_ABORTABLE;
                let translate =
                    |error| for_writer(error, ErrorCode::NotEnoughReplicas, knows_abortable);
                let positions = 0..partitions::unpack(&enlist.partitions).count();
                let errors = positions.map(|position| outcome.error(position).map(translate));
                self.runtime
                    .output(Output::Enlisted(ticket, errors.collect()));
            }
            Purpose::Offsets(call, request) => {
                let (retry, knows_abortable) =
                    (ErrorCode::CoordinatorNotAvailable, call.version() >= 4);
                let error = outcome
                    .error(0)
                    .map(|error| for_writer(error, retry, knows_abortable));
                self.commit_enlisted_offsets(cx, call, &request, error);
            }
        }
    }
}

fn unanswered() -> Outcome {
    Outcome::new([Some(ErrorCode::CoordinatorNotAvailable)])
}

/// A coordinator's error as one that clients expect from a write. `retry` makes them try again.
fn for_writer(error: ErrorCode, retry: ErrorCode, knows_abortable: bool) -> ErrorCode {
    match error {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::TransactionAbortable if !knows_abortable => ErrorCode::InvalidTxnState,
        ErrorCode::ConcurrentTransactions
        | ErrorCode::CoordinatorLoadInProgress
        | ErrorCode::CoordinatorNotAvailable
        | ErrorCode::NotCoordinator => retry,
        other => other,
    }
}
