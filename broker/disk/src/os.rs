//! The real file system.

use std::fs;
use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_wire::Readable;
use rustix::fs::{Advice, FallocateFlags, OFlags};
use rustix::io::Errno;

use crate::{Disk, Entry, File, Mode, Space};

/// A directory of the machine's file system.
#[derive(Debug)]
pub struct OsDisk {
    root: PathBuf,
    /// For `syncfs`, which reports the writes that failed since its descriptor was opened.
    volume: Option<fs::File>,
}

impl OsDisk {
    /// Creates `root`, durably, if it is missing.
    pub fn open(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let missing = root.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&root)?;
        for dir in root.ancestors().skip(1).take(missing.max(1)) {
            fs::File::open(dir)?.sync_all()?;
        }
        let volume = Some(fs::File::open(&root)?).filter(has_reliable_syncfs);
        Ok(Self { root, volume })
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        let flags = match mode {
            Mode::Durable => OFlags::DSYNC,
            Mode::Existing | Mode::Create | Mode::Direct => OFlags::empty(),
        };
        let file = fs::OpenOptions::new()
            .read(true)
            .write(true)
            .create(mode != Mode::Existing)
            .custom_flags(flags.bits().cast_signed())
            .truncate(false)
            .open(self.root.join(path))?;
        if mode.is_direct() {
            bypass_cache(&file)?;
        }
        Ok(Arc::new(OsFile(file)))
    }

    fn create_dir(&self, path: &str) -> io::Result<()> {
        match fs::create_dir(self.root.join(path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        }
    }

    fn list(&self, dir: &str) -> io::Result<Vec<Entry>> {
        fs::read_dir(self.root.join(dir))?
            .map(|entry| {
                let entry = entry?;
                let metadata = entry.metadata()?;
                Ok(Entry {
                    name: entry.file_name().to_string_lossy().into_owned(),
                    len: (!metadata.is_dir()).then_some(metadata.len()),
                })
            })
            .collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn remove_dir(&self, path: &str) -> io::Result<()> {
        fs::remove_dir(self.root.join(path))
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir))?.sync_all()
    }

    fn sync_volume(&self) -> Option<io::Result<()>> {
        let synced = rustix::fs::syncfs(self.volume.as_ref()?);
        Some(synced.map_err(io::Error::from))
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(&self.root)?;
        Ok(Space {
            total: volume.f_blocks.saturating_mul(volume.f_frsize),
            free: volume.f_bavail.saturating_mul(volume.f_frsize),
        })
    }
}

/// Before Linux 5.17 `syncfs` hid some failures, and on FUSE and the like it may do nothing.
fn has_reliable_syncfs(dir: &fs::File) -> bool {
    const EXT4: rustix::fs::FsWord = 0xef53;
    const XFS: rustix::fs::FsWord = 0x5846_5342;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split('.').map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(17))
        && rustix::fs::fstatfs(dir).is_ok_and(|volume| [EXT4, XFS].contains(&volume.f_type))
}

/// Where the file system has no direct I/O the file stays cached, which costs only speed.
fn bypass_cache(file: &fs::File) -> io::Result<()> {
    match rustix::fs::fcntl_setfl(file, OFlags::DIRECT) {
        Err(Errno::INVAL) => Ok(()),
        outcome => Ok(outcome?),
    }
}

#[derive(Debug)]
struct OsFile(fs::File);

impl Readable for OsFile {
    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

impl File for OsFile {
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn uncache(&self, range: Range<u64>) {
        let len = NonZero::new(range.end.saturating_sub(range.start));
        // It is only advice.
        let _ = rustix::fs::fadvise(&self.0, range.start, len, Advice::DontNeed);
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.0, FallocateFlags::empty(), 0, len) {
            Err(Errno::OPNOTSUPP) => self.0.set_len(len.max(self.size()?)),
            outcome => Ok(outcome?),
        }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }
}
