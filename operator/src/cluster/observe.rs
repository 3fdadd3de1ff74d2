//! Reads a cluster's state from the API server and from its brokers.
//!
//! Nothing comes from a cache: a plan that deletes a pod must not rest on an old picture.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use ottla_client::{Client, ConfigResource};
use ottla_crds::{CLUSTER_LABEL, KafkaCluster, Size};
use serde_json::{Value, json};

use super::ledger::{self, Ledger};
use super::machines::{self, Machine, node_name};
use super::manifests::Kind;
use super::names::{
    self, CLUSTER_ID_ANNOTATION, NODE_ID_ANNOTATION, Names, POOL_LABEL, REVISION_ANNOTATION,
};
use super::observed::{BrokerState, ClaimState, Observed, Place, PodState, Trouble};
use super::sidecars::{self, SIDECAR_PORT};
use super::{certificates, exposure};
use crate::brokers::{self, PEER_PORT, Source};
use crate::context::Context;

/// With no pod ready there is seldom a controller, and a broker would hold the question for 15 s in
/// the hope of one. Each step of a repair would take that long.
const PATIENCE_IN_AN_OUTAGE: Duration = Duration::from_secs(3);

/// The kubelet's reasons for a container that will not start by waiting.
const HOPELESS: [&str; 5] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// The cluster's state, and the client that its brokers answered.
pub async fn observe(
    context: &Context,
    cluster: &KafkaCluster,
    names: &Names,
) -> Result<(Observed, Client)> {
    let exposure = exposure::observe(context, cluster, names).await?;
    // The brokers can't be asked anything without a valid certificate, so this comes first.
    let ca = certificates::tend(context, cluster, names, exposure.hosts(names)).await;
    let ours = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", names.cluster));
    let pods = context.reader::<Pod>(&names.namespace);
    let claims = context.reader::<PersistentVolumeClaim>(&names.namespace);
    let (children, pods, claims) = tokio::try_join!(
        children(context, names, &ours),
        pods.list(&ours),
        claims.list(&ours)
    )?;
    let machines = machines::observe(context, &pods.items, &cluster.spec.rack.topology_key).await?;
    context.set_addresses(names, peer_addresses(&pods.items));
    let mut client = context.brokers(cluster);
    let states: BTreeMap<_, _> = (pods.iter())
        .filter_map(|it| Some((place(it)?, pod_state(it, &machines))))
        .collect();
    let is_outage = !states.values().any(|pod| pod.ready);
    let brokers = ask(&mut client, is_outage).await.map_err(|error| {
        tracing::debug!(%error, "the controller did not answer");
        "the metadata quorum does not answer".to_owned()
    });
    let ledger = children
        .get(&(Kind::ConfigMap, names.ledger()))
        .map(read_ledger)
        .transpose();
    let sidecar = |pod: &Pod| Some((place(pod)?, address(pod, SIDECAR_PORT)?));
    let observed = Observed {
        sidecars: sidecars::ask(pods.iter().filter_map(sidecar).collect()).await,
        now: Timestamp::now().as_second(),
        ledger: ledger.with_context(|| format!("cannot read ConfigMap {}", names.ledger()))?,
        children,
        pods: states,
        claims: claims
            .iter()
            .filter_map(|it| Some((place(it)?, claim_state(it))))
            .collect(),
        brokers,
        exposure,
        ca: ca.map_err(|error| format!("{error:#}")),
    };
    Ok((observed, client))
}

async fn children(
    context: &Context,
    names: &Names,
    ours: &ListParams,
) -> kube::Result<BTreeMap<(Kind, String), Value>> {
    let list = async |kind: Kind| {
        let (kube, resource) = (context.kube.clone(), kind.resource());
        let api = Api::<DynamicObject>::namespaced_with(kube, &names.namespace, &resource);
        let found = api.list(ours).await?.into_iter();
        Ok::<_, kube::Error>(found.map(move |child| ((kind, child.name_any()), json!(child))))
    };
    Ok(try_join_all(Kind::ALL.map(list))
        .await?
        .into_iter()
        .flatten()
        .collect())
}

fn read_ledger(config_map: &Value) -> Result<Ledger> {
    let text = config_map["data"][ledger::KEY].as_str();
    Ok(serde_json::from_str(
        text.context("a newer operator wrote it")?,
    )?)
}

async fn ask(client: &mut Client, is_outage: bool) -> Result<BrokerState> {
    let status = match is_outage {
        true => tokio::time::timeout(PATIENCE_IN_AN_OUTAGE, client.status()).await??,
        false => client.status().await?,
    };
    let described = client.config(ConfigResource::Cluster).await?;
    Ok(BrokerState {
        status,
        settings: brokers::set_at(Source::Cluster, &described),
    })
}

