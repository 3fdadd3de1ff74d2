//! This broker's copies of partitions, and the streams that keep them in step with their peers.
//!
//! It knows nothing of clients. Requests append, read and wait through [`Replicas`], and learn what
//! came of it from [`Change`]s.

mod follower;
mod gaps;
mod isr;
mod leader;
mod link;
mod message;
mod peers;
mod progress;
mod repair;
mod restore;
mod roles;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_log::{AppendError, Appended, Event, Log, LogId, Origin, Store, Ticket};
use ottla_metadata::{IsrChange, MetadataIndex, PartitionEpoch};
use ottla_wire::{
    BrokerEpoch, ErrorCode, LeaderEpoch, Moment, NodeId, Now, Offset, PartitionId, Payload,
};
use rustc_hash::FxHashMap;

use self::follower::Follower;
pub(crate) use self::leader::Leader;
use self::link::{Link, Urgency};
use self::message::Message;
use self::progress::Feed;
use crate::clients::RequestId;

/// How long a follower may go without hearing of a commit, and how often lag is judged.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// How safe an append must be before its waiter is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// On the leader's disk.
    Synced,
    /// On the disk of every in-sync replica.
    Committed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Waiter {
    /// A topic and a partition of a Produce request, by their places in it.
    Produce(RequestId, u32, u32),
    /// A token of the coordinators' choosing.
    Coordination(u64),
}

pub(crate) enum Change {
    /// A wait has ended.
    Settled(Waiter, Result<(), ErrorCode>),
    /// The high watermark or the last stable offset has risen.
    Readable(PartitionId),
    /// The log of some replica starts later than it did.
    Trimmed(PartitionId),
    /// The partition has a new leader epoch, or has come or gone.
    Role(PartitionId),
    /// A peer's coordinators have said something to ours.
    Coordination(NodeId, Bytes),
    /// Word from the store that is for someone else.
    Store(Event),
}

pub(crate) struct Replica {
    pub log: LogId,
    pub epoch: LeaderEpoch,
    role: Role,
    /// When a batch was last refused for a cause that passes.
    turned_away: Option<Moment>,
}

enum Role {
    /// The partition has no leader.
    Idle,
    Leader(Box<Leader>),
    Follower(Follower),
}

impl Replica {
    pub fn leader(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    /// Whether its log is known to be a prefix of the leader's.
    pub fn is_following(&self) -> bool {
        matches!(&self.role, Role::Follower(follower) if follower.is_streaming())
    }
}

pub(crate) struct Replicas {
    table: FxHashMap<PartitionId, Replica>,
    /// Reads for followers that are behind.
    reads: FxHashMap<Ticket, (PartitionId, NodeId)>,
    /// Copies in which a corrupt batch has been found.
    damaged: BTreeSet<PartitionId>,
    is_reporting_damage: bool,
    shared: Shared,
}

/// What every leader and follower works with.
struct Shared {
    me: NodeId,
    now: Now,
    /// This run's registration.
    epoch: Option<BrokerEpoch>,
    seen: MetadataIndex,
    /// The brokers that may join an ISR.
    active: BTreeMap<NodeId, BrokerEpoch>,
    lag_limit: Duration,
    store: Store,
    links: BTreeMap<NodeId, Link>,
    attempts: u32,
    /// Damaged copies that may be cut soon, and so must not vouch for their logs to a new leader.
    repairing: BTreeSet<PartitionId>,
    move_bytes_per_second: u64,
    /// Replicas that are being moved get nothing before this moment.
    moves_resume: Moment,
    unsettled: Vec<PartitionId>,
    next_sweep: Option<Moment>,
    proposals: Vec<IsrChange>,
    changes: VecDeque<Change>,
}

impl Shared {
    /// Without a link the message is lost, and both ends start afresh on the next one.
    fn send(&mut self, to: NodeId, message: Message<Payload>) {
        if let Some(link) = self.links.get_mut(&to) {
            link.send(message);
        }
    }

    fn sweep_soon(&mut self, partition: PartitionId) {
        self.unsettled.push(partition);
        self.next_sweep
            .get_or_insert(self.now.moment + SWEEP_INTERVAL);
    }

