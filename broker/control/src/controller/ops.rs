//! Ottla's own admin calls.

use std::time::Duration;

use ottla_metadata::access::AccessChange;
use ottla_metadata::ops::{MAX_RESTORED, Op, Outcome};
use ottla_metadata::{FormatVersion, Layout, Lease, Record, Refusal, election, unregister};
use ottla_wire::{ErrorCode, Moment, NodeId, ProducerId};

use super::change_log::Cause;
use super::{Context, Controller};
use crate::planner::Planner;
use crate::{lease, status};

const MAX_LEASE_MS: u64 = 3_600_000;
/// The longest name of a rack or of a lease's holder.
const MAX_NAME: usize = 255;
const MAX_NODES: usize = 10_000;
const MAX_VOTERS: u32 = 9;
/// It leaves more ids than a cluster will ever hand out.
const MAX_RESERVED: ProducerId = ProducerId(1 << 62);

type Verdict = Result<Outcome, Refusal>;

impl Controller {
    pub(super) fn run_op(&mut self, cx: &mut Context<'_>, op: Op) -> Outcome {
        let outcome = match op {
            Op::Status => {
                let status = status::summarize(self.draft.image(), cx, &self.sizes());
                Ok(Outcome::Status(Box::new(status)))
            }
            Op::SetLayout(layout) => self.set_layout(cx, layout),
            Op::AcquireLease {
                holder,
                nodes,
                ttl_ms,
                dry_run,
            } => self.acquire_lease(cx, &nodes, Lease { holder, ttl_ms }, dry_run),
            Op::ReleaseLease { holder } => {
                self.end_leases(|_, lease| lease.holder == holder);
                Ok(Outcome::Done)
            }
            Op::Rebalance { empty, dry_run } => self.rebalance(&empty, dry_run),
            Op::SetReplicationFactor {
                topic,
                factor,
                dry_run,
            } => self.set_replication_factor(&topic, factor as usize, dry_run),
            Op::CancelMoves => self.cancel_moves(),
            Op::Unregister(node) => self.unregister(cx, node),
            Op::ReserveProducerIds(below) => self.reserve_producer_ids(below),
            Op::RestoreAccess(changes) => self.restore_access(changes),
            Op::FinalizeFormat(format) => self.finalize_format(format),
        };
        outcome.unwrap_or_else(Outcome::Refused)
    }

    fn set_layout(&mut self, cx: &Context<'_>, layout: Layout) -> Verdict {
        let image = self.draft.image();
        if layout == *image.layout() {
            return Ok(Outcome::Done);
        }
        check_layout(&layout)?;
        let staying = (image.brokers())
            .filter(|it| it.roles.broker && !layout.retiring.contains(&it.id))
            .count()
            .max(layout.size as usize);
        if let Some((topic, width)) = status::widest_topic(image)
            && staying < image.size().min(width as usize)
        {
            let message = format!(
                "topic {topic} has {width} replicas, which {staying} brokers cannot hold: \
                 lower its replication factor first"
            );
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        self.draft.write(Record::Layout(layout));
        self.plan_moves(cx);
        Ok(Outcome::Done)
    }

    fn acquire_lease(
        &mut self,
        cx: &Context<'_>,
        nodes: &[NodeId],
        lease: Lease,
        dry_run: bool,
    ) -> Verdict {
        if !(1..=MAX_LEASE_MS).contains(&lease.ttl_ms) {
            return Err(invalid(format!(
                "a lease lasts from 1 to {MAX_LEASE_MS} ms"
            )));
        }
        check_name("a lease's holder", &lease.holder)?;
        let image = self.draft.image();
        // A node that never registered has nothing to lose.
        let nodes: Vec<NodeId> = (image.brokers().map(|it| it.id))
            .filter(|node| nodes.contains(node))
            .collect();
        let mut verdict = lease::judge(image, cx.quorum, &nodes);
        let mut leases = image.leases().iter();
        if let Some((node, other)) =
            leases.find(|(node, other)| nodes.contains(node) && other.holder != lease.holder)
        {
            verdict.refusal = Some(format!("node {node} is leased to {:?}", other.holder));
        }
        if verdict.refusal.is_none() && !dry_run {
            for node in nodes {
                self.leased.insert(node, cx.now.moment);
                self.draft.write(Record::Lease(node, Some(lease.clone())));
            }
        }
        Ok(Outcome::Lease(verdict))
    }

    pub(super) fn expire_leases(&mut self, now: Moment) {
        let mut leased = std::mem::take(&mut self.leased);
        self.end_leases(|node, lease| {
            now - *leased.entry(node).or_insert(now) >= Duration::from_millis(lease.ttl_ms)
        });
        leased.retain(|node, _| self.draft.image().leases().contains_key(node));
        self.leased = leased;
    }

    fn end_leases(&mut self, mut is_over: impl FnMut(NodeId, &Lease) -> bool) {
        let leases = self.draft.image().leases().iter();
        let over = leases.filter(|(node, lease)| is_over(**node, lease));
        for node in over.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.draft.write(Record::Lease(node, None));
        }
    }

