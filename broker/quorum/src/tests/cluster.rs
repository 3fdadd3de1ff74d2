//! Members in one process, over pipes that a test can cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, select_all};
use ottla_disk::MemoryDisk;
use ottla_wire::{DiskId, NodeId};
use tokio::task::AbortHandle;
use uuid::Uuid;

use crate::{Callee, Config, Dialer, Event, Leadership, Link, Member, Quorum, Roster, Status};
use crate::{Store, Target};

#[derive(Default)]
struct Wires {
    listening: BTreeMap<String, (Member, Callee)>,
    isolated: BTreeSet<NodeId>,
    open: Vec<([NodeId; 2], AbortHandle)>,
}

impl Wires {
    fn close(&mut self, node: NodeId) {
        self.open
            .extract_if(.., |(ends, _)| ends.contains(&node))
            .for_each(|it| it.1.abort());
    }
}

struct Socket(Member, Arc<Mutex<Wires>>);

impl Socket {
    fn connect(&self, target: &Target) -> Option<Box<dyn Link>> {
        let (from, mut wires) = (self.0, self.1.lock().unwrap());
        let (to, callee) = wires.listening.get(&target.address)?.clone();
        let ends = [from.node, to.node];
        let cut = ends.iter().any(|end| wires.isolated.contains(end));
        if cut || target.disk.is_some_and(|disk| disk != to.disk) {
            return None;
        }
        let (near, far) = tokio::io::duplex(1 << 16);
        let serving = tokio::spawn(async move { callee.serve(from, Box::new(far)).await });
        wires.open.push((ends, serving.abort_handle()));
        Some(Box::new(near))
    }
}

impl Dialer for Socket {
    fn dial<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, io::Result<Box<dyn Link>>> {
        async {
            self.connect(target)
                .ok_or(io::ErrorKind::NotConnected.into())
        }
        .boxed()
    }
}

/// A member whose state is the entries that it has applied, end to end.
pub struct Running {
    pub quorum: Quorum,
    pub state: Vec<u8>,
    pub leadership: Leadership,
    pub status: Status,
    pub snapshots_installed: usize,
    pub failure: Option<String>,
}

impl Running {
    async fn step(&mut self) {
        if self.failure.is_some() {
            return std::future::pending().await;
        }
        match self.quorum.next_event().await {
            Event::Committed { entry, .. } => self.state.extend(entry),
            Event::Snapshot { state, .. } => {
                self.state = state.into();
                self.snapshots_installed += 1;
            }
            Event::SnapshotWanted(slot) => slot.fill(self.state.clone().into()),
            Event::Leadership(leadership) => self.leadership = leadership,
            Event::Status(status) => self.status = status,
            Event::Failed(cause) => self.failure = Some(cause),
        }
    }

    pub fn voters(&self) -> BTreeSet<Member> {
        self.status
            .members
            .iter()
            .filter(|it| it.voter)
            .map(|it| it.member)
            .collect()
    }
}

#[derive(Default)]
pub struct Cluster {
    wires: Arc<Mutex<Wires>>,
    pub disks: BTreeMap<i32, (Member, MemoryDisk)>,
    pub addresses: BTreeMap<NodeId, String>,
    pub nodes: BTreeMap<i32, Running>,
}

impl Cluster {
    /// Nodes 1 to `voters`, with a leader.
    pub async fn found(voters: i32) -> Self {
        let mut cluster = Self::default();
        (1..=voters).for_each(|id| cluster.new_disk(id));
        let place = |member: &Member| (*member, cluster.addresses[&member.node].clone());
        let founders: Roster = cluster.disks.values().map(|it| place(&it.0)).collect();
        for id in 1..=voters {
            Store::create(&cluster.disks[&id].1, &founders).unwrap();
            cluster.start(id).await;
        }
        cluster.leader().await;
        cluster
    }

    pub fn new_disk(&mut self, id: i32) {
        let member = Member {
            node: NodeId(id),
            disk: DiskId(Uuid::new_v4()),
        };
        let disk = MemoryDisk::new(id as u64);
        Store::create(&disk, &Roster::new()).unwrap();
        self.disks.insert(id, (member, disk));
        self.addresses.insert(member.node, format!("host-{id}"));
    }

