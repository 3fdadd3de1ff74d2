//! What a leader knows of one follower.

use std::time::Duration;

use ottla_log::Ticket;
use ottla_wire::{BrokerEpoch, Moment, NodeId, Offset};

use super::link::Urgency;
use super::message::{Held, Marks, StreamId};

pub(super) struct Progress {
    pub node: NodeId,
    /// It is in the ISR that the controller has committed.
    pub in_isr: bool,
    /// We have asked to add it. It counts already: the controller may have accepted it, and could
    /// elect it, before we hear back.
    pub joining: bool,
    /// A reassignment is adding it.
    pub moving: bool,
    /// Its latest acknowledgement in this epoch, which outlasts the stream that brought it.
    pub held: Option<Held>,
    /// Since this moment it has been expected to reach this offset.
    pub owes: Option<(Moment, Offset)>,
    /// It came back with less than is committed, so it must leave the ISR at once.
    pub lost_records: bool,
    pub stream: Option<Stream>,
}

/// A follower whose log is known to be a prefix of ours.
pub(super) struct Stream {
    pub id: StreamId,
    pub broker_epoch: BrokerEpoch,
    /// The end of what has been pushed.
    pub sent: Offset,
    pub told: Option<Marks>,
    pub feed: Feed,
    pub acknowledged: bool,
}

/// How a stream gets its next records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// It has been sent everything, so it gets each batch as it is appended.
    Live,
    /// It waits its turn on the link.
    Queued,
    Reading(Ticket),
    /// Its next records could not be read. They are tried again at this moment.
    Resting(Moment),
}

impl Progress {
    pub fn new(node: NodeId, now: Moment, end: Offset) -> Self {
        Self {
            node,
            in_isr: false,
            joining: false,
            moving: false,
            held: None,
            owes: Some((now, end)),
            lost_records: false,
            stream: None,
        }
    }

    /// Whether the high watermark waits for it.
    pub fn counts(&self) -> bool {
        self.in_isr || self.joining
    }

    pub fn synced(&self) -> Offset {
        self.held.map_or(Offset::NONE, |held| held.end)
    }

    pub fn urgency(&self) -> Urgency {
        match (self.counts(), self.moving) {
            (true, _) => Urgency::InSync,
            (false, false) => Urgency::CatchingUp,
            (false, true) => Urgency::Moving,
        }
    }

    /// Records an acknowledgement, given that the leader's log now ends at `end`.
    pub fn acknowledge(&mut self, held: Held, now: Moment, end: Offset) {
        self.held = Some(held);
        if self.owes.is_some_and(|(_, owed)| held.end >= owed) {
            self.owes = (held.end < end).then_some((now, end));
        }
    }

    pub fn is_lagging(&self, now: Moment, limit: Duration) -> bool {
        self.lost_records || self.owes.is_some_and(|(since, _)| now - since > limit)
    }
}
