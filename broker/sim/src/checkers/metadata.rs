//! The metadata log never gives a partition a state, or a change of state, that breaks the rules.

use ottla_control::{ControlPlane, Output};
use ottla_metadata::{Image, Partition, Record, Scope, ToNode};
use ottla_wire::{Now, PartitionId};

use super::leases;

/// Follows the log as it is committed, so its image is never behind any node's.
pub struct Metadata {
    /// It decodes the entries, and drops those that every control plane drops.
    bystander: ControlPlane,
    image: Image,
    pub leader_changes: u64,
}

impl Metadata {
    pub fn new(bystander: ControlPlane) -> Self {
        Self {
            bystander,
            image: Image::default(),
            leader_changes: 0,
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Returns the partitions that the entry changes.
    pub(super) fn apply(&mut self, entry: &[u8]) -> Vec<PartitionId> {
        self.bystander.handle_committed(Now::default(), entry);
        let mut changed = Vec::new();
        while let Some(output) = self.bystander.poll_output() {
            if let Output::Node(ToNode::Records(_, records)) = output {
                changed.extend(
                    records
                        .iter()
                        .filter_map(|record| self.apply_record(record)),
                );
            }
        }
        for (id, _, partition) in self.image.partitions() {
            check_state(&self.image, id, partition);
        }
        changed
    }

    fn apply_record(&mut self, record: &Record) -> Option<PartitionId> {
        tracing::debug!(?record);
        let Scope::Partition(id) = record.scope() else {
            let leased = self.image.leases().clone();
            self.image.apply(record);
            leases::check(&self.image, |node| !leased.contains_key(node));
            return None;
        };
        let before = self.image.partition(id).cloned();
        self.image.apply(record);
        if let (Some(before), Some(after)) = (&before, self.image.partition(id)) {
            check_change(id, before, after);
            self.leader_changes += u64::from(after.leader != before.leader);
        }
        Some(id)
    }
}

fn check_state(image: &Image, id: PartitionId, partition: &Partition) {
    let Partition {
        replicas,
        isr,
        elr,
        leader,
        ..
    } = partition;
    let is_unfenced = |node| image.broker(node).is_some_and(|broker| !broker.fenced);
    let rules = [
        (
            "the leader is in sync",
            leader.is_none_or(|leader| isr.contains(&leader)),
        ),
        (
            "only replicas are electable",
            isr.iter().chain(elr).all(|it| replicas.contains(it)),
        ),
        (
            "the ISR and the ELR are apart",
            !isr.iter().any(|node| elr.contains(node)),
        ),
        (
            "nobody in the ISR is fenced",
            isr.iter().copied().all(is_unfenced),
        ),
    ];
    for (rule, holds) in rules {
        assert!(
            holds,
            "bad metadata: not so that {rule}: {id} is {partition:?}"
        );
    }
}

fn check_change(id: PartitionId, before: &Partition, after: &Partition) {
    let is_new_term = after.leader_epoch > before.leader_epoch;
    let is_same_term = (after.leader, after.leader_epoch) == (before.leader, before.leader_epoch);
    let was_electable = |node| before.isr.contains(&node) || before.elr.contains(&node);
    // A leader can vouch for a replica and hand over to it in one change.
    let is_vouched_for = before.leader.is_some();
    let rules = [
        ("a new leader has a new epoch", is_new_term || is_same_term),
        (
            "the partition epoch never falls",
            after.partition_epoch >= before.partition_epoch,
        ),
        (
            "a leader was electable",
            is_vouched_for || after.leader.is_none_or(was_electable),
        ),
    ];
    for (rule, holds) in rules {
        assert!(
            holds,
            "bad metadata: not so that {rule}: {id} went from {before:?} to {after:?}"
        );
    }
}
