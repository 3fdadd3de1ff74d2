//! A leader's part in deciding who is in sync. Only the controller changes the ISR.

use ottla_metadata::{IsrChange, Partition, PartitionEpoch};
use ottla_wire::{BrokerEpoch, NodeId, Offset};

use super::Shared;
use super::leader::Leader;
use super::progress::{Feed, Progress};

/// The controller checks the broker epoch only of a replica that is being added.
const ALREADY_A_MEMBER: BrokerEpoch = BrokerEpoch(-1);

/// Our wish to change the ISR at the current partition epoch.
///
/// Nothing is ever rolled back, since a request that seems to have failed may yet apply. Instead we
/// ask again, if need be for the ISR as it is: at most one request can succeed, and the new
/// partition epoch voids the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proposal {
    None,
    Sent,
    Unanswered,
}

impl Leader {
    /// Takes in the controller's latest word on this epoch.
    pub(super) fn update(&mut self, state: &Partition, min_isr: usize, shared: &mut Shared) {
        let is_new = state.partition_epoch != self.partition_epoch;
        (self.partition_epoch, self.min_isr) = (state.partition_epoch, min_isr);
        if is_new {
            self.proposal = Proposal::None;
        }
        self.followers
            .retain(|follower| state.replicas.contains(&follower.node));
        let end = shared.store.log(self.log).end();
        for &node in state.replicas.iter().filter(|&&node| node != shared.me) {
            if self.followers.iter().all(|follower| follower.node != node) {
                self.followers
                    .push(Progress::new(node, shared.now.moment, end));
            }
        }
        for follower in &mut self.followers {
            follower.in_isr = state.isr.contains(&follower.node);
            follower.moving = state.adding.contains(&follower.node);
            follower.joining &= !is_new;
            follower.lost_records &= follower.in_isr;
        }
        self.commit(shared);
        self.review_horizon(shared);
        self.review_isr(shared);
        self.unsettle(shared);
    }

    pub fn has_min_isr(&self) -> bool {
        1 + self
            .followers
            .iter()
            .filter(|follower| follower.in_isr)
            .count()
            >= self.min_isr
    }

    /// Asks for the ISR that the followers' progress calls for, unless a request is still out.
    pub(super) fn review_isr(&mut self, shared: &mut Shared) {
        if self.proposal == Proposal::None
            && self
                .followers
                .iter()
                .any(|f| f.in_isr != self.membership(f, shared).is_some())
        {
            self.propose(shared);
        }
    }

    /// The broker epoch under which the follower belongs in the ISR, if it does.
    fn membership(&self, follower: &Progress, shared: &Shared) -> Option<BrokerEpoch> {
        if follower.is_lagging(shared.now.moment, shared.lag_limit) {
            return None;
        }
        if follower.in_isr {
            return Some(ALREADY_A_MEMBER);
        }
        // A new leader's high watermark can trail what the last one committed, so reaching it is
        // not enough.
        let needed = shared.store.log(self.log).committed().max(self.epoch_start);
        let stream = follower.stream.as_ref()?;
        let is_current = shared.active.get(&follower.node) == Some(&stream.broker_epoch);
        (is_current && stream.acknowledged && follower.synced() >= needed)
            .then_some(stream.broker_epoch)
    }

    fn propose(&mut self, shared: &mut Shared) {
        let members = self
            .followers
            .iter()
            .filter_map(|f| Some((f.node, self.membership(f, shared)?)));
        let isr: Vec<_> = [(shared.me, ALREADY_A_MEMBER)]
            .into_iter()
            .chain(members)
            .collect();
        for follower in &mut self.followers {
            follower.joining |=
                !follower.in_isr && isr.iter().any(|(node, _)| *node == follower.node);
        }
        tracing::debug!(partition = %self.partition, ?isr, "proposing an ISR");
        self.proposal = Proposal::Sent;
        shared.proposals.push(IsrChange {
            partition: self.partition,
            leader_epoch: self.epoch,
            partition_epoch: self.partition_epoch,
            isr,
        });
    }

    /// The call that carried a proposal has ended. On success, `update` came first.
    pub(super) fn handle_proposal_ended(&mut self, made_at: PartitionEpoch, shared: &mut Shared) {
        if made_at == self.partition_epoch {
            self.proposal = Proposal::Unanswered;
            self.unsettle(shared);
        }
    }

    /// Lists the partition for the next sweep. One that nothing happens to is never looked at.
    pub(super) fn unsettle(&mut self, shared: &mut Shared) {
        if !std::mem::replace(&mut self.unsettled, true) {
            shared.sweep_soon(self.partition);
        }
    }

    /// Does what waited for time to pass.
    pub(super) fn sweep(&mut self, shared: &mut Shared) {
        self.unsettled = false;
        self.announce_marks(shared);
        match self.proposal {
            Proposal::Unanswered => self.propose(shared),
            _ => self.review_isr(shared),
        }
        for position in 0..self.followers.len() {
            let follower = &self.followers[position];
            match follower.stream.as_ref().map(|stream| stream.feed) {
                Some(Feed::Resting(until)) if until <= shared.now.moment => {
                    self.resume(position, shared)
                }
                Some(Feed::Resting(_)) => self.unsettle(shared),
                _ if follower.in_isr && follower.owes.is_some() => self.unsettle(shared),
                _ => {}
            }
        }
    }

    /// The in-sync followers that could serve a consumer from `offset`.
    pub fn followers_holding(&self, offset: Offset) -> impl Iterator<Item = NodeId> {
        let holds = move |follower: &&Progress| {
            let has_offset = follower
                .held
                .is_some_and(|held| (held.start..=held.end).contains(&offset));
            follower.in_isr && follower.stream.is_some() && has_offset
        };
        self.followers
            .iter()
            .filter(holds)
            .map(|follower| follower.node)
    }

    /// The lowest offset that any live replica could still hold after a restart.
    pub(super) fn low_watermark(&self, shared: &Shared) -> Offset {
        let live = self
            .followers
            .iter()
            .filter(|f| shared.active.contains_key(&f.node) || f.in_isr);
        let starts = live.map(|follower| follower.held.map_or(Offset::NONE, |held| held.start));
        starts.fold(shared.store.log(self.log).synced_start(), Offset::min)
    }
}
