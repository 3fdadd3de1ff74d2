//! One connection between each pair of brokers, which the lower id dials for the data thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_reactor::{Command, Handle};
use ottla_wire::NodeId;
use ottla_wire::hello::Purpose;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::greeter::hand_over;
use crate::peers::{Backoff, Peers, STEADY};

pub(crate) struct ReplicationLinks {
    peers: Arc<Peers>,
    reactor: Handle,
    dialled: BTreeMap<NodeId, (Arc<Notify>, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl ReplicationLinks {
    pub fn new(peers: Arc<Peers>, reactor: Handle) -> Self {
        Self {
            peers,
            reactor,
            dialled: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Keeps links to these brokers from now on.
    pub fn set_brokers(&mut self, brokers: &BTreeSet<NodeId>) {
        let gone = self
            .dialled
            .extract_if(.., |node, _| !brokers.contains(node));
        gone.for_each(|(_, (_, task))| task.abort());
        while self.tasks.try_join_next().is_some() {}
        for &node in brokers.iter().filter(|node| **node > self.peers.me()) {
            self.dialled.entry(node).or_insert_with(|| {
                let closed = Arc::new(Notify::new());
                let link = keep_up(
                    self.peers.clone(),
                    node,
                    self.reactor.clone(),
                    closed.clone(),
                );
                (closed, self.tasks.spawn(link))
            });
        }
    }

    pub fn handle_closed(&self, node: NodeId) {
        if let Some((closed, _)) = self.dialled.get(&node) {
            closed.notify_one();
        }
    }
}

async fn keep_up(peers: Arc<Peers>, node: NodeId, reactor: Handle, closed: Arc<Notify>) {
    let mut backoff = Backoff::new();
    loop {
        match peers
            .connect(node, Purpose::Replication)
            .await
            .and_then(hand_over)
        {
            Ok(stream) => {
                let opened = Instant::now();
                reactor.send(Command::Peer { node, stream });
                closed.notified().await;
                if opened.elapsed() > STEADY {
                    backoff = Backoff::new();
                }
            }
            Err(error) => tracing::debug!(%node, %error, "could not open the replication link"),
        }
        backoff.wait(&peers.contact).await;
    }
}