    fn rebalance(&mut self, empty: &[NodeId], dry_run: bool) -> Verdict {
        let image = self.draft.image();
        if let Some(node) = empty.iter().find(|node| image.broker(**node).is_none()) {
            return Err(invalid(format!("there is no broker {node} to empty")));
        }
        let staying = || image.hosts().filter(|it| !empty.contains(&it.id));
        if let Some(down) = staying().find(|it| !it.is_active()) {
            let message = format!("broker {} is down: start it, or empty it", down.id);
            return Err(Refusal::new(ErrorCode::BrokerNotAvailable, message));
        }
        let mut planner = Planner::new(image, &self.sizes(), empty);
        if let Some(topic) = planner.evacuate() {
            let message = format!("the brokers that stay are too few for topic {}", topic.name);
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        planner.balance();
        let moves = planner.moves();
        if !dry_run {
            self.enqueue(&moves);
        }
        Ok(Outcome::Plan(moves))
    }

    fn set_replication_factor(&mut self, name: &str, factor: usize, dry_run: bool) -> Verdict {
        let image = self.draft.image();
        let Some(topic) = image.topic_named(name) else {
            let message = format!("there is no topic {name:?}");
            return Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message));
        };
        let hosts = image.hosts().count();
        if !(1..=hosts).contains(&factor) {
            let message = format!(
                "the replication factor of {name} must be from 1 to the number of brokers, {hosts}"
            );
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        let mut planner = Planner::for_topic(image, &self.sizes(), topic);
        planner.resize(topic.id, factor..=factor);
        let moves = planner.moves();
        if !dry_run {
            self.enqueue(&moves);
        }
        Ok(Outcome::Plan(moves))
    }

    fn cancel_moves(&mut self) -> Verdict {
        let queued: Vec<_> = self.draft.image().planned_moves().keys().copied().collect();
        for id in queued {
            self.draft.write(Record::PlannedMove(id, Vec::new()));
        }
        self.draft.sweep(Cause::Admin, |image, topic, state| {
            let moving = Some(state).filter(|it| it.is_moving())?;
            election::cancel_reassignment(image, topic, moving).ok()
        });
        Ok(Outcome::Done)
    }

    fn reserve_producer_ids(&mut self, below: ProducerId) -> Verdict {
        if below > MAX_RESERVED {
            return Err(invalid(format!(
                "producer ids are reserved up to {MAX_RESERVED}"
            )));
        }
        if below > self.draft.image().next_producer_id() {
            self.draft.write(Record::NextProducerId(below));
        }
        Ok(Outcome::Done)
    }

    fn restore_access(&mut self, changes: Vec<AccessChange>) -> Verdict {
        if changes.len() > MAX_RESTORED {
            return Err(invalid(format!(
                "one call restores at most {MAX_RESTORED} entries"
            )));
        }
        for change in changes {
            self.draft.write(Record::Access(change));
        }
        Ok(Outcome::Done)
    }

    fn finalize_format(&mut self, format: FormatVersion) -> Verdict {
        if let Some(record) = ottla_admin::finalize_format(self.draft.image(), format)? {
            self.draft.write(record);
        }
        Ok(Outcome::Done)
    }

    fn unregister(&mut self, cx: &Context<'_>, node: NodeId) -> Verdict {
        if self.draft.image().broker(node).is_some() {
            let record = unregister(self.draft.image(), cx.quorum, node)?;
            self.draft.write(record);
            self.sizes.remove(&node);
        }
        Ok(Outcome::Done)
    }
}

fn check_layout(layout: &Layout) -> Result<(), Refusal> {
    if layout.size == 0 {
        return Err(invalid("a cluster needs at least one broker"));
    }
    if layout.voters > MAX_VOTERS {
        return Err(invalid(format!("there can be {MAX_VOTERS} voters at most")));
    }
    let counts = [
        layout.racks.len(),
        layout.retiring.len(),
        layout.pinned.len(),
        layout.advertised.len(),
    ];
    if counts.iter().any(|count| *count > MAX_NODES) {
        return Err(invalid(format!("a layout names {MAX_NODES} nodes at most")));
    }
    let mut addresses = layout.advertised.values().flat_map(|it| it.values());
    addresses.try_for_each(|(host, _)| check_name("a host", host))?;
    (layout.racks.values()).try_for_each(|rack| check_name("a rack", rack))
}

fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > MAX_NAME {
        return Err(invalid(format!(
            "the name of {what} takes 1 to {MAX_NAME} bytes"
        )));
    }
    Ok(())
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}
