//! SeaweedFS as an S3 store, on loopback or inside the lab.

use std::fs;

use anyhow::{Result, ensure};
use ottla_e2e::ports::Port;
use ottla_e2e::process::{Process, command, run, run_with};
use ottla_e2e::{PATIENCE, eventually, programs};
use tempfile::TempDir;
use tokio::process::Command;

pub const KEYS: [(&str, &str); 2] = [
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
    ip: &'static str,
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
        Self::start_at("127.0.0.1", |program| program).await
    }

    /// `place` makes a program run in the network that has `ip`.
    pub async fn start_at(ip: &'static str, place: impl Fn(Command) -> Command) -> Result<Self> {
        let dir = TempDir::with_prefix("ottla-s3-")?;
        let ports = PORTS
            .iter()
            .map(|_| Port::reserve())
            .collect::<Result<Vec<_>>>()?;
        let mut server = weed().await?;
        server.args(["server", "-s3", &format!("-ip={ip}"), "-s3.port.iceberg=0"]);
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
        for (flag, name) in [
            ("dir", ""),
            ("filer.localSocket", "filer"),
            ("s3.localSocket", "s3"),
        ] {
            server.arg(format!("-{flag}={}", dir.path().join(name).display()));
        }
        server.envs(KEYS);
        for (name, value) in KEYS {
            fs::write(dir.path().join(name), value)?;
        }
        let process = Process::spawn(place(server).current_dir(&dir), &dir.path().join("log"))?;
        let mut store = Self {
            process,
            ip,
            ports,
            dir,
        };
        eventually("the store to serve its bucket", async || {
            store.create_bucket(&place).await
        })
        .await?;
        Ok(store)
    }

    async fn create_bucket(&mut self, place: impl Fn(Command) -> Command) -> Result<()> {
        self.process.check_running()?;
        let [port, grpc] = [1, 2].map(|place| self.ports[place].number());
        let mut shell = weed().await?;
        shell.args(["shell", &format!("-master={}:{port}.{grpc}", self.ip)]);
        let script = b"s3.bucket.create -name backups\ns3.bucket.list\n";
        let listed = run_with(&mut place(shell), script, PATIENCE).await?;
        ensure!(listed.contains("backups"), "{listed}");
        let mut list = command(programs::ottla()?);
        list.args(["backup", "list", URL]).args(self.flags());
        run(&mut place(list)).await.map(drop)
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}:{}", self.ip, self.ports[0].number())
    }

    /// The flags that lead `ottla` here, and nowhere else.
    pub fn flags(&self) -> Vec<String> {
        let keys = format!("--credentials-dir={}", self.dir.path().display());
        vec![format!("--endpoint={}", self.endpoint()), keys]
    }
}
