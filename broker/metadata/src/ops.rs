//! Ottla's own admin calls, which Kafka's protocol has no words for.
//!
//! They travel over any Kafka connection under [`API_KEY`], with a version 1 request header and a
//! version 0 response header. The bodies are an [`Op`] and an [`Outcome`], as
//! [`Encoded`](crate::codec::Encoded) writes them. Every call can be repeated safely.

use ottla_wire::{ClusterId, DiskId, NodeId, PartitionId, ProducerId};

use crate::access::AccessChange;
use crate::{FormatVersion, Layout, Refusal, Roles};

pub const API_KEY: i16 = 10_000;
pub const API_VERSION: i16 = 0;

/// The most partitions or topics that any list of examples names. Counts are always whole.
pub const MAX_NAMED: usize = 20;
/// The most changes in one [`Op::RestoreAccess`].
pub const MAX_RESTORED: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Gives [`Outcome::Status`].
    Status,
    /// Sets the shape that the controller works toward. It is refused, naming the topic, if the
    /// brokers that stay could not hold some topic's replicas.
    SetLayout(Layout),
    /// Asks whether `nodes` may all stop now, and if so reserves that. Asking again checks again,
    /// and renews. Gives [`Outcome::Lease`].
    AcquireLease {
        holder: String,
        nodes: Vec<NodeId>,
        ttl_ms: u64,
        dry_run: bool,
    },
    /// Ends all of the holder's leases.
    ReleaseLease { holder: String },
    /// Plans moves that even out racks, replicas, leaders and bytes, and unless `dry_run` queues
    /// them. Gives [`Outcome::Plan`], which is empty if earlier plans already lead to balance.
    /// It is refused while a broker that is to stay is down.
    Rebalance {
        /// Brokers to leave without replicas, beside those that are retiring.
        empty: Vec<NodeId>,
        dry_run: bool,
    },
    /// Plans the moves that give each partition of a topic `factor` replicas, and unless `dry_run`
    /// queues them. Gives [`Outcome::Plan`].
    SetReplicationFactor {
        topic: String,
        factor: u32,
        dry_run: bool,
    },
    /// Drops the moves that are queued, and takes back those under way.
    CancelMoves,
    /// Forgets a node that is stopped, holds no replica and has no vote.
    Unregister(NodeId),
    /// Raises the cluster's format, unless a node can't read the new one. There is no way back.
    FinalizeFormat(FormatVersion),
    /// Hands out no more producer ids below this one, as restored batches may carry them.
    ReserveProducerIds(ProducerId),
    /// Puts back users, ACLs and quotas from a backup.
    RestoreAccess(Vec<AccessChange>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Refused(Refusal),
    Status(Box<Status>),
    Lease(Verdict),
    Plan(Vec<Move>),
}

/// The cluster's health, as its active controller sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub cluster_id: ClusterId,
    pub format: FormatVersion,
    pub layout: Layout,
    /// The active controller.
    pub controller: NodeId,
    pub voters: Vec<NodeId>,
    /// The voters are those that the layout asks for, each with its present disk.
    pub quorum_settled: bool,
    pub nodes: Vec<NodeStatus>,
    pub partitions: PartitionCounts,
    /// The worst of the partitions that are offline or short of replicas.
    pub troubled: Vec<Trouble>,
    /// Topics with a partition that no replica can leave without taking it under its minimum ISR.
    pub never_safe: Vec<String>,
    /// The topic with the most replicas a partition, and that number. Internal topics don't count,
    /// since they shrink with the cluster.
    pub widest_topic: Option<(String, u32)>,
}

impl Status {
    /// The newest format that every node can read, which is the highest that can be finalized.
    pub fn readable_format(&self) -> FormatVersion {
        let newest = self.nodes.iter().map(|node| node.newest_format);
        newest.min().unwrap_or(self.format)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub id: NodeId,
    /// Rises each time that the node's process starts.
    pub epoch: i64,
    pub disk: DiskId,
    pub rack: Option<String>,
    pub roles: Roles,
    pub newest_format: FormatVersion,
    /// Alive, caught up with the metadata, and not stopping.
    pub active: bool,
    /// It votes, with the disk that it has now.
    pub voter: bool,
    /// The replicas that it holds, with those that moves are adding or removing.
    pub replicas: u32,
    /// Those of its replicas that are out of sync, apart from the ones that a move is adding.
    pub out_of_sync: u32,
    pub leaders: u32,
    pub bytes: u64,
    pub lease_holder: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionCounts {
    pub total: u32,
    pub under_replicated: u32,
    pub under_min_isr: u32,
    pub offline: u32,
    /// Led by another than their first replica.
    pub not_preferred: u32,
    /// Moves under way.
    pub moving: u32,
    /// Moves that wait for their turn.
    pub queued: u32,
    /// How often a partition has gone under its minimum ISR, in the cluster's whole life.
    pub falls_under_min_isr: u64,
}

/// A partition, and what is wrong with it in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub topic: String,
    pub partition: i32,
    pub reason: String,
}

/// Whether a set of nodes may stop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Why not, as one sentence that names what is in the way. `None` means granted.
    pub refusal: Option<String>,
    /// How many partitions would fall under their minimum ISR.
    pub blocked: u32,
    /// The first of those.
    pub blockers: Vec<Trouble>,
    /// Topics that the stop interrupts whenever it happens, and which therefore do not block it.
    pub never_safe: Vec<String>,
}

/// One partition's part in a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub topic: String,
    pub partition: PartitionId,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// How much has to be copied.
    pub bytes: u64,
}
