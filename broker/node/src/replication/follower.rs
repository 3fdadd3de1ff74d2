//! Following one epoch of a partition: matching the leader's log, then copying it.

use std::time::Duration;

use bytes::Bytes;
use ottla_log::{Legacy, LogId};
use ottla_wire::{LeaderEpoch, Moment, NodeId, Offset, PartitionId};

use super::message::{Follow, Held, Marks, Message, StreamId};
use super::{Change, Shared};

const REST_AFTER_FAILED_APPEND: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    partition: PartitionId,
    log: LogId,
    pub(super) leader: NodeId,
    epoch: LeaderEpoch,
    state: State,
    /// The leader's start and high watermark, which can be ahead of what we have.
    start: Offset,
    committed: Offset,
    /// The last append failed, and that has been logged.
    failing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unlinked,
    Asking(StreamId),
    /// Our log is a prefix of the leader's. This is what we last acknowledged.
    Streaming(StreamId, Option<Held>),
    Resting(Moment),
}

impl Follower {
    pub(super) fn new(
        partition: PartitionId,
        log: LogId,
        leader: NodeId,
        epoch: LeaderEpoch,
    ) -> Self {
        Self {
            partition,
            log,
            leader,
            epoch,
            state: State::Unlinked,
            start: Offset::ZERO,
            committed: Offset::ZERO,
            failing: false,
        }
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.state, State::Streaming(..))
    }

    fn is_current(&self, stream: StreamId) -> bool {
        matches!(self.state, State::Asking(id) | State::Streaming(id, _) if id == stream)
    }

    /// Starts a new stream from the end of our log, if there is a link to the leader.
    pub(super) fn follow(&mut self, shared: &mut Shared) {
        self.state = State::Unlinked;
        let can =
            shared.links.contains_key(&self.leader) && !shared.repairing.contains(&self.partition);
        let Some(broker_epoch) = shared.epoch.filter(|_| can) else {
            return;
        };
        shared.attempts = shared.attempts.wrapping_add(1);
        let stream = StreamId {
            partition: self.partition,
            attempt: shared.attempts,
        };
        let log = shared.store.log(self.log);
        let follow = Follow {
            stream,
            seen: shared.seen,
            broker_epoch,
            leader_epoch: self.epoch,
            last_epoch: log.last_epoch(),
            end: log.end(),
        };
        shared.send(self.leader, Message::Follow(follow));
        self.state = State::Asking(stream);
    }

    /// Cuts what the leader lacks. The high watermark has no say: it trails what was acknowledged.
    pub(super) fn handle_diverged(
        &mut self,
        stream: StreamId,
        epoch: LeaderEpoch,
        leaders_end: Offset,
        shared: &mut Shared,
    ) {
        if !self.is_current(stream) {
            return;
        }
        let log = shared.store.log(self.log);
        let own_end = log.epoch_end(epoch).map_or(log.end(), |(_, end)| end);
        let keep = leaders_end.min(own_end).max(Offset::ZERO);
        if keep < log.committed() {
            tracing::warn!(
                partition = %self.partition, leader = %self.leader,
                from = %keep, to = %log.committed(),
                "dropping committed records that the leader lacks, as after an unclean election"
            );
        }
        self.cut(keep, shared);
        self.follow(shared);
    }

    pub(super) fn cut(&mut self, end: Offset, shared: &mut Shared) {
        tracing::debug!(partition = %self.partition, %end, "truncating");
        let log = shared.store.log(self.log);
        if end <= log.start() {
            shared.store.reset(self.log, end, log.legacy());
        } else {
            shared.store.truncate(self.log, end);
        }
    }

    pub(super) fn handle_restart(
        &mut self,
        stream: StreamId,
        start: Offset,
        legacy: Legacy,
        shared: &mut Shared,
    ) {
        if self.is_current(stream) && start >= Offset::ZERO {
            shared.store.reset(self.log, start, legacy);
            self.follow(shared);
        }
    }

    pub(super) fn handle_push(
        &mut self,
        stream: StreamId,
        marks: Marks,
        records: Bytes,
        shared: &mut Shared,
    ) {
        if !self.is_current(stream) {
            return;
        }
        if !records.is_empty() {
            if let Err(error) = shared
                .store
                .append_as_follower(self.log, records, shared.now)
            {
                if !std::mem::replace(&mut self.failing, true) {
                    tracing::warn!(partition = %self.partition, %error, "cannot copy records");
                }
                self.state = State::Resting(shared.now.moment + REST_AFTER_FAILED_APPEND);
                return shared.sweep_soon(self.partition);
            }
            self.failing = false;
        }
        if !self.is_streaming() {
            self.state = State::Streaming(stream, None);
        }
        (self.start, self.committed) = (marks.start, marks.committed);
        self.report(shared);
        shared.store.set_removal_horizon(self.log, marks.horizon);
    }

    /// Commits and deletes what the leader has, and acknowledges any change on our disk.
    pub(super) fn report(&mut self, shared: &mut Shared) {
        let State::Streaming(stream, reported) = self.state else {
            return;
        };
        let log = shared.store.log(self.log);
        let held = Held {
            start: log.synced_start(),
            end: log.synced_end(),
            cleaned: log.cleaned_to(),
        };
        let committed = self.committed.min(log.synced_end());
        if committed > log.committed() {
            shared.store.set_committed(self.log, committed);
            shared.changes.push_back(Change::Readable(self.partition));
        }
        if self.start > shared.store.log(self.log).start() {
            shared.store.advance_start(self.log, self.start);
        }
        if reported != Some(held) {
            self.state = State::Streaming(stream, Some(held));
            shared.send(self.leader, Message::Ack(stream, held));
        }
    }

    pub(super) fn sweep(&mut self, shared: &mut Shared) {
        match self.state {
            State::Resting(until) if until <= shared.now.moment => self.follow(shared),
            State::Resting(_) => shared.sweep_soon(self.partition),
            _ => {}
        }
    }
}
