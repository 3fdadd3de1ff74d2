//! The calling side of a connection between members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use ottla_wire::{DiskId, NodeId};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::calls::{Answer, Append, Call, Install, Request, Response, Transfer};
use crate::schema::invalid;
use crate::store::Store;
use crate::types::{Member, Snapshot, Types, Vote};

/// A snapshot travels in one frame, so this bounds the size of the metadata.
const MAX_FRAME_BYTES: usize = 256 << 20;
/// An answer may wait for a slow disk, and giving up only costs a new connection.
const PATIENCE: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_A_SECOND: u64 = 1 << 20;

/// A byte stream to another member.
pub trait Link: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Link for T {}

/// Whom to reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub node: NodeId,
    /// If set, the same node on another disk will not do.
    pub disk: Option<DiskId>,
    /// Where it was last known to be. The dialer may know better.
    pub address: String,
}

impl Target {
    pub(crate) fn member(member: Member, address: &str) -> Self {
        Self {
            node: member.node,
            disk: Some(member.disk),
            address: address.to_owned(),
        }
    }
}

/// Opens links whose other end is passed to [`Callee::serve`](crate::Callee::serve).
pub trait Dialer: Send + Sync + 'static {
    /// Fails unless the other end has shown that it is `target`, in this cluster.
    fn dial<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, io::Result<Box<dyn Link>>>;
}

pub(crate) type Frames = Framed<Box<dyn Link>, LengthDelimitedCodec>;

pub(crate) fn frames(link: Box<dyn Link>) -> Frames {
    LengthDelimitedCodec::builder()
        .max_frame_length(MAX_FRAME_BYTES)
        .new_framed(link)
}

#[derive(Clone)]
pub(crate) struct Network {
    pub dialer: Arc<dyn Dialer>,
    pub store: Store,
}

impl Network {
    pub fn caller(&self, target: Target) -> Caller {
        Caller {
            network: self.clone(),
            target,
            idle: None,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Caller;

    async fn new_client(&mut self, member: Member, node: &BasicNode) -> Caller {
        self.caller(Target::member(member, &node.addr))
    }
}

pub(crate) struct Caller {
    network: Network,
    target: Target,
    /// Taken for the length of a call, so a call that is dropped takes its connection along.
    idle: Option<Frames>,
}

impl Caller {
    pub async fn call(&mut self, call: Call) -> io::Result<Answer> {
        let generation = self.network.store.generation();
        let request = Bytes::from(
            Request {
                generation,
                call: Some(call),
            }
            .encode_to_vec(),
        );
        let sending = Duration::from_secs(request.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let dialling = self.idle.as_ref().map_or(PATIENCE * 2, |_| Duration::ZERO);
        let patience = dialling + sending + PATIENCE;
        let response = tokio::time::timeout(patience, self.exchange(request)).await??;
        match response
            .answer
            .ok_or_else(|| invalid("an answer of an unknown kind"))?
        {
            Answer::Rebuilt(generation) => {
                self.network.store.meet_generation(generation).await?;
                Err(io::Error::other("the quorum was rebuilt"))
            }
            Answer::Refused(cause) => Err(io::Error::other(cause)),
            answer => Ok(answer),
        }
    }

    async fn exchange(&mut self, request: Bytes) -> io::Result<Response> {
        let mut link = match self.idle.take() {
            Some(link) => link,
            None => frames(self.network.dialer.dial(&self.target).await?),
        };
        link.send(request).await?;
        let frame = link.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        self.idle = Some(link);
        Ok(Response::decode(frame.freeze())?)
    }

    /// Makes the call, and takes any answer that `read` doesn't know for a failure.
    async fn ask<T>(
        &mut self,
        call: Call,
        read: fn(Answer) -> Option<T>,
    ) -> Result<T, Unreachable<Types>> {
        let answer = self
            .call(call)
            .await
            .map_err(|error| Unreachable::new(&error))?;
        read(answer).ok_or_else(|| Unreachable::from_string("the answer does not fit the call"))
    }
}

fn ballot(answer: Answer) -> Option<VoteResponse<Types>> {
    match answer {
        Answer::Ballot(ballot) => Some(ballot.into()),
        _ => None,
    }
}

impl RaftNetworkV2<Types> for Caller {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let call = Call::Append(Append {
            leader: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        });
        let read = |answer| match answer {
            Answer::Heard(()) => Some(Ok(None)),
            Answer::Matched(id) => Some(Ok(Some(id.into()))),
            Answer::Conflict(id) => Some(Err(AppendError::Conflict {
                log_id: id.into(),
                hint: None,
            })),
            Answer::Vote(vote) => Some(Err(AppendError::HigherVote(vote.into()))),
            _ => None,
        };
        Ok(self.ask(call, read).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(Call::Vote(request.into()), ballot).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(Call::PreVote(request.into()), ballot).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = Call::Install(Install {
            leader: vote.into(),
            snapshot: (&snapshot).into(),
        });
        let read = |answer| match answer {
            Answer::Vote(vote) => Some(SnapshotResponse::new(vote.into())),
            _ => None,
        };
        tokio::select! {
            response = self.ask(call, read) => Ok(response?),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = Call::Transfer(Transfer {
            leader: (*request.from_leader()).into(),
            to: (*request.to_node_id()).into(),
            last: request.last_log_id().map(|id| (*id).into()),
        });
        Ok(self.ask(call, |_| Some(Ok(()))).await?)
    }
}
