//! What the operator must remember of a cluster, because it can't be observed.
//!
//! The ledger is one ConfigMap, so each change to it is atomic. The other children follow from it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::NodeId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wanted::Roles;

/// The ConfigMap's key. A new format gets a new one.
pub const KEY: &str = "v1.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Known once the cluster has formed. From then on, a node with a blank disk only ever joins.
    pub cluster_id: Option<String>,
    /// The image for a spec that names none, so that a new operator restarts nothing.
    pub image: String,
    /// The nodes that form the cluster.
    pub founders: Vec<i32>,
    pub pools: BTreeMap<String, PoolRecord>,
    pub trial: Option<Trial>,
    /// The last template that failed its trial. It is not tried again.
    pub failure: Option<Failure>,
    pub balance: Balance,
    /// The cluster was founded to be filled from a backup, and that has not been done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owes_restore: bool,
    /// The cluster was hibernated, and its pods have not had their chance to start since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slept: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRecord {
    /// The node id of ordinal 0.
    pub first_id: i32,
    pub roles: Roles,
    /// The nodes that run.
    pub size: u16,
    /// The nodes that may have a claim: at least `size`. Those above `size` were seen empty, and
    /// only their claims are ever deleted to shrink the pool.
    pub claims: u16,
    /// The last good template.
    pub template: Template,
}

/// A pod template as it was rendered, which a later operator might render differently.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// A digest of what the user asked for, and of nothing else.
    pub revision: String,
    pub image: String,
    /// The listeners' ports.
    pub ports: Vec<u16>,
    pub pod: Value,
    /// In words, what sets it apart from the template before it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub novelty: String,
}

/// A new template, being tried on one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub pool: String,
    pub ordinal: u16,
    /// The uid of the pod that makes way for the canary.
    pub replaces: String,
    /// Seconds since the Unix epoch.
    pub since: i64,
    pub template: Template,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub revision: String,
    pub cause: String,
}

/// Replicas are evened out once after each change of the brokers, and otherwise left where people
/// put them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Balance {
    Owed,
    Moving,
    Done,
}

/// One node's place in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat<'a> {
    pub pool: &'a str,
    pub ordinal: u16,
    pub id: NodeId,
}

impl Ledger {
    /// The nodes that run.
    pub fn seats(&self) -> impl Iterator<Item = Seat<'_>> {
        self.all_seats()
            .filter(|seat| seat.ordinal < self.pools[seat.pool].size)
    }

    /// The nodes that run, and those that were emptied but are not yet gone.
    pub fn all_seats(&self) -> impl Iterator<Item = Seat<'_>> {
        self.pools.iter().flat_map(|(pool, record)| {
            (0..record.claims).map(|ordinal| Seat {
                pool,
                ordinal,
                id: record.id(ordinal),
            })
        })
    }

    /// The listeners' ports that some pod may have.
    pub fn ports(&self) -> BTreeSet<u16> {
        let good = self.pools.values().map(|pool| &pool.template);
        let templates = good.chain(self.trial.as_ref().map(|trial| &trial.template));
        templates.flat_map(|it| it.ports.iter().copied()).collect()
    }

    /// A copy with `change` made to it.
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut ledger = self.clone();
        change(&mut ledger);
        ledger
    }

    /// A copy with `change` made to one of its pools.
    pub fn with_pool(&self, pool: &str, change: impl FnOnce(&mut PoolRecord)) -> Self {
        self.with(|ledger| ledger.pools.get_mut(pool).map_or((), change))
    }
}

impl PoolRecord {
    pub fn id(&self, ordinal: u16) -> NodeId {
        NodeId(self.first_id + i32::from(ordinal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_written_back_unchanged() {
        let template = r#"{"revision":"ab","image":"ottla:1","ports":[9092],"pod":{}}"#;
        let stored = [
            r#"{"clusterId":"id","image":"ottla:1","founders":[0],"pools":{"cold":{"#,
            r#""firstId":1000,"roles":{"broker":true,"controller":false},"size":1,"claims":2,"#,
            r#""template":TEMPLATE}},"trial":{"pool":"cold","ordinal":0,"replaces":"uid","#,
            r#""since":5,"template":TEMPLATE},"failure":{"revision":"cd","cause":"why"},"#,
            r#""balance":"Owed"}"#,
        ];
        let stored = stored.concat().replace("TEMPLATE", template);
        let ledger: Ledger = serde_json::from_str(&stored).unwrap();
        assert_eq!(
            ledger.seats().map(|seat| seat.id).collect::<Vec<_>>(),
            [NodeId(1000)]
        );
        assert_eq!(serde_json::to_string(&ledger).unwrap(), stored);
    }
}
