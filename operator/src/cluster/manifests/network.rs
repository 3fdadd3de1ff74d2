//! The ways into a cluster: Services for clients outside, and the policy that guards the peer port.

use ottla_crds::{CLUSTER_LABEL, Listener, ListenerType};
use serde_json::{Value, json};

use super::security::protection_label;
use super::{Builder, HTTP_PORT, Kind, Manifest};
use crate::brokers::PEER_PORT;
use crate::cluster::exposure::external;
use crate::cluster::ledger::Ledger;
use crate::cluster::names::RESTORE_LABEL;
use crate::cluster::sidecars::SIDECAR_PORT;
use crate::context::OPERATOR;

impl Builder<'_> {
    pub fn network(&self, ledger: &Ledger) -> Vec<Manifest> {
        let mut manifests = vec![self.policy(ledger)];
        for listener in external(self.cluster) {
            let all = json!({"selector": {CLUSTER_LABEL: self.names.cluster}});
            manifests.push(self.external_service(listener, &self.names.bootstrap(), all));
            for seat in ledger
                .all_seats()
                .filter(|seat| ledger.pools[seat.pool].roles.broker)
            {
                let pod = self.names.pod(seat.pool, seat.ordinal);
                let selector = json!({"statefulset.kubernetes.io/pod-name": pod});
                let own = json!({"publishNotReadyAddresses": true, "selector": selector});
                manifests.push(self.external_service(listener, &pod, own));
            }
        }
        manifests
    }

    fn external_service(&self, listener: &Listener, base: &str, mut spec: Value) -> Manifest {
        // A pod that has yet to restart may have a listener on this port that asks for no password.
        let (label, protection) = protection_label(listener);
        spec["selector"][label] = json!(protection);
        spec["ports"] =
            json!([{"name": "tcp-kafka", "port": listener.port, "targetPort": listener.port}]);
        spec["type"] = match listener.r#type {
            ListenerType::LoadBalancer => json!("LoadBalancer"),
            _ => json!("NodePort"),
        };
        let annotations = listener.service_annotations.iter();
        let annotations = annotations.map(|(name, value)| (name, value.replace("{pod}", base)));
        let metadata = json!({"annotations": Value::from_iter(annotations)});
        let name = self.names.external(base, listener.port);
        self.manifest(
            Kind::Service,
            name,
            json!({"metadata": metadata, "spec": spec}),
        )
    }

    fn policy(&self, ledger: &Ledger) -> Manifest {
        let ours = json!({"matchLabels": {CLUSTER_LABEL: self.names.cluster}});
        let operator = json!({"matchLabels": {"app.kubernetes.io/name": OPERATOR}});
        let port = |port: u16| json!({"protocol": "TCP", "port": port});
        // A client that wrote, or joined its group, would spoil a restore.
        let listeners = ledger.ports().into_iter().filter(|_| !ledger.owes_restore);
        let open: Vec<_> = listeners
            .chain([HTTP_PORT, SIDECAR_PORT])
            .map(port)
            .collect();
        let restore = json!({"matchLabels": {RESTORE_LABEL: self.names.cluster}});
        let peers = json!([
            {"podSelector": ours},
            {"podSelector": restore},
            {"namespaceSelector": {}, "podSelector": operator},
        ]);
        let spec = json!({
            "podSelector": ours,
            "policyTypes": ["Ingress"],
            "ingress": [{"ports": open}, {"ports": [port(PEER_PORT)], "from": peers}],
        });
        self.manifest(
            Kind::NetworkPolicy,
            self.names.cluster.clone(),
            json!({"spec": spec}),
        )
    }
}
