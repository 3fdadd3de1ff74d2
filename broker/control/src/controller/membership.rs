//! A node's life as the controller records it: registered, unfenced, fenced, stopping.

use ottla_metadata::election::{self, Loss};
use ottla_metadata::{Broker, Record};
use ottla_wire::{BrokerEpoch, NodeId};

use super::change_log::Cause;
use super::liveness::Beat;
use super::{Context, Controller};
use crate::links::Link;
use crate::message::{Heartbeat, Message, Registration, Stop};
use crate::shutdown::successor;
use crate::{Output, QuorumChange, lease};

impl Controller {
    pub fn handle_register(&mut self, cx: &mut Context<'_>, registration: Registration) {
        let Registration { mut broker, .. } = registration;
        let (node, image) = (broker.id, self.draft.image());
        let earlier = image.broker(node);
        let is_repeat = earlier.is_some_and(|it| it.incarnation == broker.incarnation);
        if is_repeat || earlier.map(|it| it.epoch) != registration.replaces {
            return;
        }
        if let Some(reason) = self.obstacle(&broker) {
            return cx.out.send(node, Message::Wait(reason));
        }
        let loss = match earlier {
            Some(earlier) if earlier.disk != broker.disk => Some(Loss::Wiped),
            Some(_) if registration.damaged => Some(Loss::Damaged),
            _ => None,
        };
        (broker.epoch, broker.fenced, broker.stopping) = (image.next_broker_epoch(), true, false);
        tracing::info!(%node, epoch = %broker.epoch, ?loss, "node registered");
        if image.leases().contains_key(&node) {
            self.draft.write(Record::Lease(node, None));
        }
        // It starts fenced, so it loses whatever it led: a restarted leader may be behind its own
        // followers, and must not write in its old epoch.
        self.draft.write(Record::Broker(Box::new(broker)));
        match loss {
            None => self.draft.sweep(Cause::Restarted(node), election::settle),
            Some(loss) => self
                .draft
                .sweep(Cause::Distrusted(node), |image, topic, it| {
                    election::distrust(image, topic, it, node, loss)
                }),
        }
        (self.liveness).register(node, cx.now.moment, self.draft.index());
        self.release_answers(cx);
    }

    fn obstacle(&self, broker: &Broker) -> Option<String> {
        let (node, image) = (broker.id, self.draft.image());
        if broker.newest_format < image.format() {
            let format = image.format();
            return Some(format!("its release cannot read format {format}"));
        }
        // A data directory is locked, so with the same disk the earlier run is surely over.
        let rival = (image.broker(node)).filter(|it| !it.fenced && it.disk != broker.disk);
        if let Some(rival) = rival {
            let address = &rival.peer_address;
            return Some(format!("node {node} is still alive at {address}"));
        }
        let holds_data = || (image.partitions()).any(|(.., it)| it.replicas.contains(&node));
        (!broker.roles.broker && holds_data())
            .then(|| format!("node {node} holds replicas, so it must keep the broker role"))
    }

    pub fn handle_heartbeat(&mut self, cx: &mut Context<'_>, node: NodeId, heartbeat: Heartbeat) {
        let broker = self.draft.image().broker(node);
        let Some(broker) = broker.filter(|it| it.epoch == heartbeat.epoch) else {
            return;
        };
        let stopping = broker.stopping;
        (self.answers).trim(node, broker.incarnation, heartbeat.oldest_call);
        let beat = Beat {
            applied: heartbeat.applied,
            committed: self.draft.committed(),
            wants_to_stop: heartbeat.stop.is_some(),
        };
        let has_caught_up = self.liveness.hear(node, cx.now.moment, beat);
        let is_refuted = matches!(cx.links.link(node), Link::Refused(_));
        match heartbeat.stop {
            _ if stopping => {}
            Some(stop) => self.consider_stop(cx, node, stop),
            None if has_caught_up && !is_refuted => {
                tracing::info!(%node, "node is live");
                self.liveness.unfence(node, cx.now.moment);
                self.edit(node, |broker| broker.fenced = false);
                self.draft.sweep(Cause::Unfenced(node), election::settle);
            }
            None => {}
        }
        self.release_answers(cx);
    }

    pub fn handle_stalled(&mut self, cx: &mut Context<'_>, node: NodeId, epoch: BrokerEpoch) {
        let image = self.draft.image();
        // The disk that hangs its data thread holds its Raft log too.
        if node == cx.config.node
            && let Some(heir) = successor(image, cx.quorum, |_| true)
        {
            cx.out.push(Output::Quorum(QuorumChange::Transfer(heir)));
        }
        if (image.broker(node)).is_some_and(|it| it.epoch == epoch && !it.fenced) {
            self.fence(cx, vec![(node, "its data thread or its disk hangs")]);
        }
    }

    pub fn fence_the_dead(&mut self, cx: &mut Context<'_>) {
        let dead = self.liveness.find_dead(cx.now.moment, cx.links);
        self.fence(cx, dead);
    }

    fn fence(&mut self, cx: &mut Context<'_>, dead: Vec<(NodeId, &str)>) {
        // All go first, so that none is elected in place of another.
        for (node, evidence) in &dead {
            if self.draft.image().is_active(*node) {
                tracing::warn!(%node, "fencing a node: {evidence}");
            }
            self.edit(*node, |broker| broker.fenced = true);
            self.liveness.fence(*node, self.draft.index());
        }
        if let Some((node, _)) = dead.first() {
            self.draft.sweep(Cause::Fenced(*node), election::settle);
            self.release_answers(cx);
        }
    }

    fn consider_stop(&mut self, cx: &mut Context<'_>, node: NodeId, stop: Stop) {
        let image = self.draft.image();
        let is_leaving = |it: &Broker| it.stopping || self.liveness.wants_to_stop(it.id);
        // When every node is going, waiting for the others would only run out the grace period.
        let leaving: Vec<NodeId> = if image.brokers().all(is_leaving) {
            let staying = image.brokers().filter(|it| !it.stopping);
            staying.map(|it| it.id).collect()
        } else {
            if stop == Stop::WhenSafe
                && let Some(reason) = lease::judge(image, cx.quorum, &[node]).refusal
            {
                return cx.out.send(node, Message::Wait(reason));
            }
            vec![node]
        };
        for node in leaving {
            tracing::info!(%node, "node is stopping");
            self.edit(node, |broker| broker.stopping = true);
        }
        self.draft.sweep(Cause::Stopping(node), election::settle);
    }

    fn edit(&mut self, node: NodeId, edit: impl FnOnce(&mut Broker)) {
        if let Some(broker) = self.draft.image().registration(node) {
            let mut broker = Box::new(broker.clone());
            edit(&mut broker);
            self.draft.write(Record::Broker(broker));
        }
    }
}
