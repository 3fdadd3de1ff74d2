//! What a plan may ask for. Each action can be repeated, or cut short, safely.

use ottla_crds::Size;
use ottla_metadata::{FormatVersion, Layout};
use ottla_wire::NodeId;

use super::manifests::{Kind, Manifest};
use crate::settings::Changes;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Fails if the name is taken, so that no stranger's object is taken over.
    Create(Manifest),
    Update(Manifest),
    Delete(Kind, String),
    MarkClaim {
        name: String,
        cluster_id: String,
        node: NodeId,
    },
    GrowClaim {
        name: String,
        size: Size,
    },
    DeleteClaim(Target),
    /// Deletes a pod whose broker serves nothing, which needs neither lease nor budget.
    DeletePod(Target),
    /// Takes the lease, and evicts the pod so that it queues with drains.
    Evict(NodeId, Target),
    /// With the budget closed: deletes all the pods if one lease covers them, or else the first.
    RestartTogether(Vec<(NodeId, Target)>),
    SetLayout(Layout),
    Configure(Changes),
    Rebalance,
    Unregister(NodeId),
    FinalizeFormat(FormatVersion),
}

/// The very object that was observed, and no later one of its name.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub uid: String,
    /// Why it goes, for the log and the event.
    pub cause: String,
}

impl Target {
    pub fn new(name: &str, uid: &str, cause: &str) -> Self {
        Self {
            name: name.to_owned(),
            uid: uid.to_owned(),
            cause: cause.to_owned(),
        }
    }
}
