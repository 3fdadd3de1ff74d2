//! Disks whose flush takes as long as a cloud volume's. It needs root.
//!
//! Each is a loop device on a file of a FUSE mount that holds every sync back. So the delay is
//! below the file system, and meets every way of making a write durable.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ottla_e2e::Volume;
use ottla_e2e::process::{Process, command};
use ottla_e2e::programs::setup;
use tempfile::TempDir;

const FLUSH: &str = "2ms";

pub struct SlowDisks {
    volumes: Vec<Volume>,
    server: Process,
    dir: TempDir,
}

impl SlowDisks {
    pub async fn new(count: i32) -> Result<Self> {
        let dir = TempDir::with_prefix("ottla-slow-disk-")?;
        let [source, target] = ["source", "target"].map(|name| dir.path().join(name));
        fs::create_dir(&source)?;
        fs::create_dir(&target)?;
        let mut server = command(setup("bench").await?.join("bench"));
        server.arg("slow-disk").args([&source, &target]).arg(FLUSH);
        let mut disks = Self {
            volumes: Vec::new(),
            server: Process::spawn(&mut server, &dir.path().join("log"))?,
            dir,
        };
        disks.server.wait_for("mounted").await?;
        for number in 0..count {
            disks
                .volumes
                .push(Volume::backed_by(target.join(number.to_string())).await?);
        }
        Ok(disks)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.volumes.iter().map(Volume::path).collect()
    }
}

impl Drop for SlowDisks {
    fn drop(&mut self) {
        // They flush as they are unmounted, which needs the server.
        self.volumes.clear();
        let mut unmount = std::process::Command::new("umount");
        let _ = unmount
            .arg("--lazy")
            .arg(self.dir.path().join("target"))
            .status();
    }
}
