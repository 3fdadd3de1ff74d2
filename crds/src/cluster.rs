//! The `KafkaCluster` resource.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backup, Certificates, Config, KafkaClusterStatus, PodTemplate, RestoreFrom, Size};

/// The cluster that is wanted.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "KafkaCluster",
    doc = "A cluster of Ottla brokers. Deleting it keeps its volumes.",
    namespaced,
    status = "KafkaClusterStatus",
    shortname = "kc",
    category = "ottla",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    validation = Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,34}[a-z0-9])?$')")
        .message(
            "metadata.name goes into the names of Services: use at most 36 lower-case letters, \
             digits and hyphens, and start with a letter"
        ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Brokers", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions.total"),
    printcolumn(
        name = "Under-replicated",
        type_ = "integer",
        json_path = ".status.partitions.underReplicated"
    ),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Backup",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='BackupHealthy')].reason",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.replicas > 0 || (has(self.pools) && self.pools.exists(p, p.replicas > 0))",
    "message": "must be at least 1, unless a pool has brokers",
    "fieldPath": ".replicas",
}, {
    "rule": "!has(self.restoreFrom) || has(oldSelf.restoreFrom)",
    "message": "only a new cluster can be restored: create another KafkaCluster",
    "fieldPath": ".restoreFrom",
}]))]
pub struct KafkaClusterSpec {
    /// Brokers in the main pool. New ones get their share of the partitions; those that leave are
    /// emptied first.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = 200))]
    pub replicas: u16,
    /// How many nodes vote on metadata. The default is 3, or 1 where fewer than three can vote.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self in [1, 3, 5, 7]",
        "message": "must be 1, 3, 5 or 7: an even number of voters survives no more failures",
    }]))]
    pub controllers: Option<u16>,
    /// The brokers' image. The default is the operator's own, as it was when the cluster was
    /// created. Changing it upgrades the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// Each broker's volume.
    #[serde(default)]
    pub storage: Storage,
    /// Each broker's CPU and memory, as in a container. Unset, it requests 100m and 128Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Where a broker's rack comes from. A partition's replicas are spread over racks.
    #[serde(default)]
    pub rack: Rack,
    /// Broker settings under Kafka's names. Static ones restart the brokers; the rest apply live.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    pub config: Config,
    /// The ports that clients connect to.
    #[serde(default = "default_listeners")]
    #[schemars(length(min = 1, max = 16), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [{
            "rule": "self.all(a, self.exists_one(b, a.port == b.port))",
            "message": "each listener needs a port of its own",
        }],
    ))]
    pub listeners: Vec<Listener>,
    /// The certificates that the operator issues for brokers and users.
    #[serde(default)]
    pub certificates: Certificates,
    /// Further groups of nodes, each a StatefulSet. A pool that is taken out is emptied first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
    ))]
    pub pools: Vec<Pool>,
    /// Additions to the brokers' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,
    /// Continuous backup to an object store. Changing it restarts the brokers, one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// Fills a new cluster from another's backup before it is Ready. A cluster that finds volumes
    /// of an earlier life keeps those instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<RestoreFrom>,
    /// The other namespaces whose Topics and KafkaUsers may name this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
    ))]
    pub allowed_namespaces: Vec<AllowedNamespace>,
    /// How long the first broker of an upgrade may take to join the cluster before it is put back.
    /// The time that it then needs to catch up does not count.
    #[serde(default = "default_upgrade_timeout")]
    #[schemars(range(min = 10, max = 604_800))]
    pub upgrade_timeout_seconds: u32,
    /// Stops the operator from changing this cluster and its topics. The brokers keep running.
    #[serde(default)]
    pub paused: bool,
    /// Stops every pod, and keeps the volumes, addresses and certificates.
    #[serde(default)]
    pub hibernate: bool,
    /// Pods, by name, whose brokers are to stay stopped. Each stops when that is safe, keeps its
    /// replicas and its vote, and leaves its volume free for another pod to mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), extend("x-kubernetes-list-type" = "set"))]
    pub stopped_pods: Vec<String>,
    /// Finalizes this format version, once every broker runs a release that reads it. From then on,
    /// no older release starts. Unset, an upgraded cluster keeps its format and can be rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32767))]
    pub format_version: Option<u32>,
}

impl KafkaClusterSpec {
    /// Why the cluster's topics and users can't be changed now, as the end of a sentence about it.
    pub fn suspension(&self) -> Option<&'static str> {
        let hibernation = self.hibernate.then_some("is hibernated");
        self.paused.then_some("is paused").or(hibernation)
    }
}

