mod cluster;
mod faults;
mod storage;

use ottla_wire::{DiskId, NodeId};
use uuid::Uuid;

use crate::Member;

impl From<u64> for Member {
    fn from(id: u64) -> Self {
        Self {
            node: NodeId(id as i32),
            disk: DiskId(Uuid::from_u128(id.into())),
        }
    }
}
