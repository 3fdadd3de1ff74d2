//! The data directory: locked, and tied to one node of one cluster.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_disk::{Disk, OsDisk};
use ottla_quorum::{Member, Roster};
use ottla_wire::{ClusterId, DiskId, NodeId};
use uuid::Uuid;

use crate::identity::{Founding, Identity};
use crate::{Error, Problem};

const IDENTITY: &str = "identity.json";
const DRAFT: &str = "identity.json.new";
/// The percentage that recovery has reached, while it runs. The sidecar reads it.
const RECOVERY: &str = ".recovery";
const QUORUM: &str = "quorum";
const RECORDS: &str = "records";
/// The space that the records' store keeps for a start on a full disk, and takes again when it can.
const RESERVE: &str = "reserve";

/// Every method blocks.
pub(crate) struct DataDir {
    path: PathBuf,
    /// The directory itself. The kernel frees the lock when the process ends, however it ends.
    locked: File,
    pub identity: Identity,
}

impl DataDir {
    /// Opens the directory of `node`, and gives it a disk id if it is new.
    pub fn open(path: &Path, node: NodeId, cluster: Option<ClusterId>) -> Result<Self, Error> {
        let opened = OsDisk::open(path).map_err(Problem::Io).and_then(|_| {
            let dir = Self::lock(path, || Self::newcomer(path, node))?;
            dir.check(node, cluster)?;
            if dir.identity.cluster.is_none() {
                dir.save()?;
            }
            Ok(dir)
        });
        opened.map_err(|problem| Error::DataDir {
            path: path.to_owned(),
            problem,
        })
    }

    /// Opens the directory of any node that has a cluster, and changes nothing.
    pub fn open_member(path: &Path) -> Result<(Self, ClusterId), Error> {
        let dir = Self::lock(path, || Err(Problem::Blank));
        let dir = dir.and_then(|dir| {
            dir.identity
                .cluster_id()
                .map(|id| (dir, id))
                .ok_or(Problem::Blank)
        });
        dir.map_err(|problem| Error::DataDir {
            path: path.to_owned(),
            problem,
        })
    }

    fn lock(path: &Path, new: impl FnOnce() -> Result<Identity, Problem>) -> Result<Self, Problem> {
        let locked = File::open(path)?;
        locked.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Problem::Locked,
            TryLockError::Error(error) => Problem::Io(error),
        })?;
        let identity = match fs::read(path.join(IDENTITY)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => new()?,
            read => Identity::parse(&read?)?,
        };
        Ok(Self {
            path: path.to_owned(),
            locked,
            identity,
        })
    }

    fn newcomer(path: &Path, node: NodeId) -> Result<Identity, Problem> {
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            // File systems and storage drivers leave such things on a new volume.
            if !(name == "lost+found" || name.starts_with('.') || name == DRAFT) {
                return Err(Problem::NotOurs(name));
            }
        }
        Ok(Identity::blank(Member {
            node,
            disk: DiskId(Uuid::new_v4()),
        }))
    }

    fn check(&self, node: NodeId, cluster: Option<ClusterId>) -> Result<(), Problem> {
        let owner = self.identity.member().node;
        if owner != node {
            return Err(Problem::OtherNode { owner, node });
        }
        match self.identity.cluster_id().zip(cluster) {
            Some((owner, cluster)) if owner != cluster => {
                let source_of_claim = "the node is configured for";
                Err(Problem::OtherCluster {
                    owner,
                    cluster,
                    source_of_claim,
                })
            }
            _ => Ok(()),
        }
    }

    fn save(&self) -> Result<(), Problem> {
        let mut draft = File::create(self.path.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec_pretty(&self.identity)?)?;
        draft.sync_all()?;
        fs::rename(self.path.join(DRAFT), self.path.join(IDENTITY))?;
        Ok(self.locked.sync_all()?)
    }

    /// Ties the directory to a cluster, for good.
    ///
    /// The identity is written last. A crash before it leaves the node blank, and after it a
    /// missing part is a loss, never a fresh start under the same disk id.
    pub fn join(&mut self, cluster: Founding) -> Result<(), Error> {
        let mut founders = cluster.founders();
        if !founders.contains_key(&self.identity.member()) {
            founders = Roster::new();
        }
        let joined = || {
            ottla_quorum::Store::create(&OsDisk::open(&self.path.join(QUORUM))?, &founders)?;
            OsDisk::open(&self.path.join(RECORDS))?;
            self.identity.cluster = Some(cluster);
            self.save()
        };
        joined().map_err(|problem| self.error(problem))
    }

    /// Runs `recover`, and shows the progress that it reports. After a failure the last figure
    /// stays. A disk that can't take the figure is no reason not to start.
    pub fn showing_progress<T>(
        &self,
        recover: impl FnOnce(&mut dyn FnMut(u64)) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (path, mut shown) = (self.path.join(RECOVERY), None);
        let mut show = |percent: u64| {
            if shown.replace(percent) != Some(percent) {
                fs::write(&path, percent.to_string()).ok();
            }
        };
        show(0);
        recover(&mut show).inspect(|_| drop(fs::remove_file(&path)))
    }

    /// Opening writes the metadata log anew, for which a full disk has to give up the reserve.
    pub fn open_quorum(&self) -> Result<ottla_quorum::Store, Error> {
        self.with_quorum(|disk| match ottla_quorum::Store::open(disk.clone()) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                let records = OsDisk::open(&self.path.join(RECORDS))?;
                records.remove(RESERVE).or(Err(error))?;
                records.sync_dir("")?;
                ottla_quorum::Store::open(disk)
            }
            opened => opened,
        })
    }

    pub fn with_quorum<T>(
        &self,
        open: impl FnOnce(Arc<OsDisk>) -> io::Result<T>,
    ) -> Result<T, Error> {
        self.with_part(QUORUM, "metadata log", open)
    }

    pub fn with_records<T>(
        &self,
        open: impl FnOnce(Arc<OsDisk>) -> io::Result<T>,
    ) -> Result<T, Error> {
        self.with_part(RECORDS, "records", open)
    }

    fn with_part<T>(
        &self,
        name: &str,
        part: &'static str,
        open: impl FnOnce(Arc<OsDisk>) -> io::Result<T>,
    ) -> Result<T, Error> {
        let path = self.path.join(name);
        let opened = fs::metadata(&path).and_then(|_| open(Arc::new(OsDisk::open(&path)?)));
        opened.map_err(|error| {
            self.error(match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::InvalidData => Problem::Damaged {
                    part,
                    cause: error.to_string(),
                },
                _ => Problem::Io(error),
            })
        })
    }

    pub fn error(&self, problem: Problem) -> Error {
        Error::DataDir {
            path: self.path.clone(),
            problem,
        }
    }
}

/// Whether `path` is the data directory of a node that has joined a cluster.
pub fn holds_cluster(path: &Path) -> bool {
    path.join(QUORUM).exists()
}
