//! What groups and transactions share: the logs, the waiting replies, the deadlines, the outputs.

mod budget;
mod deadlines;
mod held;
mod journal;
mod producer_ids;
mod scope;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

pub(crate) use deadlines::{GroupTimer, Timer};
pub(crate) use held::{Encode, Response, refused_by_code};
pub(crate) use scope::Scope;

use crate::context::Call;
use crate::message::{Envelope, Message, Outcome};
use crate::{Context, Kind, Output, Shard};
use budget::Budget;
use deadlines::Deadlines;
use held::{HeldId, HeldReplies};
use journal::{Journal, Waiter};
use producer_ids::ProducerIds;

/// A time that a client or a record gives in milliseconds. A negative one is zero.
pub(crate) fn millis(ms: impl Into<i64>) -> Duration {
    Duration::from_millis(ms.into().try_into().unwrap_or(0))
}

/// Who is waiting for an outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipient {
    /// One entry of a reply to a client.
    Client(HeldId, usize),
    /// The coordinators of a node, which may be this one, and their question.
    Peer(NodeId, u64),
}

pub(crate) struct Runtime {
    pub node: NodeId,
    pub deadlines: Deadlines,
    pub held: HeldReplies,
    pub producer_ids: ProducerIds,
    /// Messages from this node to itself.
    pub loopback: VecDeque<Envelope>,
    pub outputs: VecDeque<Output>,
    journals: BTreeMap<Shard, Journal>,
    /// Shards that may have an open batch.
    unsealed: Vec<Shard>,
    budget: Budget,
    rng: SmallRng,
    last_question: u64,
}

