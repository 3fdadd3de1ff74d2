//! What a control plane is told about its own node.

use std::time::Duration;

use ottla_metadata::{Incarnation, Listener, Roles};
use ottla_settings::BrokerSettings;
use ottla_wire::{ClusterId, DiskId, NodeId};

#[derive(Clone, Debug)]
pub struct ControlConfig {
    pub cluster_id: ClusterId,
    pub node: NodeId,
    pub disk: DiskId,
    /// Drawn afresh at each start of the process.
    pub incarnation: Incarnation,
    pub roles: Roles,
    pub listeners: Vec<Listener>,
    /// `host:port` of the peer port, as others dial it.
    pub peer_address: String,
    /// The number of seeds, which is the configured size of a cluster that this node founds.
    pub size: u32,
    /// The static settings. They give the rack and the timeouts.
    pub settings: BrokerSettings,
    /// The disk may have lost synced data, so its copies are not to be trusted.
    pub damaged: bool,
    /// How long a node that is told to stop keeps serving while stopping is unsafe. Zero stops
    /// without asking.
    pub stop_grace: Duration,
    /// For topic ids. It must differ between nodes and between runs.
    pub seed: u64,
}