fn default_replicas() -> u16 {
    3
}

fn default_upgrade_timeout() -> u32 {
    600
}

fn default_listeners() -> Vec<Listener> {
    vec![Listener {
        name: "tls".to_owned(),
        port: 9092,
        r#type: ListenerType::default(),
        tls: default_tls(),
        authentication: Authentication::default(),
        certificate_secret: None,
        advertised_host: None,
        bootstrap_host: None,
        service_annotations: BTreeMap::new(),
    }]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The least size of each volume. Raising it grows the volumes; nothing shrinks them.
    #[serde(default = "default_size")]
    pub size: Size,
    /// Lets a volume that fills up grow unasked, up to this size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Size>,
    /// The volumes' class, if not the default one. To change it, move to a new pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
}

fn default_size() -> Size {
    Size::new("10Gi")
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            size: default_size(),
            max_size: None,
            storage_class_name: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rack {
    /// The node label whose value is the rack. A broker on a node without it has no rack.
    #[schemars(length(min = 1, max = 317))]
    pub topology_key: String,
}

impl Default for Rack {
    fn default() -> Self {
        Self {
            topology_key: "topology.kubernetes.io/zone".to_owned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.tls || (self.authentication != 'tls' && !has(self.certificateSecret))",
    "message": "must be true for a listener with certificates",
    "fieldPath": ".tls",
}, {
    "rule": "self.type != 'internal' || \
             !(has(self.advertisedHost) || has(self.bootstrapHost) || \
             has(self.serviceAnnotations))",
    "message": "only nodePort and loadBalancer listeners take hosts and Service annotations",
    "fieldPath": ".type",
}]))]
pub struct Listener {
    /// The name under which status shows the listener's address.
    #[schemars(length(max = 15), pattern("^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self != 'peer'",
        "message": "'peer' is the brokers' own listener: choose another name",
    }]))]
    pub name: String,
    /// The port, on the pods and on their Services.
    #[schemars(range(min = 1024), extend("x-kubernetes-validations" = [{
        "rule": "self != 9093 && self != 9644 && self != 9645",
        "message": "9093, 9644 and 9645 are the pods' peer and HTTP ports: choose another",
    }]))]
    pub port: u16,
    /// From where clients connect. The kinds for clients outside add a Service for each broker.
    #[serde(default)]
    pub r#type: ListenerType,
    /// Whether connections are encrypted.
    #[serde(default = "default_tls")]
    pub tls: bool,
    /// How clients prove who they are. With `none`, every client may do everything.
    #[serde(default)]
    pub authentication: Authentication,
    /// A Secret with tls.crt and tls.key, to serve in place of the operator's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub certificate_secret: Option<String>,
    /// The host at which clients outside reach a broker. `{pod}` stands for the name of its pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 190), pattern(r"^([-.:a-zA-Z0-9]|\{pod\})+$"))]
    pub advertised_host: Option<String>,
    /// The host at which clients outside reach the bootstrap Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[-.:a-zA-Z0-9]+$"))]
    pub bootstrap_host: Option<String>,
    /// Annotations for its Services. `{pod}` stands for the name of the broker's pod, or of the
    /// cluster's bootstrap Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_annotations: BTreeMap<String, String>,
}

fn default_tls() -> bool {
    true
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ListenerType {
    #[default]
    Internal,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Authentication {
    #[default]
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
    Tls,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The pool's StatefulSet is named after the cluster and this.
    #[schemars(length(max = 15), pattern("^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self != 'broker'",
        "message": "'broker' is the main pool, whose size is spec.replicas: choose another name",
    }]))]
    pub name: String,
    /// Nodes in the pool.
    #[schemars(range(min = 0, max = 200))]
    pub replicas: u16,
    /// A `broker` holds partitions, and a `controller` may vote. Nodes that are only controllers
    /// are the first choice as voters.
    #[serde(default = "default_roles")]
    #[schemars(length(min = 1, max = 2), extend("x-kubernetes-list-type" = "set"))]
    pub roles: Vec<Role>,
    /// Replaces spec.storage for this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Replaces spec.resources for this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Replaces spec.podTemplate for this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,
}

fn default_roles() -> Vec<Role> {
    vec![Role::Broker, Role::Controller]
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Broker,
    Controller,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedNamespace {
    /// The namespace.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// What the names of its topics, its users and the resources in their ACLs must start with.
    /// Without it, the namespace has no users, and may adopt any topic that no Topic has claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_prefix: Option<String>,
    /// The most partitions that one of its topics may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_partitions: Option<i32>,
}
