//! What the storage sidecars report.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use futures::future::join_all;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;

use super::observed::Place;

pub const SIDECAR_PORT: u16 = 9645;
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 64 << 10;

/// Below this share of free space a volume is grown, or reported.
const LOW: f64 = 0.25;
/// Growing takes a pass of ours, a resize and a kubelet's sync.
const LEAD_SECONDS: f64 = 120.0;
/// A sync that takes this long is no burst of load.
const STUCK_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub broker_up: bool,
    pub volume: Volume,
    pub scrub: Scrub,
    pub backup: Option<Backup>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub total_inodes: u64,
    pub free_inodes: u64,
    pub seconds_to_full: Option<f64>,
    pub sync_seconds: Option<f64>,
    pub read_only: bool,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scrub {
    pub faults: u64,
    pub damaged_partitions: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backup {
    pub last_completed: Option<String>,
    pub error: Option<String>,
}

impl Volume {
    pub fn is_low(&self) -> bool {
        (self.free_bytes as f64) < self.total_bytes as f64 * LOW
    }

    pub fn lacks_inodes(&self) -> bool {
        self.free_inodes < self.total_inodes / 20
    }

    pub fn is_stuck(&self) -> bool {
        self.sync_seconds.is_some_and(|it| it >= STUCK_SECONDS)
    }

    pub fn is_filling(&self) -> bool {
        self.seconds_to_full
            .is_some_and(|seconds| seconds < LEAD_SECONDS)
    }

    /// The size that its claim should have instead of `capacity`, if it is time to grow.
    ///
    /// It doubles, because some clouds let a volume grow only every few hours.
    pub fn next_size(&self, capacity: u64, most: u64) -> Option<u64> {
        // A much smaller file system has yet to follow the last growth, and a much larger one is
        // shared, so that the claim's size means nothing.
        let is_the_claims =
            (capacity / 4 * 3..capacity.saturating_mul(2)).contains(&self.total_bytes);
        // A new broker writes its journal in one burst, which is no trend.
        let is_urgent = self.is_filling() && self.free_bytes < self.total_bytes / 3 * 2;
        let size = capacity.saturating_mul(2).min(most);
        (is_the_claims && (self.is_low() || is_urgent) && size > capacity).then_some(size)
    }
}

/// A sidecar that does not answer is left out.
pub async fn ask(pods: Vec<(Place, SocketAddr)>) -> BTreeMap<Place, Report> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let get = async |address: SocketAddr| -> Result<Report> {
        let reply = client
            .get(format!("http://{address}/status").parse()?)
            .await?;
        Ok(serde_json::from_slice(
            &to_bytes(Body::new(reply.into_body()), MAX_BYTES).await?,
        )?)
    };
    let mut asking = Vec::new();
    for (place, address) in pods {
        let answer = tokio::time::timeout(TIMEOUT, get(address));
        asking.push(async move { Some((place, answer.await.ok()?.ok()?)) });
    }
    join_all(asking).await.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(total_bytes: u64, free_bytes: u64, seconds_to_full: Option<f64>) -> Volume {
        Volume {
            total_bytes,
            free_bytes,
            seconds_to_full,
            ..Volume::default()
        }
    }

    #[test]
    fn a_volume_doubles_when_it_is_low_or_filling_fast_and_never_passes_its_limit() {
        assert_eq!(volume(950, 500, None).next_size(1_000, 9_000), None);
        assert_eq!(volume(950, 200, None).next_size(1_000, 9_000), Some(2_000));
        assert_eq!(
            volume(950, 500, Some(60.0)).next_size(1_000, 1_500),
            Some(1_500)
        );
        assert_eq!(volume(950, 200, None).next_size(1_000, 1_000), None);
    }

    #[test]
    fn a_new_shared_or_still_growing_file_system_causes_no_growth() {
        assert_eq!(volume(950, 850, Some(60.0)).next_size(1_000, 9_000), None);
        assert_eq!(volume(50_000, 100, None).next_size(1_000, 9_000), None);
        assert_eq!(volume(950, 100, None).next_size(2_000, 9_000), None);
    }
}
