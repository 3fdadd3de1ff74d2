//! Where the coordinators meet the node.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};
use ottla_log::{ReadError, Slice, Ticket};
use ottla_metadata::{CallError, Reply, Scope};
use ottla_wire::api::{ApiKey, Header};
use ottla_wire::{ErrorCode, Moment, NodeId, PartitionId, ProducerId};

use crate::clients::RequestId;
use crate::requests::Handled;
use crate::{Node, NodeConfig};

pub(crate) const API_KEYS: &[ApiKey] = &[];

pub(crate) struct Coordination;

/// Why the coordinators called the controller.
pub(crate) enum Call {}

/// Partitions on which a Produce request would open a transaction.
pub(crate) struct Verification {
    pub transactional_id: String,
    pub producer: ProducerId,
    pub epoch: i16,
    pub produce_version: i16,
    pub partitions: Vec<PartitionId>,
}

impl Coordination {
    pub fn new(_: &NodeConfig) -> Self {
        Self
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        None
    }
}

impl Node {
    pub(crate) fn coordinate(&mut self, _: RequestId, _: Header, _: BytesMut) -> Handled {
        Ok(())
    }
    pub(crate) fn verify_transaction(&mut self, _: RequestId, _: Verification) {}
    pub(crate) fn step_coordination(&mut self) -> bool {
        false
    }
    pub(crate) fn handle_coordination_role(&mut self, _: PartitionId) {}
    pub(crate) fn handle_coordination_commit(&mut self, _: PartitionId) {}
    pub(crate) fn handle_coordination_settled(&mut self, _: u64, _: Result<(), ErrorCode>) {}
    pub(crate) fn handle_coordination_read(&mut self, _: Ticket, _: Result<Slice, ReadError>) {}
    pub(crate) fn handle_coordination_message(&mut self, _: NodeId, _: Bytes) {}
    pub(crate) fn handle_coordination_link(&mut self, _: NodeId, _: bool) {}
    pub(crate) fn handle_coordination_metadata(&mut self, _: &BTreeSet<Scope>) {}
    pub(crate) fn handle_coordination_reply(&mut self, _: Call, _: Result<Reply, CallError>) {}
}
