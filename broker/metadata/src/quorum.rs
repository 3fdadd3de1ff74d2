//! The metadata quorum, as a node's Raft reports it.

use ottla_wire::{DiskId, ErrorCode, NodeId};

use crate::{Image, Record, Refusal};

/// The quorum's membership and progress. Only the leader knows the progress of others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuorumStatus {
    pub term: u64,
    pub leader: Option<NodeId>,
    /// The Raft index of the last committed entry.
    pub committed: u64,
    pub members: Vec<Member>,
    /// A change of membership has not been committed in full yet.
    pub changing: bool,
}

/// A voter or a learner. A node that lost its disk is another member, with the same node id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub node: NodeId,
    pub disk: DiskId,
    /// `host:port` of its peer port.
    pub address: String,
    pub voter: bool,
    /// The Raft index up to which its log is known to match the leader's.
    pub matched: Option<u64>,
}

impl QuorumStatus {
    pub fn voters(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.voter)
    }
}

/// Forgets a node, if nothing depends on it any more.
pub fn unregister(image: &Image, quorum: &QuorumStatus, node: NodeId) -> Result<Record, Refusal> {
    let Some(broker) = image.broker(node) else {
        let message = format!("there is no node {node}");
        return Err(Refusal::new(ErrorCode::BrokerIdNotRegistered, message));
    };
    let held = (image.partitions()).find(|(.., partition)| partition.replicas.contains(&node));
    let obstacle = if let Some((id, topic, _)) = held {
        format!("holds a replica of {}-{}: retire it", topic.name, id.index)
    } else if quorum.voters().any(|voter| voter.node == node) {
        "has a vote in the quorum: retire it".to_owned()
    } else if !broker.fenced {
        "is running: stop it".to_owned()
    } else {
        return Ok(Record::Unregister(node));
    };
    let message = format!("node {node} still {obstacle} first");
    Err(Refusal::new(ErrorCode::InvalidRequest, message))
}
