//! Which nodes should vote in the metadata quorum.

use std::cmp::Reverse;

use ottla_metadata::{Broker, Image, Member, QuorumStatus};
use ottla_wire::{DiskId, NodeId};

/// How many entries a learner may be behind and still be promoted.
const CAUGHT_UP: u64 = 16;

/// Whether the member's node is active, with the member's disk.
pub(crate) fn is_present(image: &Image, member: &Member) -> bool {
    (image.broker(member.node)).is_some_and(|it| it.is_active() && it.disk == member.disk)
}

/// Whether the voters are as the layout wants them.
pub(crate) fn are_settled(image: &Image, quorum: &QuorumStatus) -> bool {
    let mut pinned = image.layout().pinned.iter();
    !quorum.changing
        && quorum.voters().count() == wanted(image, quorum)
        && quorum.voters().all(|voter| may_stay(image, voter))
        && pinned.all(|(node, votes)| !votes || quorum.voters().any(|it| it.node == *node))
        && next(image, quorum).is_none()
}

/// The voters to change to now, if a safe change brings them closer to the layout.
///
/// A voter is never dropped for being down: only the layout says who is gone for good.
pub(crate) fn next(image: &Image, quorum: &QuorumStatus) -> Option<Vec<(NodeId, DiskId)>> {
    if quorum.changing {
        return None;
    }
    let (present, wanted) = (quorum.voters().count(), wanted(image, quorum));
    let (mut seated, mut leaving): (Vec<_>, Vec<_>) =
        quorum.voters().partition(|voter| may_stay(image, voter));
    let mut learners: Vec<&Member> = (quorum.members.iter())
        .filter(|it| !it.voter && is_present(image, it) && may_stay(image, it))
        .filter(|it| {
            it.matched
                .is_some_and(|at| at + CAUGHT_UP >= quorum.committed)
        })
        .collect();
    let seats = Seats { image, quorum };

    while seated.len() < wanted
        && let Some(best) = seats.take_best(&mut learners, &seated)
    {
        seated.push(best);
    }
    // An even number survives no more failures than one fewer, so it is not a step on the way.
    if (present + 1..wanted).contains(&seated.len()) && seated.len() % 2 == 0 {
        seated.pop();
    }
    while seated.len() > wanted {
        seats.take_worst(&mut seated);
    }
    if leaving.is_empty() && present == wanted {
        seats.improve(&mut seated, &mut learners);
    }
    // Those without a replacement keep their seat, or the majority would shrink with them.
    leaving.retain(|old| !seated.iter().any(|it| it.node == old.node));
    leaving.sort_by_key(|old| !is_present(image, old));
    let vacant = wanted.min(present).saturating_sub(seated.len());
    seated.extend(leaving.into_iter().take(vacant));

    let is_new = seated.len() != present || seated.iter().any(|it| !it.voter);
    let is_steady = |it: &&&Member| is_present(image, it) && !image.leases().contains_key(&it.node);
    let has_majority = seated.iter().filter(is_steady).count() * 2 > seated.len();
    let mut next: Vec<_> = seated.iter().map(|it| (it.node, it.disk)).collect();
    next.sort_unstable();
    (is_new && has_majority).then_some(next)
}

fn wanted(image: &Image, quorum: &QuorumStatus) -> usize {
    let present = quorum.voters().count();
    let unregistered = quorum.voters().filter(|it| image.broker(it.node).is_none());
    let eligible = image.brokers().filter(|it| may_vote(image, it)).count() + unregistered.count();
    match image.layout().voters as usize {
        0 if eligible >= 3 => present.clamp(3, eligible),
        0 => present.min(eligible).max(1),
        voters => voters,
    }
}

fn may_vote(image: &Image, broker: &Broker) -> bool {
    let layout = image.layout();
    broker.roles.controller
        && !layout.retiring.contains(&broker.id)
        && layout.pinned.get(&broker.id) != Some(&false)
}

fn may_stay(image: &Image, member: &Member) -> bool {
    match image.broker(member.node) {
        Some(broker) => broker.disk == member.disk && may_vote(image, broker),
        // A founding voter that has yet to register.
        None => !image.layout().retiring.contains(&member.node),
    }
}

/// Ranks members for a seat.
struct Seats<'a> {
    image: &'a Image,
    quorum: &'a QuorumStatus,
}

impl Seats<'_> {
    fn is_pinned(&self, member: &Member) -> bool {
        self.image.layout().pinned.get(&member.node) == Some(&true)
    }

    /// How many others of `seated` are in the member's rack.
    fn neighbours(&self, member: &Member, seated: &[&Member]) -> usize {
        let rack = |it: &Member| self.image.broker(it.node).and_then(|it| it.rack.as_ref());
        let others = seated.iter().filter(|other| other.node != member.node);
        (others.filter(|other| rack(member).is_some() && rack(other) == rack(member))).count()
    }

    /// The lower, the better its claim. A node with no data to serve makes the steadier voter.
    fn claim(&self, member: &Member, seated: &[&Member]) -> (bool, bool, usize) {
        let has_data = (self.image.broker(member.node)).is_none_or(|it| it.roles.broker);
        (
            !self.is_pinned(member),
            has_data,
            self.neighbours(member, seated),
        )
    }

    fn take_best<'m>(&self, from: &mut Vec<&'m Member>, seated: &[&Member]) -> Option<&'m Member> {
        // A node that lost its disk gets its own seat back.
        let had_seat = |member: &Member| self.quorum.voters().any(|it| it.node == member.node);
        let rank = |it: &Member| (Reverse(had_seat(it)), self.claim(it, seated), it.node);
        let best = (0..from.len()).min_by_key(|at| rank(from[*at]))?;
        Some(from.remove(best))
    }

    fn take_worst<'m>(&self, seated: &mut Vec<&'m Member>) -> Option<&'m Member> {
        let rank = |it: &Member| {
            let is_absent = !is_present(self.image, it) && !self.is_pinned(it);
            let follows = Some(it.node) != self.quorum.leader;
            (is_absent, self.claim(it, seated), follows, it.node)
        };
        let worst = (0..seated.len()).max_by_key(|at| rank(seated[*at]))?;
        Some(seated.remove(worst))
    }

    /// Swaps one voter for a learner with a better claim, while all are there.
    fn improve<'m>(&self, seated: &mut Vec<&'m Member>, learners: &mut Vec<&'m Member>) {
        if !seated.iter().all(|voter| is_present(self.image, voter)) {
            return;
        }
        if let Some(worst) = self.take_worst(seated) {
            let better = (self.take_best(learners, seated))
                .filter(|best| self.claim(best, seated) < self.claim(worst, seated));
            seated.push(better.unwrap_or(worst));
        }
    }
}
