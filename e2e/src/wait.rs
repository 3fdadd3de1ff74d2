//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// How long anything may take that should take moments. It only bounds a failure, so it is long
/// enough for a machine that is busy with other work.
pub const PATIENCE: Duration = Duration::from_secs(120);

const POLL: Duration = Duration::from_millis(50);

/// Tries `attempt` until it succeeds, and fails with its last error after [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let result = attempt().await;
        if result.is_ok() || started.elapsed() > PATIENCE {
            return result.with_context(|| format!("waited {PATIENCE:?} for {what}"));
        }
        tokio::time::sleep(POLL).await;
    }
}
