//! A cluster of real broker processes on loopback: Ottla's, or Apache Kafka's.

mod kafka;
mod node;
mod ottla;
mod reshape;
mod secure;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ottla_client::{Client, Connection, Isolation, NewTopic, Options, Position};
use tempfile::TempDir;

pub use self::node::Node;
use crate::process::{Process, tail};
use crate::{PATIENCE, eventually, programs};

/// Whose brokers a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Product {
    Ottla,
    Kafka,
}

/// What a cluster is to be.
#[derive(Clone, Debug)]
pub struct Plan {
    product: Product,
    size: i32,
    settings: BTreeMap<String, String>,
    data_dirs: Vec<PathBuf>,
    program: Option<PathBuf>,
    benchmark: bool,
    quiet: bool,
    secure: bool,
}

impl Plan {
    /// Gives every broker a setting, under Kafka's name. `{id}` in the value is the broker's id.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.to_owned(), value.to_string());
        self
    }

    /// Puts the nodes' data in these folders, in the order of their ids.
    pub fn data_dirs(self, data_dirs: Vec<PathBuf>) -> Self {
        Self { data_dirs, ..self }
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
    fn settings_of(&self, id: i32) -> impl Iterator<Item = String> {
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
        let nodes = (1..=self.size).map(|id| Node::new(id, dir.path(), data_dirs.next()));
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

/// Nodes with the ids 1 to N, each both broker and controller.
///
/// Dropping it kills them, prints the end of their logs (which a passing test hides) and removes
/// their data, unless `OTTLA_E2E_KEEP` is set.
#[derive(Debug)]
pub struct Cluster {
    plan: Plan,
    nodes: Vec<Node>,
    dir: TempDir,
}

impl Cluster {
    pub fn of(product: Product, size: i32) -> Plan {
        Plan {
            product,
            size,
            settings: BTreeMap::new(),
            data_dirs: Vec::new(),
            program: None,
            benchmark: false,
            quiet: false,
            secure: false,
        }
    }

    pub fn ottla(size: i32) -> Plan {
        Self::of(Product::Ottla, size)
    }

    pub fn kafka(size: i32) -> Plan {
        Self::of(Product::Kafka, size)
    }

    /// Ottla, or Kafka if `OTTLA_E2E_KAFKA` is set: that shows whether a test asks what Kafka does.
    pub fn under_test(size: i32) -> Plan {
        match std::env::var_os("OTTLA_E2E_KAFKA") {
            Some(_) => Self::kafka(size),
            None => Self::ottla(size),
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = i32> + use<> {
        1..=self.plan.size
    }

    pub fn node(&self, id: i32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    pub fn node_mut(&mut self, id: i32) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }

    /// A folder for the test's own files, which goes with the cluster.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Every node's client address, with commas between.
    pub fn bootstrap(&self) -> String {
        self.nodes
            .iter()
            .map(Node::address)
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn client(&self) -> Client {
        Client::new(self.nodes.iter().map(Node::address), client_options())
    }

    pub async fn connect(&self, id: i32) -> Result<Connection> {
        Ok(Connection::open(&self.node(id).address(), &client_options()).await?)
    }

    /// Creates a topic with up to three replicas, and the settings in `config`.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        config: &[(&str, &str)],
    ) -> Result<()> {
        let config = config
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let topic = NewTopic {
            name: name.to_owned(),
            partitions: Some(partitions),
            replication_factor: Some(self.plan.size.min(3) as i16),
            config: config.collect(),
        };
        self.client().create_topic(&topic).await?;
        // Kafka answers before its brokers know of the topic. Ottla must need no such wait.
        if self.plan.product == Product::Kafka {
            eventually("every broker to know the topic", async || {
                self.served(name).await
            })
            .await?;
        }
        Ok(())
    }

    /// Starts a node that is not running, with the same command line as ever, and does not wait.
    pub async fn spawn(&mut self, id: i32) -> Result<()> {
        let node = self.node(id);
        ensure!(!node.is_running(), "node {id} is running already");
        let mut command = match self.plan.product {
            Product::Ottla => ottla::command(self, node)?,
            Product::Kafka => kafka::command(self, node).await?,
        };
        let process = Process::spawn(&mut command, &node.log)?;
        self.node_mut(id).process = Some(process);
        Ok(())
    }

    /// Starts every node, of which none is running, and waits until the cluster is ready.
    pub async fn start(&mut self) -> Result<()> {
        for id in self.ids() {
            self.spawn(id).await?;
        }
        self.wait_ready().await
    }

    /// Starts a node that is not running, and waits until the cluster is ready.
    pub async fn restart(&mut self, id: i32) -> Result<()> {
        self.spawn(id).await?;
        self.wait_ready().await
    }

    /// Empties the data directory of a node that is not running.
    pub fn wipe(&mut self, id: i32) -> Result<()> {
        let node = self.node(id);
        ensure!(!node.is_running(), "node {id} is running");
        fs::remove_dir_all(node.data_dir())?;
        Ok(fs::create_dir(node.data_dir())?)
    }

    /// Fails if a node has ended that was not told to.
    pub fn check_running(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            if let Some(process) = &mut node.process {
                process
                    .check_running()
                    .with_context(|| format!("node {} is gone", node.id))?;
            }
        }
        Ok(())
    }

    /// Waits until every running node lists every running node as a live broker.
    pub async fn wait_ready(&mut self) -> Result<()> {
        eventually("every broker to list the others", async || {
            match self.check_running() {
                Ok(()) => self.all_listed().await.map(Ok),
                Err(gone) => Ok(Err(gone)),
            }
        })
        .await?
    }

    /// Waits until every partition has a leader, and all its replicas in sync.
    pub async fn wait_in_sync(&self) -> Result<()> {
        eventually("every replica to be in sync", async || {
            for node in self.running() {
                for topic in node.client().metadata(None).await?.topics {
                    for partition in &topic.partitions {
                        let whole = partition.isr_nodes.len() == partition.replica_nodes.len();
                        let led = partition.leader_id.0 >= 0;
                        ensure!(whole && led, "{:?} has {partition:?}", topic.name);
                    }
                }
            }
            Ok(())
        })
        .await
    }

    fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    async fn all_listed(&self) -> Result<()> {
        for node in self.running() {
            let brokers = node.client().metadata(Some(&[])).await?.brokers;
            for other in self.running() {
                let listed = brokers.iter().any(|broker| broker.node_id.0 == other.id);
                ensure!(listed, "node {} does not list node {}", node.id, other.id);
            }
        }
        Ok(())
    }

    async fn served(&self, topic: &str) -> Result<()> {
        let mut partitions = 0;
        for node in self.running() {
            partitions = node.client().topic(topic).await?.partitions.len() as i32;
        }
        let mut client = self.client();
        for index in 0..partitions {
            client
                .offset(topic, index, Position::End, Isolation::Uncommitted)
                .await?;
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.plan.quiet {
            return;
        }
        for node in &self.nodes {
            let log = node.log().unwrap_or_default();
            eprintln!(
                "---- {:?} {}\n{}",
                self.plan.product,
                node.log.display(),
                tail(&log)
            );
        }
    }
}

fn client_options() -> Options {
    Options {
        client_id: "e2e".to_owned(),
        timeout: PATIENCE / 2,
        ..Options::default()
    }
}
