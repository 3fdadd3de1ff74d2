//! A running member of the quorum, as its owner holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{ChangeMembers, SnapshotPolicy};
use ottla_wire::NodeId;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};

use crate::callee::Callee;
use crate::caller::{Dialer, Network};
use crate::events::{Event, Leadership};
use crate::machine::{Applied, Machine};
use crate::membership::Upkeep;
use crate::replica::{HEARTBEAT, LEASE, Replica};
use crate::store::Store;
use crate::types::{LogId, Member, Metrics, Raft, Types};

/// Leadership is withdrawn after this long without a sign of it: by then others are electing.
const OUT_OF_TOUCH: Duration = LEASE.saturating_mul(2);
/// Entries stay in memory until a snapshot covers them.
const SNAPSHOT_AFTER_ENTRIES: u64 = 2000;
const SNAPSHOT_AFTER_BYTES: usize = 8 << 20;
/// Kept behind a snapshot, for members that are a little late.
const SPARE_ENTRIES: u64 = 200;

pub struct Config {
    pub me: Member,
    /// Where the others reach this node.
    pub address: String,
    /// Whom to ask for the leader, besides the members that the log names.
    pub seeds: BTreeMap<NodeId, String>,
}

/// Call [`Quorum::next_event`] in a loop on a tokio runtime, and act on each event in turn.
pub struct Quorum {
    replica: Arc<Replica>,
    applied: mpsc::UnboundedReceiver<Applied>,
    metrics: WatchReceiverOf<Types, Metrics>,
    proposals: mpsc::UnboundedSender<(u64, Bytes)>,
    tick: Interval,
    upkeep: Upkeep,
    tasks: JoinSet<()>,
    told: Told,
}

/// What the owner has heard so far.
#[derive(Default)]
struct Told {
    position: Option<LogId>,
    leadership: Leadership,
    /// The latest membership and the latest committed one.
    memberships: [Option<LogId>; 2],
    /// Proposals made in the term of `leadership` that have not come back.
    outstanding: usize,
    bytes_since_snapshot: usize,
}

fn raft_config() -> Arc<openraft::Config> {
    let lease = LEASE.as_millis() as u64;
    Arc::new(openraft::Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: lease * 2 / 3,
        election_timeout_max: lease,
        enable_pre_vote: Some(true),
        // A restarted leader asks for pre-votes like anyone else.
        enable_leader_restore: Some(false),
        // A leader that reaches only a minority must not keep that minority from voting.
        quorum_loss_probe_interval: Some(lease * 2),
        // Else one follower restored from a disk image would stop the leader.
        allow_log_reversion: Some(true),
        backoff: Some("20ms 40ms ...1s".to_owned()),
        install_snapshot_timeout: 600_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_AFTER_ENTRIES),
        max_in_snapshot_log_to_keep: SPARE_ENTRIES,
        ..openraft::Config::default()
    })
}

impl Quorum {
    pub async fn start(config: Config, store: Store, dialer: Arc<dyn Dialer>) -> io::Result<Self> {
        let (machine, applied) = Machine::new(store.clone());
        let network = Network {
            dialer,
            store: store.clone(),
        };
        let raft = Raft::new(config.me, raft_config(), network.clone(), store, machine).await;
        let raft = raft.map_err(io::Error::other)?;
        let mut metrics = raft.metrics();
        // The first report carries the stored vote and membership, which the tasks start from.
        metrics.changed().await.map_err(io::Error::other)?;
        let replica = Arc::new(Replica {
            raft,
            network,
            me: config.me,
            address: config.address,
            refused_at: Default::default(),
            hurry: Default::default(),
            changing: Default::default(),
        });
        let (proposals, proposed) = mpsc::unbounded_channel();
        // A task ends only with openraft, whose metrics give the cause.
        let mut tasks = JoinSet::new();
        tasks.spawn(replica.clone().write_proposals(proposed).map(drop));
        tasks.spawn(replica.clone().hurry_elections().map(drop));
        tasks.spawn(replica.clone().stay_joined(config.seeds));
        let mut tick = tokio::time::interval(HEARTBEAT);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (upkeep, told) = Default::default();
        Ok(Self {
            replica,
            applied,
            metrics,
            proposals,
            tick,
            upkeep,
            tasks,
            told,
        })
    }

