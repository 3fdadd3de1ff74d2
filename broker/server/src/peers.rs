//! Where the other nodes are, and how a connection to one begins.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ottla_quorum::{Dialer, Link, Target};
use ottla_tls::Stream;
use ottla_wire::hello::{Hello, Purpose};
use ottla_wire::{ClusterId, DiskId, NodeId};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::greeter::Greeter;
use crate::seldom::Seldom;

/// A link that lasted this long is redialled without the pauses that earlier failures earned.
pub(crate) const STEADY: Duration = Duration::from_secs(1);

pub(crate) type Addresses = BTreeMap<NodeId, BTreeSet<String>>;

/// The nodes of this node's cluster.
pub(crate) struct Peers {
    pub greeter: Greeter,
    pub cluster: ClusterId,
    /// The seeds, the quorum and the registrations may each know a node at another address, and
    /// any of them may be out of date. So all are tried, and the hello tells which is right.
    pub addresses: watch::Sender<Addresses>,
    /// Signalled when a node connects to us, which suggests that it can be dialled again.
    pub contact: Notify,
    warnings: Seldom,
}

impl Peers {
    pub fn new(greeter: Greeter, cluster: ClusterId, seeds: Addresses) -> Self {
        let (contact, warnings) = Default::default();
        Self {
            greeter,
            cluster,
            addresses: watch::Sender::new(seeds),
            contact,
            warnings,
        }
    }

    pub fn me(&self) -> NodeId {
        self.greeter.me.node
    }

    /// Fails with `ConnectionRefused` only if every address of the node refuses.
    pub async fn connect(&self, node: NodeId, purpose: Purpose) -> io::Result<Stream> {
        self.race(node, purpose, None).await
    }

    async fn race(
        &self,
        node: NodeId,
        purpose: Purpose,
        target: Option<&Target>,
    ) -> io::Result<Stream> {
        let mut addresses = self
            .addresses
            .borrow()
            .get(&node)
            .cloned()
            .unwrap_or_default();
        addresses.extend(target.map(|target| target.address.clone()));
        let dial = |address| self.greeter.dial(address, purpose, Some(self.cluster));
        let mut attempts: FuturesUnordered<_> =
            addresses.iter().map(String::as_str).map(dial).collect();
        let disk = target.and_then(|target| target.disk);
        let mut failure: Option<io::Error> = None;
        while let Some(attempt) = attempts.next().await {
            let checked = attempt
                .and_then(|(stream, theirs)| self.check(theirs, node, disk).map(|()| stream));
            let error = match checked {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            if error.kind() == io::ErrorKind::InvalidData && self.warnings.allows() {
                tracing::warn!(%node, ?addresses, "can't talk to a peer: {error}");
            }
            failure = failure
                .filter(|it| it.kind() != io::ErrorKind::ConnectionRefused)
                .or(Some(error));
        }
        Err(failure.unwrap_or_else(|| io::Error::other("its address is not known")))
    }

    /// A mistake that someone has to put right is `InvalidData`. A wiped node is none.
    fn check(&self, theirs: Hello, node: NodeId, disk: Option<DiskId>) -> io::Result<()> {
        let mistake = |cause| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        match theirs.cluster {
            None => Err(io::Error::other("it is blank")),
            Some(other) if other != self.cluster => mistake(format!("it is in cluster {other}")),
            _ if theirs.node != node => mistake(format!("node {} answers instead", theirs.node)),
            _ if disk.is_some_and(|disk| disk != theirs.disk) => {
                Err(io::Error::other("it has another disk now"))
            }
            _ => Ok(()),
        }
    }
}

impl Dialer for Peers {
    fn dial<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, io::Result<Box<dyn Link>>> {
        let stream = self.race(target.node, Purpose::Raft, Some(target));
        async { Ok(Box::new(stream.await?) as Box<dyn Link>) }.boxed()
    }
}

/// The pauses between attempts to reach a node.
pub(crate) struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(20);
    const LAST: Duration = Duration::from_millis(500);

    pub fn new() -> Self {
        Self(Self::FIRST)
    }

    /// Waits a little longer than last time, or until `wake` is signalled.
    pub async fn wait(&mut self, wake: &Notify) {
        let woken = wake.notified();
        sleep(Self::FIRST).await;
        timeout(self.0 - Self::FIRST, woken).await.ok();
        self.0 = Self::LAST.min(self.0 * 3 / 2);
    }
}
