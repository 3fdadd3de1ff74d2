//! The certificates that the operator issues for a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long they last. Each is renewed after two thirds of its life, and nothing restarts for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificates {
    /// The life of the brokers' and the users' certificates.
    #[schemars(range(min = 1, max = 3650))]
    pub lifetime_days: u32,
    /// The life of the CAs.
    #[schemars(range(min = 1, max = 36500))]
    pub ca_lifetime_days: u32,
    /// How long a new CA is trusted before it signs, and an old one after. Clients must have read
    /// their Secret again within it.
    #[schemars(range(min = 5, max = 315_360_000))]
    pub ca_overlap_seconds: u32,
}

impl Default for Certificates {
    fn default() -> Self {
        Self {
            lifetime_days: 365,
            ca_lifetime_days: 3650,
            ca_overlap_seconds: 30 * 24 * 3600,
        }
    }
}

/// The CAs, by generations that count up from 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaStatus {
    /// The generation that signs new certificates.
    pub signing: i32,
    /// The generations in ca.crt. There are two during a rotation.
    pub trusted: Vec<i32>,
    /// When the one that signs expires, as RFC 3339.
    pub expires: String,
}
