//! The Secrets that the operator keeps.
//!
//! They are read by name and never listed or watched, so the operator holds none that is not its
//! own, and each write names the version that it replaces.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::PostParams;
use ottla_crds::{CLUSTER_LABEL, Certificates};
use ottla_tls::{Acceptor, Identity};

use crate::context::{Context, OPERATOR};
use crate::pki::{Authorities, Issued, Purpose};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const BUNDLE: &str = "ca.crt";

const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
/// What the Secret is for, so that one of ours is not taken for another of the same name.
const ROLE_LABEL: &str = "ottla.dev/secret";
const ISSUED_ANNOTATION: &str = "ottla.dev/issued";

/// A Secret as it was read, and as it is to be.
pub struct Kept {
    live: Option<Secret>,
    next: Secret,
}

/// Where a Secret is, and whose.
pub struct Place<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub cluster: &'a str,
    pub role: &'static str,
}

/// A key of any Secret, if it is text.
pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// When a certificate expires. It fails unless a broker could serve it with this key.
pub fn expiry(certificate: &str, key: &str) -> Result<i64> {
    let served = Acceptor::new(&Identity::from_pem(certificate, key)?, None)?;
    Ok(served.expiry.map_or(i64::MAX, |at| at.as_secs() as i64))
}

/// A Secret of the user's own, which must exist.
pub async fn read_own(context: &Context, namespace: &str, name: &str) -> Result<Secret> {
    let secret = context.reader::<Secret>(namespace).get_opt(name).await?;
    secret.with_context(|| format!("there is no Secret {name} in namespace {namespace}"))
}

impl Kept {
    /// Fails if the name is taken by a Secret that is someone else's.
    pub async fn read(context: &Context, place: &Place<'_>) -> Result<Self> {
        let name = place.name;
        let live = context
            .reader::<Secret>(place.namespace)
            .get_opt(name)
            .await;
        Self::new(
            place,
            live.with_context(|| format!("cannot read Secret {name}"))?,
        )
    }

    pub fn new(place: &Place<'_>, live: Option<Secret>) -> Result<Self> {
        let name = place.name;
        let role = live
            .as_ref()
            .map(|it| it.labels().get(ROLE_LABEL).map(String::as_str));
        ensure!(
            role.is_none_or(|role| role == Some(place.role)),
            "a Secret named {name} exists and is not the operator's for this: remove or rename it"
        );
        let mut next = live.clone().unwrap_or_default();
        next.metadata.name = Some(name.to_owned());
        next.metadata.namespace = Some(place.namespace.to_owned());
        let labels = [
            (MANAGER_LABEL, OPERATOR),
            (ROLE_LABEL, place.role),
            (CLUSTER_LABEL, place.cluster),
        ];
        next.labels_mut()
            .extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Ok(Self { live, next })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        text(&self.next, key)
    }

    /// `None` removes the key.
    pub fn set(&mut self, key: &str, value: Option<&str>) {
        let data = self.next.data.get_or_insert_with(BTreeMap::new);
        match value {
            Some(value) => data.insert(key.to_owned(), ByteString(value.into())),
            None => data.remove(key),
        };
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.next.annotations().get(name).map(String::as_str)
    }

    pub fn annotate(&mut self, name: &str, value: &str) {
        self.next
            .annotations_mut()
            .insert(name.to_owned(), value.to_owned());
    }

    /// Has the Secret deleted with `owner`.
    pub fn belong_to(&mut self, owner: Option<OwnerReference>) {
        self.next.metadata.owner_references = owner.map(|owner| vec![owner]);
    }

    /// Puts a new certificate and key in, unless those that it has are good.
    pub fn certify(
        &mut self,
        authorities: &Authorities,
        purpose: Purpose,
        now: i64,
        policy: &Certificates,
    ) -> Result<()> {
        let issued = self
            .annotation(ISSUED_ANNOTATION)
            .map(serde_json::from_str::<Issued>);
        let pair = self.get(CERTIFICATE).zip(self.get(KEY));
        // The annotation may outlive what it describes, as when old files are put back.
        let is_valid = pair.is_some_and(|(crt, key)| expiry(crt, key).is_ok_and(|at| at > now));
        let is_good = |issued: Issued| is_valid && authorities.vouches_for(&issued, &purpose, now);
        if issued.and_then(Result::ok).is_some_and(is_good) {
            return Ok(());
        }
        let leaf = authorities.issue(purpose, now, policy)?;
        self.set(CERTIFICATE, Some(&leaf.certificate));
        self.set(KEY, Some(&leaf.key));
        self.annotate(ISSUED_ANNOTATION, &serde_json::to_string(&leaf.issued)?);
        Ok(())
    }

    /// Writes it if it has changed, and gives its resource version.
    pub async fn save(&mut self, context: &Context) -> Result<String> {
        if self.live.as_ref() != Some(&self.next) {
            let (name, params) = (self.next.name_any(), PostParams::default());
            let api = context.writer::<Secret>(&self.next.namespace().unwrap_or_default());
            let saved = match self.live {
                Some(_) => api.replace(&name, &params, &self.next).await,
                None => api.create(&params, &self.next).await,
            };
            self.next = saved.with_context(|| format!("cannot write Secret {name}"))?;
            self.live = Some(self.next.clone());
        }
        Ok(self.next.resource_version().unwrap_or_default())
    }
}
