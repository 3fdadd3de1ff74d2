//! The moves that the controller makes unasked, and the queue that bounds how many run at once.

use std::collections::BTreeMap;

use ottla_metadata::ops::Move;
use ottla_metadata::{OFFSETS_TOPIC, Record, TRANSACTIONS_TOPIC, election};
use ottla_wire::{NodeId, PartitionId};

use super::change_log::Cause;
use super::{Context, Controller};
use crate::planner::{Planner, Sizes};

/// How many replicas one broker copies at a time for planned moves.
const MOVES_PER_BROKER: usize = 32;

impl Controller {
    /// Empties retiring brokers, and keeps the internal topics as wide as the cluster allows.
    pub(super) fn plan_moves(&mut self, cx: &Context<'_>) {
        if self.planned_for == self.draft.index() {
            return;
        }
        self.planned_for = self.draft.index();
        let (image, settings) = (self.draft.image(), self.settings(cx));
        let hosts = image.hosts().count();
        // With some of the new brokers still to come, the first ones would be given everything.
        let is_complete = hosts >= image.size();
        let retiring = &image.layout().retiring;
        let must_evacuate = is_complete && retiring.iter().any(|it| image.load(*it).replicas > 0);

        let internal = [
            (OFFSETS_TOPIC, settings.offsets_topic_replication_factor),
            (
                TRANSACTIONS_TOPIC,
                settings.transaction_topic_replication_factor,
            ),
        ];
        let resizes: Vec<_> = (internal.into_iter())
            .filter_map(|(name, factor)| {
                let topic = image.topic_named(name)?;
                let factors = usize::try_from(factor).ok()?.min(hosts)..=image.size();
                let mut widths = topic.partitions.iter().map(|it| it.target().len());
                (!widths.all(|width| factors.contains(&width))).then_some((topic.id, factors))
            })
            .collect();

        if must_evacuate || !resizes.is_empty() {
            let mut planner = Planner::new(image, &self.sizes(), &[]);
            for (topic, factors) in resizes {
                planner.resize(topic, factors);
            }
            if must_evacuate {
                planner.evacuate();
            }
            self.enqueue(&planner.moves());
        }
        self.start_queued_moves();
    }

    pub(super) fn enqueue(&mut self, moves: &[Move]) {
        if !moves.is_empty() {
            let bytes: u64 = moves.iter().map(|it| it.bytes).sum();
            tracing::info!(partitions = moves.len(), bytes, "planned moves");
        }
        for planned in moves {
            (self.draft).write(Record::PlannedMove(planned.partition, planned.to.clone()));
        }
        self.start_queued_moves();
    }

    pub(super) fn start_queued_moves(&mut self) {
        let image = self.draft.image();
        if image.planned_moves().is_empty() {
            return;
        }
        let mut copying: BTreeMap<NodeId, usize> = BTreeMap::new();
        for node in image.partitions().flat_map(|(.., it)| &it.adding) {
            *copying.entry(*node).or_default() += 1;
        }
        let is_host = |node: &NodeId| {
            image.broker(*node).is_some() && !image.layout().retiring.contains(node)
        };
        let mut taken = Vec::new();
        for (id, target) in image.planned_moves() {
            let (Some(topic), Some(state)) = (image.topic(id.topic), image.partition(*id)) else {
                continue;
            };
            let mut new = target.iter().filter(|node| !state.replicas.contains(node));
            if !new.clone().all(is_host) {
                taken.push((*id, None));
                continue;
            }
            // A move toward a broker that is leaving may never end, so it is not waited for.
            let is_busy = state.is_moving() && state.target().iter().all(is_host);
            let has_room = new.clone().all(|node| {
                let is_free = copying.get(node).is_none_or(|it| *it < MOVES_PER_BROKER);
                is_free && image.is_active(*node) && !image.leases().contains_key(node)
            });
            if has_room && !is_busy && state.leader.is_some() {
                (&mut new).for_each(|node| *copying.entry(*node).or_default() += 1);
                let next = election::reassign(image, topic, state, target);
                taken.push((*id, next.ok().flatten()));
            }
        }
        for (id, next) in taken {
            self.draft.write(Record::PlannedMove(id, Vec::new()));
            if let Some(next) = next {
                self.draft.change(Cause::Move, id, next);
            }
        }
    }

    /// Gives leadership back to first replicas that are in sync and have stayed up for a while.
    pub(super) fn return_leaders(&mut self, cx: &Context<'_>) {
        let now = cx.now.moment;
        if now < self.next_preferred || self.preferred_for == self.draft.index() {
            return;
        }
        let settings = self.settings(cx);
        let interval = settings.leader_imbalance_check_interval;
        let image = self.draft.image();
        let live = (image.hosts()).filter_map(|it| Some((it.id, self.liveness.live_since(it.id)?)));
        let (mut steady, mut next_steady) = (Vec::new(), None);
        for (node, since) in live.filter(|(node, _)| !image.leases().contains_key(node)) {
            match since + interval {
                at if at <= now => steady.push(node),
                at => next_steady = Some(at.min(next_steady.unwrap_or(at))),
            }
        }
        self.next_preferred = next_steady.unwrap_or(now + interval);
        if next_steady.is_none() {
            self.preferred_for = self.draft.index();
        }
        if settings.auto_leader_rebalance {
            self.draft.sweep(Cause::Preferred, |image, topic, state| {
                let first = state.replicas.first().filter(|it| steady.contains(it));
                first.and_then(|_| election::elect_preferred(image, topic, state).ok())
            });
        }
    }

    /// The size of each partition. A former leader's figure may be all there is.
    pub(super) fn sizes(&self) -> Sizes {
        let leads = |node: &NodeId, id: PartitionId| {
            (self.draft.image().partition(id)).is_some_and(|it| it.leader == Some(*node))
        };
        let mut sizes = Sizes::new();
        for (node, reported) in &self.sizes {
            for (id, bytes) in reported {
                if leads(node, *id) || !sizes.contains_key(id) {
                    sizes.insert(*id, *bytes);
                }
            }
        }
        sizes
    }
}
