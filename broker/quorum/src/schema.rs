//! What the quorum stores and sends, in types of our own so that openraft's may change.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use openraft::{BasicNode, EntryPayload};
use ottla_wire::{DiskId, NodeId};
use prost::{Message, Oneof};
use uuid::Uuid;

use crate::types::{self, Proposal};

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Member {
    #[prost(int32, tag = "1")]
    node: i32,
    #[prost(fixed64, tag = "2")]
    disk_high: u64,
    #[prost(fixed64, tag = "3")]
    disk_low: u64,
}

impl From<types::Member> for Member {
    fn from(member: types::Member) -> Self {
        let (disk_high, disk_low) = member.disk.0.as_u64_pair();
        Self {
            node: member.node.0,
            disk_high,
            disk_low,
        }
    }
}

impl From<Member> for types::Member {
    fn from(member: Member) -> Self {
        let disk = DiskId(Uuid::from_u64_pair(member.disk_high, member.disk_low));
        Self {
            node: NodeId(member.node),
            disk,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LogId {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    pub index: u64,
}

impl From<types::LogId> for LogId {
    fn from(id: types::LogId) -> Self {
        Self {
            term: id.leader_id.term,
            index: id.index,
        }
    }
}

impl From<LogId> for types::LogId {
    fn from(id: LogId) -> Self {
        types::log_id(id.term, id.index)
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Vote {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(message, required, tag = "2")]
    candidate: Member,
    #[prost(bool, tag = "3")]
    elected: bool,
}

impl From<types::Vote> for Vote {
    fn from(vote: types::Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.voted_for.into(),
            elected: vote.committed,
        }
    }
}

impl From<Vote> for types::Vote {
    fn from(vote: Vote) -> Self {
        Self {
            committed: vote.elected,
            ..Self::new(vote.term, vote.candidate.into())
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Located {
    #[prost(message, required, tag = "1")]
    pub member: Member,
    #[prost(string, tag = "2")]
    pub address: String,
}

#[derive(Clone, PartialEq, Message)]
struct Voters {
    #[prost(message, repeated, tag = "1")]
    members: Vec<Member>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Membership {
    /// Two while the voters change: the old set, then the new.
    #[prost(message, repeated, tag = "1")]
    voters: Vec<Voters>,
    #[prost(message, repeated, tag = "2")]
    members: Vec<Located>,
}

impl From<&types::Membership> for Membership {
    fn from(membership: &types::Membership) -> Self {
        let voters = |set: &BTreeSet<types::Member>| Voters {
            members: set.iter().copied().map(Member::from).collect(),
        };
        let located = |(member, node): (&types::Member, &BasicNode)| Located {
            member: (*member).into(),
            address: node.addr.clone(),
        };
        Self {
            voters: membership.get_joint_config().iter().map(voters).collect(),
            members: membership.nodes().map(located).collect(),
        }
    }
}

impl TryFrom<Membership> for types::Membership {
    type Error = io::Error;

    fn try_from(membership: Membership) -> io::Result<Self> {
        let voters = |set: Voters| set.members.into_iter().map(Into::into).collect();
        let node = |at: Located| (at.member.into(), BasicNode { addr: at.address });
        let nodes: BTreeMap<types::Member, _> = membership.members.into_iter().map(node).collect();
        Self::new(membership.voters.into_iter().map(voters).collect(), nodes).map_err(invalid)
    }
}

#[derive(Clone, PartialEq, Oneof)]
enum Content {
    #[prost(bytes = "bytes", tag = "2")]
    Proposal(Bytes),
    #[prost(message, tag = "3")]
    Membership(Membership),
    /// A new leader's first entry. It has a tag so that an unknown kind isn't taken for it.
    #[prost(message, tag = "4")]
    Blank(()),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    #[prost(message, required, tag = "1")]
    id: LogId,
    #[prost(oneof = "Content", tags = "2, 3, 4")]
    content: Option<Content>,
}

impl From<&types::Entry> for Entry {
    fn from(entry: &types::Entry) -> Self {
        let content = match &entry.payload {
            EntryPayload::Blank => Content::Blank(()),
            EntryPayload::Normal(proposal) => Content::Proposal(proposal.0.clone()),
            EntryPayload::Membership(membership) => Content::Membership(membership.into()),
        };
        Self {
            id: entry.log_id.into(),
            content: Some(content),
        }
    }
}

impl TryFrom<Entry> for types::Entry {
    type Error = io::Error;

    fn try_from(entry: Entry) -> io::Result<Self> {
        let payload = match entry
            .content
            .ok_or_else(|| invalid("an entry of an unknown kind"))?
        {
            Content::Blank(()) => EntryPayload::Blank,
            Content::Proposal(bytes) => EntryPayload::Normal(Proposal(bytes)),
            Content::Membership(membership) => EntryPayload::Membership(membership.try_into()?),
        };
        Ok(Self {
            log_id: entry.id.into(),
            payload,
        })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Snapshot {
    #[prost(message, optional, tag = "1")]
    last: Option<LogId>,
    #[prost(message, optional, tag = "2")]
    membership_id: Option<LogId>,
    #[prost(message, required, tag = "3")]
    membership: Membership,
    #[prost(bytes = "bytes", tag = "4")]
    state: Bytes,
}

impl From<&types::Snapshot> for Snapshot {
    fn from(snapshot: &types::Snapshot) -> Self {
        let stored = &snapshot.meta.last_membership;
        Self {
            last: snapshot.meta.last_log_id.map(Into::into),
            membership_id: stored.log_id().map(Into::into),
            membership: stored.membership().into(),
            state: snapshot.snapshot.clone(),
        }
    }
}

impl TryFrom<Snapshot> for types::Snapshot {
    type Error = io::Error;

    fn try_from(snapshot: Snapshot) -> io::Result<Self> {
        let membership_id = snapshot.membership_id.map(Into::into);
        let membership = snapshot.membership.try_into()?;
        let meta = types::SnapshotMeta {
            last_log_id: snapshot.last.map(Into::into),
            last_membership: types::StoredMembership::new(membership_id, membership),
        };
        Ok(Self {
            meta,
            snapshot: snapshot.state,
        })
    }
}

/// One change to the log file's state.
#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Change {
    #[prost(message, tag = "1")]
    Vote(Vote),
    #[prost(message, tag = "2")]
    Append(Entry),
    /// Drops the entries from this index on.
    #[prost(uint64, tag = "3")]
    Truncate(u64),
    /// Drops the entries up to and including this one.
    #[prost(message, tag = "4")]
    Purge(LogId),
    /// How many times the quorum that wrote this log had been rebuilt.
    #[prost(uint32, tag = "5")]
    Generation(u32),
    /// The quorum was rebuilt without this node, so all that it holds is void.
    #[prost(uint32, tag = "6")]
    Superseded(u32),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Record {
    #[prost(oneof = "Change", tags = "1, 2, 3, 4, 5, 6")]
    pub change: Option<Change>,
}

/// All that one write to the log file holds.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Records {
    #[prost(message, repeated, tag = "1")]
    pub records: Vec<Record>,
}

impl FromIterator<Change> for Records {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let records = changes.into_iter().map(|change| Record {
            change: Some(change),
        });
        Self {
            records: records.collect(),
        }
    }
}
