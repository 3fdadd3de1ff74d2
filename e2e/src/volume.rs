//! A file system that can hang, or lose its power. It needs root.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{command, run};

/// The file behind it is sparse, so this costs only what is written.
const BYTES: u64 = 4 << 30;

/// XFS on a loop device. Drop it after the processes that use it.
#[derive(Debug)]
pub struct Volume {
    dir: TempDir,
    image: PathBuf,
}

impl Volume {
    pub async fn new() -> Result<Self> {
        Self::backed_by("image".into()).await
    }

    /// With its blocks in the file `image`. A relative path is in a folder that goes with it.
    pub async fn backed_by(image: PathBuf) -> Result<Self> {
        let dir = TempDir::with_prefix("ottla-volume-")?;
        let image = dir.path().join(image);
        let volume = Self { dir, image };
        File::create(&volume.image)?.set_len(BYTES)?;
        fs::create_dir(volume.path())?;
        run(command("mkfs.xfs").arg("-q").arg(&volume.image)).await?;
        volume.mount().await?;
        Ok(volume)
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("mount")
    }

    /// Drops all that has not been synced, which `kill -9` would leave in the page cache.
    pub async fn cut_power(&self) -> Result<()> {
        run(command("xfs_io")
            .args(["-x", "-c", "shutdown"])
            .arg(self.path()))
        .await
        .map(drop)
    }

    /// Brings back what survived. No process may have a file open on it.
    pub async fn restore_power(&self) -> Result<()> {
        run(command("umount").arg(self.path())).await?;
        // A mount namespace that was made meanwhile has a copy of the mount, which would keep the
        // dead file system in place. Removing the folder ends every such copy.
        fs::remove_dir(self.path())?;
        fs::create_dir(self.path())?;
        self.mount().await
    }

    /// Holds up every write and sync until the result is dropped.
    pub async fn hang(&self) -> Result<Hang> {
        run(command("fsfreeze").arg("--freeze").arg(self.path())).await?;
        Ok(Hang(self.path()))
    }

    async fn mount(&self) -> Result<()> {
        run(command("mount")
            .args(["-o", "loop"])
            .args([&self.image, &self.path()]))
        .await
        .map(drop)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount")
            .arg("--lazy")
            .arg(self.path())
            .status();
    }
}

/// A volume that hangs. Drop this before its users, which can't be killed while they wait for it.
#[derive(Debug)]
pub struct Hang(PathBuf);

impl Drop for Hang {
    fn drop(&mut self) {
        let _ = std::process::Command::new("fsfreeze")
            .arg("--unfreeze")
            .arg(&self.0)
            .status();
    }
}
