//! When a sidecar makes a point.
//!
//! Every sidecar watches the archive. That of the broker with the lowest id makes a point when one
//! is due, and the others wait longer by their rank, so a dead sidecar needs no election.

use std::time::{Duration, Instant, SystemTime};

use super::{Backup, unix_ms};
use crate::status::Board;
use crate::{Archive, Config, Location, Result};

const LEAST_STAGGER: Duration = Duration::from_secs(3);
const IDENTITY_POLL: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Schedule {
    pub location: Location,
    pub interval: Duration,
    /// Older points are deleted, except the latest.
    pub keep: Duration,
}

struct Keeper<'a> {
    config: &'a Config,
    schedule: &'a Schedule,
    board: &'a Board,
    backup: Option<Backup>,
    started: SystemTime,
    last_expiry: Option<Instant>,
    has_failed: bool,
}

pub async fn keep_up(config: &Config, board: &Board) {
    let Some(schedule) = &config.backup else {
        return;
    };
    // Until the volume has said which node this is, it would rank last, and rest for that long.
    let identified = async {
        while board.read().volume.node.is_none() {
            tokio::time::sleep(IDENTITY_POLL).await;
        }
    };
    tokio::time::timeout(LEAST_STAGGER, identified).await.ok();
    let started = SystemTime::now();
    let mut keeper = Keeper {
        config,
        schedule,
        board,
        backup: None,
        started,
        last_expiry: None,
        has_failed: false,
    };
    let mut retry = FIRST_RETRY;
    loop {
        let outcome = keeper.step().await;
        match &outcome {
            // Another's attempt says nothing of whether backups work.
            Err(error) if error.is_busy() => {
                keeper.publish(board.read().backup.and_then(|it| it.error))
            }
            outcome => keeper.publish(outcome.as_ref().err().map(ToString::to_string)),
        }
        keeper.has_failed = outcome.is_err();
        let rest = outcome.as_ref().map_or(retry, |rest| *rest);
        retry = if outcome.is_ok() {
            FIRST_RETRY
        } else {
            LAST_RETRY.min(retry * 2)
        };
        tokio::time::sleep(rest.min(schedule.interval)).await;
    }
}

impl Keeper<'_> {
    /// Makes a point if it is time to, and says how long to rest.
    async fn step(&mut self) -> Result<Duration> {
        let Schedule {
            location,
            interval,
            keep,
        } = self.schedule;
        let backup = match &mut self.backup {
            Some(backup) => backup,
            empty => empty.insert(Backup::new(
                self.config.broker.clone(),
                Archive::open(location)?,
            )),
        };
        if self.has_failed {
            // The store's CA may have come, or changed.
            backup.archive = Archive::open(location)?;
        }
        let metadata = backup.prepare().await?;
        let node = self.board.read().volume.node.unwrap_or(i32::MAX);
        let rank = metadata
            .brokers
            .iter()
            .filter(|broker| broker.node_id.0 < node)
            .count();
        let stagger = LEAST_STAGGER.max(*interval / 4) * rank as u32;
        let due = backup
            .latest
            .map_or(self.started, |latest| latest.time() + *interval)
            + stagger;
        if let Ok(rest) = due.duration_since(SystemTime::now()) {
            return Ok(rest);
        }
        let point = backup.attempt(&metadata, &|_, _| {}).await?;
        tracing::debug!(%point, "made a restore point");
        // Expiry lists the whole archive, so it lets some points gather first.
        if self
            .last_expiry
            .is_none_or(|last| last.elapsed() >= *keep / 24)
        {
            self.last_expiry = Some(Instant::now());
            let keep_ms = i64::try_from(keep.as_millis()).unwrap_or(i64::MAX);
            backup
                .archive
                .expire(unix_ms().saturating_sub(keep_ms))
                .await?;
            // The next point lists its runs, and so makes up for any that the store has lost.
            backup.progress.clear();
        }
        Ok(Duration::ZERO)
    }

    fn publish(&self, error: Option<String>) {
        self.board.update(|status| {
            let report = status.backup.get_or_insert_default();
            match (&report.error, &error) {
                (None, Some(error)) => {
                    tracing::warn!(error, "a backup failed, and will be tried again")
                }
                (Some(_), None) => tracing::info!("backups work again"),
                _ => {}
            }
            let latest = self.backup.as_ref().and_then(|backup| backup.latest);
            report.last_completed = latest.map(|name| name.to_string());
            report.age_from = Some(latest.map_or(self.started, |name| name.time()));
            report.uploaded_bytes = self.backup.as_ref().map_or(0, Backup::uploaded_bytes);
            report.error = error;
        });
    }
}
