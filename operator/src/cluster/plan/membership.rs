//! Adding and removing nodes.
//!
//! A node leaves in steps, each taken only once the last is observed: the controller empties it and
//! takes its vote, its pod goes, the controller forgets it, and last of all its claim goes.

use std::ops::ControlFlow::Continue;

use ottla_metadata::Layout;
use ottla_metadata::ops::Status;

use super::{Next, Pass, act, stall, wait};
use crate::cluster::action::Action;
use crate::cluster::ledger::{Balance, PoolRecord, Seat};
use crate::progress::Progress;

impl Pass<'_> {
    pub(super) fn is_retiring(&self, seat: Seat<'_>) -> bool {
        seat.ordinal
            >= self
                .wanted
                .pools
                .size_of(seat.pool)
                .min(self.ledger.pools[seat.pool].size)
    }

    pub(super) fn refuse_too_few_brokers(&self, status: &Status) -> Next {
        let brokers = u32::from(self.wanted.pools.brokers());
        match &status.widest_topic {
            Some((topic, replicas)) if brokers < *replicas => {
                let message = format!(
                    "topic {topic} has {replicas} replicas, which {brokers} brokers can't hold: \
                     lower its replication factor first, or keep {replicas} brokers"
                );
                stall("TooFewBrokers", message)
            }
            _ => Continue(()),
        }
    }

    /// The actions that give the controller the wanted layout, if it has another.
    pub(super) fn lay_out(&self, status: &Status) -> Vec<Action> {
        let old = &status.layout;
        let mut layout = Layout {
            size: self.wanted.pools.brokers().into(),
            voters: self.wanted.voters.into(),
            ..Layout::default()
        };
        for seat in self.ledger.all_seats() {
            let placed = self.pod(seat).and_then(|pod| pod.rack.clone());
            let rack = placed.unwrap_or_else(|| old.racks.get(&seat.id).cloned());
            layout.racks.extend(rack.map(|rack| (seat.id, rack)));
            let advertised = self.advertised(seat, old);
            layout
                .advertised
                .extend((!advertised.is_empty()).then_some((seat.id, advertised)));
            if self.is_retiring(seat) {
                layout.retiring.insert(seat.id);
            } else {
                layout.pinned.extend(old.pinned.get_key_value(&seat.id));
            }
        }
        if layout == *old {
            return Vec::new();
        }
        let moved = layout
            .racks
            .iter()
            .any(|(id, rack)| old.racks.get(id) != Some(rack));
        let spared = self
            .ledger
            .seats()
            .any(|seat| old.retiring.contains(&seat.id) && !layout.retiring.contains(&seat.id));
        let owed = ((moved || spared) && self.ledger.balance != Balance::Owed)
            .then(|| self.save(self.ledger.with(|it| it.balance = Balance::Owed)));
        owed.into_iter()
            .chain([Action::SetLayout(layout)])
            .collect()
    }

    /// A pool does not grow while one of its nodes is leaving, whose old claim would come back.
    pub(super) fn grow(&self) -> Next {
        for (name, pool) in &self.wanted.pools.0 {
            let (size, claims) = self
                .ledger
                .pools
                .get(*name)
                .map_or((0, 0), |it| (it.size, it.claims));
            if pool.size > size && claims == size {
                let mut ledger = self.ledger.with(|it| it.balance = Balance::Owed);
                self.resize_pool(&mut ledger, name, pool.size);
                let message = format!("growing pool {name} from {size} to {} nodes", pool.size);
                return self.record(ledger, "ScalingUp", message);
            }
        }
        Continue(())
    }

    /// Takes the next step for a node that is leaving, if one can be taken now.
    pub(super) fn shrink(&self, status: &Status) -> Next {
        for (name, record) in &self.ledger.pools {
            if record.claims == 0 {
                let ledger = self.ledger.with(|it| drop(it.pools.remove(name)));
                return self.record(ledger, "ScalingDown", format!("removing pool {name}"));
            }
            if record.size > self.wanted.pools.size_of(name)
                && self.is_spare(status, record, record.size - 1)
            {
                let mut ledger = self.ledger.with_pool(name, |it| it.size -= 1);
                ledger.balance = Balance::Owed;
                let pod = self.names.pod(name, record.size - 1);
                return self.record(
                    ledger,
                    "ScalingDown",
                    format!("stopping pod {pod}, now empty"),
                );
            }
            if record.claims > record.size {
                self.forget(status, name, record)?;
            }
        }
        Continue(())
    }

    /// Only what the controller says right now counts: a move that was merely started does not.
    fn is_spare(&self, status: &Status, record: &PoolRecord, ordinal: u16) -> bool {
        let id = record.id(ordinal);
        !status.voters.contains(&id) && self.node(id).is_none_or(|node| node.replicas == 0)
    }

    fn forget(&self, status: &Status, name: &str, record: &PoolRecord) -> Next {
        let ordinal = record.claims - 1;
        let id = record.id(ordinal);
        let leaving = |what| Progress::reconciling("ScalingDown", format!("{what} node {id}"));
        if !self.is_spare(status, record, ordinal) {
            let ledger = self.ledger.with_pool(name, |it| it.size = it.claims);
            let message = format!("node {id} was given work as it left, and starts again");
            return self.record(ledger, "ScalingDown", message);
        }
        let set = self.seen.set_size(&self.names.set(name));
        if set.is_none_or(|size| size > ordinal) || self.seen.pod(name, ordinal).is_some() {
            return Continue(());
        }
        match (self.node(id), self.seen.claim(name, ordinal)) {
            (Some(node), _) if node.active => Continue(()),
            (Some(_), _) => act([Action::Unregister(id)], leaving("unregistering")),
            (None, Some(claim)) if claim.terminating => Continue(()),
            (None, Some(claim)) => {
                let claim = claim.target("its node was emptied and has left the cluster");
                act(
                    [Action::DeleteClaim(claim)],
                    leaving("deleting the claim of"),
                )
            }
            (None, None) => {
                let ledger = self.ledger.with_pool(name, |it| it.claims -= 1);
                act([self.save(ledger)], leaving("removed"))
            }
        }
    }

    pub(super) fn await_retirement(&self, status: &Status) -> Next {
        let retiring: Vec<_> = self
            .ledger
            .all_seats()
            .filter(|it| self.is_retiring(*it))
            .collect();
        if retiring.is_empty() {
            return Continue(());
        }
        let replicas: u32 = retiring
            .iter()
            .filter_map(|it| self.node(it.id))
            .map(|it| it.replicas)
            .sum();
        let votes = retiring
            .iter()
            .filter(|it| status.voters.contains(&it.id))
            .count();
        let mut message = format!(
            "{} nodes are leaving, with {replicas} replicas and {votes} votes still to hand over",
            retiring.len()
        );
        message.extend(self.ailments().iter().map(|it| format!("; {it}")));
        wait("ScalingDown", message)
    }

    pub(super) fn await_quorum(&self, status: &Status) -> Next {
        if status.quorum_settled {
            return Continue(());
        }
        let (now, wanted) = (status.voters.len(), self.wanted.voters);
        wait(
            "ChangingQuorum",
            format!("seating {wanted} voters across racks; there are {now}"),
        )
    }

    pub(super) fn rebalance(&self, status: &Status) -> Next {
        let moves = status.partitions.moving + status.partitions.queued;
        let now = |balance| self.save(self.ledger.with(|it| it.balance = balance));
        let evening = Progress::reconciling("Rebalancing", "evening out replicas and leaders");
        match self.ledger.balance {
            Balance::Owed => act([Action::Rebalance, now(Balance::Moving)], evening),
            Balance::Moving if moves > 0 => wait(
                "Rebalancing",
                format!("{moves} partitions are still to move"),
            ),
            Balance::Moving => act([now(Balance::Done)], evening),
            Balance::Done => Continue(()),
        }
    }
}
