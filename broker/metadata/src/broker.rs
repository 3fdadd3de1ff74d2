//! A node's registration, and what the cluster's owner wants of its nodes.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{BrokerEpoch, DiskId, NodeId};

use crate::FormatVersion;

/// One run of a node's process, drawn at random when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

/// An address that clients are told to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub host: String,
    pub port: u16,
}

/// What a node may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    /// It holds replicas, and clients are told of it.
    pub broker: bool,
    /// It may be given a vote in the metadata quorum.
    pub controller: bool,
}

impl Roles {
    pub const BOTH: Self = Self {
        broker: true,
        controller: true,
    };
}

/// The latest registration of a node. Dedicated controllers register too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub incarnation: Incarnation,
    pub disk: DiskId,
    /// The rack that the [`Layout`] gives it, or else its own `broker.rack`.
    pub rack: Option<String>,
    pub listeners: Vec<Listener>,
    /// `host:port` of its peer port.
    pub peer_address: String,
    pub roles: Roles,
    /// The newest format that its release can read.
    pub newest_format: FormatVersion,
    /// It is not known to be alive and caught up. A fenced node is in no ISR and leads nothing.
    pub fenced: bool,
    /// It is shutting down, and keeps only the partitions that nobody can take over.
    pub stopping: bool,
}

impl Broker {
    /// Whether it may join an ISR or be elected.
    pub fn is_active(&self) -> bool {
        !self.fenced && !self.stopping
    }

    pub fn listener(&self, name: &str) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.name == name)
    }
}

/// The shape that the cluster should have. The controller works toward it by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// How many brokers the cluster is meant to have, which sets the default replication factor.
    pub size: u32,
    /// How many nodes should vote. The controller picks them across racks, and changes no more
    /// of them than it must. Zero keeps their number, but raises it to three once it can.
    pub voters: u32,
    /// Each node's rack. An entry outranks the node's own `broker.rack`, and may precede the node.
    pub racks: BTreeMap<NodeId, String>,
    /// Nodes on their way out: they get no new replicas, are emptied, and lose their vote.
    pub retiring: BTreeSet<NodeId>,
    /// Nodes that an administrator has said must vote (`true`), or must not.
    pub pinned: BTreeMap<NodeId, bool>,
    /// The host and port that clients are told in place of a listener's own, by the port that the
    /// node registered for that listener. An address can so change without a restart.
    pub advertised: BTreeMap<NodeId, BTreeMap<u16, (String, u16)>>,
}

impl Layout {
    /// A node as it registered, with what this says of it on top.
    pub(crate) fn amend(&self, mut broker: Broker) -> Broker {
        broker.rack = self.racks.get(&broker.id).cloned().or(broker.rack);
        let advertised = self.advertised.get(&broker.id);
        for listener in &mut broker.listeners {
            if let Some(address) = advertised.and_then(|it| it.get(&listener.port)) {
                (listener.host, listener.port) = address.clone();
            }
        }
        broker
    }
}

/// A promise that a node may stop. Others are judged as though it already had.
///
/// It ends when its holder releases it, when it expires, or when the node registers again: by
/// then the ISRs tell the truth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub holder: String,
    /// Counted from the grant, its last renewal, or the last change of controller.
    pub ttl_ms: u64,
}
