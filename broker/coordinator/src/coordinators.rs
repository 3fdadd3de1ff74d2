//! The coordinators of one node, as the node drives them.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{ErrorCode, LeaderEpoch, Moment, NodeId, Offset};

use crate::group::Groups;
use crate::lag::Ends;
use crate::message::{Envelope, Message};
use crate::runtime::{Recipient, Runtime, Scope, Timer};
use crate::transaction::{Deliveries, Enlistments, Starved, Transactions};
use crate::{Context, FormatError, Kind, LeaderTicket, Output, Shard, partitions};

/// The group and transaction coordinators of one node.
///
/// Give it inputs, call [`finish_turn`](Self::finish_turn), then drain
/// [`poll_output`](Self::poll_output); do the last two at [`next_deadline`](Self::next_deadline)
/// as well. Every request gets exactly one reply or close, in no particular order.
///
/// When the node becomes the leader of a shard, [`elect`](Self::elect) it, [`load`](Self::load)
/// its whole log, committed or not, and [`finish_loading`](Self::finish_loading). From the
/// election on, nothing else may append to that log.
pub struct Coordinators {
    pub(crate) runtime: Runtime,
    pub(crate) groups: BTreeMap<Shard, Groups>,
    pub(crate) transactions: BTreeMap<Shard, Transactions>,
    pub(crate) deliveries: Deliveries,
    pub(crate) enlistments: Enlistments,
    pub(crate) starved: Starved,
    pub(crate) ends: Ends,
    /// The peers that messages can reach.
    links: BTreeSet<NodeId>,
    have_topics_changed: bool,
}

impl Coordinators {
    pub fn new(node: NodeId, seed: u64) -> Self {
        Self {
            runtime: Runtime::new(node, seed),
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            deliveries: Deliveries::default(),
            enlistments: Enlistments::default(),
            starved: Starved::default(),
            ends: Ends::default(),
            links: BTreeSet::from([node]),
            have_topics_changed: false,
        }
    }

    /// This node leads `shard` in a new epoch. Clients are told to retry until it is loaded.
    pub fn elect(&mut self, shard: Shard, epoch: LeaderEpoch) {
        self.resign(shard);
        self.runtime.elect(shard, epoch);
        match shard.kind {
            Kind::Groups => drop(self.groups.insert(shard, Groups::default())),
            Kind::Transactions => drop(self.transactions.insert(shard, Transactions::default())),
        }
    }

    /// Replays the next batches of an elected shard. After an error, it must not finish loading.
    pub fn load(&mut self, shard: Shard, batches: &[u8]) -> Result<(), FormatError> {
        for batch in ottla_wire::batches(batches) {
            let batch = batch?;
            batch.verify_crc()?;
            if let Some(groups) = self.groups.get_mut(&shard) {
                groups.replay(&batch)?;
            } else if let Some(transactions) = self.transactions.get_mut(&shard) {
                transactions.replay(&batch)?;
            }
        }
        Ok(())
    }

    /// The shard's log has been loaded up to its `end`.
    pub fn finish_loading(&mut self, cx: &Context<'_>, shard: Shard, end: Offset) {
        self.runtime.finish_loading(shard, end);
        if let Ok((groups, mut scope)) = self.groups_in(cx, shard) {
            groups.resume(&mut scope);
        } else if let Ok((transactions, mut scope)) = self.transactions_in(cx, shard) {
            transactions.resume(&mut scope);
            self.send_decided_markers(cx, shard);
        }
    }

    /// This node no longer leads `shard`. Whoever waits on it gets NOT_COORDINATOR.
    pub fn resign(&mut self, shard: Shard) {
        if let Some(groups) = self.groups.remove(&shard) {
            groups.abandon(&mut self.runtime);
        } else if let Some(transactions) = self.transactions.remove(&shard) {
            transactions.abandon(&mut self.runtime);
            self.deliveries.abandon(&mut self.runtime, shard);
        } else {
            return;
        }
        self.runtime.resign(shard);
        let is_stale =
            |output: &Output| matches!(output, Output::Append { shard: of, .. } if *of == shard);
        self.runtime.outputs.retain(|output| !is_stale(output));
    }

    /// The high watermark of an elected shard. Give it at the election too.
    pub fn handle_committed(&mut self, cx: &Context<'_>, shard: Shard, high_watermark: Offset) {
        self.runtime.handle_committed(shard, high_watermark);
        self.send_decided_markers(cx, shard);
    }

    /// A topic was created, grown or deleted.
    pub fn handle_topics_changed(&mut self) {
        self.have_topics_changed = true;
    }

    pub fn handle_peer_up(&mut self, cx: &Context<'_>, node: NodeId) {
        self.handle_peer_down(cx, node);
        self.links.insert(node);
    }

