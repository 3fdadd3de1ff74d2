//! Getting a transaction's markers into its partitions.
//!
//! In the older flow a marker that arrives twice could end the producer's next transaction. So
//! only the answer to the latest attempt counts, by which time any earlier attempt on the same link
//! has been dealt with, and an attempt is good for one leader epoch alone.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, PartitionId};

use crate::message::{Mark, Message};
use crate::names::Name;
use crate::runtime::{Recipient, Runtime, Timer};
use crate::{Context, Coordinators, Kind, LeaderTicket, Marker, Output, Shard, partitions};

/// The pause after a failed attempt, and between looks at whether a silent leader was replaced.
const RETRY: Duration = Duration::from_millis(50);

/// One marker on its way to one partition.
struct Delivery {
    shard: Shard,
    id: Name,
    partition: PartitionId,
    marker: Marker,
    /// The leader that owes an answer, if one does.
    awaited: Option<(NodeId, LeaderEpoch)>,
}

/// The markers that this node's shards have out, by their latest question.
#[derive(Default)]
pub(crate) struct Deliveries(BTreeMap<u64, Delivery>);

impl Deliveries {
    pub fn abandon(&mut self, runtime: &mut Runtime, shard: Shard) {
        for (question, _) in self.0.extract_if(.., |_, delivery| delivery.shard == shard) {
            runtime.deadlines.cancel(Timer::Question(question));
        }
    }

    pub fn handle_link_lost(&mut self, node: NodeId) {
        for delivery in self.0.values_mut() {
            delivery.awaited.take_if(|(leader, _)| *leader == node);
        }
    }
}

impl Coordinators {
    /// Sends the markers of the transactions whose outcome is now committed.
    pub(crate) fn send_decided_markers(&mut self, cx: &Context<'_>, shard: Shard) {
        let Ok((transactions, mut scope)) = self.transactions_in(cx, shard) else {
            return;
        };
        let (committed, coordinator_epoch) = (scope.committed(), scope.epoch().0);
        let mut deliveries = Vec::new();
        while let Some((_, id)) = transactions
            .decided
            .pop_front_if(|(at, _)| *at <= committed)
        {
            let Some(entry) = transactions.ids.get_mut(&id) else {
                continue;
            };
            let marker = Marker {
                producer: entry.state.marked().id,
                epoch: entry.state.marked().epoch,
                commit: entry.state.phase().is_commit(),
                coordinator_epoch,
                bumps_epoch: entry.state.ended_epoch,
            };
            for partition in partitions::unpack(&entry.state.partitions) {
                entry.markers_left += 1;
                deliveries.push(Delivery {
                    shard,
                    id: id.clone(),
                    partition,
                    marker,
                    awaited: None,
                });
            }
            if entry.markers_left == 0 {
                transactions.complete(&mut scope, &id);
            }
        }
        for delivery in deliveries {
            self.attempt(cx, delivery);
        }
    }

    fn attempt(&mut self, cx: &Context<'_>, mut delivery: Delivery) {
        let PartitionId { topic, index } = delivery.partition;
        if !cx.has_partition(delivery.partition) {
            return self.finish_delivery(cx, &delivery);
        }
        let question = self.runtime.next_question();
        delivery.awaited = cx
            .leader(delivery.partition)
            .filter(|&(node, _)| self.can_reach(node));
        if let Some((leader, LeaderEpoch(leader_epoch))) = delivery.awaited {
            let mark = Mark {
                marker: delivery.marker,
                topic: topic.into(),
                index,
                leader_epoch,
            };
            self.runtime.send(leader, question, Message::Mark(mark));
        }
        self.deliveries.0.insert(question, delivery);
        self.runtime
            .deadlines
            .set(Timer::Question(question), cx.now.moment + RETRY);
    }

    pub(crate) fn check_delivery(&mut self, cx: &Context<'_>, question: u64) {
        let Some(delivery) = self.deliveries.0.remove(&question) else {
            return;
        };
        if delivery.awaited.is_some() && delivery.awaited == cx.leader(delivery.partition) {
            self.deliveries.0.insert(question, delivery);
            self.runtime
                .deadlines
                .set(Timer::Question(question), cx.now.moment + RETRY);
        } else {
            self.attempt(cx, delivery);
        }
    }

    pub(crate) fn handle_marker_answer(
        &mut self,
        cx: &Context<'_>,
        question: u64,
        error: Option<ErrorCode>,
    ) {
        let Some(mut delivery) = self.deliveries.0.remove(&question) else {
            return;
        };
        // A partition that is past the marker's epoch has ended that transaction already.
        if matches!(error, None | Some(ErrorCode::InvalidProducerEpoch)) {
            self.runtime.deadlines.cancel(Timer::Question(question));
            self.finish_delivery(cx, &delivery);
        } else {
            delivery.awaited = None;
            self.deliveries.0.insert(question, delivery);
        }
    }

    fn finish_delivery(&mut self, cx: &Context<'_>, delivery: &Delivery) {
        if let Ok((transactions, mut scope)) = self.transactions_in(cx, delivery.shard)
            && let Some(entry) = transactions.ids.get_mut(&delivery.id)
        {
            entry.markers_left -= 1;
            if entry.markers_left == 0 {
                transactions.complete(&mut scope, &delivery.id);
            }
        }
    }

    /// A coordinator asks this node to write a marker.
    pub(crate) fn handle_mark(&mut self, cx: &Context<'_>, asker: Recipient, mark: &Mark) {
        let partition = PartitionId {
            topic: mark.topic.into(),
            index: mark.index,
        };
        if cx.leader(partition) == Some((self.runtime.node, LeaderEpoch(mark.leader_epoch))) {
            self.write_marker(cx, asker, partition, mark.marker);
        } else {
            self.runtime
                .tell(asker, Some(ErrorCode::NotLeaderOrFollower));
        }
    }

    pub(super) fn write_marker(
        &mut self,
        cx: &Context<'_>,
        asker: Recipient,
        partition: PartitionId,
        marker: Marker,
    ) {
        self.enlistments.note_marker(&marker);
        let written = match cx.shard_at(partition) {
            None => {
                let ticket = LeaderTicket(asker);
                return self.runtime.output(Output::WriteMarker {
                    ticket,
                    partition,
                    marker,
                });
            }
            Some(Shard {
                kind: Kind::Transactions,
                ..
            }) => Err(ErrorCode::InvalidTopicException),
            Some(shard) => self.groups_in(cx, shard).and_then(|(groups, mut scope)| {
                groups.offsets.write_marker(&mut scope, &marker)?;
                scope.notify(asker, None);
                Ok(())
            }),
        };
        if let Err(error) = written {
            self.runtime.tell(asker, Some(error));
        }
    }
}
