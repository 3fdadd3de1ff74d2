//! A node's way out: ask, hand over the partitions, hand over the quorum, exit.

use std::time::Duration;

use ottla_metadata::{Broker, Image, MetadataIndex, QuorumStatus};
use ottla_wire::{Moment, NodeId};

use crate::message::Stop;

/// How often a node that is stopping looks at where it stands.
pub(crate) const STOP_TICK: Duration = Duration::from_millis(50);
/// The most that handing over partitions may take. It comes out of the grace period.
const HANDOVER: Duration = Duration::from_secs(5);
/// The most that handing over Raft's leadership may take.
const TRANSFER: Duration = Duration::from_secs(1);
/// An election takes less than this, so after it there is nobody to hand over to.
const LEADERLESS: Duration = Duration::from_secs(4);
/// Voters that are themselves stopping may still commit for this long.
const LAST_CALL: Duration = Duration::from_millis(300);

pub(crate) struct Shutdown {
    began: Moment,
    /// When it stops asking whether stopping is safe.
    insist: Moment,
    /// When, and at which index, the metadata showed that nothing more can be taken off this node.
    released: Option<(Moment, MetadataIndex)>,
    /// Since when too few voters have been active to make a quorum.
    outnumbered: Option<Moment>,
    transferred: Option<Moment>,
}

/// Where a stopping node stands.
pub(crate) struct Standing<'a> {
    pub image: &'a Image,
    pub index: MetadataIndex,
    pub quorum: &'a QuorumStatus,
    pub broker: Option<&'a Broker>,
    /// How far its data thread is.
    pub applied: MetadataIndex,
    /// When it last heard from an active controller.
    pub contact: Moment,
    pub leads_quorum: bool,
    /// It is the controller, and some live node has yet to apply its last word.
    pub is_awaited: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Wait,
    Transfer(NodeId),
    Exit,
}

impl Shutdown {
    pub fn new(now: Moment, grace: Duration) -> Self {
        Self {
            began: now,
            insist: now + grace.saturating_sub(HANDOVER),
            released: None,
            outnumbered: None,
            transferred: None,
        }
    }

    pub fn wish(&self, now: Moment) -> Stop {
        if now < self.insist {
            Stop::WhenSafe
        } else {
            Stop::Now
        }
    }

    pub fn step(&mut self, now: Moment, at: &Standing<'_>) -> Step {
        if self.released.is_none() && at.broker.is_none_or(|broker| !broker.is_active()) {
            self.released = Some((now, at.index));
        }
        let Some((since, index)) = self.released else {
            return self.await_release(now, at);
        };
        if now - since >= TRANSFER {
            return Step::Exit;
        }
        if at.leads_quorum {
            if let Some(successor) = successor(at.image, at.quorum, |_| true) {
                let is_due = self.transferred.is_none_or(|at| now - at >= LAST_CALL);
                if !is_due {
                    return Step::Wait;
                }
                self.transferred = Some(now);
                return Step::Transfer(successor);
            }
            if at.is_awaited && now - since < LAST_CALL {
                return Step::Wait;
            }
        }
        // Until the data thread has stepped down, it can't tell clients where to go.
        if at.broker.is_some() && at.applied < index {
            return Step::Wait;
        }
        Step::Exit
    }

    fn await_release(&mut self, now: Moment, at: &Standing<'_>) -> Step {
        let voters = at.quorum.voters();
        let active = voters.clone().filter(|it| at.image.is_active(it.node));
        let has_majority = active.count() * 2 > voters.count();
        self.outnumbered = (!has_majority).then(|| self.outnumbered.unwrap_or(now));
        let is_alone = self.outnumbered.is_some_and(|at| now - at >= LAST_CALL);
        let reason = if is_alone || now - at.contact.max(self.began) >= LEADERLESS {
            "no controller is active"
        } else if now >= self.insist + HANDOVER {
            "the controller did not act in time"
        } else {
            return Step::Wait;
        };
        tracing::warn!("stopping without a handover: {reason}");
        Step::Exit
    }
}

/// The best voter, of those that `is_allowed`, to lead the quorum in place of its leader.
pub(crate) fn successor(
    image: &Image,
    quorum: &QuorumStatus,
    is_allowed: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    let others = quorum.voters().filter(|it| Some(it.node) != quorum.leader);
    others
        .filter(|it| is_allowed(it.node) && crate::voters::is_present(image, it))
        .max_by_key(|it| (!image.leases().contains_key(&it.node), it.matched))
        .map(|it| it.node)
}
