//! How far the node has come, for the ports that answer before it serves.

use std::sync::Arc;

use ottla_quorum::Callee;
use tokio::sync::mpsc;

use crate::bootstrap::Standing;
use crate::driver::Input;
use crate::peers::Peers;

#[derive(Clone)]
pub(crate) struct Stage {
    pub standing: Standing,
    /// What the node is waiting for, until it runs.
    pub running: Result<Running, String>,
}

/// The ways into a node that runs.
#[derive(Clone)]
pub(crate) struct Running {
    pub peers: Arc<Peers>,
    pub quorum: Callee,
    pub driver: mpsc::Sender<Input>,
    pub reactor: ottla_reactor::Handle,
}

impl Stage {
    pub fn starting(standing: Standing, reason: impl Into<String>) -> Self {
        Self {
            standing,
            running: Err(reason.into()),
        }
    }
}
