//! The names, labels and annotations of a cluster's children.

use kube::ResourceExt;
use ottla_crds::KafkaCluster;

/// The pool that `spec.replicas` sizes.
pub const MAIN_POOL: &str = "broker";

pub const POOL_LABEL: &str = "ottla.dev/pool";
/// On the pods that serve clients.
pub const BROKER_LABEL: &str = "ottla.dev/broker";

/// On a child: the digest of the manifest that it was last made from.
pub const MANIFEST_ANNOTATION: &str = "ottla.dev/manifest";
/// On a pod: the revision of its template.
pub const REVISION_ANNOTATION: &str = "ottla.dev/revision";
/// The revision of a pod that only holds the place of a stopped broker.
pub const STOPPED_REVISION: &str = "stopped";
/// On a claim, so that the cluster's identity lasts as long as its disks.
pub const CLUSTER_ID_ANNOTATION: &str = "ottla.dev/cluster-id";
pub const NODE_ID_ANNOTATION: &str = "ottla.dev/node-id";

/// On the pod that restores a backup. Its value is the cluster's name.
pub const RESTORE_LABEL: &str = "ottla.dev/restore";

/// The name of the claim template, with which the name of each claim starts.
pub const DATA_VOLUME: &str = "data";

#[derive(Clone, Debug)]
pub struct Names {
    pub cluster: String,
    pub namespace: String,
    domain: String,
}

impl Names {
    pub fn new(cluster: &KafkaCluster, domain: &str) -> Self {
        Self {
            cluster: cluster.name_any(),
            namespace: cluster.namespace().unwrap_or_default(),
            domain: domain.to_owned(),
        }
    }

    pub fn bootstrap(&self) -> String {
        format!("{}-bootstrap", self.cluster)
    }

    pub fn headless(&self) -> String {
        format!("{}-nodes", self.cluster)
    }

    pub fn config(&self) -> String {
        format!("{}-config", self.cluster)
    }

    pub fn ledger(&self) -> String {
        format!("{}-ledger", self.cluster)
    }

    pub fn ca(&self) -> String {
        format!("{}-ca", self.cluster)
    }

    pub fn ca_certificate(&self) -> String {
        format!("{}-ca-cert", self.cluster)
    }

    pub fn peer_tls(&self) -> String {
        format!("{}-peer-tls", self.cluster)
    }

    pub fn listener_tls(&self) -> String {
        format!("{}-listener-tls", self.cluster)
    }

    /// The Service that opens one port of the Service `base` to clients outside.
    pub fn external(&self, base: &str, port: u16) -> String {
        format!("{base}-{port}")
    }

    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc.{}", self.namespace, self.domain)
    }

    pub fn restore_job(&self) -> String {
        format!("{}-restore", self.cluster)
    }

    pub fn set(&self, pool: &str) -> String {
        format!("{}-{pool}", self.cluster)
    }

    /// The name of a pod, and of its own Service.
    pub fn pod(&self, pool: &str, ordinal: u16) -> String {
        format!("{}-{ordinal}", self.set(pool))
    }

    pub fn address(&self, service: &str, port: u16) -> String {
        format!("{}:{port}", self.host(service))
    }
}

/// The ordinal in the name of a pod or of its claim.
pub fn ordinal(name: &str) -> Option<u16> {
    name.rsplit_once('-')?.1.parse().ok()
}
