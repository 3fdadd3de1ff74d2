//! Volumes that fill, grow and rot, and a cluster that is restored from its backup.

mod restore;
mod volumes;

use anyhow::{Context, Result, ensure};
use ottla_e2e::{Site, eventually};

use super::{Turn, lab};
use crate::storage::bank::Shell;

impl Turn {
    fn shell(&self) -> Shell {
        Shell {
            site: Site::Lab(self.kube.clone()),
            bootstrap: format!("demo-bootstrap.{}.svc.cluster.local:9092", self.namespace),
        }
    }

    /// Waits until one of the cluster's conditions has `text` in its reason or message.
    async fn await_condition(&self, type_: &str, status: &str, text: &str) -> Result<()> {
        eventually(
            &format!("{type_} to be {status} with {text:?}"),
            async || {
                self.wait_for(&format!("condition={type_}={status}"), "kc/demo")
                    .await?;
                let conditions = self.status("kc/demo").await?["conditions"].take();
                let mut all = conditions.as_array().into_iter().flatten();
                let found = all.find(|it| it["type"] == type_).context("it is gone")?;
                ensure!(found.to_string().contains(text), "{found}");
                Ok(())
            },
        )
        .await
    }

    /// `kill -9` of a pod's sidecar, which its kubelet then starts again.
    async fn kill_sidecar(&self, pod: &str) -> Result<()> {
        let pod = self.get(&format!("pod {pod}")).await?;
        let node = pod["spec"]["nodeName"].as_str().context("it has no node")?;
        let id = pod["status"]["initContainerStatuses"][0]["containerID"].as_str();
        let id = id.and_then(|id| id.strip_prefix("containerd://"));
        let kill = ["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL"];
        let words = [
            &["enter", node],
            &kill[..],
            &[id.context("it has no sidecar")?],
        ];
        lab().control(&words.concat()).await.map(drop)
    }

    async fn broker_restarts(&self) -> Result<Vec<String>> {
        self.each("pods", "status.containerStatuses[0].restartCount")
            .await
    }
}
