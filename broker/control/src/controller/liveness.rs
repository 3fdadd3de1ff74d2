//! Which nodes are alive: quick on hard evidence, and patient on silence.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_metadata::{MetadataIndex, QuorumStatus};
use ottla_settings::BrokerSettings;
use ottla_wire::{Moment, NodeId};

use super::draft::Draft;
use crate::links::{Link, Links};

pub(super) struct Liveness {
    session_timeout: Duration,
    /// Time for two heartbeats: a live node shows itself within it, even if one is lost.
    short_wait: Duration,
    /// Before this, silence counts against nobody.
    patient_until: Moment,
    predecessor: Option<NodeId>,
    nodes: BTreeMap<NodeId, Pulse>,
}

struct Pulse {
    /// From when its silence counts.
    heard: Moment,
    applied: MetadataIndex,
    state: State,
    wants_to_stop: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// It is unfenced once it has applied this index, and so knows what it has lost.
    Fenced(MetadataIndex),
    Live {
        since: Moment,
        expiry: Moment,
    },
}

impl Liveness {
    pub fn new(
        settings: &BrokerSettings,
        draft: &Draft,
        predecessor: Option<NodeId>,
        now: Moment,
    ) -> Self {
        let short_wait = 2 * settings.broker_heartbeat_interval;
        let mut liveness = Self {
            session_timeout: settings.broker_session_timeout,
            short_wait,
            patient_until: now + short_wait,
            predecessor,
            nodes: BTreeMap::new(),
        };
        for broker in draft.image().brokers() {
            // A node has to learn of this controller, and dial it, before it can send a heartbeat.
            let found = now + settings.broker_session_timeout;
            liveness.register(broker.id, found, draft.index());
            if !broker.fenced {
                liveness.unfence(broker.id, now);
            }
        }
        liveness
    }

    /// The last controller pinged us for as long as it lived, so its silence began before our term.
    /// One that has given up its vote was not replaced for being dead.
    pub fn inherit(&mut self, now: Moment, links: &Links, quorum: &QuorumStatus) {
        if let Some(node) = self.predecessor
            && quorum.voters().any(|voter| voter.node == node)
            && let Some(pulse) = self.nodes.get_mut(&node)
        {
            pulse.heard = links.heard(node).unwrap_or(now);
        }
    }

    pub fn be_patient(&mut self, now: Moment) {
        self.patient_until = now + self.short_wait;
    }

    /// Starts to watch a new run of a node, whose registration is at `index`.
    pub fn register(&mut self, node: NodeId, now: Moment, index: MetadataIndex) {
        let pulse = Pulse {
            heard: now,
            applied: MetadataIndex(0),
            state: State::Fenced(index),
            wants_to_stop: false,
        };
        self.nodes.insert(node, pulse);
    }

    pub fn fence(&mut self, node: NodeId, index: MetadataIndex) {
        if let Some(pulse) = self.nodes.get_mut(&node) {
            pulse.state = State::Fenced(index);
        }
    }

    pub fn unfence(&mut self, node: NodeId, now: Moment) {
        if let Some(pulse) = self.nodes.get_mut(&node) {
            let expiry = pulse.heard + self.session_timeout;
            pulse.state = State::Live { since: now, expiry };
        }
    }

    /// Counts a heartbeat, and says whether the node is fenced but has now caught up.
    pub fn hear(&mut self, node: NodeId, now: Moment, beat: Beat) -> bool {
        let Some(pulse) = self.nodes.get_mut(&node) else {
            return false;
        };
        pulse.wants_to_stop |= beat.wants_to_stop;
        // A node that reaches us but gets no metadata would go on leading what it has lost.
        if beat.applied < beat.committed && beat.applied <= pulse.applied {
            return false;
        }
        pulse.heard = now;
        pulse.applied = pulse.applied.max(beat.applied);
        match &mut pulse.state {
            State::Fenced(index) => pulse.applied >= *index,
            State::Live { expiry, .. } => {
                *expiry = now + self.session_timeout;
                false
            }
        }
    }

    /// The live nodes that are to be fenced, each with the evidence.
    pub fn find_dead(&mut self, now: Moment, links: &Links) -> Vec<(NodeId, &'static str)> {
        let mut dead = Vec::new();
        for (node, pulse) in &mut self.nodes {
            let State::Live { expiry, .. } = &mut pulse.state else {
                continue;
            };
            let silent = pulse.heard + self.session_timeout;
            let evidence;
            (*expiry, evidence) = match links.link(*node) {
                Link::Refused(_) => (now, "its peer port refuses connections"),
                Link::Reset(at) if at + self.short_wait < silent => (
                    (at + self.short_wait).max(self.patient_until),
                    "its connection was reset, and it has been silent since",
                ),
                _ => (silent.max(self.patient_until), "its heartbeats stopped"),
            };
            if *expiry <= now {
                dead.push((*node, evidence));
            }
        }
        dead
    }

    /// When [`Self::find_dead`] may next find one.
    pub fn next_expiry(&self) -> Option<Moment> {
        let expiries = self.nodes.values().filter_map(|pulse| match pulse.state {
            State::Live { expiry, .. } => Some(expiry),
            State::Fenced(_) => None,
        });
        expiries.min()
    }

    pub fn applied(&self, node: NodeId) -> MetadataIndex {
        let pulse = self.nodes.get(&node);
        pulse.map(|pulse| pulse.applied).unwrap_or_default()
    }

    pub fn wants_to_stop(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|it| it.wants_to_stop)
    }

    /// When the node was last unfenced, or first seen in this term.
    pub fn live_since(&self, node: NodeId) -> Option<Moment> {
        match self.nodes.get(&node)?.state {
            State::Live { since, .. } => Some(since),
            State::Fenced(_) => None,
        }
    }
}

/// A heartbeat, beside the index that the node ought to have reached.
pub(super) struct Beat {
    pub applied: MetadataIndex,
    pub committed: MetadataIndex,
    pub wants_to_stop: bool,
}
