//! A cluster's children, as pure functions of its ledger.
//!
//! No label or annotation of the `KafkaCluster` is copied to them: GitOps tools would take them for
//! their own, and prune them.

mod network;
mod pod;
mod security;
mod storage;

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ApiResource;
use kube::{Resource, ResourceExt};
use ottla_crds::{CLUSTER_LABEL, KafkaCluster, Storage};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::pod::PodRecipe;
use super::ledger::{self, Ledger, Template};
use super::names::{BROKER_LABEL, DATA_VOLUME, MANIFEST_ANNOTATION, Names, POOL_LABEL};
use crate::brokers::PEER_PORT;
use crate::context::OPERATOR;

const HTTP_PORT: u16 = 9644;
const CONFIG_FILE: &str = "broker.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Service,
    StatefulSet,
    Budget,
    Job,
    NetworkPolicy,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Job,
        Self::NetworkPolicy,
        Self::ConfigMap,
        Self::Service,
        Self::StatefulSet,
        Self::Budget,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::NetworkPolicy => ApiResource::erase::<NetworkPolicy>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::Budget => ApiResource::erase::<PodDisruptionBudget>(&()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Manifest {
    /// Whether `live` was made from this manifest, and still has what it says.
    pub fn is_met_by(&self, live: &Value) -> bool {
        contains(live, &self.body)
    }
}

/// Templates are left to the digest: the API server respells them, so they would never be equal.
fn contains(live: &Value, wanted: &Value) -> bool {
    const RESPELLED: [&str; 4] = ["apiVersion", "kind", "template", "volumeClaimTemplates"];
    match (live, wanted) {
        (_, Value::Object(fields)) => (fields.iter())
            .all(|(name, field)| RESPELLED.contains(&&**name) || contains(&live[name], field)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(a, b)| contains(a, b))
        }
        _ => live == wanted,
    }
}

/// A short digest that no release may change, since revisions are compared across releases.
fn digest(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

/// Builds the children of one cluster.
pub struct Builder<'a> {
    pub cluster: &'a KafkaCluster,
    pub names: &'a Names,
}

impl Builder<'_> {
    pub fn ledger(&self, ledger: &Ledger) -> Manifest {
        let data = json!({"data": {ledger::KEY: json!(ledger).to_string()}});
        self.manifest(Kind::ConfigMap, self.names.ledger(), data)
    }

    /// What a broker needs that changes without a restart.
    pub fn config(&self, ledger: &Ledger) -> Manifest {
        let formed = ledger.cluster_id.is_some();
        let seeds = ledger
            .seats()
            .filter(|seat| formed || ledger.founders.contains(&seat.id.0));
        let seeds: BTreeMap<_, _> = seeds
            .map(|it| {
                (
                    it.id.0,
                    self.names
                        .address(&self.names.pod(it.pool, it.ordinal), PEER_PORT),
                )
            })
            .collect();
        let mut config = json!({"seeds": seeds});
        if let Some(id) = &ledger.cluster_id {
            config["clusterId"] = json!(id);
        }
        let data = json!({"data": {CONFIG_FILE: format!("{config:#}")}});
        self.manifest(Kind::ConfigMap, self.names.config(), data)
    }

    /// Each node has a Service of its own, so that its address outlives its pod and no DNS cache
    /// stands between it and its peers.
    pub fn services(&self, ledger: &Ledger) -> Vec<Manifest> {
        let listeners = ledger.ports();
        let port = |name: &str, port: u16| json!({"name": name, "port": port, "targetPort": port});
        let clients: Vec<_> = listeners
            .iter()
            .map(|it| port(&format!("tcp-{it}"), *it))
            .collect();
        let all = [clients.as_slice(), &[port("tcp-peer", PEER_PORT)]].concat();
        let cluster = &self.names.cluster;
        let service = |name, spec: Value| self.manifest(Kind::Service, name, json!({"spec": spec}));

        let brokers = json!({CLUSTER_LABEL: cluster, BROKER_LABEL: "true"});
        let bootstrap = json!({"selector": brokers, "ports": clients});
        let headless = json!({
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": {CLUSTER_LABEL: cluster},
            "ports": [port("http", HTTP_PORT)],
        });
        let own = ledger.all_seats().map(|seat| {
            let pod = self.names.pod(seat.pool, seat.ordinal);
            let selector = json!({"statefulset.kubernetes.io/pod-name": pod});
            let spec =
                json!({"publishNotReadyAddresses": true, "selector": selector, "ports": all});
            service(pod, spec)
        });
        let shared = [
            service(self.names.bootstrap(), bootstrap),
            service(self.names.headless(), headless),
        ];
        own.chain(shared).collect()
    }

    pub fn set(&self, pool: &str, size: u16, template: &Template, storage: &Storage) -> Manifest {
        let selector = json!({CLUSTER_LABEL: self.names.cluster, POOL_LABEL: pool});
        let mut claim = json!({
            "metadata": {
                "name": DATA_VOLUME,
                "annotations": {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
            },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": storage.size}},
            },
        });
        if let Some(class) = &storage.storage_class_name {
            claim["spec"]["storageClassName"] = json!(class);
        }
        let spec = json!({
            "replicas": size,
            "serviceName": self.names.headless(),
            "selector": {"matchLabels": selector},
            // Kubernetes' own order and roll know nothing of quorums and in-sync replicas.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {
                "whenDeleted": "Retain",
                "whenScaled": "Retain",
            },
            "template": template.pod,
            "volumeClaimTemplates": [claim],
        });
        self.manifest(
            Kind::StatefulSet,
            self.names.set(pool),
            json!({"spec": spec}),
        )
    }

    /// Since a pod is ready only when it has caught up, this lets drains take one broker at a time.
    pub fn budget(&self, closed: bool) -> Manifest {
        let spec = json!({
            "maxUnavailable": if closed { 0 } else { 1 },
            "selector": {"matchLabels": {CLUSTER_LABEL: self.names.cluster}},
        });
        self.manifest(
            Kind::Budget,
            self.names.cluster.clone(),
            json!({"spec": spec}),
        )
    }

    fn manifest(&self, kind: Kind, name: String, mut body: Value) -> Manifest {
        let (resource, annotations) = (kind.resource(), body["metadata"]["annotations"].take());
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        body["metadata"] = json!({
            "name": name,
            "labels": labels(self.names),
            "ownerReferences": [{
                "apiVersion": KafkaCluster::api_version(&()),
                "kind": KafkaCluster::kind(&()),
                "name": self.names.cluster,
                "uid": self.cluster.uid(),
                "controller": true,
            }],
        });
        body["metadata"]["annotations"] = annotations;
        body["metadata"]["annotations"][MANIFEST_ANNOTATION] = json!(digest(&body));
        Manifest { kind, name, body }
    }
}

fn labels(names: &Names) -> Value {
    json!({
        CLUSTER_LABEL: names.cluster,
        "app.kubernetes.io/name": "ottla",
        "app.kubernetes.io/managed-by": OPERATOR,
    })
}
