//! The Kubernetes nodes that a cluster's pods are on.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};

use crate::context::Context;

/// What the cluster autoscaler and Karpenter put on a node before they empty it. They set no
/// `spec.unschedulable`, as `kubectl drain` does.
const DRAIN_TAINTS: [&str; 3] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];

pub struct Machine {
    pub rack: Option<String>,
    /// It is cordoned, or about to be emptied.
    pub is_draining: bool,
    /// Its kubelet is silent, or says that it is unwell.
    pub is_lost: bool,
}

/// The nodes that have one of `pods` and still exist, by name.
pub async fn observe(
    context: &Context,
    pods: &[Pod],
    rack_label: &str,
) -> kube::Result<BTreeMap<String, Machine>> {
    let api = Api::<Node>::all(context.kube.clone());
    let names: BTreeSet<_> = pods.iter().filter_map(node_name).collect();
    let nodes = try_join_all(names.into_iter().map(|name| api.get_opt(name))).await?;
    let nodes = nodes.iter().flatten();
    Ok(nodes
        .map(|it| (it.name_any(), machine(it, rack_label)))
        .collect())
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn machine(node: &Node, rack_label: &str) -> Machine {
    let rack = node.labels().get(rack_label).filter(|it| !it.is_empty());
    let is_draining = node.spec.as_ref().is_some_and(|spec| {
        let mut taints = spec.taints.iter().flatten();
        spec.unschedulable == Some(true) || taints.any(|it| DRAIN_TAINTS.contains(&&*it.key))
    });
    let conditions = node.status.iter().flat_map(|it| &it.conditions);
    let is_lost = (conditions.flatten()).any(|it| it.type_ == "Ready" && it.status != "True");
    Machine {
        rack: rack.cloned(),
        is_draining,
        is_lost,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_is_lost_while_it_is_not_known_to_be_ready() {
        let lost = ["True", "False", "Unknown"].map(|ready| {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let node = from_value(json!({"metadata": {}, "status": status})).unwrap();
            machine(&node, "zone").is_lost
        });
        assert_eq!(lost, [false, true, true]);
    }

    #[test]
    fn a_cordon_or_an_autoscalers_taint_marks_a_drain_and_no_other_taint_does() {
        let tainted = |key| json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
        let cases = [
            (json!({"unschedulable": true}), true),
            (tainted("karpenter.sh/disrupted"), true),
            (tainted("ToBeDeletedByClusterAutoscaler"), true),
            (tainted("DeletionCandidateOfClusterAutoscaler"), false),
            (tainted("dedicated"), false),
            (json!({}), false),
        ];
        for (spec, is_draining) in cases {
            let node = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            assert_eq!(machine(&node, "zone").is_draining, is_draining, "{spec}");
        }
    }
}
