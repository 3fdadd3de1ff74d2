//! All that the planner knows of a cluster.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use ottla_crds::{CaStatus, Size};
use ottla_metadata::ops::Status;
use ottla_settings::Values;
use serde_json::Value;

use super::action::Target;
use super::exposure::Exposure;
use super::ledger::Ledger;
use super::manifests::Kind;
use super::names::REVISION_ANNOTATION;
use super::sidecars::Report;

#[derive(Clone, Debug)]
pub struct Observed {
    /// Seconds since the Unix epoch.
    pub now: i64,
    pub ledger: Option<Ledger>,
    /// The objects that carry the cluster's label, other than pods and claims.
    pub children: BTreeMap<(Kind, String), Value>,
    pub pods: BTreeMap<Place, PodState>,
    pub claims: BTreeMap<Place, ClaimState>,
    /// Of the storage sidecars that answer.
    pub sidecars: BTreeMap<Place, Report>,
    /// What the active controller says, or why it says nothing.
    pub brokers: Result<BrokerState, String>,
    pub exposure: Exposure,
    /// The CAs, or why the certificates could not be kept current.
    pub ca: Result<Option<CaStatus>, String>,
}

/// A pool and an ordinal.
pub type Place = (String, u16);

#[derive(Clone, Debug, Default)]
pub struct PodState {
    pub name: String,
    pub uid: String,
    pub revision: String,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// The broker has joined and caught up, and the pod is not being deleted.
    pub ready: bool,
    pub terminating: bool,
    /// `None` until the pod has a node, and then that node's rack if it has one.
    pub rack: Option<Option<String>>,
    /// The name of its node, if that is cordoned or about to be emptied.
    pub draining_node: Option<String>,
    /// The name of its node, if that is not ready.
    pub lost_node: Option<String>,
    pub trouble: Option<Trouble>,
}

impl PodState {
    pub fn target(&self, cause: &str) -> Target {
        Target::new(&self.name, &self.uid, cause)
    }
}

/// Why a pod does not run.
#[derive(Clone, Debug)]
pub struct Trouble {
    /// Trying again has not helped, or can't.
    pub lasting: bool,
    pub cause: String,
}

#[derive(Clone, Debug, Default)]
pub struct ClaimState {
    pub name: String,
    pub uid: String,
    /// The cluster id and the node id that the operator marked it with.
    pub identity: Option<(String, i32)>,
    /// Bytes asked for.
    pub requested: u64,
    /// Bytes granted, once it is bound.
    pub capacity: Option<u64>,
    /// Its volume no longer exists.
    pub lost: bool,
    pub terminating: bool,
}

impl ClaimState {
    pub fn target(&self, cause: &str) -> Target {
        Target::new(&self.name, &self.uid, cause)
    }
}

#[derive(Clone, Debug)]
pub struct BrokerState {
    pub status: Status,
    /// The settings that are set for the whole cluster.
    pub settings: Values,
}

impl Observed {
    pub fn pod(&self, pool: &str, ordinal: u16) -> Option<&PodState> {
        self.pods.get(&(pool.to_owned(), ordinal))
    }

    pub fn claim(&self, pool: &str, ordinal: u16) -> Option<&ClaimState> {
        self.claims.get(&(pool.to_owned(), ordinal))
    }

    pub fn child(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.children.get(&(kind, name.to_owned()))
    }

    /// The revision that the StatefulSet would give a new pod, once its controller has seen it.
    pub fn set_revision(&self, name: &str) -> Option<&str> {
        let set = self
            .child(Kind::StatefulSet, name)
            .filter(|set| is_noticed(set))?;
        set["spec"]["template"]["metadata"]["annotations"][REVISION_ANNOTATION].as_str()
    }

    /// How many pods the StatefulSet keeps, once its controller has seen it.
    pub fn set_size(&self, name: &str) -> Option<u16> {
        let set = self
            .child(Kind::StatefulSet, name)
            .filter(|set| is_noticed(set))?;
        set["spec"]["replicas"].as_u64()?.try_into().ok()
    }

    /// The size and class in the StatefulSet's claim template, which can't be changed.
    pub fn set_storage(&self, name: &str) -> Option<ottla_crds::Storage> {
        let claim =
            &self.child(Kind::StatefulSet, name)?["spec"]["volumeClaimTemplates"][0]["spec"];
        Some(ottla_crds::Storage {
            size: Size::new(claim["resources"]["requests"]["storage"].as_str()?),
            max_size: None,
            storage_class_name: claim["storageClassName"].as_str().map(str::to_owned),
        })
    }

    /// Whether the budget is closed, and the API server refuses evictions because of it.
    pub fn budget_is_closed(&self, name: &str) -> bool {
        let budget = self.child(Kind::Budget, name);
        budget.is_some_and(|it| is_noticed(it) && it["spec"]["maxUnavailable"] == 0)
    }

    pub fn budget_allows_eviction(&self, name: &str) -> bool {
        let budget = self.child(Kind::Budget, name);
        budget.is_some_and(|it| is_noticed(it) && it["status"]["disruptionsAllowed"] != 0)
    }

    /// For how many seconds the budget has allowed an eviction, if it does.
    pub fn budget_open_for(&self, name: &str) -> Option<i64> {
        let conditions = self.child(Kind::Budget, name)?["status"]["conditions"].as_array()?;
        let allowed = (conditions.iter())
            .find(|it| it["type"] == "DisruptionAllowed" && it["status"] == "True")?;
        let since: Timestamp = allowed["lastTransitionTime"].as_str()?.parse().ok()?;
        Some(self.now - since.as_second())
    }
}

fn is_noticed(child: &Value) -> bool {
    child["status"]["observedGeneration"] == child["metadata"]["generation"]
}
