//! Carries out a plan's actions.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Api;
use kube::api::{
    DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions,
};
use ottla_client::{Client, ConfigResource};
use ottla_crds::KafkaCluster;
use ottla_metadata::ops::{Op, Outcome};
use ottla_wire::NodeId;
use serde_json::{Value, json};

use super::action::{Action, Target};
use super::manifests::{Kind, Manifest};
use super::names::{CLUSTER_ID_ANNOTATION, NODE_ID_ANNOTATION};
use crate::context::{Context, Namespaced, OPERATOR, unless_gone};
use crate::progress::Progress;

/// A lease ends when its node is back. This bounds it if the operator dies holding one, and is
/// shorter than a stopping broker's patience.
const LEASE: Duration = Duration::from_secs(30);

/// An action that could not be taken ends with the state that this leaves the cluster in.
type Applied<T = ()> = Result<T, Progress>;

pub struct Applier<'a> {
    pub context: &'a Context,
    pub cluster: &'a KafkaCluster,
    pub namespace: &'a str,
    pub brokers: Client,
}

impl Applier<'_> {
    pub async fn apply(&mut self, action: Action) -> Applied {
        match action {
            Action::Create(manifest) => self.create(manifest).await,
            Action::Update(Manifest { kind, name, body }) => {
                let forced = PatchParams::apply(OPERATOR).force();
                let result = self
                    .children(kind)
                    .patch(&name, &forced, &Patch::Apply(body))
                    .await;
                explain(&format!("update {kind:?} {name}"), result.map(drop))
            }
            Action::Delete(kind, name) => {
                let result = self
                    .children(kind)
                    .delete(&name, &DeleteParams::background())
                    .await;
                explain(&format!("delete {kind:?} {name}"), unless_gone(result))
            }
            Action::MarkClaim {
                name,
                cluster_id,
                node,
            } => {
                let node = node.to_string();
                let marks = json!({CLUSTER_ID_ANNOTATION: cluster_id, NODE_ID_ANNOTATION: node});
                self.patch_claim("mark", &name, json!({"metadata": {"annotations": marks}}))
                    .await
            }
            Action::GrowClaim { name, size } => {
                let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
                self.patch_claim("grow", &name, patch).await
            }
            Action::DeleteClaim(claim) => self.delete::<PersistentVolumeClaim>(&claim).await,
            Action::DeletePod(pod) => self.delete::<Pod>(&pod).await,
            Action::Evict(node, pod) => self.evict(node, &pod).await,
            Action::RestartTogether(pods) => self.restart_together(&pods).await,
            Action::SetLayout(layout) => self.op(Op::SetLayout(layout)).await.map(drop),
            Action::Configure(changes) => {
                let result = self
                    .brokers
                    .alter_config(ConfigResource::Cluster, &changes)
                    .await;
                result.map_err(refused_by_brokers)
            }
            Action::Rebalance => self
                .op(Op::Rebalance {
                    empty: Vec::new(),
                    dry_run: false,
                })
                .await
                .map(drop),
            Action::Unregister(node) => self.op(Op::Unregister(node)).await.map(drop),
            Action::FinalizeFormat(format) => self.op(Op::FinalizeFormat(format)).await.map(drop),
        }
    }

    fn children(&self, kind: Kind) -> Api<DynamicObject> {
        let resource = kind.resource();
        self.context.metrics.count_write(&resource.kind);
        Api::namespaced_with(self.context.kube.clone(), self.namespace, &resource)
    }

    async fn create(&self, Manifest { kind, name, body }: Manifest) -> Applied {
        // Fields that a plain create sets would never be removed by a later server-side apply, so
        // the create only asks whether the name is free.
        let trial = PostParams {
            dry_run: true,
            field_manager: None,
        };
        let create = async {
            let object = serde_json::from_value(body).map_err(kube::Error::SerdeError)?;
            let api = self.children(kind);
            api.create(&trial, &object).await?;
            api.patch(&name, &PatchParams::apply(OPERATOR), &Patch::Apply(object))
                .await
        };
        explain(&format!("create {kind:?} {name}"), create.await.map(drop))
    }

    async fn patch_claim(&self, verb: &str, name: &str, patch: Value) -> Applied {
        let claims = self.context.writer::<PersistentVolumeClaim>(self.namespace);
        let result = claims
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))
            .await;
        explain(&format!("{verb} claim {name}"), unless_gone(result))
    }

    async fn delete<K: Namespaced>(&self, target: &Target) -> Applied {
        let what = format!("{} {}", K::kind(&()), target.name);
        let result = self
            .context
            .writer::<K>(self.namespace)
            .delete(&target.name, &only(target))
            .await;
        explain(&format!("delete {what}"), unless_gone(result))?;
        let message = format!("deleted {what}, because {}", target.cause);
        self.announce("Deleted", message).await;
        Ok(())
    }

    async fn evict(&mut self, node: NodeId, pod: &Target) -> Applied {
        self.lease(vec![node]).await?;
        let params = EvictParams {
            delete_options: Some(only(pod)),
            ..EvictParams::default()
        };
        let result = self
            .context
            .writer::<Pod>(self.namespace)
            .evict(&pod.name, &params)
            .await;
        if let Err(progress) = explain(&format!("evict pod {}", pod.name), unless_gone(result)) {
            // A drain got the budget first, and its broker is now waiting for the lease.
            self.op(Op::ReleaseLease {
                holder: OPERATOR.to_owned(),
            })
            .await?;
            return Err(progress);
        }
        let message = format!("evicted Pod {}, because {}", pod.name, pod.cause);
        self.announce("Evicted", message).await;
        Ok(())
    }

    async fn restart_together(&mut self, mut pods: &[(NodeId, Target)]) -> Applied {
        let nodes = |pods: &[(NodeId, Target)]| pods.iter().map(|(node, _)| *node).collect();
        if self.lease(nodes(pods)).await.is_err() {
            pods = &pods[..1];
            self.lease(nodes(pods)).await?;
        }
        for (_, pod) in pods {
            self.delete::<Pod>(pod).await?;
        }
        Ok(())
    }

    async fn lease(&mut self, nodes: Vec<NodeId>) -> Applied {
        let (holder, ttl_ms) = (OPERATOR.to_owned(), LEASE.as_millis() as u64);
        let outcome = self
            .op(Op::AcquireLease {
                holder,
                nodes,
                ttl_ms,
                dry_run: false,
            })
            .await?;
        let Outcome::Lease(verdict) = outcome else {
            return Err(refused_by_brokers(ottla_client::Error::Omitted(
                "the lease".to_owned(),
            )));
        };
        if let Some(refusal) = verdict.refusal {
            return Err(Progress::reconciling("WaitingForLease", refusal));
        }
        if !verdict.never_safe.is_empty() {
            let topics = verdict.never_safe.join(", ");
            let message =
                format!("the restart interrupts topics with no replica to spare: {topics}");
            self.announce("TopicsInterrupted", message).await;
        }
        Ok(())
    }

    async fn op(&mut self, op: Op) -> Applied<Outcome> {
        self.brokers.op(&op).await.map_err(refused_by_brokers)
    }

    async fn announce(&self, reason: &'static str, message: String) {
        self.context
            .announce(self.cluster, &Progress::reconciling(reason, message))
            .await;
    }
}

