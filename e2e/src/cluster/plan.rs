//! What a cluster is to be, before it starts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::{Cluster, Node};
use crate::network::Host;
use crate::programs;

/// Whose brokers a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Product {
    Ottla,
    Kafka,
}

/// What a cluster is to be.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) product: Product,
    pub(super) size: i32,
    settings: BTreeMap<String, String>,
    data_dirs: Vec<PathBuf>,
    hosts: Vec<Host>,
    program: Option<PathBuf>,
    pub(super) benchmark: bool,
    pub(super) quiet: bool,
    pub(super) secure: bool,
}

impl Plan {
    pub(super) fn new(product: Product, size: i32) -> Self {
        Self {
            product,
            size,
            settings: BTreeMap::new(),
            data_dirs: Vec::new(),
            hosts: Vec::new(),
            program: None,
            benchmark: false,
            quiet: false,
            secure: false,
        }
    }

    /// Gives every broker a setting, under Kafka's name. `{id}` in the value is the broker's id.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.to_owned(), value.to_string());
        self
    }

    /// Puts the nodes' data in these folders, in the order of their ids.
    pub fn data_dirs(self, data_dirs: Vec<PathBuf>) -> Self {
        Self { data_dirs, ..self }
    }

    /// Runs the nodes on these hosts, in the order of their ids, and not on loopback.
    pub fn hosts(self, hosts: Vec<Host>) -> Self {
        Self { hosts, ..self }
    }

    pub fn size(&self) -> i32 {
        self.size
    }

    /// Runs this `ottla`, not the one that was built with the tests.
    pub fn program(self, program: PathBuf) -> Self {
        Self {
            program: Some(program),
            ..self
        }
    }

    /// Runs Kafka's JVM as in production, not for a quick start.
    pub fn benchmark(self) -> Self {
        Self {
            benchmark: true,
            ..self
        }
    }

    /// Puts TLS between the nodes, and adds a listener with TLS and SCRAM.
    pub fn secure(self, secure: bool) -> Self {
        Self { secure, ..self }
    }

    /// Prints no logs at the end, for a program that has no test harness to hide them.
    pub fn quiet(self) -> Self {
        Self {
            quiet: true,
            ..self
        }
    }

    /// A node's settings, each as `NAME=VALUE`.
    pub(super) fn settings_of(&self, id: i32) -> impl Iterator<Item = String> {
        let settings = self
            .settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        settings.map(move |setting| setting.replace("{id}", &id.to_string()))
    }

    /// The `ottla` that its nodes would run.
    pub fn ottla_program(&self) -> Result<PathBuf> {
        self.program.clone().map_or_else(programs::ottla, Ok)
    }

    /// Starts every node, and waits until each knows all the others.
    pub async fn start(self) -> Result<Cluster> {
        let mut cluster = self.prepare()?;
        cluster.start().await?;
        Ok(cluster)
    }

    /// Chooses ports and folders, and starts nothing.
    pub fn prepare(self) -> Result<Cluster> {
        let keep = std::env::var_os("OTTLA_E2E_KEEP").is_some();
        let dir = tempfile::Builder::new()
            .prefix("ottla-e2e-")
            .disable_cleanup(keep)
            .tempdir()?;
        let mut data_dirs = self.data_dirs.iter().cloned();
        let mut hosts = self.hosts.iter().copied();
        let nodes =
            (1..=self.size).map(|id| Node::new(id, dir.path(), data_dirs.next(), hosts.next()));
        let cluster = Cluster {
            nodes: nodes.collect::<Result<_>>()?,
            plan: self,
            dir,
        };
        if cluster.plan.secure {
            cluster.issue_certificate()?;
        }
        Ok(cluster)
    }
}
