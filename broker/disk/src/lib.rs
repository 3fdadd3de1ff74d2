//! The file system as the log sees it, real and simulated.
//!
//! It owns the system calls and their durability rules, and knows nothing of what the files hold.
//! Every call blocks. Paths are relative to the disk's root, with `/` between their parts; the
//! root itself is the empty path.

mod aligned;
mod memory;
mod os;

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use ottla_wire::Readable;
use rustix::io::Errno;

pub use aligned::{AlignedBuffer, BLOCK};
pub use memory::MemoryDisk;
pub use os::OsDisk;

/// How a file is opened. Every mode allows reading and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The file must exist.
    Existing,
    /// A missing file is created.
    Create,
    /// A missing file is created. It bypasses the page cache where the file system can. Positions,
    /// lengths and buffers must be multiples of [`BLOCK`].
    Direct,
    /// As `Direct`, and each write is durable when it returns.
    Durable,
}

impl Mode {
    fn is_direct(self) -> bool {
        matches!(self, Self::Direct | Self::Durable)
    }
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// `None` for a directory.
    pub len: Option<u64>,
}

/// The size of a volume in bytes, and how much of it can still be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

/// A tree of files. A change to a directory survives a power cut once that directory is synced.
pub trait Disk: Debug + Send + Sync {
    fn open(&self, path: &str, mode: Mode) -> io::Result<Arc<dyn File>>;

    /// Succeeds if the directory is already there. Its parent must be.
    fn create_dir(&self, path: &str) -> io::Result<()>;

    fn list(&self, dir: &str) -> io::Result<Vec<Entry>>;

    /// Replaces `to` in one step. Both are files of one directory.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, path: &str) -> io::Result<()>;

    /// Fails with [`io::ErrorKind::DirectoryNotEmpty`] if anything is in it.
    fn remove_dir(&self, path: &str) -> io::Result<()>;

    fn sync_dir(&self, dir: &str) -> io::Result<()>;

    /// Syncs every file and directory of the volume in one call, which is ten times quicker than
    /// one for each of many. `None` where that would not be certain to sync or to report a failure.
    fn sync_volume(&self) -> Option<io::Result<()>>;

    fn space(&self) -> io::Result<Space>;
}

/// An open file. Until it is synced, a power cut may keep any part of any write.
pub trait File: Readable {
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;

    /// After a failure the unsynced writes may be lost for good, though they can still be read
    /// and the next sync succeeds.
    fn sync(&self) -> io::Result<()>;

    fn size(&self) -> io::Result<u64>;

    /// Asks for a range to be dropped from the page cache, so that the next read is of the disk.
    fn uncache(&self, _range: Range<u64>) {}

    /// Takes space for the first `len` bytes, and extends the file with zeros to that length.
    fn allocate(&self, len: u64) -> io::Result<()>;

    /// Gives up all after the first `len` bytes, of which there must be as many.
    fn truncate(&self, len: u64) -> io::Result<()>;
}

/// Whether a call failed for want of space or descriptors, so that it may work later.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    ) || is_out_of_files(error)
}

/// Whether a file could not be opened for want of a descriptor.
pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

/// The directory that holds `path`.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(dir, _)| dir)
}
