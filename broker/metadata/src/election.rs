//! Who leads a partition and who is in sync: every rule for changing a [`Partition`].
//!
//! Each function takes a partition as the image has it, and gives its next state for a
//! [`Record::Partition`](crate::Record::Partition).

use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, PartitionId};

use crate::{Image, IsrChange, Partition, PartitionEpoch, Refusal, Topic};

/// A new partition, led by the first of `replicas` that is active.
pub fn create(image: &Image, replicas: Vec<NodeId>) -> Result<Partition, Refusal> {
    check_replicas(image, &replicas)?;
    let mut isr = replicas.clone();
    isr.retain(|node| image.is_active(*node));
    let Some(&leader) = isr.first() else {
        return Err(bad_assignment("none of the assigned brokers is running"));
    };
    Ok(Partition {
        replicas,
        isr,
        elr: Vec::new(),
        adding: Vec::new(),
        removing: Vec::new(),
        wiped: Vec::new(),
        leader: Some(leader),
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
    })
}

/// Refuses a list that is empty, repeats a node, or names one that is no registered broker.
pub fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Refusal> {
    if replicas.is_empty() {
        return Err(bad_assignment("a partition needs at least one replica"));
    }
    for (position, node) in replicas.iter().enumerate() {
        if !image.broker(*node).is_some_and(|it| it.roles.broker) {
            return Err(bad_assignment(format!("there is no broker {node}")));
        }
        if replicas[..position].contains(node) {
            return Err(bad_assignment(format!("broker {node} is assigned twice")));
        }
    }
    Ok(())
}

/// Brings a partition in line with the state of its brokers. `None` if it already is.
pub fn settle(image: &Image, topic: &Topic, partition: &Partition) -> Option<Partition> {
    let at_rest = partition.leader.is_some()
        && !partition.is_moving()
        && partition.isr.iter().all(|node| image.is_active(*node));
    if at_rest {
        return None;
    }
    Change::new(image, topic, partition).finish_if_changed()
}

/// How a node's copies stopped being trustworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Synced data may be missing from the same disk.
    Damaged,
    /// It has another disk.
    Wiped,
}

/// Takes a node that may have lost committed records out of the ISR and the ELR.
pub fn distrust(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
    node: NodeId,
    loss: Loss,
) -> Option<Partition> {
    if !partition.replicas.contains(&node) {
        return None;
    }
    let mut change = Change::new(image, topic, partition);
    change.next.isr.retain(|member| *member != node);
    change.complete.retain(|member| *member != node);
    if loss == Loss::Wiped && !partition.wiped.contains(&node) {
        change.next.wiped.push(node);
    }
    change.finish_if_changed()
}

/// Stops counting on a copy that holds a corrupt batch, if a live one holds all that is committed.
pub fn drop_damaged(image: &Image, id: PartitionId, node: NodeId) -> Option<Partition> {
    let (topic, partition) = (image.topic(id.topic)?, image.partition(id)?);
    // A leader that is alone in the ISR can't refill the others, so it must give way to the ELR.
    let mut complete = partition.isr.iter().chain(&partition.elr);
    let has_source = complete.any(|it| *it != node && image.is_active(*it));
    if !has_source || !partition.replicas.contains(&node) {
        return None;
    }
    let mut next = distrust(image, topic, partition, node, Loss::Wiped)
        .unwrap_or_else(|| Change::new(image, topic, partition).finish());
    // In a new epoch the leader forgets what the node had acknowledged, and so can't add it back.
    next.leader_epoch = LeaderEpoch(partition.leader_epoch.0 + 1);
    Some(next)
}

