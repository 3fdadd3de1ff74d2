//! What all passes share, and how they report to the API server.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Metrics;
use crate::brokers::Route;
use crate::progress::Progress;

/// The operator's name as a field manager, a reporter of events and a holder of leases.
pub const OPERATOR: &str = "ottla-operator";

/// The most that the API server takes as an event's note, in bytes.
const MAX_NOTE: usize = 1024;

/// What is particular to one installation.
#[derive(Clone, Debug)]
pub struct Site {
    /// The image for new clusters that name none.
    pub image: String,
    /// The DNS suffix of Services.
    pub domain: String,
}

/// A kind of object that lives in a namespace.
pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
{
}

pub struct Context {
    pub kube: kube::Client,
    pub site: Site,
    pub metrics: Arc<Metrics>,
    /// The way into each cluster's peer ports, by its namespace and name, as of its last pass.
    pub routes: Mutex<BTreeMap<(String, String), Route>>,
}

impl Context {
    pub fn reader<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.kube.clone(), namespace)
    }

    /// The API for one write, which is counted.
    pub fn writer<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        self.metrics.count_write(&K::kind(&()));
        self.reader(namespace)
    }

    /// Replaces the object's status, unless it is as it was or the object is gone.
    pub async fn write_status<K: Namespaced, S: Serialize + PartialEq>(
        &self,
        object: &K,
        old: Option<&S>,
        new: &S,
    ) -> kube::Result<()> {
        if old == Some(new) {
            return Ok(());
        }
        let mut status = json!(new);
        for field in json!(old)
            .as_object()
            .into_iter()
            .flat_map(|old| old.keys())
        {
            if status.get(field).is_none() {
                status[field] = Value::Null;
            }
        }
        // The uid keeps this status off a later object of the same name.
        let patch = Patch::Merge(json!({"metadata": {"uid": object.uid()}, "status": status}));
        let api = self.writer::<PartialObjectMeta<K>>(&object.namespace().unwrap_or_default());
        unless_gone(
            api.patch_status(&object.name_any(), &PatchParams::default(), &patch)
                .await,
        )
    }

    /// Logs `progress`, and shows it among the object's events. Failing to is only logged.
    pub async fn announce<K: Namespaced>(&self, object: &K, progress: &Progress) {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let Progress {
            reason, message, ..
        } = progress;
        let kind = K::kind(&());
        tracing::info!(parent: None, %kind, namespace, name, reason, detail = message);
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(name),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            action: Some("Reconcile".to_owned()),
            reason: Some((*reason).to_owned()),
            note: Some(message[..message.floor_char_boundary(MAX_NOTE)].to_owned()),
            type_: Some(
                if progress.is_warning() {
                    "Warning"
                } else {
                    "Normal"
                }
                .to_owned(),
            ),
            regarding: Some(object.object_ref(&())),
            reporting_controller: Some(OPERATOR.to_owned()),
            reporting_instance: Some(OPERATOR.to_owned()),
            ..Event::default()
        };
        if let Err(error) = self
            .writer(&namespace)
            .create(&PostParams::default(), &event)
            .await
        {
            tracing::warn!(%error, "could not record an event");
        }
    }
}

/// A write to an object that no longer exists has nothing left to do.
pub fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}
