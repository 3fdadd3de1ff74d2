//! Backup and restore, in a `KafkaCluster`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A folder in an S3-compatible store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    /// s3://BUCKET/PREFIX. Each cluster needs a prefix of its own.
    #[schemars(
        length(max = 1024),
        pattern(r"^s3://[A-Za-z0-9][-._A-Za-z0-9]*(/\S*)?$")
    )]
    pub url: String,
    /// The URL of a store other than Amazon's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^https?://\S+$"))]
    pub endpoint: Option<String>,
    /// The bucket's region. The default is us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[-._A-Za-z0-9]+$"))]
    pub region: Option<String>,
    /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. They can change at any time.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub credentials_secret: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backup {
    #[serde(flatten)]
    pub archive: Archive,
    /// The time between restore points, such as 30s, 5m or 1h.
    #[serde(default = "default_interval")]
    #[schemars(pattern("^[1-9][0-9]{0,3}[smhd]$"))]
    pub interval: String,
    /// How long restore points are kept, such as 7d. The latest always is.
    #[serde(default = "default_keep")]
    #[schemars(pattern("^[1-9][0-9]{0,3}[smhd]$"))]
    pub keep: String,
}

fn default_interval() -> String {
    "5m".to_owned()
}

fn default_keep() -> String {
    "7d".to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoreFrom {
    #[serde(flatten)]
    pub archive: Archive,
    /// Take the latest point at or before this UTC time, such as 2027-01-02T10:00:00Z.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"))]
    pub point: Option<String>,
    /// Give no topic more replicas than this, to fit a smaller cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_replication_factor: Option<i16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// When the latest restore point was cut, in RFC 3339.
    pub last_completed: Option<String>,
}
