//! Hosts in network namespaces of their own, whose traffic can be cut. It needs root.
//!
//! This process is the hub: it holds the bridge, and its clients reach the hosts through it.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::process::{Pid, getpid};
use tempfile::TempDir;
use tokio::process::Command;

use crate::PATIENCE;
use crate::ports::PORTS;
use crate::process::{Process, command, run, run_with};

/// Names the namespace that this program was started in.
const OUTER: &str = "OTTLA_E2E_OUTER_NETWORK";

const NO_RULES: &str = "flush ruleset
    add table ip faults
    add chain ip faults input { type filter hook input priority 0; }";

/// Proof that this process is in a namespace that it made, where it may add links and rules.
#[derive(Debug)]
pub struct Hub(());

impl Hub {
    /// Starts this program again, with the same arguments, in a new network namespace. There,
    /// this call returns.
    pub async fn enter() -> Result<Self> {
        let here = fs::read_link("/proc/self/ns/net")?;
        if env::var_os(OUTER).is_none_or(|outer| outer == here) {
            let error = std::process::Command::new("unshare")
                .arg("--net")
                .arg(env::current_exe()?)
                .args(env::args_os().skip(1))
                .env(OUTER, here)
                .exec();
            return Err(error).context("cannot run unshare");
        }
        let links = "link set lo up
            link add name hub type bridge
            link set hub up";
        let hub = Host::hub();
        hub.ip(&format!("{links}\naddress add {}/24 dev hub", hub.address))
            .await?;
        Ok(Self(()))
    }
}

/// A network namespace, and its address.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub address: Ipv4Addr,
    holder: Pid,
}

impl Host {
    fn hub() -> Self {
        Self {
            address: address_of(254),
            holder: getpid(),
        }
    }

    pub(crate) fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command("nsenter");
        command.args(["--net", "--target", &self.holder.to_string(), "--"]);
        command.arg(program);
        command
    }

    async fn ip(self, lines: &str) -> Result<()> {
        let mut ip = self.command("ip");
        run_with(ip.args(["-batch", "-"]), lines.as_bytes(), PATIENCE).await?;
        Ok(())
    }

    async fn nft(self, lines: &str) -> Result<()> {
        run(self.command("nft").arg(lines)).await.map(drop)
    }
}

fn address_of(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, number)
}

/// One end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Clients,
    Node(i32),
}

/// What becomes of the packets on a path.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// All are dropped.
    Packets,
    /// Those of connections that the sender opened are dropped. It can still be called.
    Calls,
    /// Those are answered with a reset, as if nothing listened.
    Refusal,
}

/// Hosts for the nodes 1 to N. Make one at a time, and drop it after its cluster.
#[derive(Debug)]
pub struct Network {
    hosts: Vec<Host>,
    _holders: Vec<Process>,
    _logs: TempDir,
}

impl Network {
    pub async fn new(_: &Hub, size: u8) -> Result<Self> {
        let logs = TempDir::with_prefix("ottla-network-")?;
        let (mut hosts, mut holders) = (Vec::new(), Vec::new());
        for number in 1..=size {
            let mut hold = command("unshare");
            hold.args(["--net", "sh", "-c", "echo made && exec sleep infinity"]);
            let mut holder = Process::spawn(&mut hold, &logs.path().join(number.to_string()))?;
            holder.wait_for("made\n").await?;
            let host = Host {
                address: address_of(number),
                holder: holder.pid(),
            };
            Self::plug_in(host).await?;
            hosts.push(host);
            holders.push(holder);
        }
        let network = Self {
            hosts,
            _holders: holders,
            _logs: logs,
        };
        network.heal().await?;
        Ok(network)
    }

    async fn plug_in(host: Host) -> Result<()> {
        let Host { address, holder } = host;
        let outside = format!(
            "link add name to{holder} type veth peer name eth0 netns {holder}
            link set to{holder} master hub up
            neighbour flush dev hub"
        );
        Host::hub().ip(&outside).await?;
        let inside = format!(
            "link set lo up
            address add {address}/24 dev eth0
            link set eth0 up"
        );
        host.ip(&inside).await
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.hosts.clone()
    }

    fn host(&self, end: End) -> Host {
        match end {
            End::Clients => Host::hub(),
            End::Node(id) => self.hosts[id as usize - 1],
        }
    }

    /// Cuts the paths from each of `senders` to each of `receivers`, but not those back.
    pub async fn cut(&self, senders: &[End], receivers: &[End], cut: Cut) -> Result<()> {
        let verdict = match cut {
            Cut::Packets => "drop".to_owned(),
            Cut::Calls => format!("tcp dport < {} drop", PORTS.end),
            Cut::Refusal => format!("tcp dport < {} reject with tcp reset", PORTS.end),
        };
        for &receiver in receivers {
            let rules = senders.iter().filter(|it| **it != receiver).map(|sender| {
                let sender = self.host(*sender).address;
                format!("add rule ip faults input ip saddr {sender} {verdict}\n")
            });
            let rules: String = rules.collect();
            if !rules.is_empty() {
                self.host(receiver).nft(&rules).await?;
            }
        }
        Ok(())
    }

    /// Drops every packet between the two sides.
    pub async fn split(&self, one: &[End], other: &[End]) -> Result<()> {
        self.cut(one, other, Cut::Packets).await?;
        self.cut(other, one, Cut::Packets).await
    }

    /// The clients and every node.
    pub fn everyone(&self) -> Vec<End> {
        let nodes = (1..=self.hosts.len() as i32).map(End::Node);
        nodes.chain([End::Clients]).collect()
    }

    pub async fn heal(&self) -> Result<()> {
        for end in self.everyone() {
            self.host(end).nft(NO_RULES).await?;
        }
        Ok(())
    }
}
