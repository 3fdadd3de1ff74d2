//! Ottla clusters that grow, move, or are started with other flags than the usual.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Cluster, Node, ottla};
use crate::process::{Process, command};

impl Cluster {
    /// Makes room for a node with the next id, and does not start it.
    pub fn add_node(&mut self) -> Result<i32> {
        self.plan.size += 1;
        self.nodes
            .push(Node::new(self.plan.size, self.dir.path(), None, None)?);
        Ok(self.plan.size)
    }

    /// Gives a node that is not running new ports. It keeps its data.
    pub fn move_node(&mut self, id: i32) -> Result<()> {
        ensure!(!self.node(id).is_running(), "node {id} is running");
        let data_dir = self.node(id).data_dir().to_owned();
        *self.node_mut(id) = Node::new(id, self.dir.path(), Some(data_dir), self.node(id).host)?;
        Ok(())
    }

    /// The value of `--seeds` that names these nodes.
    pub fn seeds(&self, ids: &[i32]) -> String {
        let seeds = ids
            .iter()
            .map(|id| format!("{id}={}", self.node(*id).peer_address()));
        seeds.collect::<Vec<_>>().join(",")
    }

    /// Like [`Cluster::spawn`], with these flags in place of the usual. An empty value drops one.
    pub fn spawn_with(&mut self, id: i32, flags: &[(&str, &str)]) -> Result<()> {
        let usual = ottla::command(self, self.node(id))?;
        let usual: Vec<_> = usual.as_std().get_args().collect();
        let at = usual
            .iter()
            .position(|word| *word == "broker")
            .context("no subcommand")?;
        let mut changed = command(usual[at - 1]);
        changed.arg(usual[at]);
        for pair in usual[at + 1..].chunks(2) {
            if flags.iter().all(|(flag, _)| pair[0] != *flag) {
                changed.args(pair);
            }
        }
        for (flag, value) in flags.iter().filter(|(_, value)| !value.is_empty()) {
            changed.args([flag, value]);
        }
        self.node_mut(id).process = Some(Process::spawn(&mut changed, &self.node(id).log)?);
        Ok(())
    }
}

impl Node {
    /// The status and the body of a GET on its HTTP port.
    pub async fn http(&self, path: &str) -> Result<(u16, String)> {
        let mut stream = TcpStream::connect(self.http_address()).await?;
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (head, body) = reply
            .split_once("\r\n\r\n")
            .context("the reply has no body")?;
        let status = head.split(' ').nth(1).context("the reply has no status")?;
        Ok((status.parse()?, body.to_owned()))
    }
}
