//! The storage sidecar, a full disk, backup and restore.

mod archive;
mod backup;
pub mod bank;
mod volume;

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use ottla_e2e::Cluster;

use crate::command_line::{ottla, refused};

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

async fn fails(cluster: &Cluster, line: &str, cause: &str) -> Result<()> {
    refused(&mut ottla(cluster, line)?, 1, cause).await
}

pub fn flip_a_bit(path: &Path, position: u64) -> Result<()> {
    let file = std::fs::File::options().read(true).write(true).open(path)?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, position)?;
    file.write_all_at(&[byte[0] ^ 1], position)?;
    Ok(file.sync_all()?)
}
