//! The storage sidecar, a full disk, backup and restore.

mod backup;
pub mod object_store;
mod transfers;
mod volume;

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command};
use ottla_e2e::{Cluster, programs};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// `ottla sidecar` beside one node.
pub struct Sidecar {
    process: Process,
    pub port: Port,
}

impl Sidecar {
    pub fn start(cluster: &Cluster, id: i32, flags: &[String]) -> Result<Self> {
        let (node, port) = (cluster.node(id), Port::reserve()?);
        let mut sidecar = command(programs::ottla()?);
        sidecar.args([
            "sidecar",
            "--peer",
            &node.peer_address(),
            "--http-listen",
            &port.address(),
        ]);
        sidecar.arg("--data-dir").arg(node.data_dir()).args(flags);
        let process = Process::spawn(
            &mut sidecar,
            &cluster.dir().join(format!("sidecar-{id}.log")),
        )?;
        Ok(Self { process, port })
    }

    pub async fn get(&mut self, path: &str) -> Result<String> {
        self.process.check_running()?;
        let mut stream = TcpStream::connect(self.port.address()).await?;
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        Ok(reply
            .split_once("\r\n\r\n")
            .context("no body")?
            .1
            .to_owned())
    }

    async fn status(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/status").await?)?)
    }
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

/// The files of batches anywhere below `dir`, in order.
fn batch_files(dir: PathBuf) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(batch_files(path)?);
        } else if path.extension().is_some_and(|extension| extension == "log") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn flip_a_bit(path: &Path, position: u64) -> Result<()> {
    let (file, mut byte) = (
        std::fs::File::options().read(true).write(true).open(path)?,
        [0],
    );
    file.read_exact_at(&mut byte, position)?;
    file.write_all_at(&[byte[0] ^ 1], position)?;
    Ok(file.sync_all()?)
}
