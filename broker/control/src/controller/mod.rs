//! The active controller, for the length of one term.
//!
//! It decides against a draft of the image, which runs ahead of the committed one, and nothing that
//! it has decided is told to anyone until it is committed.

mod answers;
mod audit;
mod change_log;
mod draft;
mod liveness;
mod membership;
mod moves;
mod ops;
mod rebuild;
mod requests;

use std::collections::BTreeMap;

use ottla_metadata::{
    FormatVersion, Layout, MetadataIndex, QuorumStatus, Record, SHARED_SETTINGS, election,
};
use ottla_settings::BrokerSettings;
use ottla_wire::{Moment, NodeId, Now, PartitionId};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::answers::Answers;
use self::change_log::Cause;
use self::draft::Draft;
use self::liveness::Liveness;
use crate::ledger::Ledger;
use crate::links::Links;
use crate::message::Message;
use crate::output::Outbox;
use crate::shutdown::successor;
use crate::{ControlConfig, Output, QuorumChange, voters};

/// What the controller sees of the node that it runs on.
pub(crate) struct Context<'a> {
    pub now: Now,
    pub config: &'a ControlConfig,
    pub newest_format: FormatVersion,
    pub quorum: &'a QuorumStatus,
    pub links: &'a Links,
    pub out: &'a mut Outbox,
}

pub(crate) struct Controller {
    draft: Draft,
    liveness: Liveness,
    answers: Answers,
    rng: SmallRng,
    /// The bytes in each partition, by the node that reported them.
    sizes: BTreeMap<NodeId, Vec<(PartitionId, u64)>>,
    /// When each lease was granted, or first seen in this term.
    leased: BTreeMap<NodeId, Moment>,
    next_tick: Moment,
    /// The metadata that moves were last planned for. An idle cluster is not scanned.
    planned_for: MetadataIndex,
    /// The same for preferred leaders, and when to look at them next.
    preferred_for: MetadataIndex,
    next_preferred: Moment,
}

impl Controller {
    pub fn new(config: &ControlConfig, ledger: &Ledger, now: Now) -> Self {
        let mut draft = Draft::new(ledger);
        if ledger.rebuilt {
            rebuild::leap(&mut draft);
        }
        Self {
            liveness: Liveness::new(&config.settings, &draft, ledger.predecessor, now.moment),
            draft,
            answers: Answers::default(),
            rng: SmallRng::seed_from_u64(config.seed ^ ledger.index.0.rotate_left(32)),
            sizes: BTreeMap::new(),
            leased: BTreeMap::new(),
            next_tick: now.moment,
            planned_for: MetadataIndex(0),
            preferred_for: MetadataIndex(0),
            next_preferred: now.moment,
        }
    }

    /// The first decisions of a term.
    pub fn take_over(&mut self, cx: &mut Context<'_>) {
        tracing::info!(term = self.draft.term(), "this node is the controller");
        if self.draft.image().cluster_id().is_none() {
            let layout = Layout {
                size: cx.config.size,
                ..Layout::default()
            };
            (self.draft).write(Record::Cluster(cx.config.cluster_id, cx.newest_format));
            self.draft.write(Record::Layout(layout));
        }
        let mut shared = cx.config.settings.given().clone();
        shared.retain(|name, _| SHARED_SETTINGS.contains(&name.as_str()));
        if shared != *self.draft.image().shared_settings() {
            self.draft.write(Record::SharedSettings(shared));
            self.draft.sweep(Cause::Settings, election::settle);
        }
        self.liveness.inherit(cx.now.moment, cx.links, cx.quorum);
        self.handle_timeout(cx);
    }

    /// Gives every node time to be heard from again, after a while in which we could not listen.
    pub fn be_patient(&mut self, cx: &mut Context<'_>) {
        self.liveness.be_patient(cx.now.moment);
    }

    pub fn handle_committed(&mut self, index: MetadataIndex) {
        self.draft.handle_committed(index);
    }

    pub fn follow_commit(&mut self, cx: &mut Context<'_>) {
        self.start_queued_moves();
        self.release_answers(cx);
    }

    pub fn handle_sizes(&mut self, from: NodeId, sizes: Vec<(PartitionId, u64)>) {
        self.sizes.insert(from, sizes);
    }

    pub fn handle_timeout(&mut self, cx: &mut Context<'_>) {
        self.fence_the_dead(cx);
        let now = cx.now.moment;
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + cx.config.settings.broker_heartbeat_interval;
        for broker in self.draft.image().brokers() {
            cx.out.send(broker.id, Message::Ping);
        }
        self.expire_leases(now);
        self.plan_moves(cx);
        self.return_leaders(cx);
        self.adjust_voters(cx);
        self.release_answers(cx);
        self.draft.handle_tick();
    }

    pub fn propose(&mut self, cx: &mut Context<'_>) {
        if let Some(entry) = self.draft.poll_entry(cx.now.moment) {
            cx.out.push(Output::Propose(self.draft.term(), entry));
        }
    }

    pub fn next_deadline(&self) -> Moment {
        let expiry = self.liveness.next_expiry();
        expiry.map_or(self.next_tick, |at| at.min(self.next_tick))
    }

    /// Whether some live node has yet to apply all that has been decided.
    pub fn is_awaited(&self) -> bool {
        self.applied_everywhere() < self.draft.index()
    }

    fn applied_everywhere(&self) -> MetadataIndex {
        let live = self.draft.image().brokers().filter(|it| !it.fenced);
        let applied = live.map(|broker| self.liveness.applied(broker.id));
        applied.fold(self.draft.committed(), MetadataIndex::min)
    }

    fn release_answers(&mut self, cx: &mut Context<'_>) {
        let (committed, everywhere) = (self.draft.committed(), self.applied_everywhere());
        self.answers.release(committed, everywhere, cx.out);
    }

    /// The settings of the whole cluster: this node's static ones, under the dynamic defaults.
    fn settings(&self, cx: &Context<'_>) -> BrokerSettings {
        (cx.config.settings).with(self.draft.image().broker_overrides(None))
    }

    fn adjust_voters(&mut self, cx: &mut Context<'_>) {
        // The change rests on the layout and on who is alive, so those must be committed.
        if self.draft.has_changed_nodes() {
            return;
        }
        let image = self.draft.image();
        let Some(next) = voters::next(image, cx.quorum) else {
            return;
        };
        let stays = |node| next.iter().any(|(voter, _)| *voter == node);
        let heir = successor(image, cx.quorum, stays).filter(|_| !stays(cx.config.node));
        let change = heir.map_or(QuorumChange::SetVoters(next), QuorumChange::Transfer);
        tracing::info!(?change, "changing the quorum");
        cx.out.push(Output::Quorum(change));
    }
}
