//! A cluster in which each node has a network and a disk of its own, and the faults that they have.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ottla_e2e::network::{Cut, End, Hub, Network};
use ottla_e2e::process::Process;
use ottla_e2e::{Cluster, Hang, Plan, Volume};
use rustix::process::Signal;

#[derive(Clone, Debug)]
pub enum Fault {
    Kill(i32),
    Terminate(i32),
    Freeze(i32),
    HangDisk(i32),
    Wipe(i32),
    /// The machines fall silent, and their disks lose what was not synced.
    PowerCut(Vec<i32>),
    /// No packet passes between the two sides.
    Split(Vec<End>, Vec<End>),
    /// From the first side to the second.
    OneWay(Vec<End>, Vec<End>, Cut),
}

/// The fields are dropped in this order, which is the only one that does not block.
pub struct Rig {
    hung: BTreeMap<i32, Hang>,
    frozen: BTreeSet<i32>,
    stopping: BTreeMap<i32, Process>,
    pub cluster: Cluster,
    pub network: Network,
    volumes: Vec<Volume>,
}

impl Rig {
    pub async fn start(hub: &Hub, plan: Plan) -> Result<Self> {
        let network = Network::new(hub, plan.size().try_into()?).await?;
        let mut volumes = Vec::new();
        for _ in 0..plan.size() {
            volumes.push(Volume::new().await?);
        }
        let data_dirs = volumes.iter().map(|it| it.path().join("data")).collect();
        let plan = plan.data_dirs(data_dirs).hosts(network.hosts());
        Ok(Self {
            hung: BTreeMap::new(),
            frozen: BTreeSet::new(),
            stopping: BTreeMap::new(),
            cluster: plan.start().await?,
            network,
            volumes,
        })
    }

    /// Faults add up until [`Self::heal`]. One that finds its node down already may do nothing.
    pub async fn strike(&mut self, fault: &Fault) -> Result<()> {
        match *fault {
            Fault::Kill(id) => self.kill(id)?,
            Fault::Terminate(id) if self.cluster.node(id).is_running() => {
                let mut process = self.cluster.node_mut(id).take_process()?;
                process.signal(Signal::TERM)?;
                if self.frozen.remove(&id) {
                    process.signal(Signal::CONT)?;
                }
                self.stopping.insert(id, process);
            }
            Fault::Freeze(id) => self.freeze(id)?,
            Fault::HangDisk(id) if !self.hung.contains_key(&id) => {
                self.hung.insert(id, self.volume(id).hang().await?);
            }
            Fault::Terminate(_) | Fault::HangDisk(_) => {}
            Fault::Wipe(id) => {
                self.kill(id)?;
                self.cluster.wipe(id)?;
            }
            Fault::PowerCut(ref ids) => self.cut_power(ids).await?,
            Fault::Split(ref one, ref other) => self.network.split(one, other).await?,
            Fault::OneWay(ref from, ref to, cut) => self.network.cut(from, to, cut).await?,
        }
        Ok(())
    }

    /// Ends every fault and starts the nodes that are down. It does not wait for them.
    pub async fn heal(&mut self) -> Result<()> {
        self.cluster.check_running()?;
        self.hung.clear();
        for id in std::mem::take(&mut self.frozen) {
            self.cluster.node_mut(id).signal(Signal::CONT)?;
        }
        self.network.heal().await?;
        while let Some((id, process)) = self.stopping.pop_first() {
            let stopped = process.finish().await;
            stopped.with_context(|| format!("node {id} stopped badly"))?;
        }
        for id in self.cluster.ids() {
            if !self.cluster.node(id).is_running() {
                self.cluster.spawn(id).await?;
            }
        }
        Ok(())
    }

    fn volume(&self, id: i32) -> &Volume {
        &self.volumes[id as usize - 1]
    }

    fn freeze(&mut self, id: i32) -> Result<()> {
        if self.cluster.node(id).is_running() {
            self.frozen.insert(id);
            self.cluster.node_mut(id).signal(Signal::STOP)?;
        }
        Ok(())
    }

    fn kill(&mut self, id: i32) -> Result<()> {
        // A process can't die while it waits for its disk.
        self.hung.remove(&id);
        self.frozen.remove(&id);
        self.stopping.remove(&id);
        if self.cluster.node(id).is_running() {
            self.cluster.node_mut(id).kill()?;
        }
        Ok(())
    }

    async fn cut_power(&mut self, ids: &[i32]) -> Result<()> {
        // Frozen first: a machine without power does not get to see its disk fail.
        for &id in ids {
            self.freeze(id)?;
        }
        let dark: Vec<_> = ids.iter().copied().map(End::Node).collect();
        self.network.split(&dark, &self.network.everyone()).await?;
        for &id in ids {
            self.hung.remove(&id);
            self.stopping.remove(&id);
            self.volume(id).cut_power().await?;
            self.kill(id)?;
            self.volume(id).restore_power().await?;
        }
        Ok(())
    }
}