/// Grants the wish of `leader` for a new ISR. The partition epoch rises even if the ISR is the
/// same, which voids any older wish that is still on its way.
pub fn alter_isr(image: &Image, leader: NodeId, wish: &IsrChange) -> Result<Partition, ErrorCode> {
    let topic = (image.topic(wish.partition.topic)).ok_or(ErrorCode::UnknownTopicId)?;
    let partition =
        (topic.partition(wish.partition.index)).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    if wish.leader_epoch > partition.leader_epoch
        || wish.partition_epoch > partition.partition_epoch
    {
        // The leader has seen more than we have, so it is we who are deposed.
        return Err(ErrorCode::NotController);
    }
    if wish.leader_epoch < partition.leader_epoch || partition.leader != Some(leader) {
        return Err(ErrorCode::FencedLeaderEpoch);
    }
    if wish.partition_epoch < partition.partition_epoch {
        return Err(ErrorCode::InvalidUpdateVersion);
    }
    let mut isr = partition.replicas.clone();
    isr.retain(|node| wish.isr.iter().any(|(member, _)| member == node));
    if isr.len() != wish.isr.len() || !isr.contains(&leader) {
        return Err(ErrorCode::InvalidRequest);
    }
    // Members that stay need no check: a restart would have taken them out, and changed the epoch.
    let mut joining = (wish.isr.iter()).filter(|(node, _)| !partition.isr.contains(node));
    let eligible = joining.all(|(node, epoch)| {
        (image.broker(*node)).is_some_and(|it| it.is_active() && it.epoch == *epoch)
    });
    if !eligible {
        return Err(ErrorCode::IneligibleReplica);
    }
    let mut change = Change::new(image, topic, partition);
    change.next.isr = isr;
    Ok(change.finish())
}

/// Hands leadership to the first replica.
pub fn elect_preferred(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
) -> Result<Partition, ErrorCode> {
    let preferred = partition.replicas.first().copied();
    if partition.leader == preferred {
        return Err(ErrorCode::ElectionNotNeeded);
    }
    if !preferred.is_some_and(|node| partition.isr.contains(&node) && image.is_active(node)) {
        return Err(ErrorCode::PreferredLeaderNotAvailable);
    }
    let mut change = Change::new(image, topic, partition);
    change.next.leader = preferred;
    Ok(change.finish())
}

/// Gives an offline partition a leader on somebody's explicit order, whatever records that loses.
/// An empty disk is chosen only when every replica is one.
pub fn elect_unclean(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
) -> Result<Partition, ErrorCode> {
    if partition.leader.is_some() {
        return Err(ErrorCode::ElectionNotNeeded);
    }
    let mut change = Change::new(image, topic, partition);
    change.unclean = true;
    let mut originals = (partition.replicas.iter()).filter(|it| !partition.adding.contains(it));
    if originals.all(|node| partition.wiped.contains(node)) {
        change.next.wiped.retain(|node| !image.is_active(*node));
    }
    let next = change.finish();
    match next.leader {
        Some(_) => Ok(next),
        None => Err(ErrorCode::EligibleLeadersNotAvailable),
    }
}

/// Starts a move to `target`, in place of any under way. No replica goes before the new ones are in
/// sync. `None` if the partition is there, or on its way there, already.
pub fn reassign(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
    target: &[NodeId],
) -> Result<Option<Partition>, Refusal> {
    check_replicas(image, target)?;
    let is_original =
        |node: &NodeId| partition.replicas.contains(node) && !partition.adding.contains(node);
    let mut change = Change::new(image, topic, partition);
    let next = &mut change.next;
    next.adding = target
        .iter()
        .copied()
        .filter(|it| !is_original(it))
        .collect();
    // What an earlier move was adding can go at once, unless it has come to hold committed records.
    next.removing = (partition.replicas.iter().copied())
        .filter(|node| !target.contains(node))
        .filter(|it| is_original(it) || partition.isr.contains(it) || partition.elr.contains(it))
        .collect();
    let passing = next.removing.iter().filter(|node| !is_original(node));
    next.adding.extend(passing);
    next.replicas = [target, &next.removing].concat();
    Ok(change.finish_if_changed())
}

/// Takes a move back, unless that would drop the only replicas that hold every committed record.
pub fn cancel_reassignment(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
) -> Result<Partition, Refusal> {
    if !partition.is_moving() {
        let code = ErrorCode::NoReassignmentInProgress;
        return Err(Refusal::new(code, "the partition is not being moved"));
    }
    let mut change = Change::new(image, topic, partition);
    let stays = |node: &NodeId| !partition.adding.contains(node);
    let is_lost = !change.complete.is_empty() && !change.complete.iter().any(stays);
    if is_lost && !change.unclean {
        return Err(bad_assignment(
            "only replicas that the move added are in sync, so cancelling it would lose records",
        ));
    }
    change.next.replicas.retain(stays);
    change.next.adding.clear();
    change.next.removing.clear();
    Ok(change.finish())
}

