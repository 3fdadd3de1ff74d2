//! SeaweedFS as an S3 store, over HTTP and over HTTPS with a CA of its own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::Pid;
use tempfile::TempDir;
use tokio::process::Command;

use crate::ports::Port;
use crate::process::{Process, command, run};
use crate::{Authority, Site, eventually, programs};

const KEY_ID: (&str, &str) = ("AWS_ACCESS_KEY_ID", "test-key");
const SECRET: (&str, &str) = ("AWS_SECRET_ACCESS_KEY", "test-secret");
const PROBE: &str = "/probe";
const PORTS: [&str; 9] = [
    "s3.port",
    "s3.port.https",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];
const PATHS: [(&str, &str); 5] = [
    ("dir", "data"),
    ("filer.localSocket", "filer"),
    ("s3.localSocket", "s3"),
    ("s3.cert.file", "tls.crt"),
    ("s3.key.file", "tls.key"),
];

pub struct ObjectStore {
    process: Option<Process>,
    site: Site,
    ports: Vec<Port>,
    dir: TempDir,
}

impl ObjectStore {
    /// An archive in its one bucket.
    pub const URL: &str = "s3://backups/demo";

    pub async fn start(site: Site) -> Result<Self> {
        Self::start_in(site, &std::env::temp_dir()).await
    }

    /// With its data below `folder`.
    pub async fn start_in(site: Site, folder: &Path) -> Result<Self> {
        let dir = TempDir::with_prefix_in("ottla-s3-", folder)?;
        Authority::new("the store's CA")?.issue(dir.path(), "store", &[site.ip()])?;
        let ports = PORTS.iter().map(|_| Port::reserve());
        let mut store = Self {
            process: None,
            site,
            ports: ports.collect::<Result<_>>()?,
            dir,
        };
        fs::create_dir(store.data_dir())?;
        fs::create_dir(store.keys_dir())?;
        for (name, value) in [KEY_ID, SECRET] {
            fs::write(store.keys_dir().join(name), value)?;
        }
        store.spawn().await?;
        eventually("the store to take an object", async || {
            // An earlier try may have made the bucket.
            let bucket = store.address("");
            run(store.curl().args(["-X", "PUT", &bucket])).await.ok();
            let (file, url) = (store.ca_file(), store.address(PROBE));
            run(store.curl().arg("-T").arg(file).arg(url)).await
        })
        .await?;
        Ok(store)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it on the data that it had, and waits until that can be read. It holds up writes
    /// for some seconds more.
    pub async fn restart(&mut self) -> Result<()> {
        self.spawn().await?;
        let read = async || run(self.curl().arg(self.address(PROBE))).await;
        eventually("the store to serve again", read).await.map(drop)
    }

    async fn spawn(&mut self) -> Result<()> {
        let mut server = command(programs::setup("seaweedfs").await?.join("env/bin/weed"));
        server.args([
            "server",
            "-s3",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
        ]);
        server.args(["-master.volumeSizeLimitMB=512", "-volume.max=64"]);
        server
            .arg(format!("-ip={}", self.site.ip()))
            .envs([KEY_ID, SECRET]);
        for (flag, port) in PORTS.iter().zip(&self.ports) {
            server.arg(format!("-{flag}={}", port.number()));
        }
        for (flag, name) in PATHS {
            server.arg(format!("-{flag}={}", self.dir.path().join(name).display()));
        }
        let (mut server, log) = (self.site.place(server), self.dir.path().join("log"));
        self.process = Some(Process::spawn(server.current_dir(&self.dir), &log)?);
        Ok(())
    }

    pub fn pid(&self) -> Result<Pid> {
        Ok(self.process.as_ref().context("the store is down")?.pid())
    }

    /// `curl` with the store's keys.
    pub fn curl(&self) -> Command {
        let mut curl = command("curl");
        curl.args(["-q", "--no-progress-meter", "--fail", "--noproxy", "*"]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user"]);
        curl.arg(format!("{}:{}", KEY_ID.1, SECRET.1));
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        self.site.place(curl)
    }

    /// The HTTP address of `path` in the bucket.
    pub fn address(&self, path: &str) -> String {
        format!("{}/backups{path}", self.endpoint())
    }

    fn endpoint(&self) -> String {
        format!("http://{}:{}", self.site.ip(), self.ports[0].number())
    }

    pub fn secure_endpoint(&self) -> String {
        format!("https://{}:{}", self.site.ip(), self.ports[1].number())
    }

    /// The flags that lead `ottla` here, and nowhere else.
    pub fn flags(&self) -> Vec<String> {
        self.flags_for(&self.endpoint())
    }

    pub fn flags_for(&self, endpoint: &str) -> Vec<String> {
        let keys = format!("--credentials-dir={}", self.keys_dir().display());
        vec![format!("--endpoint={endpoint}"), keys]
    }

    pub fn keys_dir(&self) -> PathBuf {
        self.dir.path().join("keys")
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// About how much has been uploaded to it.
    pub fn stored_bytes(&self) -> Result<u64> {
        let is_volume = |path: &Path| path.extension().is_some_and(|it| it == "dat");
        let mut bytes = 0;
        for entry in fs::read_dir(self.data_dir())? {
            let path = entry?.path();
            if is_volume(&path) {
                bytes += path.metadata()?.len();
            }
        }
        Ok(bytes)
    }

    fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }
}
