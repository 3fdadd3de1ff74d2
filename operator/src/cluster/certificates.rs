//! Keeps a cluster's CAs and certificates current.
//!
//! It needs no broker, so it also repairs a cluster whose certificates have expired.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use ottla_crds::{CLUSTER_LABEL, CaStatus, KafkaCluster, ROTATE_ANNOTATION};
use ottla_tls::{Connector, Identity};
use serde_json::json;

use super::Names;
use crate::context::{Context, unless_gone};
use crate::pki::{Authorities, Purpose};
use crate::secrets::{self, BUNDLE, CERTIFICATE, KEY, Kept, Place};

/// The key that holds the CAs. A new format gets a new one.
const AUTHORITIES: &str = "v1.json";
/// On a pod. Changing it makes the kubelet refresh the pod's Secrets now, and not within a minute.
const NUDGE_ANNOTATION: &str = "ottla.dev/certificates";

async fn open(context: &Context, names: &Names, name: &str, role: &'static str) -> Result<Kept> {
    let (namespace, cluster) = (&*names.namespace, &*names.cluster);
    Kept::read(
        context,
        &Place {
            namespace,
            name,
            cluster,
            role,
        },
    )
    .await
}

/// The cluster's CAs, if it has any yet.
pub async fn authorities(context: &Context, names: &Names) -> Result<Option<Authorities>> {
    parse(&open(context, names, &names.ca(), "ca").await?, names)
}

fn parse(secret: &Kept, names: &Names) -> Result<Option<Authorities>> {
    // The parser's own error could quote a key.
    let parsed = secret
        .get(AUTHORITIES)
        .map(|text| serde_json::from_str(text).ok());
    let failure = || {
        format!(
            "cannot read Secret {}: restore it, or delete it for new CAs",
            names.ca()
        )
    };
    parsed.map(|it| it.with_context(failure)).transpose()
}

/// Brings the Secrets up to date, with `hosts` in the listeners' certificate, and tells the context
/// how to reach the brokers. A cluster that is paused is only read.
pub async fn tend(
    context: &Context,
    cluster: &KafkaCluster,
    names: &Names,
    hosts: Vec<String>,
) -> Result<Option<CaStatus>> {
    let kept = [
        names.ca(),
        names.peer_tls(),
        names.listener_tls(),
        names.ca_certificate(),
    ];
    let (mut ca, mut peer, mut listener, mut public) = tokio::try_join!(
        open(context, names, &kept[0], "ca"),
        open(context, names, &kept[1], "peer"),
        open(context, names, &kept[2], "listener"),
        open(context, names, &kept[3], "ca-certificate"),
    )?;
    let mut authorities = parse(&ca, names)?;
    let own = own_certificates(context, cluster, names).await;
    if !cluster.spec.paused {
        let served = Purpose::Listener(hosts);
        let published = [(&peer, &Purpose::Peer), (&listener, &served)];
        let current = advance(authorities, cluster, published)?;
        // It has no owner: like the volumes, it outlives the cluster, and clients keep their trust.
        ca.set(AUTHORITIES, Some(&serde_json::to_string(&current)?));
        ca.save(context).await?;

        public.set(BUNDLE, Some(&current.bundle(&served)));
        let (now, policy) = (Timestamp::now().as_second(), &cluster.spec.certificates);
        for (secret, purpose) in [(&mut peer, Purpose::Peer), (&mut listener, served)] {
            secret.set(BUNDLE, Some(&current.bundle(&purpose)));
            secret.certify(&current, purpose, now, policy)?;
        }
        let mut versions = own.as_ref().cloned().unwrap_or_default();
        for secret in [&mut peer, &mut listener, &mut public] {
            secret.belong_to(cluster.controller_owner_ref(&()));
            versions.push(secret.save(context).await?);
        }
        nudge(context, names, &versions.join("-")).await?;
        authorities = Some(current);
    }
    if let [Some(crt), Some(key), Some(bundle)] = [CERTIFICATE, KEY, BUNDLE].map(|it| peer.get(it))
    {
        let connector = Connector::peer(&Identity::from_pem(crt, key)?, bundle)?;
        context.set_connector(names, connector);
    }
    own.and(authorities.as_ref().map(describe).transpose())
}

/// The CAs as they are to be now: new ones for a new cluster, or a rotation's next stage.
fn advance(
    known: Option<Authorities>,
    cluster: &KafkaCluster,
    published: [(&Kept, &Purpose); 2],
) -> Result<Authorities> {
    let (now, policy) = (Timestamp::now().as_second(), &cluster.spec.certificates);
    let request = cluster.annotations().get(ROTATE_ANNOTATION);
    let request = request.map(String::as_str);
    let mut current = known.map_or_else(|| Authorities::new(now, policy, request), Ok)?;
    // An overlap counts from when its stage was published, however long that took.
    let is_behind =
        |(secret, of): &(&Kept, &Purpose)| secret.get(BUNDLE) != Some(&current.bundle(of));
    if published.iter().any(is_behind) {
        current.since = now;
    }
    while current.advance(now, policy, request)? {}
    Ok(current)
}

/// The versions of the listeners' own Secrets. It fails if no broker could start with one.
async fn own_certificates(
    context: &Context,
    cluster: &KafkaCluster,
    names: &Names,
) -> Result<Vec<String>> {
    let listeners = cluster.spec.listeners.iter();
    let mut versions = Vec::new();
    for name in listeners.filter_map(|it| it.certificate_secret.as_ref()) {
        let secret = secrets::read_own(context, &names.namespace, name).await?;
        let [crt, key] = [CERTIFICATE, KEY].map(|it| secrets::text(&secret, it).unwrap_or(""));
        secrets::expiry(crt, key)
            .with_context(|| format!("Secret {name} needs a {CERTIFICATE} and its {KEY}"))?;
        versions.extend(secret.resource_version());
    }
    Ok(versions)
}

async fn nudge(context: &Context, names: &Names, mark: &str) -> Result<()> {
    let ours = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", names.cluster));
    let pods = context
        .reader::<Pod>(&names.namespace)
        .list_metadata(&ours)
        .await?;
    let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGE_ANNOTATION: mark}}}));
    for pod in pods.iter().filter(|it| {
        it.annotations()
            .get(NUDGE_ANNOTATION)
            .is_none_or(|it| it != mark)
    }) {
        let api = context.writer::<PartialObjectMeta<Pod>>(&names.namespace);
        unless_gone(
            api.patch(&pod.name_any(), &PatchParams::default(), &patch)
                .await,
        )?;
    }
    Ok(())
}

fn describe(authorities: &Authorities) -> Result<CaStatus> {
    let (signing, expires, trusted) = authorities.summary();
    Ok(CaStatus {
        signing,
        trusted,
        expires: Timestamp::from_second(expires)?.to_string(),
    })
}
