//! Measures backup and restore against a plain copy to the same store, and what they cost.

mod latency;
mod speed;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ottla_e2e::process::run;
use ottla_e2e::programs::{Profile, build_ottla};
use ottla_e2e::{Cluster, ObjectStore, Sidecar, Site, Usage};

const PARTITIONS: i32 = 6;

/// Measures backup and restore on three brokers and SeaweedFS, all on loopback.
#[derive(Parser)]
struct Flags {
    /// How much is backed up and restored. $TMPDIR needs six times as much room.
    #[arg(long, default_value_t = 1000)]
    megabytes: usize,
    /// How long each run of producers lasts. There are three with backups, and three without.
    #[arg(long, default_value_t = 8)]
    seconds: u64,
}

struct Bench {
    ottla: PathBuf,
    store: ObjectStore,
    /// Of any sidecar so far.
    peak_mib: f64,
}

impl Bench {
    async fn cluster(&self) -> Result<Cluster> {
        Cluster::ottla(3)
            .program(self.ottla.clone())
            .quiet()
            .start()
            .await
    }

    /// With `backup`, it backs up to that archive at that interval.
    fn sidecar(&self, cluster: &Cluster, id: i32, backup: Option<(&str, &str)>) -> Result<Sidecar> {
        let mut flags = self.store.flags();
        if let Some((url, interval)) = backup {
            flags.push(format!("--backup-url={url}"));
            flags.push(format!("--backup-interval={interval}"));
        }
        Sidecar::start_program(&self.ottla, cluster, id, &flags)
    }

    fn retire(&mut self, sidecar: Sidecar) -> Result<()> {
        let usage = Usage::of(sidecar.process.pid())?;
        self.peak_mib = self.peak_mib.max(usage.peak_mib);
        Ok(())
    }
}

/// A store with its data below `folder`. A new SeaweedFS holds up writes for about 20 seconds.
async fn warm_store(folder: &Path) -> Result<ObjectStore> {
    let store = ObjectStore::start_in(Site::Loopback, folder).await?;
    let (file, urls) = (std::env::current_exe()?, store.address("/warm/[1-3]"));
    run(store.curl().arg("-T").arg(file).arg(urls)).await?;
    Ok(store)
}

/// Bytes that no store can compress.
fn noise(len: usize) -> Vec<u8> {
    std::iter::repeat_with(rand::random).take(len).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let mut bench = Bench {
        ottla: build_ottla(Profile::Release)?,
        store: warm_store(&std::env::temp_dir()).await?,
        peak_mib: 0.0,
    };
    if flags.megabytes > 0 {
        speed::measure(&mut bench, flags.megabytes).await?;
    }
    if flags.seconds > 0 {
        latency::measure(&mut bench, Duration::from_secs(flags.seconds)).await?;
    }
    println!("the sidecar's peak memory: {:.0} MiB", bench.peak_mib);
    Ok(())
}
