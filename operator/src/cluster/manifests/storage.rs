//! The storage sidecar, and the Job that restores a backup.
//!
//! Both start from the broker's container, so they have its image, its privileges, and its way to
//! the peer port.

use kube::ResourceExt;
use ottla_crds::{Archive, Backup, RestoreFrom};
use serde_json::{Value, json};

use super::{Builder, Kind, Manifest};
use crate::brokers::PEER_PORT;
use crate::cluster::ledger::Ledger;
use crate::cluster::names::{DATA_VOLUME, RESTORE_LABEL};
use crate::cluster::sidecars::SIDECAR_PORT;

const KEYS_VOLUME: &str = "store-keys";
const KEYS_DIR: &str = "/etc/ottla-store";
const RESTORE_RETRIES: u32 = 3;

/// Adds the sidecar to the spec of a broker's pod. Without probes, it can't make the pod unready.
pub fn add_sidecar(pod: &mut Value, data_dir: &str, backup: Option<&Backup>) {
    let mut arguments = vec![
        format!("--data-dir={data_dir}"),
        format!("--http-listen=0.0.0.0:{SIDECAR_PORT}"),
    ];
    let mut sidecar = beside_broker(pod, "storage", "sidecar");
    if let Some(Backup {
        archive,
        interval,
        keep,
    }) = backup
    {
        arguments.push(format!("--backup-url={}", archive.url));
        arguments.push(format!("--backup-interval={interval}"));
        arguments.push(format!("--backup-keep={keep}"));
        arguments.extend(open_store(pod, &mut sidecar, archive));
    }
    sidecar["args"] = verbatim(arguments);
    sidecar["ports"] = json!([{"name": "storage", "containerPort": SIDECAR_PORT}]);
    sidecar["restartPolicy"] = json!("Always");
    pod["initContainers"] = json!([sidecar]);
}

impl Builder<'_> {
    /// `None` while the cluster has no node to restore through.
    pub fn restore_job(&self, ledger: &Ledger, from: &RestoreFrom) -> Option<Manifest> {
        let seat = ledger
            .seats()
            .find(|seat| ledger.pools[seat.pool].roles.broker)?;
        let mut pod = ledger.pools[seat.pool].template.pod["spec"].clone();
        let mut container = beside_broker(&pod, "restore", "backup");
        retain(&mut container["volumeMounts"], |mount| {
            mount["name"] != DATA_VOLUME
        });
        // Every attempt must go on with the same point, even if the archive gains more.
        let created = self
            .cluster
            .creation_timestamp()
            .map(|time| time.0.to_string());
        let peer = self
            .names
            .address(&self.names.pod(seat.pool, seat.ordinal), PEER_PORT);
        let mut arguments = vec![
            "restore".to_owned(),
            from.archive.url.clone(),
            "--resume".to_owned(),
        ];
        arguments.push(format!("--peer={peer}"));
        arguments.extend(
            from.point
                .clone()
                .or(created)
                .map(|time| format!("--point={time}")),
        );
        arguments.extend(
            from.max_replication_factor
                .map(|most| format!("--max-replication-factor={most}")),
        );
        arguments.extend(open_store(&mut pod, &mut container, &from.archive));
        container["args"] = verbatim(arguments);
        pod["containers"] = json!([container]);
        pod["restartPolicy"] = json!("Never");
        for placement_or_sidecar in ["affinity", "topologySpreadConstraints", "initContainers"] {
            pod.as_object_mut()?.remove(placement_or_sidecar);
        }
        // With the cluster's own label, Services and the budget would take it for a broker.
        let template =
            json!({"metadata": {"labels": {RESTORE_LABEL: self.names.cluster}}, "spec": pod});
        let spec = json!({"backoffLimit": RESTORE_RETRIES, "template": template});
        Some(self.manifest(Kind::Job, self.names.restore_job(), json!({"spec": spec})))
    }
}

fn beside_broker(pod: &Value, name: &str, command: &str) -> Value {
    let broker = &pod["containers"][0];
    let mut container = json!({
        "name": name,
        "command": [broker["command"][0], command],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
    });
    for field in [
        "image",
        "env",
        "volumeMounts",
        "securityContext",
        "terminationMessagePolicy",
    ] {
        container[field] = broker[field].clone();
    }
    container
}

/// Mounts the store's keys in place of any others, and returns the flags that lead to the store.
fn open_store(pod: &mut Value, container: &mut Value, archive: &Archive) -> Vec<String> {
    // A Secret that is missing fails the backup, and does not keep the broker from starting.
    let secret = json!({"secretName": archive.credentials_secret, "optional": true});
    let volume = json!({"name": KEYS_VOLUME, "secret": secret});
    let mount = json!({"name": KEYS_VOLUME, "mountPath": KEYS_DIR, "readOnly": true});
    for (list, entry) in [
        (&mut pod["volumes"], volume),
        (&mut container["volumeMounts"], mount),
    ] {
        retain(list, |other| other["name"] != KEYS_VOLUME);
        if let Some(list) = list.as_array_mut() {
            list.push(entry);
        }
    }
    let endpoint = archive
        .endpoint
        .iter()
        .map(|url| format!("--endpoint={url}"));
    let region = archive.region.iter().map(|name| format!("--region={name}"));
    endpoint
        .chain(region)
        .chain([format!("--credentials-dir={KEYS_DIR}")])
        .collect()
}

fn retain(list: &mut Value, keep: impl Fn(&Value) -> bool) {
    if let Some(list) = list.as_array_mut() {
        list.retain(keep);
    }
}

/// The kubelet expands $(NAME) in arguments, and turns $$ into $.
fn verbatim(arguments: Vec<String>) -> Value {
    arguments
        .iter()
        .map(|argument| argument.replace('$', "$$"))
        .collect()
}
