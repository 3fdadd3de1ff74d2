//! How far groups are behind. The coordinator has the offsets, and asks the leaders for the ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_wire::{Moment, NodeId, Offset, PartitionId, TopicId};

use crate::message::{Message, Outcome, Survey};
use crate::{Context, Coordinators, LeaderTicket, partitions};

/// The most ends that are remembered for a partition.
const MAX_SAMPLES: usize = 16;

/// How far one group is behind in one topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    /// Summed over the partitions.
    pub records: i64,
    /// For how long, at least, the oldest of those records has been there.
    pub age: Duration,
}

/// When a partition was first seen to reach each end. Both rise.
#[derive(Default)]
struct History(Vec<(Moment, Offset)>);

impl History {
    fn note(&mut self, now: Moment, end: Offset) {
        self.0.retain(|&(_, earlier)| earlier <= end);
        if self.0.last().is_some_and(|&(_, last)| last == end) {
            return;
        }
        self.0.push((now, end));
        if self.0.len() > MAX_SAMPLES {
            // The gap that is smallest for its age goes, so the error stays a fraction of the age.
            let weight = |&at: &usize| {
                (self.0[at + 1].0 - self.0[at - 1].0).as_millis() * 1000
                    / (now - self.0[at - 1].0).as_millis().max(1)
            };
            if let Some(at) = (1..MAX_SAMPLES).min_by_key(weight) {
                self.0.remove(at);
            }
        }
    }

    fn lag(&self, now: Moment, committed: Offset) -> Option<Lag> {
        let &(_, end) = self.0.last()?;
        let first_unread = self.0.iter().find(|&&(_, end)| end > committed);
        Some(Lag {
            records: (end - committed).max(0),
            age: first_unread.map_or(Duration::ZERO, |&(seen, _)| now - seen),
        })
    }
}

#[derive(Default)]
pub(crate) struct Ends {
    histories: BTreeMap<PartitionId, History>,
    /// The partitions of each question of the last survey.
    asked: BTreeMap<u64, Vec<PartitionId>>,
}

impl Ends {
    pub fn handle_answer(&mut self, now: Moment, question: u64, outcome: &Outcome) {
        let asked = self.asked.remove(&question).unwrap_or_default();
        for (partition, &end) in asked
            .into_iter()
            .zip(&outcome.ends)
            .filter(|&(_, &end)| end >= 0)
        {
            self.histories
                .entry(partition)
                .or_default()
                .note(now, Offset(end));
        }
    }
}

impl Coordinators {
    /// Every offset that a group of this node has committed, with the group.
    pub(crate) fn committed_offsets(&self) -> impl Iterator<Item = (&str, PartitionId, Offset)> {
        let all = self
            .groups
            .values()
            .flat_map(|groups| groups.offsets.committed());
        all.filter(|&(.., offset)| offset >= Offset::ZERO)
    }

    /// Asks the leaders where the partitions end that this node's groups read.
    pub fn survey_ends(&mut self, cx: &Context<'_>) {
        let read: BTreeSet<_> = self
            .committed_offsets()
            .map(|(_, partition, _)| partition)
            .collect();
        self.ends
            .histories
            .retain(|partition, _| read.contains(partition));
        self.ends.asked.clear();
        let mut by_leader: BTreeMap<NodeId, Vec<PartitionId>> = BTreeMap::new();
        for partition in read {
            if let Some((leader, _)) = cx.leader(partition) {
                by_leader.entry(leader).or_default().push(partition);
            }
        }
        for (leader, led) in by_leader {
            let (question, partitions) = (self.runtime.next_question(), partitions::pack(&led));
            self.runtime
                .send(leader, question, Message::Survey(Survey { partitions }));
            self.ends.asked.insert(question, led);
        }
    }

    /// The answer to an [`Output::ReadEnds`](crate::Output::ReadEnds).
    pub fn handle_ends(
        &mut self,
        ticket: LeaderTicket,
        ends: impl Iterator<Item = Option<Offset>>,
    ) {
        let ends = ends.map(|end| end.unwrap_or(Offset::NONE).0).collect();
        self.runtime.succeed(ticket.0, Some(Outcome::of_ends(ends)));
    }

    /// The lag of each group and topic, against the ends from the last survey.
    pub fn lags(&self, now: Moment) -> BTreeMap<(&str, TopicId), Lag> {
        let mut lags: BTreeMap<_, Lag> = BTreeMap::new();
        for (group, partition, committed) in self.committed_offsets() {
            let history = self.ends.histories.get(&partition);
            if let Some(lag) = history.and_then(|history| history.lag(now, committed)) {
                let total = lags.entry((group, partition.topic)).or_default();
                total.records = total.records.saturating_add(lag.records);
                total.age = total.age.max(lag.age);
            }
        }
        lags
    }
}
