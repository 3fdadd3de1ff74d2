//! The status that a pass leaves on its cluster.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_crds::{
    FormatStatus, KafkaCluster, KafkaClusterStatus, ListenerStatus, PartitionHealth, QuorumStatus,
    RESTART_ANNOTATION,
};
use ottla_metadata::ops::{PartitionCounts, Status};

use super::names::{MAIN_POOL, Names};
use super::observed::Observed;
use crate::progress::{Progress, State};

pub fn status(
    cluster: &KafkaCluster,
    names: &Names,
    seen: &Observed,
    progress: &Progress,
    now: Timestamp,
) -> KafkaClusterStatus {
    let old = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation.unwrap_or_default();
    let brokers = seen.brokers.as_ref().ok().map(|brokers| &brokers.status);
    let mut status = KafkaClusterStatus {
        observed_generation: generation,
        conditions: progress.conditions(&old.conditions, generation, now),
        // Topics wait for it, and must not be made before a restore has made them.
        cluster_id: seen
            .ledger
            .as_ref()
            .and_then(|ledger| ledger.cluster_id.clone().filter(|_| !ledger.owes_restore)),
        replicas: Some(
            seen.pods
                .keys()
                .filter(|(pool, _)| pool == MAIN_POOL)
                .count() as i32,
        ),
        ready_replicas: Some(seen.pods.values().filter(|pod| pod.ready).count() as i32),
        ca: seen.ca.clone().unwrap_or(old.ca.clone()),
        quorum: brokers.map(|it| QuorumStatus {
            leader: it.controller.0,
            voters: it.voters.iter().map(|voter| voter.0).collect(),
        }),
        format: brokers.map(format).or(old.format),
        partitions: brokers.map(|it| health(&it.partitions)),
        ..old
    };
    if progress.state == State::Ready {
        status.image = seen.ledger.as_ref().map(|ledger| ledger.image.clone());
        status.restarted = cluster.annotations().get(RESTART_ANNOTATION).cloned();
        let listeners = cluster
            .spec
            .listeners
            .iter()
            .map(|listener| ListenerStatus {
                name: listener.name.clone(),
                bootstrap: seen.exposure.bootstrap(names, listener),
            });
        status.listeners = listeners.collect();
    }
    status
}

fn format(status: &Status) -> FormatStatus {
    FormatStatus {
        current: status.format.0,
        available: status.readable_format().0,
    }
}

fn health(counts: &PartitionCounts) -> PartitionHealth {
    PartitionHealth {
        total: counts.total.cast_signed(),
        under_replicated: counts.under_replicated.cast_signed(),
        under_min_isr: counts.under_min_isr.cast_signed(),
        offline: counts.offline.cast_signed(),
        moving: (counts.moving + counts.queued).cast_signed(),
    }
}
