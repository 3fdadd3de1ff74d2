//! Marking, growing and replacing claims.

use std::ops::ControlFlow::Continue;

use ottla_crds::Size;
use ottla_metadata::ops::Status;

use super::{Next, Pass, act, stall, wait};
use crate::cluster::action::Action;
use crate::cluster::ledger::Seat;
use crate::cluster::observed::ClaimState;
use crate::progress::Progress;

impl<'a> Pass<'a> {
    fn claims(&self) -> impl Iterator<Item = (Seat<'a>, &'a ClaimState)> {
        self.ledger
            .seats()
            .filter_map(|it| Some((it, self.seen.claim(it.pool, it.ordinal)?)))
    }

    /// The claim's floor, if `bytes` is under it.
    fn shortfall(&self, seat: Seat<'_>, bytes: u64) -> Option<&'a Size> {
        let size = &self.wanted.pools.0.get(seat.pool)?.storage.size;
        (bytes < size.bytes()?).then_some(size)
    }

    /// A larger size for a volume that is filling up, unless it is growing already.
    fn headroom(&self, seat: Seat<'_>, claim: &ClaimState) -> Option<Size> {
        let most = self
            .wanted
            .pools
            .0
            .get(seat.pool)?
            .storage
            .max_size
            .as_ref()?
            .bytes()?;
        let capacity = claim
            .capacity
            .filter(|capacity| *capacity >= claim.requested)?;
        let report = self
            .seen
            .sidecars
            .get(&(seat.pool.to_owned(), seat.ordinal))?;
        Some(Size::new(
            &report.volume.next_size(capacity, most)?.to_string(),
        ))
    }

    /// This needs no broker, since a full disk may be why there is none.
    pub(super) fn tend_claims(&self) -> Vec<Action> {
        let claims = || {
            self.claims()
                .filter(|(_, claim)| !claim.terminating && !claim.lost)
        };
        let unmarked = claims().filter(|(_, claim)| claim.identity.is_none());
        let marks = unmarked.filter_map(|(seat, claim)| {
            let cluster_id = self.ledger.cluster_id.clone()?;
            Some(Action::MarkClaim {
                name: claim.name.clone(),
                cluster_id,
                node: seat.id,
            })
        });
        let bound = claims().filter(|(_, claim)| claim.capacity.is_some());
        let growth = bound.filter_map(|(seat, claim)| {
            let floor = self
                .shortfall(seat, claim.requested.max(claim.capacity?))
                .cloned();
            let size = floor.or_else(|| self.headroom(seat, claim))?;
            Some(Action::GrowClaim {
                name: claim.name.clone(),
                size,
            })
        });
        marks.chain(growth).collect()
    }

    pub(super) fn await_volumes(&self) -> Next {
        for (seat, claim) in self.claims() {
            if let Some(size) = self.shortfall(seat, claim.capacity.unwrap_or_default()) {
                return wait(
                    "GrowingVolumes",
                    format!("claim {} is growing to {size}", claim.name),
                );
            }
        }
        Continue(())
    }

    /// Gives a node a new claim when its volume is gone or its claim was deleted: one node at a
    /// time, and only while all its partitions live on elsewhere.
    pub(super) fn replace_volumes(&self, status: &Status) -> Next {
        let doomed = self.claims().find_map(|(seat, claim)| {
            let pod = self.pod(seat).filter(|pod| !pod.terminating)?;
            (claim.terminating || claim.lost).then_some((seat, claim, pod))
        });
        let Some((seat, claim, pod)) = doomed else {
            return Continue(());
        };
        let is_down = self.is_down(seat);
        if status.partitions.offline > 0 || (!is_down && !status.never_safe.is_empty()) {
            let message = format!(
                "claim {} is lost or being deleted, and may hold the only copy of a partition: \
                 give every topic replicas to spare, or delete the claim and pod {} yourself",
                claim.name, pod.name
            );
            return stall("VolumeAtRisk", message);
        }
        if !is_down {
            self.await_health()?;
        }
        let message = format!("replacing claim {}", claim.name);
        let replacing = Progress::reconciling("ReplacingVolume", message);
        let cause = "its volume is being replaced";
        if !claim.terminating {
            let deletion = Action::DeleteClaim(claim.target("its volume is gone"));
            act([deletion], replacing)
        } else if !is_down {
            self.restart(seat, pod, &self.ledger.pools[seat.pool].template, cause)
        } else if pod.rack.is_some() {
            act([Action::DeletePod(pod.target(cause))], replacing)
        } else {
            // A pod without a node does not hold the claim back, and is given a new one.
            act([], replacing)
        }
    }
}
