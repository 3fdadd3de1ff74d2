//! The calls between members, as they travel.

use openraft::raft::{VoteRequest, VoteResponse};
use prost::{Message, Oneof};

use crate::schema::{Entry, Located, LogId, Snapshot, Vote};
use crate::types::Types;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Request {
    /// How many times the caller's quorum has been rebuilt.
    #[prost(uint32, tag = "1")]
    pub generation: u32,
    #[prost(oneof = "Call", tags = "2, 3, 4, 5, 6, 7")]
    pub call: Option<Call>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Call {
    #[prost(message, tag = "2")]
    Append(Append),
    #[prost(message, tag = "3")]
    PreVote(Candidacy),
    #[prost(message, tag = "4")]
    Vote(Candidacy),
    #[prost(message, tag = "5")]
    Install(Install),
    #[prost(message, tag = "6")]
    Transfer(Transfer),
    /// The caller wants the log, at this address.
    #[prost(string, tag = "7")]
    Join(String),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = "1")]
    pub leader: Vote,
    #[prost(message, optional, tag = "2")]
    pub previous: Option<LogId>,
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<Entry>,
    #[prost(message, optional, tag = "4")]
    pub committed: Option<LogId>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Candidacy {
    #[prost(message, required, tag = "1")]
    vote: Vote,
    #[prost(message, optional, tag = "2")]
    last: Option<LogId>,
    #[prost(message, optional, tag = "3")]
    invited_by: Option<Vote>,
}

impl From<VoteRequest<Types>> for Candidacy {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            invited_by: request.leadership_transfer_from.map(Into::into),
        }
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(candidacy: Candidacy) -> Self {
        Self {
            vote: candidacy.vote.into(),
            last_log_id: candidacy.last.map(Into::into),
            leadership_transfer_from: candidacy.invited_by.map(Into::into),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Install {
    #[prost(message, required, tag = "1")]
    pub leader: Vote,
    #[prost(message, required, tag = "2")]
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Transfer {
    #[prost(message, required, tag = "1")]
    pub leader: Vote,
    #[prost(message, required, tag = "2")]
    pub to: crate::schema::Member,
    #[prost(message, optional, tag = "3")]
    pub last: Option<LogId>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Response {
    #[prost(oneof = "Answer", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub answer: Option<Answer>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Answer {
    /// The call was heard, and there is nothing to say.
    #[prost(message, tag = "1")]
    Heard(()),
    #[prost(message, tag = "2")]
    Matched(LogId),
    #[prost(message, tag = "3")]
    Conflict(LogId),
    /// The callee's vote: after a snapshot, or because it is above the caller's.
    #[prost(message, tag = "4")]
    Vote(Vote),
    #[prost(message, tag = "5")]
    Ballot(Ballot),
    /// Where to join.
    #[prost(message, tag = "6")]
    Leader(Located),
    /// The caller belongs to a quorum that was replaced by this generation.
    #[prost(uint32, tag = "7")]
    Rebuilt(u32),
    #[prost(string, tag = "8")]
    Refused(String),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Ballot {
    #[prost(message, required, tag = "1")]
    vote: Vote,
    #[prost(bool, tag = "2")]
    granted: bool,
    #[prost(message, optional, tag = "3")]
    last: Option<LogId>,
}

impl From<VoteResponse<Types>> for Ballot {
    fn from(response: VoteResponse<Types>) -> Self {
        Self {
            vote: response.vote.into(),
            granted: response.vote_granted,
            last: response.last_log_id.map(Into::into),
        }
    }
}

impl From<Ballot> for VoteResponse<Types> {
    fn from(ballot: Ballot) -> Self {
        Self {
            vote: ballot.vote.into(),
            vote_granted: ballot.granted,
            last_log_id: ballot.last.map(Into::into),
        }
    }
}
