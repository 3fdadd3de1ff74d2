//! `ottla sidecar` beside one node.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::ports::Port;
use crate::process::{Process, command};
use crate::{Cluster, eventually, programs};

pub struct Sidecar {
    pub process: Process,
    pub port: Port,
}

impl Sidecar {
    pub fn start(cluster: &Cluster, id: i32, flags: &[String]) -> Result<Self> {
        Self::start_program(programs::ottla()?, cluster, id, flags)
    }

    pub fn start_program(
        ottla: impl AsRef<std::ffi::OsStr>,
        cluster: &Cluster,
        id: i32,
        flags: &[String],
    ) -> Result<Self> {
        let (node, port) = (cluster.node(id), Port::reserve()?);
        let mut sidecar = command(ottla);
        sidecar.args(["sidecar", "--peer", &node.peer_address()]);
        sidecar.args(["--http-listen", &port.address()]);
        sidecar.arg("--data-dir").arg(node.data_dir()).args(flags);
        let log = cluster.dir().join(format!("sidecar-{id}.log"));
        let process = Process::spawn(&mut sidecar, &log)?;
        Ok(Self { process, port })
    }

    pub async fn get(&mut self, path: &str) -> Result<String> {
        self.process.check_running()?;
        let mut stream = TcpStream::connect(self.port.address()).await?;
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (_, body) = reply.split_once("\r\n\r\n").context("no body")?;
        Ok(body.to_owned())
    }

    pub async fn status(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/status").await?)?)
    }

    /// Waits until each of `samples` starts a line of its metrics, after the prefix.
    pub async fn expect(&mut self, samples: &[&str]) -> Result<()> {
        eventually(&format!("the metrics {samples:?}"), async || {
            let metrics = self.get("/metrics").await?;
            let has = |sample| metrics.contains(&format!("\nottla_{sample}"));
            ensure!(samples.iter().all(has), "{metrics}");
            Ok(())
        })
        .await
    }

    /// Waits until it has known of `count` points, and gives the time of the last.
    pub async fn await_points(&mut self, count: usize) -> Result<String> {
        let mut seen = Vec::new();
        eventually("a new restore point", async || {
            let backup = self.status().await?["backup"].take();
            seen.extend(backup["lastCompleted"].as_str().map(str::to_owned));
            seen.dedup();
            let wanted = seen.get(count - 1).cloned();
            wanted.with_context(|| backup.to_string())
        })
        .await
    }
}
