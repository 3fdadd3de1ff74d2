//! SeaweedFS as an S3 store, on loopback.

use std::fs;

use anyhow::{Result, ensure};
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run, run_with};
use ottla_e2e::{PATIENCE, eventually, programs};
use tempfile::TempDir;
use tokio::process::Command;

const KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "test-key"),
    ("AWS_SECRET_ACCESS_KEY", "test-secret"),
];
const PORTS: [&str; 8] = [
    "s3.port",
    "master.port",
    "master.port.grpc",
    "s3.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];
pub const URL: &str = "s3://backups/demo";

pub struct ObjectStore {
    pub process: Process,
    ports: Vec<Port>,
    dir: TempDir,
}

async fn weed() -> Result<Command> {
    Ok(command(
        programs::setup("seaweedfs").await?.join("env/bin/weed"),
    ))
}

impl ObjectStore {
    pub async fn start() -> Result<Self> {
        let dir = TempDir::with_prefix("ottla-s3-")?;
        let ports = PORTS
            .iter()
            .map(|_| Port::reserve())
            .collect::<Result<Vec<_>>>()?;
        let mut server = weed().await?;
        server.args([
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3.port.iceberg=0",
        ]);
        server.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
        ]);
        server.args(
            PORTS
                .iter()
                .zip(&ports)
                .map(|(flag, port)| format!("-{flag}={}", port.number())),
        );
        server.args([
            "-dir=.",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]);
        server.current_dir(&dir).envs(KEYS);
        for (name, value) in KEYS {
            fs::write(dir.path().join(name), value)?;
        }
        let process = Process::spawn(&mut server, &dir.path().join("log"))?;
        let mut store = Self {
            process,
            ports,
            dir,
        };
        store.create_bucket().await?;
        Ok(store)
    }

    async fn create_bucket(&mut self) -> Result<()> {
        let master = format!(
            "-master={}.{}",
            self.ports[1].address(),
            self.ports[2].number()
        );
        eventually("the store to serve its bucket", async || {
            self.process.check_running()?;
            tokio::net::TcpStream::connect(self.ports[0].address()).await?;
            let script = b"s3.bucket.create -name backups\ns3.bucket.list\n";
            let listed = run_with(weed().await?.args(["shell", &master]), script, PATIENCE).await?;
            ensure!(listed.contains("backups"), "{listed}");
            run(command(programs::ottla()?)
                .args(["backup", "list", URL])
                .args(self.flags()))
            .await
        })
        .await
        .map(drop)
    }

    /// The flags that lead `ottla` here, and nowhere else.
    pub fn flags(&self) -> Vec<String> {
        let endpoint = format!("--endpoint=http://{}", self.ports[0].address());
        vec![
            endpoint,
            format!("--credentials-dir={}", self.dir.path().display()),
        ]
    }
}
