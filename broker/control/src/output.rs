//! What a control plane asks of its driver.

use std::collections::VecDeque;

use bytes::Bytes;
use ottla_metadata::ToNode;
use ottla_metadata::codec::Encoded;
use ottla_wire::{DiskId, NodeId};

use crate::message::Message;

#[derive(Clone, Debug)]
pub enum Output {
    /// Append this entry to the metadata log, if this node still leads in this term. It may be
    /// lost, delayed or doubled.
    Propose(u64, Bytes),
    /// For that node's `handle_message`. It may be lost, delayed or doubled.
    Send(NodeId, Bytes),
    Node(ToNode),
    /// Repeated until the quorum's status shows it.
    Quorum(QuorumChange),
    /// All that can be handed over has been. It comes once, and only after `handle_stop`.
    MayExit,
    /// This node cannot go on, for the reason given.
    Fatal(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuorumChange {
    /// Make exactly these members the voters, in one joint change.
    SetVoters(Vec<(NodeId, DiskId)>),
    /// Hand Raft's leadership to this voter.
    Transfer(NodeId),
}

/// Outputs in order, and the messages that this node has sent to itself.
pub(crate) struct Outbox {
    node: NodeId,
    pub outputs: VecDeque<Output>,
    pub looped: VecDeque<Message>,
}

impl Outbox {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            outputs: VecDeque::new(),
            looped: VecDeque::new(),
        }
    }

    pub fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn tell_node(&mut self, message: ToNode) {
        self.push(Output::Node(message));
    }

    pub fn send(&mut self, to: NodeId, message: Message) {
        if to == self.node {
            self.looped.push_back(message);
        } else {
            self.push(Output::Send(to, message.encode()));
        }
    }
}