impl Runtime {
    pub fn new(node: NodeId, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        Self {
            node,
            deadlines: Deadlines::default(),
            held: HeldReplies::default(),
            producer_ids: ProducerIds::default(),
            loopback: VecDeque::new(),
            outputs: VecDeque::new(),
            journals: BTreeMap::new(),
            unsealed: Vec::new(),
            budget: Budget::default(),
            // An answer to this node's last life must not match a question of this one.
            last_question: rng.random(),
            rng,
        }
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn random_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.rng.random()).into_uuid()
    }

    pub fn next_question(&mut self) -> u64 {
        self.last_question = self.last_question.wrapping_add(1);
        self.last_question
    }

    pub fn send(&mut self, node: NodeId, question: u64, message: Message) {
        let envelope = Envelope {
            question,
            message: Some(message),
        };
        if node == self.node {
            self.loopback.push_back(envelope);
        } else {
            self.output(Output::Send(node, envelope.to_bytes()));
        }
    }

    pub fn take_producer_id(&mut self) -> Result<ProducerId, ErrorCode> {
        let id = self.producer_ids.take();
        self.stock_producer_ids();
        id.ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    pub fn stock_producer_ids(&mut self) {
        if self.producer_ids.start_asking() {
            self.output(Output::NeedProducerIds);
        }
    }

    pub fn elect(&mut self, shard: Shard, epoch: LeaderEpoch) {
        self.journals.insert(shard, Journal::new(epoch));
    }

    pub fn finish_loading(&mut self, shard: Shard, end: Offset) {
        if let Some(journal) = self.journals.get_mut(&shard) {
            (journal.is_loaded, journal.written) = (true, end);
        }
    }

    pub fn resign(&mut self, shard: Shard) {
        self.deadlines.cancel_shard(shard);
        self.budget.release(shard);
        for waiter in self
            .journals
            .remove(&shard)
            .into_iter()
            .flat_map(|journal| journal.waiters)
        {
            self.tell(waiter.recipient, Some(ErrorCode::NotCoordinator));
        }
    }

    /// The way in to a shard that this node has loaded.
    pub fn scope<'a>(
        &'a mut self,
        cx: &'a Context<'a>,
        shard: Shard,
    ) -> Result<Scope<'a>, ErrorCode> {
        if !self
            .journals
            .get(&shard)
            .ok_or(ErrorCode::NotCoordinator)?
            .is_loaded
        {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let mut scope = Scope {
            cx,
            shard,
            runtime: self,
        };
        scope.may_split();
        Ok(scope)
    }

    /// The shards of one kind that this node leads, unless one of them is still loading.
    pub fn loaded_shards(&self, kind: Kind) -> Result<Vec<Shard>, ErrorCode> {
        let led = self.journals.iter().filter(|(shard, _)| shard.kind == kind);
        let shards: Option<_> = led
            .map(|(&shard, log)| log.is_loaded.then_some(shard))
            .collect();
        shards.ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    fn seal(&mut self, shard: Shard) {
        if let Some(batch) = self.journals.get_mut(&shard).and_then(Journal::seal) {
            self.output(Output::Append { shard, batch });
        }
    }

    pub fn seal_all(&mut self) {
        while let Some(shard) = self.unsealed.pop() {
            self.seal(shard);
        }
    }

    /// Replies at once, for what depends on nothing in a log.
    pub fn reply(&mut self, call: Call, response: &impl Encode) {
        self.output(response.answer(call));
    }

    pub fn refuse<R: Response + Default>(&mut self, call: Call, error: ErrorCode) {
        let refusal: R = call.refusal(error);
        self.reply(call, &refusal);
    }

    /// Replies once every shard has committed what it has written. Each comes with the entry of
    /// the reply that is refused if that fails.
    pub fn respond(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        response: impl Response,
        shards: impl IntoIterator<Item = (Shard, usize)>,
    ) {
        let is_unsettled = |shard| {
            self.journals
                .get(&shard)
                .is_some_and(|log| !log.is_settled())
        };
        let waits: Vec<_> = shards
            .into_iter()
            .filter(|&(shard, _)| is_unsettled(shard))
            .collect();
        if waits.is_empty() {
            return self.reply(call, &response);
        }
        let id = self.held.hold(call, response, waits.len());
        for (shard, entry) in waits {
            self.wait(cx, shard, Recipient::Client(id, entry), None);
        }
    }

    fn wait(&mut self, cx: &Context<'_>, shard: Shard, to: Recipient, outcome: Option<Outcome>) {
        let Some(journal) = self
            .journals
            .get_mut(&shard)
            .filter(|log| !log.is_settled())
        else {
            return self.succeed(to, outcome);
        };
        let deadline = cx.now.moment + cx.settings.offsets_commit_timeout;
        let until = journal.written;
        journal.waiters.push_back(Waiter {
            until,
            deadline,
            recipient: to,
            outcome,
        });
        // The timer is left to run out rather than moved with every commit.
        self.deadlines.ensure(Timer::Stalled(shard), deadline);
    }

    pub fn succeed(&mut self, recipient: Recipient, outcome: Option<Outcome>) {
        match (recipient, outcome) {
            (Recipient::Peer(node, question), Some(outcome)) => {
                self.send(node, question, Message::Answer(outcome));
            }
            _ => self.tell(recipient, None),
        }
    }

    pub fn tell(&mut self, recipient: Recipient, error: Option<ErrorCode>) {
        match recipient {
            Recipient::Client(id, entry) => self.outputs.extend(self.held.settle(id, entry, error)),
            Recipient::Peer(node, question) => {
                self.send(node, question, Message::Answer(Outcome::new([error])));
            }
        }
    }

    fn pop_waiter(&mut self, shard: Shard, due: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        self.journals
            .get_mut(&shard)?
            .waiters
            .pop_front_if(|waiter| due(waiter))
    }

    pub fn handle_committed(&mut self, shard: Shard, committed: Offset) {
        if let Some(journal) = self.journals.get_mut(&shard) {
            journal.committed = committed.max(journal.committed);
        }
        while let Some(waiter) = self.pop_waiter(shard, |waiter| waiter.until <= committed) {
            self.succeed(waiter.recipient, waiter.outcome);
        }
    }

    /// Gives up on waiters whose records are slow to commit. Those may still commit later.
    pub fn handle_stall(&mut self, cx: &Context<'_>, shard: Shard) {
        while let Some(waiter) = self.pop_waiter(shard, |waiter| waiter.deadline <= cx.now.moment) {
            self.tell(waiter.recipient, Some(ErrorCode::CoordinatorNotAvailable));
        }
        if let Some(next) = self
            .journals
            .get(&shard)
            .and_then(|log| log.waiters.front())
        {
            self.deadlines.set(Timer::Stalled(shard), next.deadline);
        }
    }
}
