//! A model of the metadata quorum: one log, which grows while a leader can reach a majority.
//!
//! It shows each control plane what Raft may show it. A leader that was cut off believes in itself
//! for a while; proposals that were not committed may or may not outlive their term; followers
//! learn late; and a node that is far behind gets a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_control::QuorumChange;
use ottla_metadata::{Member, QuorumStatus};
use ottla_wire::{DiskId, Moment, NodeId};

use super::Death;
use crate::agenda::{Agenda, Alarm, Event};
use crate::dice::Dice;
use crate::network::Network;

const TICK: Duration = Duration::from_millis(150);
/// How long a node keeps its opinion of who leads without news.
const LEASE: Duration = Duration::from_secs(1);

type Voter = (NodeId, DiskId);

pub enum RaftEvent {
    Committed(Bytes),
    Snapshot(Bytes),
    /// The state is wanted as of this many entries, all of which have been delivered.
    SnapshotWanted(usize),
    Leadership(Leadership),
    Status(QuorumStatus),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub term: u64,
    pub leader: Option<NodeId>,
    pub confirmed: bool,
}

/// Who can talk to whom right now.
pub struct Presence<'a> {
    pub awake: &'a [Voter],
    pub network: &'a Network,
}

impl Presence<'_> {
    fn joins(&self, leader: NodeId, member: Voter) -> bool {
        self.awake.iter().any(|(node, _)| *node == leader)
            && self.awake.contains(&member)
            && self.network.joins(leader, member.0)
    }

    fn has_majority(&self, leader: NodeId, voters: &[Voter]) -> bool {
        voters
            .iter()
            .filter(|voter| self.joins(leader, **voter))
            .count()
            * 2
            > voters.len()
    }
}

/// What one node has of the quorum.
struct Seat {
    disk: DiskId,
    snapshot: Option<(usize, Bytes)>,
    delivered: usize,
    told: Leadership,
    status: QuorumStatus,
    heard: Moment,
    lags_until: Moment,
}

pub struct Quorum {
    agenda: Agenda,
    dice: Dice,
    alarm: Alarm,
    log: Vec<Bytes>,
    proposed: Vec<Bytes>,
    term: u64,
    leader: Option<NodeId>,
    election_at: Moment,
    successor: Option<NodeId>,
    voters: Vec<Voter>,
    next_voters: Option<Vec<Voter>>,
    seats: BTreeMap<NodeId, Seat>,
}

impl Quorum {
    pub fn new(agenda: &Agenda, dice: &Dice, voters: Vec<Voter>) -> Self {
        let mut alarm = Alarm::new(agenda, Event::Raft);
        alarm.set_in(Duration::from_millis(60));
        Self {
            agenda: agenda.clone(),
            dice: dice.clone(),
            alarm,
            log: Vec::new(),
            proposed: Vec::new(),
            term: 0,
            leader: None,
            election_at: Moment(0),
            successor: None,
            voters,
            next_voters: None,
            seats: BTreeMap::new(),
        }
    }

    pub fn log(&self) -> &[Bytes] {
        &self.log
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.leader
    }

    /// Whether every voter still has the disk that it votes with.
    pub fn is_whole(&self) -> bool {
        let has_disk =
            |(node, disk): &Voter| self.seats.get(node).is_some_and(|it| it.disk == *disk);
        self.next_voters.is_none() && self.voters.iter().all(has_disk)
    }

    pub fn can_lose_a_voter(&self) -> bool {
        self.is_whole() && self.voters.len() >= 3
    }

    /// A process starts, from the snapshot that its disk holds.
    pub fn join(&mut self, node: NodeId, disk: DiskId) -> Option<RaftEvent> {
        let snapshot = self.seats.remove(&node).and_then(|seat| seat.snapshot);
        let seat = Seat {
            disk,
            snapshot: snapshot.clone(),
            delivered: snapshot.as_ref().map_or(0, |(index, _)| *index),
            told: Leadership::default(),
            status: QuorumStatus::default(),
            heard: Moment(0),
            lags_until: Moment(0),
        };
        self.seats.insert(node, seat);
        snapshot.map(|(_, state)| RaftEvent::Snapshot(state))
    }

    /// A process ends. A leader that is back before an election carries on in its term.
    pub fn leave(&mut self, node: NodeId, death: Death) {
        if death == Death::Wipe {
            self.seats.remove(&node);
        }
        if self.leader == Some(node) {
            self.lose_some_proposals();
            match death {
                Death::Crash => self.election_at = self.agenda.now() + self.dice.millis(20, 300),
                Death::PowerCut => {}
                Death::Wipe => self.leader = None,
            }
        }
    }

    pub fn propose(&mut self, node: NodeId, term: u64, entry: Bytes) {
        if (self.leader, self.term) == (Some(node), term) {
            self.proposed.push(entry);
            self.alarm.set_in(self.dice.millis(1, 10));
        }
    }

    pub fn request(&mut self, node: NodeId, change: QuorumChange) {
        match change {
            _ if self.leader != Some(node) => {}
            QuorumChange::Transfer(to) => self.successor = Some(to),
            QuorumChange::SetVoters(voters) => {
                let members = self.members();
                if self.next_voters.is_none() && voters.iter().all(|it| members.contains(it)) {
                    self.next_voters = Some(voters);
                }
            }
        }
    }

    pub fn compact(&mut self, node: NodeId, index: usize, state: Bytes) {
        if let Some(seat) = self.seats.get_mut(&node) {
            seat.snapshot = seat.snapshot.take().max(Some((index, state)));
        }
    }

    /// Holds committed entries back from a follower.
    pub fn delay(&mut self, node: NodeId, until: Moment) {
        self.seats
            .entry(node)
            .and_modify(|seat| seat.lags_until = until);
    }

