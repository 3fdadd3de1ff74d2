//! A client that writes and reads without pause.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::process::{Process, tail};
use crate::{Cluster, Driver, History, eventually};

/// A driver's `load` action, running.
#[derive(Debug)]
pub struct Load {
    process: Process,
    /// How much of its output is in `history`.
    position: u64,
    history: History,
}

impl Load {
    /// Starts writing to `topic`, and waits until records flow.
    pub async fn start(cluster: &Cluster, driver: Driver, topic: &str) -> Result<Self> {
        let mut command = driver.command("load", &cluster.bootstrap(), topic).await?;
        Self::spawn(
            &mut command,
            &cluster.dir().join(format!("load-{topic}.log")),
        )
        .await
    }

    /// Starts a command that is a `load` action, and waits until records flow.
    pub async fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let mut load = Self {
            process: Process::spawn(command.stdin(Stdio::piped()), log)?,
            position: 0,
            history: History::default(),
        };
        load.advance().await?;
        Ok(load)
    }

    /// Waits until some hundreds more records are acknowledged, with none missing before them.
    pub async fn advance(&mut self) -> Result<()> {
        const MORE: u64 = 300;
        self.catch_up()?;
        let goal = self.history.written() + MORE;
        eventually("more records to be acknowledged", async || {
            if let Err(fatal) = self.catch_up().and_then(|()| self.process.check_running()) {
                return Ok(Err(fatal));
            }
            let (acked, remarks) = (self.history.unbroken(), &self.history.remarks);
            ensure!(acked >= goal, "{acked} of {goal} are\n{}", tail(remarks));
            Ok(Ok(()))
        })
        .await?
    }

    /// The longest wait of a record, from the last call until the last [`Self::advance`].
    pub fn take_longest_wait(&mut self) -> Duration {
        std::mem::take(&mut self.history.longest_wait)
    }

    /// Stops it, and checks that it read what it wrote: none lost, doubled or out of order.
    pub async fn finish(mut self) -> Result<History> {
        let ended = self.process.wait().await;
        self.catch_up()?;
        let remarks = tail(&self.history.remarks);
        let is_clean = ended.as_ref().is_ok_and(|status| status.success());
        ensure!(is_clean, "the load ended with {ended:?}\n{remarks}");
        self.history.check()?;
        Ok(self.history)
    }

    fn catch_up(&mut self) -> Result<()> {
        let lines = self.process.lines_after(&mut self.position)?;
        self.history.extend(&lines)
    }
}