fn bad_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, message)
}

/// One step of a partition. Callers edit `next`, and `finish` restores every invariant.
struct Change<'a> {
    image: &'a Image,
    topic: &'a Topic,
    before: &'a Partition,
    next: Partition,
    /// The replicas that hold every committed record, the one with the longest log likely first.
    complete: Vec<NodeId>,
    unclean: bool,
}

impl<'a> Change<'a> {
    fn new(image: &'a Image, topic: &'a Topic, before: &'a Partition) -> Self {
        let mut complete = [&before.isr[..], &before.elr].concat();
        complete.sort_by_key(|node| Some(*node) != before.leader);
        Self {
            image,
            topic,
            before,
            next: before.clone(),
            complete,
            unclean: image.allows_unclean_election(topic),
        }
    }

    fn finish_if_changed(self) -> Option<Partition> {
        let before = self.before;
        let mut next = self.finish();
        let epoch = std::mem::replace(&mut next.partition_epoch, before.partition_epoch);
        (next != *before).then_some(Partition {
            partition_epoch: epoch,
            ..next
        })
    }

    fn finish(mut self) -> Partition {
        self.drop_absent();
        self.elect();
        if self.complete_move() {
            self.drop_absent();
            self.elect();
        }
        let mut next = self.next;
        next.elr = self.complete;
        next.elr.retain(|node| !next.isr.contains(node));
        if next.isr.len() >= self.image.min_isr(self.topic, &next) {
            next.elr.clear();
        }
        (next.wiped).retain(|node| next.replicas.contains(node) && !next.isr.contains(node));
        // A replica that leaves deletes its log. Should it be added again, a leader that missed the
        // gap must not go by what it had acknowledged before.
        let has_lost_one = (self.before.replicas.iter()).any(|it| !next.replicas.contains(it));
        if next.leader != self.before.leader || has_lost_one {
            next.leader_epoch.0 += 1;
        }
        next.partition_epoch.0 += 1;
        next
    }

    /// Leaves only active replicas in the ISR, or else a stopping leader that has no successor.
    fn drop_absent(&mut self) {
        let (image, next) = (self.image, &mut self.next);
        self.complete.retain(|node| next.replicas.contains(node));
        next.isr.retain(|node| next.replicas.contains(node));
        let serving = (next.leader).filter(|leader| {
            next.isr.contains(leader) && image.broker(*leader).is_some_and(|it| !it.fenced)
        });
        next.isr.retain(|node| image.is_active(*node));
        if next.isr.is_empty() {
            next.isr.extend(serving);
        }
    }

    fn elect(&mut self) {
        let (image, next) = (self.image, &mut self.next);
        if next.leader.is_some_and(|leader| next.isr.contains(&leader)) {
            return;
        }
        // A node that is about to stop would only have to hand it over again.
        next.leader = (next.replicas.iter().copied())
            .filter(|node| next.isr.contains(node))
            .min_by_key(|node| image.leases().contains_key(node));
        if next.leader.is_some() {
            return;
        }
        next.leader = self
            .complete
            .iter()
            .copied()
            .find(|it| image.is_active(*it));
        if next.leader.is_none() && self.unclean {
            next.leader = (next.replicas.iter().copied())
                .filter(|node| image.is_active(*node) && !next.wiped.contains(node))
                .find(|node| !next.adding.contains(node));
            if next.leader.is_some() {
                // History is now whatever the new leader has.
                self.complete.clear();
            }
        }
        next.isr.extend(next.leader);
    }

    /// Ends a move once that leaves the partition no less safe than it was.
    fn complete_move(&mut self) -> bool {
        let next = &mut self.next;
        if !next.is_moving() {
            return false;
        }
        let target = next.target();
        let in_sync = |node: &&NodeId| next.isr.contains(node);
        let staying = target.iter().filter(in_sync).count();
        let originals = next
            .isr
            .iter()
            .filter(|it| !next.adding.contains(it))
            .count();
        let mut added = target.iter().filter(|node| next.adding.contains(node));
        let done = added.all(|node| in_sync(&node))
            && staying >= originals.min(target.len())
            && staying >= self.image.min_isr_of(self.topic, target.len());
        if done {
            next.replicas.truncate(target.len());
            next.adding.clear();
            next.removing.clear();
        }
        done
    }
}