    pub fn depose(&mut self) {
        (self.leader, self.election_at) = (None, self.agenda.now());
    }

    pub fn step(&mut self, presence: &Presence<'_>) -> Vec<(NodeId, RaftEvent)> {
        let mut events = Vec::new();
        if !self.alarm.rings() {
            return events;
        }
        self.alarm.set_in(TICK);
        self.elect(presence);
        let is_backed = self
            .leader
            .is_some_and(|it| presence.has_majority(it, &self.voters));
        if is_backed {
            self.election_at = self.agenda.now() + self.dice.millis(600, 2000);
            self.commit(presence);
        }
        for &(node, disk) in presence.awake {
            let hears = |leader: &NodeId| presence.joins(*leader, (node, disk));
            let leader = self
                .leader
                .filter(|it| hears(it) && (*it != node || is_backed));
            let mut own = Vec::new();
            self.inform(node, leader, &mut own);
            events.extend(own.into_iter().map(|event| (node, event)));
        }
        events
    }

    fn elect(&mut self, presence: &Presence<'_>) {
        let can_win = |node: &NodeId| presence.has_majority(*node, &self.voters);
        let awake = self
            .voters
            .iter()
            .filter(|voter| presence.awake.contains(voter));
        let candidates: Vec<_> = awake.map(|(node, _)| *node).filter(can_win).collect();
        let is_vacant = !self.leader.is_some_and(|leader| can_win(&leader));
        let winner = match self.successor.take().filter(|it| candidates.contains(it)) {
            Some(successor) => successor,
            None if is_vacant
                && self.election_at <= self.agenda.now()
                && !candidates.is_empty() =>
            {
                self.dice.pick(&candidates)
            }
            None => return,
        };
        self.lose_some_proposals();
        (self.term, self.leader, self.next_voters) = (self.term + 1, Some(winner), None);
        tracing::info!(term = self.term, leader = %winner, "Raft elected");
    }

    fn lose_some_proposals(&mut self) {
        self.proposed
            .truncate(self.dice.range(0..=self.proposed.len()));
    }

    fn commit(&mut self, presence: &Presence<'_>) {
        let Some(leader) = self.leader else { return };
        self.log.append(&mut self.proposed);
        let is_agreed = |next: &mut Vec<_>| presence.has_majority(leader, next);
        if let Some(voters) = self.next_voters.take_if(is_agreed) {
            tracing::info!(?voters, "Raft changed its voters");
            self.voters = voters;
            if !self.voters.contains(&(leader, self.seats[&leader].disk)) {
                self.depose();
            }
        }
    }

    /// Tells a node what it learns from `leader`, or from hearing none.
    fn inform(&mut self, node: NodeId, leader: Option<NodeId>, events: &mut Vec<RaftEvent>) {
        let (now, term) = (self.agenda.now(), self.term);
        let confirmed = leader == Some(node);
        let status = leader.map(|leader| {
            self.replicate(leader, node, events);
            self.status(confirmed)
        });
        let seat = self
            .seats
            .get_mut(&node)
            .expect("a running node has joined");
        let view = match status {
            Some(status) => {
                if status != seat.status {
                    seat.status = status.clone();
                    events.push(RaftEvent::Status(status));
                }
                seat.heard = now;
                Leadership {
                    term,
                    leader,
                    confirmed,
                }
            }
            None if now - seat.heard < LEASE => seat.told,
            None => Leadership {
                term: seat.told.term,
                ..Leadership::default()
            },
        };
        if std::mem::replace(&mut seat.told, view) != view {
            // A leader is confirmed only once it has every entry.
            let position = if confirmed {
                events.len()
            } else {
                self.dice.range(0..=events.len())
            };
            events.insert(position, RaftEvent::Leadership(view));
        }
    }

    fn replicate(&mut self, leader: NodeId, node: NodeId, events: &mut Vec<RaftEvent>) {
        let snapshot = self.seats[&leader].snapshot.clone();
        let seat = self
            .seats
            .get_mut(&node)
            .expect("a running node has joined");
        let is_follower = node != leader;
        if seat.delivered == self.log.len() || (is_follower && self.agenda.now() < seat.lags_until)
        {
            return;
        }
        if is_follower && self.dice.percent(30) {
            return self.alarm.set_in(self.dice.millis(1, 20));
        }
        if let Some((index, state)) = snapshot.filter(|(index, _)| *index > seat.delivered) {
            seat.delivered = index;
            seat.snapshot = Some((index, state.clone()));
            events.push(RaftEvent::Snapshot(state));
        }
        events.extend(
            self.log[seat.delivered..]
                .iter()
                .cloned()
                .map(RaftEvent::Committed),
        );
        seat.delivered = self.log.len();
        if self.dice.percent(10) {
            events.push(RaftEvent::SnapshotWanted(seat.delivered));
        }
    }

    /// The voters, and every node as a learner with the disk that it has now.
    fn members(&self) -> Vec<Voter> {
        let seated = self.seats.iter().map(|(node, seat)| (*node, seat.disk));
        let learners = seated.filter(|member| !self.voters.contains(member));
        self.voters.iter().copied().chain(learners).collect()
    }

    fn status(&self, for_leader: bool) -> QuorumStatus {
        let member = |(node, disk)| {
            let seat = self
                .seats
                .get(&node)
                .filter(|seat| for_leader && seat.disk == disk);
            Member {
                node,
                disk,
                address: String::new(),
                voter: self.voters.contains(&(node, disk)),
                matched: seat.map(|seat| seat.delivered as u64),
            }
        };
        QuorumStatus {
            term: self.term,
            leader: self.leader,
            committed: self.log.len() as u64,
            members: self.members().into_iter().map(member).collect(),
            changing: self.next_voters.is_some(),
        }
    }
}
