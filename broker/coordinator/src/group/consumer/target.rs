//! Keeping the target assignment up to date with the subscriptions and the topics.

use std::collections::{BTreeMap, BTreeSet};

use ottla_metadata::Topic;
use ottla_wire::TopicId;

use super::assignor::{self, Subscriber, Subscriptions};
use super::{ConsumerGroup, TopicSize};
use crate::{Context, names};

impl ConsumerGroup {
    /// The assignor that most members ask for, or else the broker's first.
    pub fn assignor<'a>(&'a self, cx: &Context<'a>) -> &'a str {
        let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
        for name in self
            .members
            .iter()
            .filter_map(|(_, member)| member.profile.assignor.as_deref())
        {
            *votes.entry(name).or_default() += 1;
        }
        let favourite = votes
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(name, _)| name);
        let default = cx.settings.consumer_assignors.first().map(String::as_str);
        favourite.or(default).unwrap_or(assignor::UNIFORM)
    }

    /// The topics that its members read.
    pub fn subscribed_topics(&mut self, cx: &Context<'_>) -> BTreeSet<String> {
        self.compile_patterns();
        let named = self
            .members
            .iter()
            .flat_map(|(_, member)| member.profile.topics.clone());
        let matched = self
            .patterns
            .keys()
            .flat_map(|pattern| self.matching(cx, pattern));
        named
            .chain(matched.map(|topic| topic.name.to_string()))
            .collect()
    }

    fn compile_patterns(&mut self) {
        let mut compiled = std::mem::take(&mut self.patterns);
        for (_, member) in self.members.iter() {
            let source = &member.profile.pattern;
            if !source.is_empty() && !self.patterns.contains_key(source) {
                let pattern = compiled
                    .remove(source)
                    .or_else(|| names::pattern(source).ok());
                self.patterns
                    .extend(pattern.map(|pattern| (source.clone(), pattern)));
            }
        }
    }

    fn matching<'a>(&self, cx: &Context<'a>, pattern: &str) -> impl Iterator<Item = &'a Topic> {
        let image = cx.image;
        self.patterns
            .get(pattern)
            .into_iter()
            .flat_map(move |pattern| {
                image
                    .topics()
                    .filter(|topic| pattern.is_match(topic.name.as_bytes()))
            })
    }

    /// Resolves each distinct subscription once: the members of a group mostly share one.
    fn subscriptions(&self, cx: &Context<'_>) -> Subscriptions<'_> {
        let mut resolved = Subscriptions::default();
        let mut classes = BTreeMap::new();
        for (_, member) in self.members.iter() {
            let (names, pattern) = member.profile.subscription();
            let class = *classes.entry((names, pattern)).or_insert_with(|| {
                let named = names.iter().filter_map(|name| cx.image.topic_named(name));
                let size = |topic: &Topic| (topic.id, topic.partitions.len() as i32);
                let topics: BTreeMap<TopicId, i32> =
                    named.chain(self.matching(cx, pattern)).map(size).collect();
                resolved.add_class(topics)
            });
            let instance_id = member.profile.client.instance_id.as_deref();
            resolved.members.push(Subscriber {
                class,
                instance_id,
                previous: &member.target,
            });
        }
        resolved
    }

    /// Raises the epoch and computes new targets, if anything that they depend on has changed.
    pub(super) fn retarget(&mut self, cx: &Context<'_>, topics_version: u64) {
        self.needs_new_epoch |= self.epochs.group == 0;
        let is_current = !self.needs_new_epoch && self.epochs.assignment == self.epochs.group;
        if self.topics_version.replace(topics_version) == Some(topics_version) && is_current {
            return;
        }
        self.compile_patterns();
        let subscriptions = self.subscriptions(cx);
        let sizes = subscriptions.topics.iter();
        let topics: Vec<_> = sizes
            .map(|(&id, topic)| TopicSize {
                id: id.into(),
                partitions: topic.size,
            })
            .collect();
        if is_current && topics == self.epochs.topics {
            return;
        }
        let targets = assignor::assign(self.assignor(cx), &subscriptions);
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                member.target = target;
                self.unsaved_members.insert(id.clone());
            }
        }
        self.needs_new_epoch |= is_current;
        self.raise_epoch_if_needed();
        (self.epochs.assignment, self.epochs.topics) = (self.epochs.group, topics);
        self.are_epochs_unsaved = true;
    }
}
