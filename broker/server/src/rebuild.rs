//! The way back when a majority of the voters is gone for good.

use std::path::Path;

use ottla_quorum::Store;
use ottla_wire::{ClusterId, NodeId};

use crate::Error;
use crate::data_dir::DataDir;

/// A stopped node's directory, locked, from which the quorum could be rebuilt.
pub struct Survivor {
    dir: DataDir,
    pub node: NodeId,
    pub cluster: ClusterId,
    /// The term and index at which its metadata ends. The survivor with the highest loses least.
    pub position: (u64, u64),
}

impl Survivor {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let (dir, cluster) = DataDir::open_member(data_dir)?;
        let position = dir.with_quorum(|disk| Store::position(&*disk))?;
        Ok(Self {
            node: dir.identity.member().node,
            cluster,
            position,
            dir,
        })
    }

    /// Makes this node the only voter. Metadata that it does not hold is lost.
    pub fn rebuild(self) -> Result<(), Error> {
        let (member, entry) = (self.dir.identity.member(), ottla_control::rebuilt_entry());
        self.dir
            .with_quorum(|disk| Store::rebuild(&*disk, member, entry))
    }
}
