//! One node of a cluster: its addresses and files, and its process while it runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ottla_client::Client;
use rustix::process::{Pid, Signal};

use crate::network::Host;
use crate::ports::Port;
use crate::process::{Process, read_text};

#[derive(Debug)]
pub struct Node {
    pub(super) id: i32,
    pub(super) log: PathBuf,
    pub(super) process: Option<Process>,
    pub(super) host: Option<Host>,
    data_dir: PathBuf,
    client_port: Port,
    peer_port: Port,
    http_port: Port,
    secure_port: Port,
}

impl Node {
    pub(super) fn new(
        id: i32,
        dir: &Path,
        data_dir: Option<PathBuf>,
        host: Option<Host>,
    ) -> Result<Self> {
        let data_dir = data_dir.unwrap_or_else(|| dir.join(format!("data-{id}")));
        fs::create_dir_all(&data_dir)?;
        Ok(Self {
            id,
            log: dir.join(format!("node-{id}.log")),
            process: None,
            host,
            data_dir,
            client_port: Port::reserve()?,
            peer_port: Port::reserve()?,
            http_port: Port::reserve()?,
            secure_port: Port::reserve()?,
        })
    }

    pub fn address(&self) -> String {
        self.address_of(&self.client_port)
    }

    /// Ottla's peer port, or Kafka's controller listener.
    pub fn peer_address(&self) -> String {
        self.address_of(&self.peer_port)
    }

    pub fn http_address(&self) -> String {
        self.address_of(&self.http_port)
    }

    pub(super) fn secure_address(&self) -> String {
        self.address_of(&self.secure_port)
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// A client that bootstraps from this node alone.
    pub fn client(&self) -> Client {
        Client::new([self.address()], super::client_options())
    }

    /// All that it has printed, in all its lives.
    pub fn log(&self) -> Result<String> {
        read_text(&self.log)
    }

    /// Whether it has been started, and not stopped since.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> Result<Pid> {
        self.process
            .as_ref()
            .map(Process::pid)
            .with_context(|| self.not_running())
    }

    /// Sends a signal that leaves it running, such as STOP or CONT.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let not_running = self.not_running();
        self.process.as_mut().context(not_running)?.signal(signal)
    }

    /// Hands over its process, for a test that expects it to end by itself.
    pub fn take_process(&mut self) -> Result<Process> {
        self.process.take().with_context(|| self.not_running())
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.take_process()?.signal(Signal::KILL)
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&mut self) -> Result<()> {
        let mut process = self.take_process()?;
        process.signal(Signal::TERM)?;
        // A JVM reports the signal as its exit status, however cleanly it stops.
        if process.wait().await?.code() != Some(128 + Signal::TERM.as_raw()) {
            process
                .finish()
                .await
                .with_context(|| format!("node {} stopped badly", self.id))?;
        }
        Ok(())
    }

    fn address_of(&self, port: &Port) -> String {
        match self.host {
            Some(host) => format!("{}:{}", host.address, port.number()),
            None => port.address(),
        }
    }

    fn not_running(&self) -> String {
        format!("node {} is not running", self.id)
    }
}
