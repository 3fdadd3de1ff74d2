//! Watching the volume, which needs no broker.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::StatVfsMountFlags;
use serde::Deserialize;

use crate::status::{Board, Volume};

const TICK: Duration = Duration::from_secs(1);
/// Growth is measured over this many ticks, which is short enough to see a burst coming.
const WINDOW: usize = 15;
const TICKS_A_PROBE: usize = 10;
/// A broker passes over names with a leading dot.
const PROBE: &str = ".sync-probe";
/// The broker keeps a percentage there while it recovers its logs.
const RECOVERY: &str = ".recovery";

#[derive(Default, Deserialize)]
struct Identity {
    node: Option<i32>,
    disk: Option<String>,
}

/// The bytes in use at the latest ticks.
#[derive(Default)]
struct Growth(VecDeque<(Instant, u64)>);

impl Growth {
    /// Bytes a second.
    fn note(&mut self, now: Instant, used: u64) -> f64 {
        if self.0.len() >= WINDOW {
            self.0.pop_front();
        }
        self.0.push_back((now, used));
        let (since, before) = self.0[0];
        (used as f64 - before as f64) / (now - since).max(TICK).as_secs_f64()
    }
}

pub async fn watch(dir: &Path, board: &Board) {
    let mut growth = Growth::default();
    for tick in 0.. {
        let (dir, last) = (dir.to_owned(), board.read().volume);
        let mut looking =
            tokio::task::spawn_blocking(move || look(&dir, last, tick % TICKS_A_PROBE == 0));
        let began = Instant::now();
        let seen = loop {
            match tokio::time::timeout(TICK, &mut looking).await {
                Ok(seen) => break seen.map_err(io::Error::other).flatten(),
                // A disk that hangs shows as a sync that takes ever longer.
                Err(_) => board.update(|status| {
                    status.volume.sync_seconds = Some(began.elapsed().as_secs_f64())
                }),
            }
        };
        board.update(|status| match seen {
            Ok(mut volume) => {
                let rate = growth.note(
                    Instant::now(),
                    volume.total_bytes.saturating_sub(volume.free_bytes),
                );
                volume.growth_bytes_per_second = rate;
                volume.seconds_to_full = (rate > 0.0).then(|| volume.free_bytes as f64 / rate);
                status.volume = volume;
            }
            Err(error) => status.volume.error = Some(error.to_string()),
        });
        tokio::time::sleep(TICK).await;
    }
}

fn look(dir: &Path, last: Volume, must_probe: bool) -> io::Result<Volume> {
    let stat = rustix::fs::statvfs(dir)?;
    let identity = fs::read(dir.join("identity.json")).unwrap_or_default();
    let identity: Identity = serde_json::from_slice(&identity).unwrap_or_default();
    let recovery = fs::read_to_string(dir.join(RECOVERY)).ok();
    let mut volume = Volume {
        total_bytes: stat.f_blocks.saturating_mul(stat.f_frsize),
        free_bytes: stat.f_bavail.saturating_mul(stat.f_frsize),
        total_inodes: stat.f_files,
        free_inodes: stat.f_favail,
        read_only: stat.f_flag.contains(StatVfsMountFlags::RDONLY),
        node: identity.node,
        disk: identity.disk,
        recovery: recovery.map(|percent| percent.parse().unwrap_or(0.0) / 100.0),
        ..last
    };
    if must_probe {
        let took = probe(dir);
        volume.sync_seconds = took.as_ref().ok().map(Duration::as_secs_f64);
        volume.error = took
            .err()
            .map(|error| format!("cannot write and sync: {error}"));
    }
    Ok(volume)
}

fn probe(dir: &Path) -> io::Result<Duration> {
    let began = Instant::now();
    let file = fs::File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(dir.join(PROBE))?;
    file.write_all_at(&[0; 4096], 0)?;
    file.sync_data()?;
    Ok(began.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_follows_the_latest_ticks_and_forgets_the_rest() {
        let (mut growth, start) = (Growth::default(), Instant::now());
        let mut note =
            |tick: u32| growth.note(start + TICK * tick, 1_000 * u64::from(tick.min(20)));
        let rates: Vec<_> = (0..40).map(&mut note).collect();
        assert_eq!(
            [rates[0], rates[5], rates[20], rates[39]],
            [0.0, 1_000.0, 1_000.0, 0.0]
        );
    }
}
