//! A Kubernetes cluster to try Ottla on: the private lab, or one that a kubeconfig names.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::process::{command, run, run_with};
use crate::programs::sources;

/// The image that the lab's nodes are given.
pub const LAB_IMAGE: &str = "lab.local/ottla:dev";
pub const OPERATOR_NAMESPACE: &str = "ottla-system";

/// The longest that a program may take, which leaves room for `kubectl wait`.
const LIMIT: Duration = Duration::from_secs(600);

/// The lab in one folder. `e2e/lab/README.md` describes it.
#[derive(Clone, Debug)]
pub struct Lab(pub PathBuf);

impl Lab {
    /// The lab of tests and benchmarks, which is not the demo's.
    pub fn for_tests() -> Self {
        let folder = std::env::var_os("OTTLA_E2E_LAB");
        Self(folder.map_or("/var/tmp/ottla-test-lab".into(), PathBuf::from))
    }

    fn script() -> PathBuf {
        sources().join("lab/lab")
    }

    /// Starts a lab that lasts until the returned process's standard input closes, which at the
    /// latest is when this process ends.
    pub fn hold(&self) -> Result<Child> {
        let mut lab = std::process::Command::new(Self::script());
        lab.arg("hold").env("LAB", &self.0).process_group(0);
        let mut child = lab.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().context("its output is a pipe")?)
            .read_line(&mut line)?;
        ensure!(line == "up\n", "the lab did not start");
        Ok(child)
    }

    /// Runs one of the script's commands.
    pub async fn control(&self, arguments: &[&str]) -> Result<String> {
        run_with(self.command().args(arguments), b"", LIMIT).await
    }

    /// Builds the Dockerfile's image from a folder of programs, and gives it to the nodes.
    pub async fn load_image(&self, programs: &Path) -> Result<()> {
        run_with(
            self.command().args(["image", LAB_IMAGE]).arg(programs),
            b"",
            LIMIT,
        )
        .await
        .map(drop)
    }

    fn command(&self) -> Command {
        let mut lab = command(Self::script());
        lab.env("LAB", &self.0);
        lab
    }
}

/// A way to reach a cluster. Neither reads the user's own kubeconfig.
#[derive(Clone, Debug)]
pub enum Access {
    Lab(Lab),
    Kubeconfig(PathBuf),
}

/// One namespace of a cluster.
#[derive(Clone, Debug)]
pub struct Kube {
    pub access: Access,
    pub namespace: String,
}

impl Kube {
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            access: self.access.clone(),
            namespace: namespace.to_owned(),
        }
    }

    /// A program of this machine, set up to reach the cluster.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        match &self.access {
            Access::Lab(lab) => {
                let mut inside = lab.command();
                inside.arg("run").arg(program);
                inside
            }
            Access::Kubeconfig(path) => {
                let mut outside = command(program);
                outside.env("KUBECONFIG", path);
                outside
            }
        }
    }

    /// Runs kubectl. `words` are split at spaces.
    pub async fn kubectl(&self, words: &str) -> Result<String> {
        self.kubectl_with(words, "").await
    }

    /// Runs kubectl with `input` on its standard input.
    pub async fn kubectl_with(&self, words: &str, input: &str) -> Result<String> {
        let mut kubectl = self.command("kubectl");
        kubectl
            .args(["--namespace", &self.namespace])
            .args(words.split(' '));
        run_with(&mut kubectl, input.as_bytes(), LIMIT).await
    }

    pub async fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.kubectl(&format!("get {what} -o json")).await?,
        )?)
    }

    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl_with("apply -f -", manifests).await.map(drop)
    }

    pub async fn apply_examples(&self) -> Result<String> {
        self.apply_from_examples(&["."]).await
    }

    /// The examples' topic, on a cluster that needs no login.
    pub async fn apply_plaintext_examples(&self) -> Result<String> {
        self.apply_from_examples(&["plaintext", "topic.yaml"]).await
    }

    async fn apply_from_examples(&self, paths: &[&str]) -> Result<String> {
        let mut kubectl = self.command("kubectl");
        kubectl.args(["--namespace", &self.namespace, "apply"]);
        for path in paths {
            kubectl
                .arg("-f")
                .arg(sources().join("../examples").join(path));
        }
        run(&mut kubectl).await
    }

    /// The text under one key of a Secret.
    pub async fn secret(&self, name: &str, key: &str) -> Result<String> {
        let template = format!(r#"go-template={{{{index .data "{key}" | base64decode}}}}"#);
        let mut kubectl = self.command("kubectl");
        kubectl.args([
            "--namespace",
            &self.namespace,
            "get",
            "secret",
            name,
            "-o",
            &template,
        ]);
        run(&mut kubectl).await
    }

    /// Installs or upgrades the chart with `image`, and waits for the operator.
    pub async fn install_chart(&self, image: &str) -> Result<()> {
        let (repository, tag) = image
            .rsplit_once(':')
            .context("an image is REPOSITORY:TAG")?;
        let mut helm = self.command("helm");
        helm.args(["upgrade", "--install", "ottla"])
            .arg(sources().join("../charts/ottla"));
        helm.args([
            "--namespace",
            OPERATOR_NAMESPACE,
            "--create-namespace",
            "--wait",
        ]);
        helm.args([
            "--set-string",
            &format!("image.repository={repository},image.tag={tag}"),
        ]);
        run_with(&mut helm, b"", LIMIT).await.map(drop)
    }

    /// Waits as a user's script would. A failure shows the resources' own account of why.
    pub async fn wait_ready(&self, what: &str) -> Result<()> {
        self.wait_for("condition=Ready", what).await
    }

    pub async fn wait_for(&self, condition: &str, what: &str) -> Result<()> {
        if let Err(error) = self
            .kubectl(&format!("wait --for={condition} --timeout=240s {what}"))
            .await
        {
            return Err(error.context(self.kubectl("get ottla,pods -o wide").await?));
        }
        Ok(())
    }

    /// What the leading operator serves to Prometheus.
    pub async fn operator_metrics(&self) -> Result<String> {
        let system = self.within(OPERATOR_NAMESPACE);
        let lease = system.get("lease ottla-operator").await?;
        let pod = lease["spec"]["holderIdentity"]
            .as_str()
            .context("no operator leads")?;
        let path = format!("/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{pod}:9644/proxy/metrics");
        system.kubectl(&format!("get --raw {path}")).await
    }

    /// The value of one of the leading operator's metrics, summed over its labels.
    pub async fn operator_metric(&self, name: &str) -> Result<f64> {
        let metrics = self.operator_metrics().await?;
        let series = metrics.lines().filter(|line| line.starts_with(name));
        Ok(series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum())
    }

    /// `client` as it would run inside the cluster's network.
    pub fn inside(&self, client: &Command) -> Command {
        let client = client.as_std();
        let mut inside = self.command(client.get_program());
        inside.args(client.get_args());
        inside.envs(
            client
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        inside
    }
}
