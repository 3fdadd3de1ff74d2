//! A broker's pod.
//!
//! Peers and live settings stay out of it, so that scaling and tuning restart nothing. Static
//! settings are in it, so that putting back the last good template puts them back too.

use ottla_crds::{CLUSTER_LABEL, Listener, PodTemplate, RESTART_ANNOTATION};
use serde_json::{Value, json};

use super::{CONFIG_FILE, HTTP_PORT, digest, labels, security};
use crate::brokers::PEER_PORT;
use crate::cluster::ledger::Template;
use crate::cluster::names::{
    BROKER_LABEL, DATA_VOLUME, Names, POOL_LABEL, REVISION_ANNOTATION, STOPPED_REVISION,
};
use crate::cluster::wanted::{Wanted, WantedPool};

const USER: u32 = 65532;
const DATA_DIR: &str = "/var/lib/ottla";
const CONFIG_DIR: &str = "/etc/ottla";

/// How long a broker that is told to stop keeps serving while it is refused the lease.
const STOP_GRACE_SECONDS: u32 = 60;
/// How long it then has to hand over its leaders and close its log.
const HANDOVER_SECONDS: u32 = 20;

/// All that a pool's pod template is made from.
pub struct PodRecipe<'a> {
    pub names: &'a Names,
    pub wanted: &'a Wanted<'a>,
    pub name: &'a str,
    pub pool: &'a WantedPool<'a>,
    pub first_id: i32,
    pub image: &'a str,
    /// The value of the restart annotation.
    pub restart: Option<&'a str>,
}

