//! What the quorum tells its owner.

use std::time::Duration;

use bytes::Bytes;
use ottla_wire::NodeId;
use tokio::sync::oneshot;

use crate::Member;

#[derive(Debug)]
pub enum Event {
    /// Indexes rise, with gaps where the quorum wrote entries of its own.
    Committed {
        index: u64,
        entry: Bytes,
    },
    /// Replaces all state.
    Snapshot {
        index: u64,
        state: Bytes,
    },
    /// Fill it with the state as of the events so far, before taking another.
    SnapshotWanted(SnapshotSlot),
    Leadership(Leadership),
    /// Follows each change of membership, and on the leader each heartbeat.
    Status(Status),
    /// The quorum has stopped, and the process has to.
    Failed(String),
}

#[derive(Debug)]
pub struct SnapshotSlot(pub(crate) oneshot::Sender<Bytes>);

impl SnapshotSlot {
    pub fn fill(self, state: Bytes) {
        self.0.send(state).ok();
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub term: u64,
    /// Absent during an election, and while the leader is out of touch.
    pub leader: Option<NodeId>,
    /// This node leads, and a majority has said so lately. When it turns true, every earlier
    /// entry and every proposal of this term has been delivered.
    pub confirmed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub members: Vec<MemberStatus>,
    pub last_index: u64,
    pub committed: u64,
    /// A change of membership has yet to commit.
    pub changing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub member: Member,
    pub address: String,
    pub voter: bool,
    /// The last index that it is known to hold. Only the leader knows.
    pub matched: Option<u64>,
    /// The time since it last answered this leader, if it has.
    pub silent_for: Option<Duration>,
}
