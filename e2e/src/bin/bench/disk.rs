//! The disk under the brokers: its own speed, its counters and its cache.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_e2e::Cluster;
use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl, major, minor, syncfs};

const BLOCK: usize = 4096;
const RING_BYTES: usize = 16 << 20;

/// A file whose blocks exist already, and are written over and over with direct I/O and a sync:
/// the cheapest durable write that the kernel has.
pub struct Ring {
    file: File,
    memory: Vec<u8>,
    position: usize,
}

impl Ring {
    pub fn new(dir: &Path) -> Result<Self> {
        let mut ring = Self {
            file: tempfile::tempfile_in(dir)?,
            memory: vec![1; RING_BYTES + BLOCK],
            position: 0,
        };
        fcntl_setfl(&ring.file, OFlags::DIRECT)?;
        ring.write(RING_BYTES)?;
        Ok(ring)
    }

    pub fn write(&mut self, bytes: usize) -> Result<()> {
        let length = bytes.next_multiple_of(BLOCK);
        if self.position + length > RING_BYTES {
            self.position = 0;
        }
        write_direct(&self.file, &self.memory, length, self.position)?;
        self.position += length;
        Ok(())
    }

    /// The milliseconds that one-block writes take, 2 ms apart.
    pub fn delays(&mut self, time: Duration) -> Result<Vec<f64>> {
        let (started, mut delays) = (Instant::now(), Vec::new());
        while delays.is_empty() || started.elapsed() < time {
            let began = Instant::now();
            self.write(BLOCK)?;
            delays.push(began.elapsed().as_secs_f64() * 1e3);
            thread::sleep(Duration::from_millis(2));
        }
        Ok(delays)
    }
}

/// `memory` must be a block longer than `length`.
fn write_direct(file: &File, memory: &[u8], length: usize, position: usize) -> Result<()> {
    let aligned = &memory[memory.as_ptr().align_offset(BLOCK)..];
    file.write_all_at(&aligned[..length], position as u64)?;
    Ok(file.sync_data()?)
}

/// The bytes a second that three writers get onto the disk, each appending to one file in large
/// synced writes.
pub fn speed(dir: &Path, time: Duration) -> Result<f64> {
    const WRITE: usize = 4 << 20;
    three_writers(time, || {
        let (file, memory) = (tempfile::tempfile_in(dir)?, vec![1; WRITE + BLOCK]);
        fcntl_setfl(&file, OFlags::DIRECT)?;
        Ok(move |round| write_direct(&file, &memory, WRITE, round * WRITE).map(|()| WRITE))
    })
}

/// The same if each spreads 32 MiB over `files` files, and then syncs the file system.
pub fn spread_speed(dir: &Path, files: usize, time: Duration) -> Result<f64> {
    three_writers(time, || {
        let (folder, piece) = (tempfile::tempdir_in(dir)?, vec![1; (32 << 20) / files]);
        Ok(move |_| {
            for number in 0..files {
                let path = folder.path().join(number.to_string());
                File::options()
                    .create(true)
                    .append(true)
                    .open(path)?
                    .write_all(&piece)?;
            }
            syncfs(File::open(folder.path())?)?;
            Ok(piece.len() * files)
        })
    })
}

/// A writer is given its round's number, and returns the bytes written. The first is not timed.
fn three_writers<W>(time: Duration, new: impl Fn() -> Result<W> + Sync) -> Result<f64>
where
    W: Fn(usize) -> Result<usize>,
{
    let speed = || {
        let write = new()?;
        write(0)?;
        let (started, mut bytes) = (Instant::now(), 0);
        for round in (1..).take_while(|round| *round == 1 || started.elapsed() < time) {
            bytes += write(round)?;
        }
        Ok(bytes as f64 / started.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let writers = [(); 3].map(|()| scope.spawn(speed));
        writers
            .into_iter()
            .map(|it| it.join().expect("a writer does not panic"))
            .sum()
    })
}

/// All bytes that anyone has written to the device that holds `dir`.
pub fn written(dir: &Path) -> Result<f64> {
    const SECTORS_WRITTEN: usize = 6;
    let device = fs::metadata(dir)?.dev();
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let counters = fs::read_to_string(path).context("the data is on no block device")?;
    let sectors = counters.split_whitespace().nth(SECTORS_WRITTEN);
    Ok(sectors
        .context("the device has too few counters")?
        .parse::<f64>()?
        * 512.0)
}

pub fn sync(cluster: &Cluster) -> Result<()> {
    for id in cluster.ids() {
        syncfs(File::open(cluster.node(id).data_dir())?)?;
    }
    Ok(())
}

/// Drops the brokers' files from the page cache, and no others.
pub fn evict(cluster: &Cluster) -> Result<()> {
    sync(cluster)?;
    cluster
        .ids()
        .try_for_each(|id| evict_below(cluster.node(id).data_dir()))
}

fn evict_below(dir: &Path) -> Result<()> {
    // The broker may delete any of them meanwhile.
    for entry in fs::read_dir(dir).into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir() {
            evict_below(&path)?;
        } else if let Ok(file) = File::open(&path) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
