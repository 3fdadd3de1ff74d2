//! Joining as a learner, and changes of the voters.
//!
//! Every node of the cluster is at least a learner. It asks to be one whenever it is out of touch,
//! so the leader may drop a silent learner without knowing whether it is gone for good.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::{BasicNode, ChangeMembers};
use ottla_wire::NodeId;
use tokio::time::{Instant, sleep};

use crate::caller::Target;
use crate::calls::{Answer, Call};
use crate::events::Status;
use crate::replica::{LEASE, Replica};
use crate::schema::Located;
use crate::types::Member;

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LAST_RETRY: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// For a learner whose node has come back on another disk.
const FORGET_REPLACED_AFTER: Duration = Duration::from_secs(3);

impl Replica {
    /// Keeps this node a member, at its present address.
    pub async fn stay_joined(self: Arc<Self>, seeds: BTreeMap<NodeId, String>) {
        let mut pause = FIRST_RETRY;
        loop {
            let listed = self.address_of(self.me).as_ref() == Some(&self.address);
            if listed && self.leader_is_alive() {
                sleep(LAST_RETRY).await;
                continue;
            }
            if self.leads() {
                self.handle_join(self.me, self.address.clone()).await;
            }
            // One address that swallows connections must not hold up the next round.
            tokio::time::timeout(LEASE, self.ask_to_join(&seeds))
                .await
                .ok();
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 3 / 2);
        }
    }

    async fn ask_to_join(&self, seeds: &BTreeMap<NodeId, String>) {
        let members = self
            .status()
            .members
            .into_iter()
            .map(|it| (it.member.node, it.address));
        let known: BTreeSet<_> = members.chain(seeds.clone()).collect();
        let ask = |(node, address)| async move {
            let mut caller = self.network.caller(Target {
                node,
                disk: None,
                address,
            });
            caller.call(Call::Join(self.address.clone())).await
        };
        let others = known.iter().filter(|(node, _)| *node != self.me.node);
        let mut answers: FuturesUnordered<_> = others.cloned().map(ask).collect();
        let mut asked = known.clone();
        while let Some(answer) = answers.next().await {
            if let Ok(Answer::Leader(leader)) = answer {
                let place = (Member::from(leader.member).node, leader.address);
                if asked.insert(place.clone()) {
                    answers.push(ask(place));
                }
            }
        }
    }

    pub async fn handle_join(&self, member: Member, address: String) -> Answer {
        if self.leads() {
            self.raft.trigger().reset_backoff([member]).await.ok();
            if self.address_of(member).as_ref() != Some(&address) {
                let nodes = BTreeMap::from([(member, BasicNode { addr: address })]);
                self.change(ChangeMembers::SetNodes(nodes));
            }
            return Answer::Heard(());
        }
        let Some(leader) = self.leader(LEASE) else {
            // The caller may be the voter that a majority was waiting for.
            self.hurry.notify_one();
            return Answer::Heard(());
        };
        self.address_of(leader)
            .map_or(Answer::Heard(()), |address| {
                Answer::Leader(Located {
                    member: leader.into(),
                    address,
                })
            })
    }

    pub fn transfer(&self, heir: Member) {
        let raft = self.raft.clone();
        tokio::spawn(async move { raft.trigger().transfer_leader(heir).await });
    }

    /// Starts the change, unless another is under way. Whoever wants it asks until it shows.
    pub fn change(&self, change: ChangeMembers<Member, BasicNode>) {
        let Ok(turn) = self.changing.clone().try_lock_owned() else {
            return;
        };
        let raft = self.raft.clone();
        tokio::spawn(async move {
            let keep_as_learners = true;
            if let Err(error) = raft.change_membership(change, keep_as_learners).await {
                tracing::debug!(%error, "the quorum's membership did not change");
            }
            drop(turn);
        });
    }
}

/// The leader's chores.
#[derive(Default)]
pub(crate) struct Upkeep {
    /// When this leader first saw each learner that has yet to answer it.
    unheard: BTreeMap<Member, Instant>,
}

impl Upkeep {
    pub fn run(&mut self, replica: &Replica, status: &Status) {
        let sets = replica.read(|metrics| metrics.membership_config.get_joint_config().clone());
        if let [_, wanted] = &sets[..] {
            // The leader that began this change may have died halfway.
            return replica.change(ChangeMembers::ReplaceAllVoters(wanted.clone()));
        }
        let voters = status.members.iter().filter(|it| it.voter);
        if voters.clone().all(|voter| voter.member != replica.me) {
            // openraft lets a learner go on leading.
            let heir = voters.max_by_key(|voter| voter.matched);
            return heir
                .into_iter()
                .for_each(|heir| replica.transfer(heir.member));
        }
        let gone = self.gone(status);
        if !gone.is_empty() {
            replica.change(ChangeMembers::RemoveNodes(gone));
        }
    }

    fn gone(&mut self, status: &Status) -> BTreeSet<Member> {
        let answering = status
            .members
            .iter()
            .filter(|it| it.silent_for.is_some_and(|s| s < LEASE));
        let answering: BTreeSet<_> = answering.map(|it| it.member.node).collect();
        let earlier = std::mem::take(&mut self.unheard);
        let mut gone = BTreeSet::new();
        for learner in status.members.iter().filter(|it| !it.voter) {
            let silent_for = learner.silent_for.unwrap_or_else(|| {
                let since = earlier
                    .get(&learner.member)
                    .copied()
                    .unwrap_or_else(Instant::now);
                self.unheard.insert(learner.member, since);
                since.elapsed()
            });
            let replaced = answering.contains(&learner.member.node);
            if silent_for
                > if replaced {
                    FORGET_REPLACED_AFTER
                } else {
                    FORGET_AFTER
                }
            {
                gone.insert(learner.member);
            }
        }
        gone
    }
}
