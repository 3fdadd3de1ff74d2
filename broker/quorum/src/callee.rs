//! The answering side of a connection between members.

use std::error::Error;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteResponse};
use prost::Message;

use crate::caller::{Link, frames};
use crate::calls::{Answer, Append, Call, Request, Response};
use crate::replica::Replica;
use crate::types::Member;

type Outcome = Result<Answer, Box<dyn Error + Send + Sync>>;

/// Answers other members' calls.
#[derive(Clone)]
pub struct Callee(pub(crate) Arc<Replica>);

impl Callee {
    /// Serves `link` until it closes. `from` has shown that it belongs to this cluster.
    pub async fn serve(&self, from: Member, link: Box<dyn Link>) -> io::Result<()> {
        let mut link = frames(link);
        while let Some(frame) = link.next().await {
            let request = Request::decode(frame?.freeze())?;
            let outcome = self.answer(from, request).await;
            let answer = Some(outcome.unwrap_or_else(|error| Answer::Refused(error.to_string())));
            link.send(Bytes::from(Response { answer }.encode_to_vec()))
                .await?;
        }
        Ok(())
    }

    async fn answer(&self, from: Member, request: Request) -> Outcome {
        let Replica { raft, network, .. } = &*self.0;
        let generation = network.store.meet_generation(request.generation).await?;
        if request.generation < generation {
            return Ok(Answer::Rebuilt(generation));
        }
        let call = request.call.ok_or("a call of an unknown kind")?;
        if let Call::PreVote(request) = call {
            self.0.handle_candidate(from, &request.into());
        }
        Ok(match call {
            Call::Append(append) => self.append(append).await?,
            // openraft's own lease stays off for a whole term once we have ended it.
            Call::PreVote(_) if self.0.leader_is_alive() => {
                let vote = self.0.read(|metrics| metrics.vote);
                Answer::Ballot(VoteResponse::new(vote, None, false).into())
            }
            Call::PreVote(request) => Answer::Ballot(raft.pre_vote(request.into()).await?.into()),
            Call::Vote(request) => Answer::Ballot(raft.vote(request.into()).await?.into()),
            Call::Install(install) => {
                let snapshot = install.snapshot.try_into()?;
                let response = raft
                    .install_full_snapshot(install.leader.into(), snapshot)
                    .await?;
                Answer::Vote(response.vote.into())
            }
            Call::Transfer(call) => {
                let last = call.last.map(Into::into);
                let request = TransferLeaderRequest::new(call.leader.into(), call.to.into(), last);
                raft.handle_transfer_leader(request).await??;
                Answer::Heard(())
            }
            Call::Join(address) => self.0.handle_join(from, address).await,
        })
    }

    async fn append(&self, append: Append) -> Outcome {
        let entries = append.entries.into_iter().map(TryInto::try_into);
        let request = AppendEntriesRequest {
            vote: append.leader.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: entries.collect::<io::Result<_>>()?,
            leader_commit: append.committed.map(Into::into),
        };
        Ok(match self.0.raft.append_entries(request).await? {
            Ok(None) => Answer::Heard(()),
            Ok(Some(matched)) => Answer::Matched(matched.into()),
            Err(AppendError::Conflict { log_id, .. }) => Answer::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Answer::Vote(vote.into()),
        })
    }
}
