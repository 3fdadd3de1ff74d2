//! The `Topic` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Config, PartitionHealth};

/// The topic that is wanted.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "Topic",
    doc = "A topic in a KafkaCluster. A topic that exists already is adopted.",
    namespaced,
    status = "TopicStatus",
    category = "ottla",
    validation = Rule::new(
        "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == \
         (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : oldSelf.metadata.name)"
    )
    .message("a topic can't be renamed: make a new Topic")
    .field_path(".spec.topicName"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions.total"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"),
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
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct TopicSpec {
    /// The cluster that holds the topic.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "a topic can't move to another cluster: make a new Topic",
    }]))]
    pub cluster_ref: ClusterRef,
    /// The name that clients use, if it is not metadata.name. It can't be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && self != '..'",
        "message": "may hold only ASCII letters, digits, '.', '_' and '-', and not be '.' or '..'",
    }]))]
    pub topic_name: Option<String>,
    /// The number of partitions, which never falls. Without it, a new topic gets the cluster's
    /// num.partitions, and an existing one keeps what it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1), extend("x-kubernetes-validations" = [{
        "rule": "self >= oldSelf",
        "message": "can't fall: to take back a number that was refused, remove the field first",
    }]))]
    pub partitions: Option<i32>,
    /// Copies of each partition. Changing it adds or removes copies. Without it, a new topic gets
    /// the cluster's default, and an existing one keeps what it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32767))]
    pub replication_factor: Option<i16>,
    /// Whether deleting this resource deletes the topic and its records.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Topic settings under Kafka's names. Changes that are made by other means are undone.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    pub config: Config,
}

impl Topic {
    /// The name that clients use.
    pub fn topic_name(&self) -> &str {
        let name = self
            .spec
            .topic_name
            .as_ref()
            .or(self.metadata.name.as_ref());
        name.map_or("", String::as_str)
    }

    /// The namespace of the cluster that holds the topic.
    pub fn cluster_namespace(&self) -> &str {
        let named = self.spec.cluster_ref.namespace.as_ref();
        named
            .or(self.metadata.namespace.as_ref())
            .map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRef {
    /// The name of the KafkaCluster.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Its namespace, if it is not the Topic's. The cluster must list the Topic's namespace in
    /// spec.allowedNamespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// The topic as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: i64,
    /// `Ready`: the spec is fully carried out. `Reconciling`: work is under way, or waits for what
    /// the message names. `Stalled`: nothing more will happen until someone acts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The id of the topic that this resource manages. No other topic is ever deleted for it.
    pub topic_id: Option<String>,
    /// The fewest copies that any partition is assigned.
    pub replication_factor: Option<i16>,
    /// The health of the topic's partitions.
    pub partitions: Option<PartitionHealth>,
    /// Settings that the topic had when it was adopted and that spec.config has never named. They
    /// are left as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adopted_config: Vec<String>,
}
