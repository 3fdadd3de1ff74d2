//! The assignors: pure functions from subscriptions to targets.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{PartitionId, TopicId};

use super::holding::Partitions;

pub(super) const UNIFORM: &str = "uniform";
const RANGE: &str = "range";

pub(super) struct Subscriber<'a> {
    /// Members with the same subscription are of one class.
    pub class: usize,
    pub instance_id: Option<&'a str>,
    pub previous: &'a Partitions,
}

#[derive(Default)]
pub(super) struct SubscribedTopic {
    pub size: i32,
    /// The classes that subscribe to it, in order.
    classes: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Subscriptions<'a> {
    /// In the order of their ids.
    pub members: Vec<Subscriber<'a>>,
    pub topics: BTreeMap<TopicId, SubscribedTopic>,
    classes: usize,
}

impl Subscriptions<'_> {
    /// Adds a class that subscribes to topics of these sizes, and gives its number.
    pub fn add_class(&mut self, topics: BTreeMap<TopicId, i32>) -> usize {
        for (id, size) in topics {
            let topic = self.topics.entry(id).or_default();
            topic.size = size;
            topic.classes.push(self.classes);
        }
        self.classes += 1;
        self.classes - 1
    }

    fn allows(&self, class: usize, partition: PartitionId) -> bool {
        self.topics.get(&partition.topic).is_some_and(|topic| {
            (0..topic.size).contains(&partition.index)
                && topic.classes.binary_search(&class).is_ok()
        })
    }
}

/// Each member's target, in the order of the members.
pub(super) fn assign(assignor: &str, subscriptions: &Subscriptions<'_>) -> Vec<Partitions> {
    if assignor == RANGE {
        range(subscriptions)
    } else {
        Uniform::new(subscriptions).finish()
    }
}

/// Cuts each topic into runs, so that topics of one size are split alike and can be joined.
fn range(subscriptions: &Subscriptions<'_>) -> Vec<Partitions> {
    let members = &subscriptions.members;
    // By instance id where there is one, so that a static member's restart moves nothing.
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&at| (members[at].instance_id.is_none(), members[at].instance_id));
    let mut targets = vec![Partitions::new(); members.len()];
    for (&id, topic) in &subscriptions.topics {
        let subscribes = |at: &&usize| topic.classes.binary_search(&members[**at].class).is_ok();
        let readers: Vec<_> = order.iter().filter(subscribes).collect();
        let mut rest = (0..topic.size).map(|index| PartitionId { topic: id, index });
        for (served, &&at) in readers.iter().enumerate() {
            let share = rest.len().div_ceil(readers.len() - served);
            targets[at].extend(rest.by_ref().take(share));
        }
    }
    targets
}

/// Evens out the number of partitions that members have, and moves as few as it can.
///
/// It ends when no partition can go to a subscriber that has two fewer than its owner.
struct Uniform<'a> {
    subscriptions: &'a Subscriptions<'a>,
    targets: Vec<Partitions>,
    /// For each class, its members as (number of partitions, member).
    by_load: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Uniform<'a> {
    /// Starts from what members had and may keep, and gives the rest to whoever has least.
    fn new(subscriptions: &'a Subscriptions<'a>) -> Self {
        let by_load = vec![BTreeSet::new(); subscriptions.classes];
        let mut uniform = Self {
            subscriptions,
            targets: Vec::new(),
            by_load,
        };
        let mut kept = Partitions::new();
        for (at, member) in subscriptions.members.iter().enumerate() {
            let allowed = member
                .previous
                .iter()
                .filter(|&&had| subscriptions.allows(member.class, had));
            let target: Partitions = allowed.copied().filter(|&had| kept.insert(had)).collect();
            uniform.by_load[member.class].insert((target.len(), at));
            uniform.targets.push(target);
        }
        // Topics with few takers first, while there is still a choice for the others.
        let mut topics: Vec<_> = subscriptions.topics.iter().collect();
        topics.sort_by_key(|(_, topic)| topic.classes.len());
        for (&id, topic) in topics {
            for partition in (0..topic.size).map(|index| PartitionId { topic: id, index }) {
                if !kept.contains(&partition)
                    && let Some((_, lightest)) = uniform.lightest(id)
                {
                    uniform.change(lightest, |target| target.insert(partition));
                }
            }
        }
        uniform
    }

    fn lightest(&self, topic: TopicId) -> Option<(usize, usize)> {
        let classes = self.subscriptions.topics.get(&topic)?.classes.iter();
        classes
            .filter_map(|&class| self.by_load[class].first().copied())
            .min()
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let peers = &mut self.by_load[self.subscriptions.members[member].class];
        let target = &mut self.targets[member];
        peers.remove(&(target.len(), member));
        change(target);
        peers.insert((target.len(), member));
    }

    /// A partition of `donor` that somebody with far fewer could take, and who that is.
    fn find_move(&self, donor: usize) -> Option<(PartitionId, usize)> {
        let held = &self.targets[donor];
        let last_of_next_topic = |after: &PartitionId| {
            held.range(..PartitionId { index: 0, ..*after })
                .next_back()
                .copied()
        };
        std::iter::successors(held.last().copied(), last_of_next_topic).find_map(|partition| {
            let (load, taker) = self.lightest(partition.topic)?;
            (load + 2 <= held.len()).then_some((partition, taker))
        })
    }

    /// Lets the heaviest member give first, until it can't. Says whether anything moved.
    fn round(&mut self) -> bool {
        let mut donors: BTreeSet<_> = self.by_load.iter().flatten().copied().collect();
        let mut has_moved = false;
        while let Some((load, donor)) = donors.pop_last() {
            if let Some((partition, taker)) = self.find_move(donor) {
                let takers_load = self.targets[taker].len();
                donors.remove(&(takers_load, taker));
                self.change(donor, |target| target.remove(&partition));
                self.change(taker, |target| target.insert(partition));
                donors.extend([(load - 1, donor), (takers_load + 1, taker)]);
                has_moved = true;
            }
        }
        has_moved
    }

    fn finish(mut self) -> Vec<Partitions> {
        while self.round() {}
        self.targets
    }
}
