//! Elections that don't wait for a timeout.
//!
//! The timeouts are long, so that a busy machine causes no election. A node that has just started,
//! or whose connection to the leader was refused, has no reason to wait them out. It only asks for
//! pre-votes, so nothing happens unless a majority has lost the leader too.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::Fatal;
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use openraft::{Instant as _, TokioInstant};
use ottla_wire::NodeId;
use tokio::time::{Instant, sleep};

use crate::replica::{LEASE, Replica};
use crate::types::{Member, Types};

/// Voters take turns this far apart, so that they don't split the vote.
const TURN: Duration = Duration::from_millis(80);
/// Lets the other voters see what we saw.
const HEAD_START: Duration = Duration::from_millis(20);
/// The time left to an election under way, which syncs two disks.
const BALLOT: Duration = Duration::from_millis(700);
/// After this, the timeouts take over.
const EFFORT: Duration = Duration::from_secs(3);

impl Replica {
    pub fn handle_refused(&self, node: NodeId) {
        if self
            .leader(LEASE)
            .is_some_and(|leader| leader.node == node && leader != self.me)
        {
            self.refused_at.send_replace(Some(TokioInstant::now()));
            self.hurry.notify_one();
        }
    }

    /// A leader that campaigns for a later term has restarted, maybe too quickly for any
    /// connection to be refused.
    pub fn handle_candidate(&self, candidate: Member, request: &VoteRequest<Types>) {
        if request.vote.leader_id.term > self.read(|metrics| metrics.current_term) {
            self.handle_refused(candidate.node);
        }
    }

    pub async fn hurry_elections(self: Arc<Self>) -> Result<(), Fatal<Types>> {
        loop {
            if !self.leader_is_alive() && !self.leads() {
                self.end_lease().await?;
                self.campaign().await?;
            }
            self.hurry.notified().await;
        }
    }

    /// openraft ends a lease early only when told that the leader hands over to someone else.
    /// That is safe here, as nothing is read under a lease.
    async fn end_lease(&self) -> Result<(), Fatal<Types>> {
        let nobody = Member {
            node: NodeId(-1),
            ..self.me
        };
        let request = TransferLeaderRequest::new(self.read(|metrics| metrics.vote), nobody, None);
        self.raft.handle_transfer_leader(request).await.map(drop)
    }

    async fn campaign(&self) -> Result<(), Fatal<Types>> {
        let until = Instant::now() + EFFORT;
        let my_turn = TURN * self.rank();
        let mut term = self.read(|metrics| metrics.current_term);
        let mut pause = HEAD_START + my_turn;
        while Instant::now() < until {
            sleep(pause).await;
            if self.leader_is_alive() {
                break;
            }
            let now = self.read(|metrics| metrics.current_term);
            pause = my_turn + if now == term { TURN } else { BALLOT };
            if now == term {
                self.raft.trigger().elect(true).await?;
            }
            term = now;
        }
        Ok(())
    }

    /// How many voters go first. The last leader, which may be dead, goes last.
    fn rank(&self) -> u32 {
        self.read(|metrics| {
            let last_leader = metrics
                .vote
                .committed
                .then_some(metrics.vote.leader_id.voted_for);
            let place = |voter: Member| (Some(voter) == last_leader, voter);
            let voters = metrics.membership_config.voter_ids();
            voters
                .filter(|voter| place(*voter) < place(self.me))
                .count() as u32
        })
    }
}