/// Pods that are stopping may go in the middle of a call, so they are the last resort.
fn peer_addresses(pods: &[Pod]) -> Vec<String> {
    let (staying, stopping): (Vec<_>, Vec<_>) = pods
        .iter()
        .partition(|pod| pod.metadata.deletion_timestamp.is_none());
    let chosen = if staying.is_empty() {
        stopping
    } else {
        staying
    };
    chosen.into_iter().filter_map(peer_address).collect()
}

fn peer_address(pod: &Pod) -> Option<String> {
    Some(address(pod, PEER_PORT)?.to_string())
}

fn address(pod: &Pod, port: u16) -> Option<SocketAddr> {
    Some(SocketAddr::new(
        pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
        port,
    ))
}

fn place(object: &impl ResourceExt) -> Option<Place> {
    Some((
        object.labels().get(POOL_LABEL)?.clone(),
        names::ordinal(&object.name_any())?,
    ))
}

fn pod_state(pod: &Pod, machines: &BTreeMap<String, Machine>) -> PodState {
    let machine = node_name(pod).and_then(|node| machines.get_key_value(node));
    let status = pod.status.clone().unwrap_or_default();
    let condition = |name| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|it| it.type_ == name)
    };
    let terminating = pod.metadata.deletion_timestamp.is_some();
    let unscheduled = condition("PodScheduled")
        .filter(|it| it.status == "False")
        .map(|it| {
            let cause = format!(
                "no node can take it: {}",
                it.message.as_deref().unwrap_or_default()
            );
            Trouble {
                lasting: false,
                cause,
            }
        });
    // The sidecar starts first, so it is the one that meets a bad image.
    let is_starting = condition("Initialized").is_some_and(|it| it.status == "False");
    let first = status
        .init_container_statuses
        .iter()
        .flatten()
        .filter(|_| is_starting);
    let containers = first.chain(status.container_statuses.iter().flatten());
    PodState {
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        revision: pod
            .annotations()
            .get(REVISION_ANNOTATION)
            .cloned()
            .unwrap_or_default(),
        created: pod
            .creation_timestamp()
            .map_or(0, |time| time.0.as_second()),
        ready: !terminating && condition("Ready").is_some_and(|it| it.status == "True"),
        terminating,
        rack: machine.map(|(_, it)| it.rack.clone()),
        draining_node: machine.and_then(|(name, it)| it.is_draining.then(|| name.clone())),
        lost_node: machine.and_then(|(name, it)| it.is_lost.then(|| name.clone())),
        trouble: unscheduled.or_else(|| containers.filter_map(container_trouble).next()),
    }
}

fn container_trouble(container: &ContainerStatus) -> Option<Trouble> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    let reason = waiting
        .and_then(|it| it.reason.as_deref())
        .unwrap_or_default();
    let last_exit = container
        .last_state
        .as_ref()
        .and_then(|it| it.terminated.as_ref());
    let cause = match (state.terminated.as_ref().or(last_exit), waiting) {
        _ if state.running.is_some() => return None,
        (Some(exit), _) => {
            let last_line = exit
                .message
                .as_deref()
                .and_then(|it| it.trim_end().lines().last());
            let why = last_line.or(exit.reason.as_deref()).unwrap_or_default();
            format!("it exited with code {}: {why}", exit.exit_code)
        }
        (None, waiting) => format!("{reason}: {}", waiting?.message.as_ref()?),
    };
    Some(Trouble {
        lasting: HOPELESS.contains(&reason) || container.restart_count > 1,
        cause,
    })
}

fn claim_state(claim: &PersistentVolumeClaim) -> ClaimState {
    let bytes =
        |sizes: Option<&BTreeMap<String, Quantity>>| Size(sizes?.get("storage")?.clone()).bytes();
    let requests = claim
        .spec
        .as_ref()
        .and_then(|it| it.resources.as_ref()?.requests.as_ref());
    let status = claim.status.as_ref();
    let marks = claim.annotations();
    let node_id = marks.get(NODE_ID_ANNOTATION).and_then(|id| id.parse().ok());
    ClaimState {
        name: claim.name_any(),
        uid: claim.uid().unwrap_or_default(),
        identity: marks.get(CLUSTER_ID_ANNOTATION).cloned().zip(node_id),
        requested: bytes(requests).unwrap_or_default(),
        capacity: bytes(status.and_then(|it| it.capacity.as_ref())),
        lost: status.is_some_and(|it| it.phase.as_deref() == Some("Lost")),
        terminating: claim.metadata.deletion_timestamp.is_some(),
    }
}
