//! The disk under the brokers: its own speed, its counters and its cache.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_e2e::Cluster;
use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl, major, minor, syncfs};

pub const BLOCK: usize = 4096;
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
        let aligned = &self.memory[self.memory.as_ptr().align_offset(BLOCK)..];
        self.file
            .write_all_at(&aligned[..length], self.position as u64)?;
        self.position += length;
        Ok(self.file.sync_data()?)
    }

    /// How many writes of `bytes` it makes a second.
    pub fn rate(&mut self, bytes: usize, time: Duration) -> Result<f64> {
        let (started, mut writes) = (Instant::now(), 0.0);
        while started.elapsed() < time {
            self.write(bytes)?;
            writes += 1.0;
        }
        Ok(writes / started.elapsed().as_secs_f64())
    }
}

/// The bytes a second that three writers together get onto the disk, in large synced writes.
pub fn speed(dir: &Path, time: Duration) -> Result<f64> {
    const WRITE: usize = 4 << 20;
    let rings = [Ring::new(dir)?, Ring::new(dir)?, Ring::new(dir)?];
    let writers = rings.map(|mut ring| thread::spawn(move || ring.rate(WRITE, time)));
    let rates = writers.map(|writer| writer.join().expect("a writer does not panic"));
    Ok(rates.into_iter().sum::<Result<f64>>()? * WRITE as f64)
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