    /// Counts bytes sent to a follower that is behind against the throttle, if one applies.
    fn charge(&mut self, urgency: Urgency, bytes: usize) {
        if urgency == Urgency::Moving {
            let micros = bytes as u64 * 1_000_000 / self.move_bytes_per_second.max(1);
            self.moves_resume =
                self.moves_resume.max(self.now.moment) + Duration::from_micros(micros);
        }
    }
}

impl Replicas {
    pub fn new(me: NodeId, store: Store, now: Now) -> Self {
        let idle = |log| Replica {
            log,
            epoch: LeaderEpoch::NONE,
            role: Role::Idle,
            turned_away: None,
        };
        Self {
            table: store
                .logs()
                .map(|(partition, log)| (partition, idle(log)))
                .collect(),
            reads: FxHashMap::default(),
            damaged: BTreeSet::new(),
            is_reporting_damage: false,
            shared: Shared {
                me,
                now,
                epoch: None,
                seen: MetadataIndex::default(),
                active: BTreeMap::new(),
                lag_limit: Duration::MAX,
                store,
                links: BTreeMap::new(),
                attempts: 0,
                repairing: BTreeSet::new(),
                move_bytes_per_second: u64::MAX,
                moves_resume: now.moment,
                unsettled: Vec::new(),
                next_sweep: None,
                proposals: Vec::new(),
                changes: VecDeque::new(),
            },
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.shared.now = now;
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// For reads and disk jobs. A change to a log must go through `self`.
    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.shared.store
    }

    pub fn get(&self, partition: PartitionId) -> Option<&Replica> {
        self.table.get(&partition)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Replica)> {
        self.table
            .iter()
            .map(|(partition, replica)| (*partition, replica))
    }

    pub fn log(&self, replica: &Replica) -> &Log {
        self.shared.store.log(replica.log)
    }

    fn leading(&mut self, partition: PartitionId) -> Option<(&mut Leader, &mut Shared)> {
        match &mut self.table.get_mut(&partition)?.role {
            Role::Leader(leader) => Some((leader, &mut self.shared)),
            _ => None,
        }
    }

    /// Appends one batch, or gives `None` if this broker does not lead the partition. The waiter
    /// of a batch that is accepted, even as a duplicate, is settled exactly once.
    pub fn append(
        &mut self,
        partition: PartitionId,
        batch: BytesMut,
        origin: Origin,
        wait: Option<(Durability, Waiter)>,
    ) -> Option<Result<Appended, AppendError>> {
        let (leader, shared) = self.leading(partition)?;
        let result = leader.append(batch, origin, shared);
        if let (Ok(appended), Some((until, waiter))) = (&result, wait) {
            leader.wait(appended.end, until, waiter, shared);
        }
        Some(result)
    }

    /// Deletes the records before `start` on every replica of a partition that this broker leads.
    pub fn trim(&mut self, partition: PartitionId, start: Offset) {
        if let Some((leader, shared)) = self.leading(partition) {
            shared.store.advance_start(leader.log, start);
            leader.announce_marks(shared);
        }
    }

    /// Where the log starts for good on every live replica.
    pub fn low_watermark(&self, leader: &Leader) -> Offset {
        leader.low_watermark(&self.shared)
    }

    /// A consumer has been sent to one of the partition's followers.
    pub fn expect_remote_readers(&mut self, partition: PartitionId) {
        if let Some((leader, shared)) = self.leading(partition) {
            leader.has_remote_readers = true;
            leader.announce_marks(shared);
        }
    }

    pub fn take_proposals(&mut self) -> Vec<IsrChange> {
        std::mem::take(&mut self.shared.proposals)
    }

    pub fn handle_proposal_ended(&mut self, partition: PartitionId, made_at: PartitionEpoch) {
        if let Some((leader, shared)) = self.leading(partition) {
            leader.handle_proposal_ended(made_at, shared);
        }
    }

    /// The next thing that has happened, whether in the store or between replicas.
    pub fn poll_change(&mut self) -> Option<Change> {
        while self.shared.changes.is_empty() {
            let event = self.shared.store.poll_event()?;
            self.handle_store(event);
        }
        self.shared.changes.pop_front()
    }

    fn handle_store(&mut self, event: Event) {
        match event {
            Event::Synced(log) => self.handle_log_changed(log, Leader::commit),
            Event::Cleaned(log) => self.handle_log_changed(log, Leader::review_horizon),
            Event::Corrupt(log, _) => self.handle_corrupt(log),
            Event::Loaded(log) => {
                self.handle_log_changed(log, Leader::announce_marks);
                let partition = self.shared.store.log(log).partition();
                self.shared.changes.push_back(Change::Readable(partition));
            }
            Event::StartMoved(log) => {
                self.handle_log_changed(log, Leader::announce_marks);
                let partition = self.shared.store.log(log).partition();
                self.shared.changes.push_back(Change::Trimmed(partition));
            }
            Event::Read(ticket, result) if self.reads.contains_key(&ticket) => {
                let Some((partition, node)) = self.reads.remove(&ticket) else {
                    return;
                };
                if let Some(link) = self.shared.links.get_mut(&node) {
                    link.reads = link.reads.saturating_sub(1);
                }
                if let Some((leader, shared)) = self.leading(partition) {
                    leader.handle_read(node, Feed::Reading(ticket), result, shared);
                }
            }
            other => self.shared.changes.push_back(Change::Store(other)),
        }
    }

    fn handle_log_changed(&mut self, log: LogId, as_leader: fn(&mut Leader, &mut Shared)) {
        let partition = self.shared.store.log(log).partition();
        match self
            .table
            .get_mut(&partition)
            .map(|replica| &mut replica.role)
        {
            Some(Role::Leader(leader)) => as_leader(leader, &mut self.shared),
            Some(Role::Follower(follower)) => follower.report(&mut self.shared),
            _ => {}
        }
    }

    /// Looks at the partitions that have waited for time to pass, if that is due.
    pub fn sweep(&mut self) {
        let now = self.shared.now.moment;
        if self.shared.next_sweep.take_if(|due| *due <= now).is_none() {
            return;
        }
        for partition in std::mem::take(&mut self.shared.unsettled) {
            match self
                .table
                .get_mut(&partition)
                .map(|replica| &mut replica.role)
            {
                Some(Role::Leader(leader)) => leader.sweep(&mut self.shared),
                Some(Role::Follower(follower)) => follower.sweep(&mut self.shared),
                _ => {}
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let shared = &self.shared;
        let is_throttled = shared
            .links
            .values()
            .any(|link| link.can_serve(Urgency::Moving));
        let throttle = is_throttled.then_some(shared.moves_resume);
        [shared.next_sweep, throttle, shared.store.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}
