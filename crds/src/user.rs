//! The `KafkaUser` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ClusterRef;

/// The user that is wanted.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "KafkaUser",
    doc = "A client's identity and rights in a KafkaCluster. A Secret of the same name holds its \
           credentials. Deleting it ends its access.",
    namespaced,
    status = "KafkaUserStatus",
    shortname = "ku",
    category = "ottla",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("metadata.name goes into a certificate: use at most 63 characters"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Principal", type_ = "string", json_path = ".status.principal"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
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
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.passwordSecret) || self.authentication != 'tls'",
    "message": "a user with a certificate has no password: remove it, or use scram-sha-512",
    "fieldPath": ".passwordSecret",
}]))]
pub struct KafkaUserSpec {
    /// The cluster that the user belongs to.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "a user can't move to another cluster: make a new KafkaUser",
    }]))]
    pub cluster_ref: ClusterRef,
    /// How it proves who it is.
    #[serde(default)]
    pub authentication: UserAuthentication,
    /// Takes the password from a Secret in the user's namespace, in place of generating one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<SecretKey>,
    /// The listener that its Secret points to. The default is the first that takes its kind of
    /// authentication, and an internal one if there is any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15))]
    pub listener: Option<String>,
    /// All that it may do. ACLs that it is given by other means are removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub acls: Vec<UserAcl>,
    /// Its limits on each broker, which all of its clients share.
    #[serde(default)]
    pub quotas: UserQuotas,
}

impl KafkaUser {
    /// The namespace of the cluster that the user belongs to.
    pub fn cluster_namespace(&self) -> &str {
        let named = self.spec.cluster_ref.namespace.as_ref();
        (named.or(self.metadata.namespace.as_ref())).map_or("", String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UserAuthentication {
    #[default]
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
    Tls,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The name of the Secret.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key within it.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_key() -> String {
    "password".to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.name) != (self.resource == 'cluster')",
    "message": "every resource but the cluster needs a name, and the cluster takes none",
}]))]
pub struct UserAcl {
    /// The kind of resource.
    pub resource: AclResource,
    /// The resource's name, or with `pattern: prefix` its start. The literal `*` is every name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub name: Option<String>,
    /// How the name is matched.
    #[serde(default)]
    pub pattern: AclPattern,
    /// Read, Write, Delete and Alter each allow Describe too.
    #[schemars(length(min = 1, max = 11))]
    pub operations: Vec<AclOperation>,
    /// Forbids these operations, whatever another rule allows.
    #[serde(default)]
    pub deny: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AclResource {
    Topic,
    Group,
    TransactionalId,
    Cluster,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AclPattern {
    #[default]
    Literal,
    Prefix,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AclOperation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserQuotas {
    /// The bytes a second that it may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub producer_byte_rate: Option<i64>,
    /// The bytes a second that it may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub consumer_byte_rate: Option<i64>,
}

/// The user as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaUserStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: i64,
    /// `Ready`: the spec is fully carried out. `Reconciling`: work is under way, or waits for what
    /// the message names. `Stalled`: nothing more will happen until someone acts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name that ACLs and the brokers' logs know it by, while it has access.
    pub principal: Option<String>,
    /// The resource version of its Secret when the brokers were last given its password.
    pub secret_version: Option<String>,
    /// The last value of the annotation ottla.dev/rotate that was fully carried out.
    pub rotated: Option<String>,
}
