//! The operator on real Kubernetes. The tests share one lab, and take turns on it.

mod day_two;
mod first_day;
mod gitops;
mod packages;
mod security;
mod stops;
mod storage;
mod topics;

use std::process::Child;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ottla_e2e::kube::{Access, Kube, LAB_IMAGE, Lab};
use ottla_e2e::{Driver, Load, programs};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

/// Once a test has started the lab: the process that keeps it up, and the last test's namespace.
static LAB: Mutex<Option<(Child, Kube)>> = Mutex::const_new(None);

fn lab() -> Lab {
    Lab::for_tests()
}

/// A test's turn on the lab, in a namespace of its own that enforces the strictest pod security.
struct Turn {
    kube: Kube,
    files: TempDir,
    started: Instant,
    _lab: MutexGuard<'static, Option<(Child, Kube)>>,
}

impl std::ops::Deref for Turn {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.kube
    }
}

impl Turn {
    async fn take(namespace: &str) -> Result<Self> {
        let mut holder = LAB.lock().await;
        let kube = Kube {
            access: Access::Lab(lab()),
            namespace: namespace.to_owned(),
        };
        if let Some((_, last)) = holder.as_mut() {
            // The brokers of the test before would only take CPU from this one.
            let last = std::mem::replace(last, kube.clone());
            last.kubectl("delete kafkaclusters,statefulsets --all")
                .await?;
            last.kubectl("delete pods --all --grace-period=1 --wait=false")
                .await?;
        } else {
            let keeper = lab().hold()?;
            lab()
                .load_image(programs::ottla()?.parent().context("it is in a folder")?)
                .await?;
            kube.install_chart(LAB_IMAGE).await?;
            *holder = Some((keeper, kube.clone()));
        }
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": namespace, "labels": labels});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        kube.apply(&manifest.to_string()).await?;
        Ok(Self {
            kube,
            files: TempDir::new()?,
            started: Instant::now(),
            _lab: holder,
        })
    }

    /// Marks a stage, so that a failure shows how far the test came.
    fn stage(&self, what: &str) {
        println!("{:>6.1?} {what}", self.started.elapsed());
    }

    async fn start_examples(&self) -> Result<()> {
        self.apply_plaintext_examples().await?;
        self.wait_ready("kc/demo topic/orders").await?;
        self.stage("the examples are Ready");
        Ok(())
    }

    /// Idempotent writes with acks=all to `orders`, which are read back meanwhile.
    async fn load(&self) -> Result<Load> {
        let bootstrap = format!("demo-bootstrap.{}.svc.cluster.local:9092", self.namespace);
        let client = Driver::Librdkafka
            .command("load", &bootstrap, "orders")
            .await?;
        Load::spawn(
            &mut self.inside(&client),
            &self.files.path().join("load.log"),
        )
        .await
    }

    async fn edit(&self, what: &str, spec: Value) -> Result<()> {
        let patch = json!({"spec": spec}).to_string();
        let command = format!("patch {what} --type=merge --patch-file=/dev/stdin");
        self.kubectl_with(&command, &patch).await.map(drop)
    }

    /// Edits the spec, waits until that is carried out, and returns the status.
    async fn change(&self, what: &str, spec: Value) -> Result<Value> {
        self.edit(what, spec.clone()).await?;
        self.wait_ready(what).await?;
        self.stage(&format!("{what} has {spec}"));
        self.status(what).await
    }

    async fn status(&self, what: &str) -> Result<Value> {
        Ok(self.get(what).await?["status"].take())
    }

    /// Waits until the resource gives `reason` for not being Ready, and returns its message.
    async fn held_up(&self, what: &str, condition: &str, reason: &str) -> Result<String> {
        self.wait_for(
            &format!("jsonpath={{.status.conditions[0].reason}}={reason}"),
            what,
        )
        .await?;
        self.wait_for(&format!("condition={condition}"), what)
            .await?;
        let ready = self.status(what).await?["conditions"][0].take();
        ensure!(
            ready["status"] == "False" && ready["reason"] == reason,
            "{ready}"
        );
        Ok(ready["message"].as_str().unwrap_or_default().to_owned())
    }

    /// A field of each of the cluster's objects of one kind, in the order of their names.
    async fn each(&self, kind: &str, field: &str) -> Result<Vec<String>> {
        let get = format!("get {kind} -l ottla.dev/cluster=demo -o jsonpath={{.items[*].{field}}}");
        Ok(self
            .kubectl(&get)
            .await?
            .split_whitespace()
            .map(str::to_owned)
            .collect())
    }

    async fn pod_uids(&self) -> Result<Vec<String>> {
        self.each("pods", "metadata.uid").await
    }

    /// Runs Ottla's command line in a broker's pod.
    async fn ottla(&self, words: &str) -> Result<String> {
        self.kubectl(&format!("exec service/demo-bootstrap -- ottla {words}"))
            .await
    }
}

fn manifest(kind: &str, name: &str, spec: Value) -> String {
    let metadata = json!({"name": name});
    json!({"apiVersion": "ottla.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
        .to_string()
}

fn plain_listener() -> Value {
    json!([{"name": "plain", "port": 9092, "tls": false, "authentication": "none"}])
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in: {text}");
}