    pub fn callee(&self) -> Callee {
        Callee(self.replica.clone())
    }

    /// Proposals of one term commit in order. If one is lost, so are the later ones, and the term.
    pub fn propose(&mut self, term: u64, entry: Bytes) {
        if term == self.told.leadership.term {
            self.told.outstanding += 1;
            self.proposals.send((term, entry)).ok();
        }
    }

    /// Makes these members the voters, and the other voters learners. It has no effect while
    /// another change is under way, so ask until the status shows it.
    pub fn set_voters(&self, voters: BTreeSet<Member>) {
        self.replica.change(ChangeMembers::ReplaceAllVoters(voters));
    }

    /// Hands leadership to that node's voter, if this node leads.
    pub fn transfer(&self, to: NodeId) {
        if let Some(voter) = self.replica.raft.voter_ids().find(|voter| voter.node == to) {
            self.replica.transfer(voter);
        }
    }

    /// Nothing listens at that node's address. If it was the leader, an election starts at once.
    pub fn handle_refused(&self, node: NodeId) {
        self.replica.handle_refused(node);
    }

    /// Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Event {
        loop {
            if let Some(event) = self.news() {
                return event;
            }
            let event = tokio::select! {
                biased;
                Some(applied) = self.applied.recv() => self.deliver(applied),
                _ = self.tick.tick() => self.handle_tick(),
                changed = self.metrics.changed() => {
                    changed.err().map(|_| self.failure().unwrap_or("Raft stopped".to_owned()))
                        .map(Event::Failed)
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.replica.raft.shutdown().await.ok();
    }

    fn failure(&self) -> Option<String> {
        let raft = || {
            self.replica
                .read(|it| Some(it.running_state.as_ref().err()?.to_string()))
        };
        self.replica.network.store.failure().or_else(raft)
    }

    fn news(&mut self) -> Option<Event> {
        if let Some(cause) = self.failure() {
            return Some(Event::Failed(cause));
        }
        let memberships = self.replica.read(|metrics| {
            [
                &metrics.membership_config,
                &metrics.committed_membership_config,
            ]
            .map(|it| *it.log_id())
        });
        if std::mem::replace(&mut self.told.memberships, memberships) != memberships {
            return Some(Event::Status(self.replica.status()));
        }
        let leadership = self.leadership();
        let before = std::mem::replace(&mut self.told.leadership, leadership);
        if leadership.term != before.term {
            self.told.outstanding = 0;
            self.upkeep = Upkeep::default();
        }
        (leadership != before).then_some(Event::Leadership(leadership))
    }

    fn leadership(&self) -> Leadership {
        let term = self.replica.read(|metrics| metrics.current_term);
        let leader = self.replica.leader(OUT_OF_TOUCH);
        let Told {
            position,
            leadership: before,
            outstanding,
            ..
        } = &self.told;
        let caught_up = position.is_some_and(|id| id.leader_id.term == term)
            && (before.term != term || before.confirmed || *outstanding == 0);
        Leadership {
            term,
            leader: leader.map(|leader| leader.node),
            confirmed: leader == Some(self.replica.me) && caught_up,
        }
    }

    fn deliver(&mut self, (position, event): Applied) -> Option<Event> {
        let told = &mut self.told;
        told.position = position;
        match &event {
            Some(Event::Committed { entry, .. }) => {
                if position.is_some_and(|id| id.leader_id.term == told.leadership.term) {
                    told.outstanding = told.outstanding.saturating_sub(1);
                }
                told.bytes_since_snapshot += entry.len();
            }
            Some(_) => told.bytes_since_snapshot = 0,
            None => {}
        }
        if told.bytes_since_snapshot > SNAPSHOT_AFTER_BYTES {
            told.bytes_since_snapshot = 0;
            let raft = self.replica.raft.clone();
            tokio::spawn(async move { raft.trigger().snapshot().await });
        }
        event
    }

    fn handle_tick(&mut self) -> Option<Event> {
        self.told.leadership.confirmed.then(|| {
            let status = self.replica.status();
            self.upkeep.run(&self.replica, &status);
            Event::Status(status)
        })
    }
}