    pub fn handle_peer_down(&mut self, cx: &Context<'_>, node: NodeId) {
        self.links.remove(&node);
        self.deliveries.handle_link_lost(node);
        self.fail_enlistments_at(cx, node);
    }

    pub fn handle_peer_message(
        &mut self,
        cx: &Context<'_>,
        from: NodeId,
        message: &[u8],
    ) -> Result<(), FormatError> {
        self.receive(cx, from, Envelope::parse(message)?);
        Ok(())
    }

    /// The outcome of an [`Output::WriteMarker`].
    pub fn handle_marker_written(&mut self, ticket: LeaderTicket, result: Result<(), ErrorCode>) {
        self.runtime.tell(ticket.0, result.err());
    }

    /// Runs what is due, and closes this turn's batches.
    pub fn finish_turn(&mut self, cx: &Context<'_>) {
        if std::mem::take(&mut self.have_topics_changed) {
            for (&shard, groups) in &mut self.groups {
                if let Ok(mut scope) = self.runtime.scope(cx, shard) {
                    groups.handle_topics_changed(&mut scope);
                }
            }
        }
        loop {
            if let Some(envelope) = self.runtime.loopback.pop_front() {
                self.receive(cx, self.runtime.node, envelope);
            } else if let Some(timer) = self.runtime.deadlines.pop_due(cx.now.moment) {
                self.handle_timer(cx, timer);
            } else {
                return self.runtime.seal_all();
            }
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.runtime.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let has_mail = !self.runtime.loopback.is_empty();
        has_mail
            .then(Moment::default)
            .or(self.runtime.deadlines.next())
    }

    pub(crate) fn can_reach(&self, node: NodeId) -> bool {
        self.links.contains(&node)
    }

    pub(crate) fn groups_in<'a>(
        &'a mut self,
        cx: &'a Context<'a>,
        shard: Shard,
    ) -> Result<(&'a mut Groups, Scope<'a>), ErrorCode> {
        let groups = self
            .groups
            .get_mut(&shard)
            .ok_or(ErrorCode::NotCoordinator)?;
        Ok((groups, self.runtime.scope(cx, shard)?))
    }

    pub(crate) fn transactions_in<'a>(
        &'a mut self,
        cx: &'a Context<'a>,
        shard: Shard,
    ) -> Result<(&'a mut Transactions, Scope<'a>), ErrorCode> {
        let transactions = self
            .transactions
            .get_mut(&shard)
            .ok_or(ErrorCode::NotCoordinator)?;
        Ok((transactions, self.runtime.scope(cx, shard)?))
    }

    fn receive(&mut self, cx: &Context<'_>, from: NodeId, envelope: Envelope) {
        let asker = Recipient::Peer(from, envelope.question);
        match envelope.message {
            Some(Message::Enlist(enlist)) => self.handle_enlist(cx, asker, enlist),
            Some(Message::Mark(mark)) => self.handle_mark(cx, asker, &mark),
            Some(Message::Survey(survey)) => {
                let led = partitions::unpack(&survey.partitions).collect();
                self.runtime
                    .output(Output::ReadEnds(LeaderTicket(asker), led));
            }
            Some(Message::Answer(outcome)) => {
                self.ends
                    .handle_answer(cx.now.moment, envelope.question, &outcome);
                self.handle_marker_answer(cx, envelope.question, outcome.error(0));
                self.handle_enlistment_answer(cx, envelope.question, &outcome);
            }
            None => self
                .runtime
                .tell(asker, Some(ErrorCode::UnsupportedVersion)),
        }
    }

    fn handle_timer(&mut self, cx: &Context<'_>, timer: Timer) {
        match timer {
            Timer::Stalled(shard) => self.runtime.handle_stall(cx, shard),
            Timer::Group(shard, group, timer) => {
                if let Ok((groups, mut scope)) = self.groups_in(cx, shard) {
                    groups.handle_timer(&mut scope, &group, timer);
                }
            }
            Timer::Producer(shard, producer) => {
                if let Some(groups) = self.groups.get_mut(&shard) {
                    groups.offsets.forget_producer(producer);
                }
            }
            Timer::Transaction(shard, id) => {
                if let Ok((transactions, mut scope)) = self.transactions_in(cx, shard) {
                    transactions.handle_timeout(&mut scope, &id);
                }
            }
            Timer::Parked(shard, id) => {
                if let Ok((transactions, scope)) = self.transactions_in(cx, shard) {
                    transactions.turn_away_parked(scope.runtime, &id);
                }
            }
            Timer::Question(question) => {
                self.check_delivery(cx, question);
                self.fail_enlistment(cx, question);
            }
            Timer::ProducerIds => self.handle_producer_ids_overdue(cx),
        }
    }
}
