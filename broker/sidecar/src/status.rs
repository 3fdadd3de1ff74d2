//! What the sidecar knows, as JSON for the operator and as metrics. Nothing here changes anything.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::{Counter, Gauge, Opts, Registry, TEXT_FORMAT, TextEncoder};
use serde::Serialize;
use tokio::net::TcpListener;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub broker_up: bool,
    pub volume: Volume,
    pub scrub: Scrub,
    pub backup: Option<Backup>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub total_inodes: u64,
    pub free_inodes: u64,
    pub growth_bytes_per_second: f64,
    pub seconds_to_full: Option<f64>,
    pub sync_seconds: Option<f64>,
    pub read_only: bool,
    pub node: Option<i32>,
    pub disk: Option<String>,
    /// From 0 to 1, while the broker recovers its logs or has failed to.
    pub recovery: Option<f64>,
    pub error: Option<String>,
}

/// Counts since the broker started.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scrub {
    pub bytes: u64,
    pub passes: u64,
    pub faults: u64,
    pub damaged_partitions: u64,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    pub last_completed: Option<String>,
    pub uploaded_bytes: u64,
    pub error: Option<String>,
    /// The latest point, or with none the sidecar's start, so that an alert on the age fires too.
    #[serde(skip)]
    pub age_from: Option<SystemTime>,
}

#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Status>>);

impl Board {
    pub fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn read(&self) -> Status {
        self.update(|status| status.clone())
    }
}

pub async fn serve(listener: TcpListener, board: Board) -> io::Result<()> {
    let status = async |State(board): State<Board>| {
        respond(
            "application/json",
            serde_json::to_string(&board.read()).ok(),
        )
    };
    let metrics =
        async |State(board): State<Board>| respond(TEXT_FORMAT, metrics(&board.read()).ok());
    let routes = Router::new()
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/livez", get(async || "ok\n"));
    axum::serve(listener, routes.with_state(board)).await
}

fn respond(kind: &'static str, body: Option<String>) -> impl IntoResponse {
    let response = body.map(|body| ([(header::CONTENT_TYPE, kind)], body));
    response.ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Names without the prefix, help, and values. A name that ends in `_total` is a counter's.
fn samples(status: &Status) -> Vec<(&'static str, &'static str, Option<f64>)> {
    let (volume, scrub, backup) = (&status.volume, &status.scrub, status.backup.as_ref());
    let count = |value: u64| Some(value as f64);
    let flag = |value: bool| count(value.into());
    let age = backup.and_then(|it| Some(it.age_from?.elapsed().unwrap_or_default().as_secs_f64()));
    vec![
        (
            "broker_up",
            "Whether the broker answers.",
            flag(status.broker_up),
        ),
        (
            "recovery_progress_ratio",
            "How far the broker has recovered its logs.",
            volume.recovery.or(status.broker_up.then_some(1.0)),
        ),
        (
            "volume_size_bytes",
            "The volume's size.",
            count(volume.total_bytes),
        ),
        (
            "volume_free_bytes",
            "What can still be written.",
            count(volume.free_bytes),
        ),
        (
            "volume_inodes",
            "The volume's inodes.",
            count(volume.total_inodes),
        ),
        (
            "volume_free_inodes",
            "Those that are free.",
            count(volume.free_inodes),
        ),
        (
            "volume_growth_bytes_per_second",
            "Recent growth.",
            Some(volume.growth_bytes_per_second),
        ),
        (
            "volume_time_to_full_seconds",
            "At that growth, if any.",
            volume.seconds_to_full,
        ),
        (
            "volume_sync_seconds",
            "How long the latest probe took.",
            volume.sync_seconds,
        ),
        (
            "volume_read_only",
            "Whether it is mounted read-only.",
            flag(volume.read_only),
        ),
        (
            "volume_failing",
            "Whether the latest probe failed.",
            flag(volume.error.is_some()),
        ),
        (
            "scrub_bytes_total",
            "Stored bytes that were checked.",
            count(scrub.bytes),
        ),
        (
            "scrub_passes_total",
            "Passes over all that is stored.",
            count(scrub.passes),
        ),
        (
            "corrupt_batches_total",
            "Damage that was found.",
            count(scrub.faults),
        ),
        (
            "partitions_damaged",
            "Replicas not yet repaired.",
            count(scrub.damaged_partitions),
        ),
        (
            "backup_age_seconds",
            "The age of the latest restore point.",
            age,
        ),
        (
            "backup_failing",
            "Whether the latest attempt failed.",
            backup.and_then(|it| flag(it.error.is_some())),
        ),
        (
            "backup_uploaded_bytes_total",
            "Records uploaded.",
            backup.and_then(|it| count(it.uploaded_bytes)),
        ),
    ]
}

fn metrics(status: &Status) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("ottla".to_owned()), None)?;
    let gauge = |opts: Opts, value| {
        let gauge = Gauge::with_opts(opts)?;
        gauge.set(value);
        registry.register(Box::new(gauge))
    };
    for (name, help, value) in samples(status) {
        match value {
            Some(value) if name.ends_with("_total") => {
                let counter = Counter::new(name, help)?;
                counter.inc_by(value);
                registry.register(Box::new(counter))?;
            }
            Some(value) => gauge(Opts::new(name, help), value)?,
            None => {}
        }
    }
    if let Some(disk) = &status.volume.disk {
        gauge(
            Opts::new("volume_info", "The disk's identity.").const_label("disk", disk),
            1.0,
        )?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
