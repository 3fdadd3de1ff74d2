//! Commits by topic and partition.

use std::collections::BTreeMap;

use ottla_wire::Offset;

use super::Commit;
use crate::names::Name;

const TOPIC_WEIGHT: usize = 1500;
const COMMIT_WEIGHT: usize = 200;

/// The entry for `name`, whose key is allocated only if it is new.
pub(super) fn slot<'a, V: Default>(map: &'a mut BTreeMap<Name, V>, name: &str) -> &'a mut V {
    let key = map
        .get_key_value(name)
        .map_or_else(|| name.into(), |(key, _)| key.clone());
    map.entry(key).or_default()
}

fn weight(commit: &Commit) -> usize {
    COMMIT_WEIGHT + commit.metadata.len()
}

#[derive(Default)]
pub(super) struct Table {
    /// Each commit with the position of its record. No topic is empty.
    topics: BTreeMap<Name, BTreeMap<i32, (Offset, Commit)>>,
    commits_weight: usize,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.topics.len() * TOPIC_WEIGHT + self.commits_weight
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Commit> {
        self.topics
            .get(topic)?
            .get(&partition)
            .map(|(_, commit)| commit)
    }

    /// The later record wins, as it will in compaction, whichever took effect first.
    pub fn put(&mut self, topic: &str, partition: i32, position: Offset, commit: Commit) {
        let partitions = slot(&mut self.topics, topic);
        if partitions
            .get(&partition)
            .is_none_or(|(held, _)| *held < position)
        {
            self.commits_weight += weight(&commit);
            let replaced = partitions.insert(partition, (position, commit));
            self.commits_weight -= replaced.map_or(0, |(_, commit)| weight(&commit));
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (topic, partitions) in other.topics {
            for (partition, (position, commit)) in partitions {
                self.put(&topic, partition, position, commit);
            }
        }
    }

    pub fn remove(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.topics.get_mut(topic) else {
            return;
        };
        let removed = partitions.remove(&partition);
        self.commits_weight -= removed.map_or(0, |(_, commit)| weight(&commit));
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, impl Iterator<Item = i32>)> {
        self.topics
            .iter()
            .map(|(topic, partitions)| (topic, partitions.keys().copied()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, i32, &Commit)> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            partitions
                .iter()
                .map(move |(&partition, (_, commit))| (topic, partition, commit))
        })
    }
}
