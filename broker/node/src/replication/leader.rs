//! Leading one epoch of a partition: matching followers' logs, feeding them, and committing.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use ottla_log::{AppendError, Appended, LogId, Lookup, Origin, Read, ReadError, Slice, Ticket};
use ottla_metadata::{Partition, PartitionEpoch};
use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, Payload};
use smallvec::SmallVec;

use super::isr::Proposal;
use super::message::{Follow, Held, Marks, Message, StreamId};
use super::progress::{Feed, Progress, Stream};
use super::{Change, Durability, Shared, Waiter};

const CATCH_UP_BYTES: usize = 1 << 20;
const REST_AFTER_FAILED_READ: Duration = Duration::from_secs(1);

pub(crate) struct Leader {
    pub(super) partition: PartitionId,
    pub(super) log: LogId,
    pub(super) epoch: LeaderEpoch,
    /// Where the log ended when this epoch began.
    pub(super) epoch_start: Offset,
    pub(super) partition_epoch: PartitionEpoch,
    pub(super) min_isr: usize,
    pub(super) followers: SmallVec<[Progress; 2]>,
    pub(super) proposal: Proposal,
    /// It is listed for the next sweep.
    pub(super) unsettled: bool,
    /// Consumers read from its followers, which must therefore hear of each commit at once.
    pub(super) has_remote_readers: bool,
    horizon: Offset,
    /// By durability, each in order of offset. They never outlive our leadership: after
    /// another's, their offsets may hold other records.
    waiters: [VecDeque<(Offset, Waiter)>; 2],
}

impl Leader {
    pub(super) fn new(
        partition: PartitionId,
        log: LogId,
        state: &Partition,
        shared: &mut Shared,
    ) -> Self {
        shared.store.begin_epoch(log, state.leader_epoch);
        Self {
            partition,
            log,
            epoch: state.leader_epoch,
            epoch_start: shared.store.log(log).end(),
            partition_epoch: state.partition_epoch,
            min_isr: 1,
            followers: SmallVec::new(),
            proposal: Proposal::None,
            unsettled: false,
            has_remote_readers: false,
            horizon: Offset::ZERO,
            waiters: Default::default(),
        }
    }

    pub(super) fn resign(self, shared: &mut Shared) {
        let failed = |(_, waiter)| Change::Settled(waiter, Err(ErrorCode::NotLeaderOrFollower));
        shared
            .changes
            .extend(self.waiters.into_iter().flatten().map(failed));
    }

