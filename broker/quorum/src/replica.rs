//! This node's copy of the log, as every task of the quorum shares it.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState, TokioInstant};
use tokio::sync::{Mutex, Notify, watch};

use crate::caller::Network;
use crate::events::{MemberStatus, Status};
use crate::types::{Member, Metrics, Raft};

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(300);
/// How long a follower stands by a silent leader. It then waits 1 to 1.5 s more to campaign.
pub(crate) const LEASE: Duration = Duration::from_millis(1500);

pub(crate) struct Replica {
    pub raft: Raft,
    pub network: Network,
    pub me: Member,
    pub address: String,
    /// When a connection to the leader was last refused.
    pub refused_at: watch::Sender<Option<TokioInstant>>,
    /// Signalled when an election might succeed now.
    pub hurry: Notify,
    /// Held while this node changes the membership.
    pub changing: Arc<Mutex<()>>,
}

impl Replica {
    pub fn read<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub fn leads(&self) -> bool {
        self.read(|metrics| metrics.state == ServerState::Leader)
    }

    /// The leader, if there was a sign of its leadership `within` that time and none of its death.
    pub fn leader(&self, within: Duration) -> Option<Member> {
        self.read(|metrics| {
            let sign = match metrics.state {
                // A sole voter has nobody to hear from.
                ServerState::Leader if metrics.membership_config.voter_ids().eq([self.me]) => {
                    return Some(self.me);
                }
                ServerState::Leader => *metrics.last_quorum_acked?,
                _ => *metrics.last_leader_contact?,
            };
            let fresh = sign.elapsed() < within && Some(sign) > *self.refused_at.borrow();
            metrics.current_leader.filter(|_| fresh)
        })
    }

    pub fn leader_is_alive(&self) -> bool {
        self.leader(LEASE).is_some()
    }

    pub fn address_of(&self, member: Member) -> Option<String> {
        self.read(|metrics| Some(metrics.membership_config.get_node(&member)?.addr.clone()))
    }

    pub fn status(&self) -> Status {
        self.read(|metrics| {
            let membership = &metrics.membership_config;
            let matched = |member| {
                metrics
                    .replication
                    .as_ref()?
                    .get(member)?
                    .map(|id| id.index)
            };
            let silent_for = |member: &Member| match metrics.heartbeat.as_ref()? {
                _ if *member == self.me => Some(Duration::ZERO),
                heard => heard.get(member)?.map(|at| at.elapsed()),
            };
            let members = membership.nodes().map(|(member, node)| MemberStatus {
                member: *member,
                address: node.addr.clone(),
                voter: membership.voter_ids().any(|voter| voter == *member),
                matched: matched(member),
                silent_for: silent_for(member),
            });
            Status {
                members: members.collect(),
                last_index: metrics.last_log_index.unwrap_or(0),
                committed: metrics.local_committed.map_or(0, |id| id.index),
                changing: membership.get_joint_config().len() > 1
                    || membership.log_id() != metrics.committed_membership_config.log_id(),
            }
        })
    }
}