/// In the background, since a foreground deletion can take the pod's network before its broker has
/// handed over.
fn only(target: &Target) -> DeleteParams {
    let uid = Preconditions {
        uid: Some(target.uid.clone()),
        resource_version: None,
    };
    DeleteParams::background().preconditions(uid)
}

fn explain(what: &str, result: kube::Result<()>) -> Applied {
    result.map_err(|error| match error {
        kube::Error::Api(status) => {
            let message = format!("cannot {what}: {}", status.message);
            if status.is_invalid() || status.is_forbidden() || status.is_already_exists() {
                Progress::stalled("RefusedByKubernetes", message)
            } else {
                Progress::reconciling("Retrying", message)
            }
        }
        error => Progress::reconciling("Retrying", format!("cannot {what}: {error}")),
    })
}

fn refused_by_brokers(error: ottla_client::Error) -> Progress {
    use ottla_wire::ErrorCode::{InvalidConfig, InvalidReplicationFactor};
    match error.code() {
        Some(InvalidConfig | InvalidReplicationFactor) => {
            Progress::stalled("RefusedByBrokers", error.to_string())
        }
        _ => Progress::reconciling("Retrying", error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_is_in_the_background_and_spares_a_later_object_of_the_same_name() {
        let pod = Target::new("demo-broker-0", "first", "it is outdated");
        assert_eq!(
            json!(only(&pod)),
            json!({"propagationPolicy": "Background", "preconditions": {"uid": "first"}})
        );
    }
}
