//! A cluster of real broker processes: Ottla's, or Apache Kafka's.

mod kafka;
mod node;
mod ottla;
mod plan;
mod reshape;
mod secure;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ottla_client::{Client, Connection, Isolation, NewTopic, Options, Position};
use tempfile::TempDir;

pub use self::node::Node;
pub use self::plan::{Plan, Product};
use crate::process::{Process, tail};
use crate::{PATIENCE, eventually};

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
        Plan::new(product, size)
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
        if let Some(host) = node.host {
            let plain = command;
            command = host.command(plain.as_std().get_program());
            command.args(plain.as_std().get_args());
        }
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

    /// Waits until every Ottla node is ready, nothing moves, and the voters are those wanted.
    pub async fn wait_whole(&self) -> Result<()> {
        eventually("the cluster to be whole", async || {
            for node in &self.nodes {
                let (code, reason) = node.http("/readyz").await?;
                ensure!(code == 200, "node {}: {reason}", node.id);
            }
            let status = self.client().status().await?;
            let counts = status.partitions;
            let is_still = counts.under_replicated + counts.moving + counts.queued == 0;
            ensure!(is_still && status.quorum_settled, "{status:?}");
            Ok(())
        })
        .await
    }

    /// Ottla's active controller, once there is one.
    pub async fn controller(&self) -> Result<i32> {
        eventually("a controller", async || {
            Ok(self.client().status().await?.controller.0)
        })
        .await
    }

    /// After a failure: the end of each log will be printed, and the folder kept.
    pub fn keep_evidence(&mut self) {
        self.plan.quiet = false;
        self.dir.disable_cleanup(true);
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
