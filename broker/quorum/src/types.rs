//! Who is in the quorum, and the types that openraft is given.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use ottla_wire::{DiskId, NodeId};

/// One life of a node. A wiped disk has forgotten its vote, so it counts as someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub node: NodeId,
    pub disk: DiskId,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} on disk {}", self.node, self.disk)
    }
}

/// Members with their peer addresses.
pub type Roster = BTreeMap<Member, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proposal(pub Bytes);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = (),
        NodeId = Member,
        // One leader a term, so that a term can serve as the controller's epoch.
        LeaderId = LeaderId<u64, Member>,
);

pub(crate) type Raft = openraft::Raft<Types, crate::machine::Machine>;
pub(crate) type Entry = openraft::Entry<Term, openraft::EntryPayload<Proposal, Membership>>;
pub(crate) type LogId = openraft::LogId<Term>;
pub(crate) type Membership = openraft::Membership<Member, openraft::BasicNode>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Snapshot = openraft::Snapshot<Term, Membership, Bytes>;
pub(crate) type SnapshotMeta = openraft::SnapshotMeta<Term, Membership>;
pub(crate) type StoredMembership = openraft::StoredMembership<Term, Membership>;
pub(crate) type Term = openraft::vote::leader_id_std::CommittedLeaderId<u64>;
pub(crate) type Vote = openraft::Vote<LeaderId<u64, Member>>;

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(Term::new(term), index)
}

/// An entry that makes all of `roster` the voters.
pub(crate) fn voters_entry(log_id: LogId, roster: &Roster) -> Entry {
    let node = |(member, address): (&Member, &String)| (*member, openraft::BasicNode::new(address));
    let nodes: BTreeMap<_, _> = roster.iter().map(node).collect();
    let payload = openraft::EntryPayload::Membership(nodes.into());
    Entry { log_id, payload }
}