    pub fn members(&self, ids: impl IntoIterator<Item = i32>) -> BTreeSet<Member> {
        ids.into_iter().map(|id| self.disks[&id].0).collect()
    }

    pub async fn start(&mut self, id: i32) {
        let (me, disk) = self.disks[&id].clone();
        let address = self.addresses[&me.node].clone();
        let config = Config {
            me,
            address: address.clone(),
            seeds: self.addresses.clone(),
        };
        let store = Store::open(Arc::new(disk)).unwrap();
        let dialer = Arc::new(Socket(me, self.wires.clone()));
        let quorum = Quorum::start(config, store, dialer).await.unwrap();
        self.wires
            .lock()
            .unwrap()
            .listening
            .insert(address, (me, quorum.callee()));
        let (state, leadership, status, snapshots_installed, failure) = Default::default();
        let running = Running {
            quorum,
            state,
            leadership,
            status,
            snapshots_installed,
            failure,
        };
        self.nodes.insert(id, running);
    }

    pub async fn cut_power(&mut self, id: i32) {
        self.disks[&id].1.power_cut();
        self.wires
            .lock()
            .unwrap()
            .listening
            .retain(|_, (member, _)| member.node.0 != id);
        self.wires.lock().unwrap().close(NodeId(id));
        self.nodes.remove(&id).unwrap().quorum.stop().await;
    }

    pub fn isolate(&self, id: i32) {
        let mut wires = self.wires.lock().unwrap();
        wires.isolated.insert(NodeId(id));
        wires.close(NodeId(id));
    }

    /// How many connections one node has opened to another.
    pub fn dials(&self, from: i32, to: i32) -> usize {
        let wires = self.wires.lock().unwrap();
        wires
            .open
            .iter()
            .filter(|(ends, _)| *ends == [from, to].map(NodeId))
            .count()
    }

    pub fn heal(&self) {
        self.wires.lock().unwrap().isolated.clear();
    }

    pub async fn run_for(&mut self, time: Duration) {
        let steps = async {
            loop {
                select_all(
                    self.nodes
                        .values_mut()
                        .map(|node| node.step().boxed_local()),
                )
                .await;
            }
        };
        tokio::time::timeout(time, steps).await.ok();
    }

    pub async fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        for _ in 0..3000 {
            if holds(self) {
                return;
            }
            self.run_for(Duration::from_millis(10)).await;
        }
        let seen = self
            .nodes
            .iter()
            .map(|(id, it)| (id, it.leadership, &it.status, &it.failure));
        panic!("never saw {what}: {:#?}", seen.collect::<Vec<_>>());
    }

    pub fn confirmed(&self) -> Vec<i32> {
        self.nodes
            .iter()
            .filter(|(_, it)| it.leadership.confirmed)
            .map(|(id, _)| *id)
            .collect()
    }

    pub async fn leader(&mut self) -> i32 {
        self.until("one leader", |it| it.confirmed().len() == 1)
            .await;
        self.confirmed()[0]
    }

    pub fn propose(&mut self, id: i32, entry: &[u8]) {
        let node = self.nodes.get_mut(&id).unwrap();
        node.quorum
            .propose(node.leadership.term, entry.to_vec().into());
    }

    /// Proposes `entry`, and waits until every running node has it.
    pub async fn commit(&mut self, entry: &[u8]) {
        let leader = self.leader().await;
        self.propose(leader, entry);
        let applied = |it: &Self| it.nodes.values().all(|node| node.state.ends_with(entry));
        self.until("the entry everywhere", applied).await;
    }

    pub async fn agree_on(&mut self, state: &[u8]) {
        self.until("agreement", |it| {
            it.nodes.values().all(|node| node.state == state)
        })
        .await;
    }

    pub async fn set_voters(&mut self, ids: impl IntoIterator<Item = i32>) {
        let wanted = self.members(ids);
        self.until("the new voters", |it| {
            let Some(leader) = it.confirmed().first().map(|id| &it.nodes[id]) else {
                return false;
            };
            if leader.voters() != wanted {
                leader.quorum.set_voters(wanted.clone());
            }
            let leads_as_voter = it.members(it.confirmed()).is_subset(&wanted);
            leader.voters() == wanted && !leader.status.changing && leads_as_voter
        })
        .await;
    }
}
