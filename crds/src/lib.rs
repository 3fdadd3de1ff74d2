//! Ottla's Kubernetes API: the types of its resources, and the definitions generated from them.
//!
//! The doc comments on fields are what `kubectl explain` prints. The rules that the API server can
//! check are here, as schema and CEL; those that need the broker's tables or the state of a cluster
//! are the operator's. Nothing in this crate talks to an API server.

mod backup;
mod certificates;
mod cluster;
mod cluster_status;
mod definitions;
mod pods;
#[cfg(test)]
mod reference;
mod topic;
mod user;
mod values;

pub use backup::{Archive, Backup, BackupStatus, RestoreFrom};
pub use certificates::{CaStatus, Certificates};
pub use cluster::{
    AllowedNamespace, Authentication, KafkaCluster, KafkaClusterSpec, Listener, ListenerType, Pool,
    Rack, Role, Storage,
};
pub use cluster_status::{
    FormatStatus, KafkaClusterStatus, ListenerStatus, PartitionHealth, QuorumStatus,
};
pub use definitions::definitions;
pub use pods::PodTemplate;
pub use topic::{ClusterRef, DeletionPolicy, Topic, TopicSpec, TopicStatus};
pub use user::{
    AclOperation, AclPattern, AclResource, KafkaUser, KafkaUserSpec, KafkaUserStatus, SecretKey,
    UserAcl, UserAuthentication, UserQuotas,
};
pub use values::{Config, ConfigValue, Size};

/// The label that every child of a cluster carries. Its value is the cluster's name.
pub const CLUSTER_LABEL: &str = "ottla.dev/cluster";

/// Changing this annotation on a `KafkaCluster` restarts its brokers.
pub const RESTART_ANNOTATION: &str = "ottla.dev/restart";

/// Changing this annotation replaces a `KafkaCluster`'s CAs, or a `KafkaUser`'s credentials.
pub const ROTATE_ANNOTATION: &str = "ottla.dev/rotate";