impl PodRecipe<'_> {
    /// Only what users write goes in, so that a release that renders pods differently leaves
    /// running ones alone. A field that is added later must not change it while it is unset.
    pub fn revision(&self) -> String {
        let mut asked = json!({
            "pool": self.name,
            "image": self.image,
            "listeners": self.listeners().collect::<Vec<_>>(),
            "protection": security::arguments(self.served()),
            "secrets": security::volumes(self.names, self.served()).0,
            "settings": self.wanted.static_settings,
            "rack": self.wanted.spec.rack.topology_key,
            "resources": self.pool.resources.cloned().unwrap_or_default(),
            "podTemplate": self.pool.pod_template.cloned().unwrap_or_default(),
            "restart": self.restart,
        });
        if let Some(backup) = &self.wanted.spec.backup {
            asked["backup"] = json!(backup);
        }
        digest(&asked)
    }

    pub fn render(&self) -> Template {
        let custom = self.pool.pod_template.cloned().unwrap_or_default();
        let revision = self.revision();
        let mut ours = labels(self.names);
        ours[POOL_LABEL] = json!(self.name);
        ours[BROKER_LABEL] = json!(self.pool.roles.broker.to_string());
        let defaults = json!({
            "kubectl.kubernetes.io/default-container": "broker",
            "prometheus.io/scrape": "true",
        });
        let annotations = overlay(defaults, json!(custom.annotations));
        for (label, protection) in self.served().iter().map(security::protection_label) {
            ours[label] = json!(protection);
        }
        let metadata = json!({
            "labels": overlay(json!(custom.labels), ours),
            "annotations": overlay(annotations, json!({REVISION_ANNOTATION: revision})),
        });
        Template {
            revision,
            image: self.image.to_owned(),
            ports: self.listeners().map(|(_, port)| port).collect(),
            pod: json!({"metadata": metadata, "spec": self.spec(&custom)}),
            novelty: String::new(),
        }
    }

    /// The template, with what sets it apart from `old`.
    pub fn render_after(&self, old: &Template) -> Template {
        let new = self.render();
        let parts = [
            ("image", "the image"),
            ("resources", "the resources"),
            ("args", "static settings or listeners"),
        ];
        let broker = |it: &Template, part: &str| it.pod["spec"]["containers"][0][part].clone();
        let changed = parts
            .iter()
            .filter(|it| broker(old, it.0) != broker(&new, it.0));
        let unmarked = |it: &Template| it.marked("").pod;
        let novelty = match changed.map(|it| it.1).collect::<Vec<_>>() {
            changed if !changed.is_empty() => changed.join(" and "),
            _ if unmarked(old) != unmarked(&new) => "podTemplate, rack or backup".to_owned(),
            _ => format!("the annotation {RESTART_ANNOTATION}"),
        };
        Template { novelty, ..new }
    }

    fn served(&self) -> &[Listener] {
        if self.pool.roles.broker {
            &self.wanted.spec.listeners
        } else {
            &[]
        }
    }

    fn listeners(&self) -> impl Iterator<Item = (&str, u16)> {
        self.served()
            .iter()
            .map(|listener| (listener.name.as_str(), listener.port))
    }

    fn spec(&self, custom: &PodTemplate) -> Value {
        let pool =
            json!({"matchLabels": {CLUSTER_LABEL: self.names.cluster, POOL_LABEL: self.name}});
        let apart = json!({"labelSelector": pool, "topologyKey": "kubernetes.io/hostname"});
        let apart = json!({"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "podAffinityTerm": apart},
            ],
        }});
        let (mut volumes, _) = security::volumes(self.names, self.served());
        volumes.push(json!({"name": "config", "configMap": {"name": self.names.config()}}));
        let defaults = json!({
            "containers": [self.container(custom)],
            "volumes": volumes,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": STOP_GRACE_SECONDS + HANDOVER_SECONDS,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            // A hard rule would strand a pod whose volume is in a zone that has become the fullest.
            "topologySpreadConstraints": [{
                "maxSkew": 1,
                "topologyKey": self.wanted.spec.rack.topology_key,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": pool,
            }],
        });
        let chosen = json!({
            "affinity": overlay(apart, json!(custom.affinity)),
            "imagePullSecrets": custom.image_pull_secrets,
            "nodeSelector": custom.node_selector,
            "priorityClassName": custom.priority_class_name,
            "securityContext": custom.security_context,
            "tolerations": custom.tolerations,
            "topologySpreadConstraints": custom.topology_spread_constraints,
        });
        let mut spec = overlay(defaults, chosen);
        super::storage::add_sidecar(&mut spec, DATA_DIR, self.wanted.spec.backup.as_ref());
        spec
    }

    fn container(&self, custom: &PodTemplate) -> Value {
        let own = [
            ("tcp-peer".to_owned(), PEER_PORT),
            ("http".to_owned(), HTTP_PORT),
        ];
        let ports = self
            .listeners()
            .map(|(_, port)| (format!("tcp-{port}"), port))
            .chain(own);
        let ports = ports.map(|(name, port)| json!({"name": name, "containerPort": port}));
        let mut env = vec![
            json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
            json!({"name": "OTTLA_PEER", "value": format!("127.0.0.1:{PEER_PORT}")}),
            json!({"name": "OTTLA_PEER_TLS", "value": security::PEER_DIR}),
        ];
        env.extend(custom.env.iter().flatten().map(|variable| json!(variable)));
        let (_, mut mounts) = security::volumes(self.names, self.served());
        mounts.push(json!({"name": DATA_VOLUME, "mountPath": DATA_DIR}));
        mounts.push(json!({"name": "config", "mountPath": CONFIG_DIR, "readOnly": true}));
        let probe = |path, period, failures| {
            json!({
                "httpGet": {"path": path, "port": "http"},
                "periodSeconds": period,
                "timeoutSeconds": 5,
                "failureThreshold": failures,
            })
        };
        json!({
            "name": "broker",
            "image": self.image,
            "command": ["/usr/local/bin/ottla", "broker"],
            "args": self.arguments(),
            "env": env,
            "ports": ports.collect::<Vec<_>>(),
            // With no request, a busy node would leave the broker less CPU than its own sidecar.
            "resources": self.pool.resources.map_or_else(
                || json!({"requests": {"cpu": "100m", "memory": "128Mi"}}),
                |resources| json!(resources),
            ),
            "volumeMounts": mounts,
            "readinessProbe": probe("/readyz", 1, 2),
            // It answers throughout recovery and catch-up, so neither is ever cut short.
            "livenessProbe": probe("/livez", 10, 6),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }

    fn arguments(&self) -> Vec<String> {
        let own_address = |port| self.names.address("$(POD_NAME)", port);
        let roles = match (self.pool.roles.broker, self.pool.roles.controller) {
            (true, true) => "broker,controller",
            (true, false) => "broker",
            (false, _) => "controller",
        };
        let mut arguments = vec![
            "--pod-name=$(POD_NAME)".to_owned(),
            format!("--node-id-base={}", self.first_id),
            format!("--roles={roles}"),
            format!("--data-dir={DATA_DIR}"),
            format!("--config={CONFIG_DIR}/{CONFIG_FILE}"),
            format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
            format!("--peer-advertise={}", own_address(PEER_PORT)),
            format!("--http-listen=0.0.0.0:{HTTP_PORT}"),
            format!("--stop-grace={STOP_GRACE_SECONDS}"),
            "--set=auto.create.topics.enable=false".to_owned(),
        ];
        arguments.extend(security::arguments(self.served()));
        for (name, port) in self.listeners() {
            arguments.push(format!("--listen={name}=0.0.0.0:{port}"));
            arguments.push(format!("--advertise={name}={}", own_address(port)));
        }
        for (name, value) in &self.wanted.static_settings {
            // The kubelet expands $(NAME) in arguments, and turns $$ into $.
            arguments.push(format!("--set={name}={}", value.replace('$', "$$")));
        }
        arguments
    }
}

impl Template {
    /// A pod that no node is ever given. It fills an ordinal, which can't be left out.
    pub fn placeholder(&self) -> Self {
        let mut template = self.marked(STOPPED_REVISION);
        template.pod["spec"]["schedulingGates"] = json!([{"name": "ottla.dev/stopped"}]);
        template
    }

    fn marked(&self, revision: &str) -> Self {
        let mut template = self.clone();
        template.revision = revision.to_owned();
        template.pod["metadata"]["annotations"][REVISION_ANNOTATION] = json!(revision);
        template
    }
}

/// `base` with each field that `top` sets replaced.
fn overlay(mut base: Value, top: Value) -> Value {
    if let Value::Object(fields) = top {
        for (name, field) in fields.into_iter().filter(|(_, field)| !field.is_null()) {
            base[name] = field;
        }
    }
    base
}
