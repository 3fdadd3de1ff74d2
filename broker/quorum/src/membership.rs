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
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::caller::{Caller, Target};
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

/// A node, and an address that it may be at.
type Place = (NodeId, String);

impl Replica {
    /// Keeps this node a member, at its present address.
    pub async fn stay_joined(self: Arc<Self>, seeds: BTreeMap<NodeId, String>) {
        loop {
            self.join(&seeds).await;
            sleep(LAST_RETRY).await;
        }
    }

    fn is_joined(&self) -> bool {
        self.address_of(self.me).as_ref() == Some(&self.address) && self.leader_is_alive()
    }

    /// Asks every node that it knows of, round after round, until it is in touch with a leader.
    ///
    /// When the leader is slow, all nodes do this at once. So each keeps its connections, and has
    /// one call out to a node at most, or their handshakes would keep the leader slow.
    async fn join(&self, seeds: &BTreeMap<NodeId, String>) {
        // A caller is missing from its place while its call is out.
        let mut callers: BTreeMap<Place, Option<Caller>> = BTreeMap::new();
        let (mut answers, mut pause) = (FuturesUnordered::new(), FIRST_RETRY);
        while !self.is_joined() {
            if self.leads() {
                self.handle_join(self.me, self.address.clone()).await;
            }
            let members = self.status().members.into_iter();
            let members = members.map(|it| (it.member.node, it.address));
            let mut asked: BTreeSet<Place> = members.chain(seeds.clone()).collect();
            let others = asked.iter().filter(|(node, _)| *node != self.me.node);
            answers.extend(others.filter_map(|place| self.ask(&mut callers, place.clone())));

            let round_ends = Instant::now() + pause;
            while let Ok(Some((place, caller, leader))) =
                timeout_at(round_ends, answers.next()).await
            {
                callers.insert(place, Some(caller));
                let leader = leader.filter(|place| asked.insert(place.clone()));
                answers.extend(leader.and_then(|place| self.ask(&mut callers, place)));
            }
            sleep_until(round_ends).await;
            pause = LAST_RETRY.min(pause * 3 / 2);
        }
    }

    /// A call to join, unless one to that place is out. It gives where the leader is said to be.
    fn ask(
        &self,
        callers: &mut BTreeMap<Place, Option<Caller>>,
        place: Place,
    ) -> Option<impl Future<Output = (Place, Caller, Option<Place>)> + use<>> {
        let connect = |(node, address): &Place| {
            Some(self.network.caller(Target {
                node: *node,
                disk: None,
                address: address.clone(),
            }))
        };
        let mut caller = callers
            .entry(place.clone())
            .or_insert_with_key(connect)
            .take()?;
        let call = Call::Join(self.address.clone());
        Some(async move {
            let leader = match caller.call(call).await {
                Ok(Answer::Leader(it)) => Some((Member::from(it.member).node, it.address)),
                _ => None,
            };
            (place, caller, leader)
        })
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
