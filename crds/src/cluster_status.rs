//! What the operator reports of a `KafkaCluster`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupStatus, CaStatus};

/// The cluster as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaClusterStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: i64,
    /// `Ready`: the spec is fully carried out. `Reconciling`: work is under way, or waits for what
    /// the message names. `Stalled`: nothing more will happen until someone acts.
    /// `StorageHealthy` and `BackupHealthy` report on the volumes and the backups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The cluster's id, once it has formed.
    pub cluster_id: Option<String>,
    /// Pods in the main pool.
    pub replicas: Option<i32>,
    /// Pods, of all pools, that have joined and caught up.
    pub ready_replicas: Option<i32>,
    /// The image that the brokers ran when the cluster was last Ready.
    pub image: Option<String>,
    /// The last value of the annotation ottla.dev/restart that was fully carried out.
    pub restarted: Option<String>,
    /// The cluster's format version.
    pub format: Option<FormatStatus>,
    /// Where clients connect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    /// The CAs that sign the brokers' and users' certificates.
    pub ca: Option<CaStatus>,
    /// The metadata quorum. Absent while it does not answer.
    pub quorum: Option<QuorumStatus>,
    /// The health of all partitions. Absent while the quorum does not answer.
    pub partitions: Option<PartitionHealth>,
    /// Present if the spec asks for backups.
    pub backup: Option<BackupStatus>,
    /// How often each pod's broker has found damage since it started, repaired or not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub corrupt_batches: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListenerStatus {
    /// The listener's name in the spec.
    pub name: String,
    /// The value for a client's bootstrap.servers.
    pub bootstrap: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FormatStatus {
    /// The version in use. Any release that reads it can be run.
    pub current: u32,
    /// The newest that every broker reads, to which spec.formatVersion can be raised.
    pub available: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuorumStatus {
    /// The node id of the active controller.
    pub leader: i32,
    /// The node ids that vote.
    pub voters: Vec<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionHealth {
    /// All partitions.
    pub total: i32,
    /// Those with a replica that is not in sync.
    pub under_replicated: i32,
    /// Those with too few in-sync replicas to take writes with acks=all.
    pub under_min_isr: i32,
    /// Those without a leader.
    pub offline: i32,
    /// Those whose replicas are being moved.
    pub moving: i32,
}
