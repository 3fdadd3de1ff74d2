//! Child processes that cannot outlive their test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::{PATIENCE, eventually};

/// A command whose process is killed when the thread that started it ends, however it ends.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Runs a command to its end, and returns its standard output. A failure holds all it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    run_with(command, b"", PATIENCE).await
}

/// [`run`], with `input` on standard input and a deadline of its own.
pub async fn run_with(command: &mut Command, input: &[u8], limit: Duration) -> Result<String> {
    let name = describe(command);
    let (stdout, stderr) = (
        tempfile::NamedTempFile::new()?,
        tempfile::NamedTempFile::new()?,
    );
    command
        .stdin(Stdio::piped())
        .stdout(stdout.reopen()?)
        .stderr(stderr.reopen()?);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {name}"))?;
    let mut stdin = child.stdin.take().context("standard input is a pipe")?;
    let finish = async {
        // A program that ends without reading its input is judged by its exit status.
        let _ = stdin.write_all(input).await;
        drop(stdin);
        child.wait().await
    };
    let outcome = match timeout(limit, finish).await {
        Ok(status) if status.as_ref().is_ok_and(ExitStatus::success) => {
            return read_text(stdout.path());
        }
        Ok(status) => format!("ended with {}", status?),
        Err(_) => format!("did not end within {limit:?}"),
    };
    let (stdout, stderr) = (read_text(stdout.path())?, read_text(stderr.path())?);
    bail!("{name} {outcome}\n{}\n{}", tail(&stdout), tail(&stderr))
}

/// A process in the background, whose output is appended to a file. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    pid: Pid,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {}", describe(command)))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self {
            child,
            pid: pid.context("a new child has an id")?,
            log: log.to_owned(),
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// All that it has printed.
    pub fn output(&self) -> Result<String> {
        read_text(&self.log)
    }

    /// The whole lines that it has printed after `position`, which is moved past them.
    pub fn lines_after(&self, position: &mut u64) -> Result<String> {
        let (mut log, mut bytes) = (File::open(&self.log)?, Vec::new());
        log.seek(SeekFrom::Start(*position))?;
        log.read_to_end(&mut bytes)?;
        let last_break = bytes.iter().rposition(|byte| *byte == b'\n');
        bytes.truncate(last_break.map_or(0, |at| at + 1));
        *position += bytes.len() as u64;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Fails, with the end of its output, if it has exited.
    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("it ended with {status}\n{}", tail(&self.output()?)),
            None => Ok(()),
        }
    }

    /// Waits until it has printed `text`.
    pub async fn wait_for(&mut self, text: &str) -> Result<()> {
        self.watch(&format!("{text:?} to be printed"), |output| {
            ensure!(output.contains(text), "so far:\n{}", tail(output));
            Ok(())
        })
        .await
    }

    /// Waits until `check` accepts its output. If it exits first, that fails at once.
    pub async fn watch(&mut self, what: &str, check: impl Fn(&str) -> Result<()>) -> Result<()> {
        eventually(what, async || {
            let running = self.check_running();
            match (check(&self.output()?), running) {
                (Ok(()), _) => Ok(Ok(())),
                (Err(_), Err(gone)) => Ok(Err(gone)),
                (Err(not_yet), Ok(())) => Err(not_yet),
            }
        })
        .await?
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        Ok(rustix::process::kill_process(self.pid, signal)?)
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.wait_up_to(PATIENCE).await
    }

    pub async fn wait_up_to(&mut self, limit: Duration) -> Result<ExitStatus> {
        let status = timeout(limit, self.child.wait()).await;
        Ok(status.with_context(|| format!("process {} did not end", self.pid))??)
    }

    /// Waits for its end, which must be a success, and returns all that it printed.
    pub async fn finish(mut self) -> Result<String> {
        let (status, output) = (self.wait().await, self.output()?);
        let status = status.with_context(|| tail(&output))?;
        ensure!(
            status.success(),
            "it ended with {status}\n{}",
            tail(&output)
        );
        Ok(output)
    }
}

impl Drop for Process {
    /// Waits for the end too, so that its ports, locks and mounts are free afterwards.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) && self.child.start_kill().is_ok() {
            let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = rustix::process::waitid(WaitId::Pid(self.pid), exited);
        }
    }
}

/// The end of a log: as much as is worth showing with a failure.
pub fn tail(text: &str) -> String {
    const LINES: usize = 40;
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn describe(command: &Command) -> String {
    format!("{:?}", command.as_std())
}