    /// Takes over the waiters of our own epoch just before, as when a move ends. Nobody else led in
    /// between, so their records are where they were, and failing them would only cause duplicates.
    pub(super) fn succeed(&mut self, before: Self) {
        self.waiters = before.waiters;
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub(super) fn append(
        &mut self,
        batch: BytesMut,
        origin: Origin,
        shared: &mut Shared,
    ) -> Result<Appended, AppendError> {
        let appended = shared
            .store
            .append_as_leader(self.log, batch, self.epoch, origin, shared.now)?;
        if appended.duplicate {
            return Ok(appended);
        }
        let marks = self.marks(shared);
        for follower in &mut self.followers {
            follower
                .owes
                .get_or_insert((shared.now.moment, appended.end));
            let urgency = follower.urgency();
            let stream = follower
                .stream
                .as_mut()
                .filter(|stream| stream.feed == Feed::Live);
            let (Some(stream), Some(link)) = (stream, shared.links.get_mut(&follower.node)) else {
                continue;
            };
            // Followers get the batch before our own sync, so the syncs overlap.
            if link.has_room(urgency) {
                link.send(stream.push(marks, appended.batch.clone().into(), appended.end));
            } else {
                stream.feed = Feed::Queued;
                link.enqueue(self.partition, urgency);
            }
        }
        self.unsettle(shared);
        Ok(appended)
    }

    pub(super) fn wait(
        &mut self,
        end: Offset,
        until: Durability,
        waiter: Waiter,
        shared: &mut Shared,
    ) {
        let waiters = &mut self.waiters[until as usize];
        // A retried batch waits for an earlier offset than the batches before it.
        waiters.insert(
            waiters.partition_point(|(other, _)| *other <= end),
            (end, waiter),
        );
        self.release_waiters(shared);
    }

    /// Moves the high watermark to what every replica that counts has on disk.
    ///
    /// It stands still under the minimum ISR. That is what lets the controller elect a replica that
    /// left the ISR last, should the leader lose its disk.
    pub(super) fn commit(&mut self, shared: &mut Shared) {
        let log = shared.store.log(self.log);
        let counting = self.followers.iter().filter(|follower| follower.counts());
        let synced = counting
            .map(Progress::synced)
            .fold(log.synced_end(), Offset::min);
        if synced > log.committed() && self.has_min_isr() {
            shared.store.set_committed(self.log, synced);
            shared.changes.push_back(Change::Readable(self.partition));
            if self.has_remote_readers {
                self.announce_marks(shared);
            } else {
                self.unsettle(shared);
            }
        }
        self.release_waiters(shared);
    }

    fn release_waiters(&mut self, shared: &mut Shared) {
        let log = shared.store.log(self.log);
        for (waiters, reached) in self
            .waiters
            .iter_mut()
            .zip([log.synced_end(), log.committed()])
        {
            while let Some((_, waiter)) = waiters.pop_front_if(|(end, _)| *end <= reached) {
                shared.changes.push_back(Change::Settled(waiter, Ok(())));
            }
        }
    }

    fn marks(&self, shared: &Shared) -> Marks {
        let log = shared.store.log(self.log);
        Marks {
            start: log.start(),
            committed: log.committed(),
            horizon: self.horizon,
        }
    }

    /// Tells the marks to the followers that no push has brought them to.
    pub(super) fn announce_marks(&mut self, shared: &mut Shared) {
        let marks = self.marks(shared);
        for follower in &mut self.followers {
            if let Some(stream) = follower.stream.as_mut().filter(|s| s.told != Some(marks)) {
                shared.send(
                    follower.node,
                    stream.push(marks, Payload::default(), stream.sent),
                );
            }
        }
    }

    /// Lets tombstones and markers go where every assigned replica, live or not, has acted on them.
    ///
    /// It falls when a replica is added or wiped: one that has copied a transaction's records
    /// still needs its marker.
    pub(super) fn review_horizon(&mut self, shared: &mut Shared) {
        let cleaned = self
            .followers
            .iter()
            .map(|f| f.held.map_or(Offset::ZERO, |held| held.cleaned));
        let horizon = cleaned.fold(shared.store.log(self.log).cleaned_to(), Offset::min);
        shared.store.set_removal_horizon(self.log, horizon);
        if std::mem::replace(&mut self.horizon, horizon) != horizon {
            self.unsettle(shared);
        }
    }

    pub(super) fn handle_follow(&mut self, from: NodeId, follow: Follow, shared: &mut Shared) {
        let position = self
            .followers
            .iter()
            .position(|follower| follower.node == from);
        let Some(position) = position.filter(|_| follow.leader_epoch == self.epoch) else {
            return;
        };
        let mismatch = self.mismatch(&follow, shared);
        let log = shared.store.log(self.log);
        let follower = &mut self.followers[position];
        follower.stream = None;
        follower.held = follower.held.filter(|held| held.end <= follow.end);
        follower.lost_records = follower.in_isr && follow.end < log.committed();
        if follower.held.is_none() {
            follower.owes.get_or_insert((shared.now.moment, log.end()));
        }
        if let Some(answer) = mismatch {
            shared.send(from, answer);
        } else {
            follower.stream = Some(Stream {
                id: follow.stream,
                broker_epoch: follow.broker_epoch,
                sent: follow.end,
                told: None,
                feed: Feed::Live,
                acknowledged: false,
            });
            self.announce_marks(shared);
            self.resume(position, shared);
        }
        self.review_horizon(shared);
        self.review_isr(shared);
    }

    /// What the follower has to do before its log is a prefix of ours, if anything.
    fn mismatch(&self, follow: &Follow, shared: &Shared) -> Option<Message<Payload>> {
        let log = shared.store.log(self.log);
        let restart = || Message::Restart(follow.stream, log.start(), log.legacy());
        if follow.end < log.start() {
            return Some(restart());
        }
        if follow.last_epoch == LeaderEpoch::NONE {
            // An empty log ends where committed records were deleted: it has nothing to dispute.
            return (follow.end > log.end()).then(restart);
        }
        match log.epoch_end(follow.last_epoch) {
            Some((epoch, end)) if epoch == follow.last_epoch && end >= follow.end => None,
            Some((epoch, end)) => Some(Message::Diverged(follow.stream, epoch, end)),
            None => Some(restart()),
        }
    }

    pub(super) fn handle_ack(
        &mut self,
        from: NodeId,
        id: StreamId,
        held: Held,
        shared: &mut Shared,
    ) {
        let Some(follower) = self
            .followers
            .iter_mut()
            .find(|follower| follower.node == from)
        else {
            return;
        };
        let stream = follower.stream.as_mut();
        let Some(stream) = stream.filter(|stream| stream.id == id && held.end <= stream.sent)
        else {
            return;
        };
        stream.acknowledged = true;
        let (before, in_isr) = (follower.held, follower.in_isr);
        follower.acknowledge(held, shared.now.moment, shared.store.log(self.log).end());
        self.commit(shared);
        if !in_isr {
            self.review_isr(shared);
        }
        if before.is_none_or(|before| before.cleaned != held.cleaned) {
            self.review_horizon(shared);
        }
        if before.is_none_or(|before| before.start != held.start) {
            shared.changes.push_back(Change::Trimmed(self.partition));
        }
    }

    /// Puts a stream back on the live feed, or in the link's queue if it is behind.
    pub(super) fn resume(&mut self, position: usize, shared: &mut Shared) {
        let follower = &mut self.followers[position];
        let urgency = follower.urgency();
        let (Some(stream), Some(link)) =
            (&mut follower.stream, shared.links.get_mut(&follower.node))
        else {
            return;
        };
        if stream.sent < shared.store.log(self.log).end() {
            stream.feed = Feed::Queued;
            link.enqueue(self.partition, urgency);
        } else {
            stream.feed = Feed::Live;
        }
    }

    fn find_stream(&mut self, node: NodeId, feed: Feed) -> Option<(usize, &mut Stream)> {
        let mut followers = self.followers.iter_mut().enumerate();
        let (position, follower) = followers.find(|(_, follower)| follower.node == node)?;
        Some((
            position,
            follower
                .stream
                .as_mut()
                .filter(|stream| stream.feed == feed)?,
        ))
    }

    /// Takes a queued follower's turn on its link. A read that must wait for the disk is returned.
    pub(super) fn catch_up(&mut self, node: NodeId, shared: &mut Shared) -> Option<Ticket> {
        let id = self.log;
        let (position, stream) = self.find_stream(node, Feed::Queued)?;
        let log = shared.store.log(id);
        if stream.sent < log.start() {
            shared.send(node, Message::Restart(stream.id, log.start(), log.legacy()));
            self.followers[position].stream = None;
            return None;
        }
        let read = Read {
            from: stream.sent,
            until: log.end(),
            max_bytes: CATCH_UP_BYTES,
            at_least_one: true,
            with_aborted: false,
        };
        match shared.store.read(id, read) {
            Lookup::Ready(slice) => {
                self.handle_read(node, Feed::Queued, Ok(slice), shared);
                None
            }
            Lookup::Pending(ticket) => {
                stream.feed = Feed::Reading(ticket);
                Some(ticket)
            }
        }
    }

    /// Sends what was read for the stream that is still in state `feed`.
    pub(super) fn handle_read(
        &mut self,
        node: NodeId,
        feed: Feed,
        result: Result<Slice, ReadError>,
        shared: &mut Shared,
    ) {
        let (partition, marks) = (self.partition, self.marks(shared));
        let Some((position, stream)) = self.find_stream(node, feed) else {
            return;
        };
        match result {
            // Retention overtook the read. The next turn tells the follower to start again.
            _ if stream.sent < marks.start => {}
            Ok(slice) => {
                let bytes = slice.records.len();
                shared.send(node, stream.push(marks, slice.records, slice.next));
                shared.charge(self.followers[position].urgency(), bytes);
            }
            Err(error) => {
                tracing::warn!(%partition, follower = %node, %error, "cannot feed a follower");
                stream.feed = Feed::Resting(shared.now.moment + REST_AFTER_FAILED_READ);
                return self.unsettle(shared);
            }
        }
        self.resume(position, shared);
    }

    pub(super) fn handle_link_down(&mut self, node: NodeId) {
        for follower in self
            .followers
            .iter_mut()
            .filter(|follower| follower.node == node)
        {
            follower.stream = None;
        }
    }
}

impl Stream {
    fn push(&mut self, marks: Marks, records: Payload, end: Offset) -> Message<Payload> {
        self.told = Some(marks);
        self.sent = end;
        Message::Push(self.id, marks, records)
    }
}
