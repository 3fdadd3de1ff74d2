//! A partition has one owner in a group at a time.
//!
//! A member can believe that it owns a partition long after it was expelled, so belief proves
//! nothing. A commit that the coordinator accepts does.

use std::collections::BTreeMap;
use std::ops::Range;

use ottla_wire::Moment;

/// One member's unbroken hold on a partition, since it learned of the assignment.
#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    pub seat: usize,
    pub partition: i32,
    pub since: Moment,
}

#[derive(Default)]
pub struct Owners {
    /// Each accepted commit, from its request to its reply.
    proofs: Vec<(Tenure, Range<Moment>)>,
    /// What each member of the group believes that it owns.
    pub beliefs: BTreeMap<usize, Vec<i32>>,
}

impl Owners {
    pub fn accepted(&mut self, tenure: Tenure, commit: Range<Moment>) {
        let is_within =
            |other: &Range<Moment>| tenure.since < other.start && other.end < commit.start;
        let mut rivals = self
            .proofs
            .iter()
            .filter(|(other, _)| other.seat != tenure.seat);
        let rival = rivals.find(|(it, at)| it.partition == tenure.partition && is_within(at));
        assert!(
            rival.is_none(),
            "two owners: {tenure:?} committed at {commit:?}, after {rival:?}"
        );
        self.proofs.push((tenure, commit));
    }

    /// Whether `members` share all of `partitions`, each of which was committed after `since`.
    pub fn is_balanced(&self, members: usize, partitions: i32, since: Moment) -> bool {
        let mut owned: Vec<_> = self.beliefs.values().flatten().copied().collect();
        owned.sort_unstable();
        let recent = self
            .proofs
            .iter()
            .filter(|(_, commit)| commit.start > since);
        self.beliefs.len() == members
            && owned.into_iter().eq(0..partitions)
            && (0..partitions).all(|index| recent.clone().any(|(it, _)| it.partition == index))
    }
}
