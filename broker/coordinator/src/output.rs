//! What the coordinators ask of their node.

use bytes::{Bytes, BytesMut};
use ottla_wire::{ErrorCode, NodeId, PartitionId, Payload};

use crate::runtime::Recipient;
use crate::{Kind, Marker, Shard, Ticket};

/// Carry these out in the order in which they come.
#[derive(Debug)]
pub enum Output {
    Reply(Ticket, Payload),
    /// Close the request's connection in place of a reply.
    Close(Ticket),
    /// Append as the leader, whatever the size of the ISR. If that fails, resign the shard.
    Append {
        shard: Shard,
        batch: BytesMut,
    },
    /// Append as the leader. Report once it is committed, or can no longer be known to commit.
    WriteMarker {
        ticket: LeaderTicket,
        partition: PartitionId,
        marker: Marker,
    },
    /// The verdict on each partition of an [`Enlistment`](crate::Enlistment), as Produce reports
    /// it. Append the accepted batches before any later marker.
    Enlisted(Ticket, Vec<Option<ErrorCode>>),
    /// Report the high watermark of each of these partitions that this node leads.
    ReadEnds(LeaderTicket, Vec<PartitionId>),
    /// For the coordinators of another node.
    Send(NodeId, Bytes),
    /// Have the controller create the internal topic. No answer is needed.
    EnsureTopic(Kind),
    /// Get a block of producer ids from the controller. Report success and failure alike.
    NeedProducerIds,
}

/// Says who is waiting for this node to act as a partition's leader.
#[derive(Clone, Copy, Debug)]
pub struct LeaderTicket(pub(crate) Recipient);
