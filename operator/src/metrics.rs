//! What the operator tells Prometheus.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
};

pub struct Metrics {
    registry: Registry,
    reconciles: IntCounterVec,
    duration: HistogramVec,
    last_success: IntGaugeVec,
    writes: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("ottla_operator");
        let reconciles = opts(
            "reconciles_total",
            "Passes over a cluster or a batch of topics.",
        );
        let duration = opts("reconcile_duration_seconds", "How long a pass took.");
        let last_success = opts(
            "last_success_timestamp_seconds",
            "When a pass last succeeded.",
        );
        let writes = opts(
            "api_writes_total",
            "Writes to the API server, leader election aside.",
        );
        let metrics = Self {
            registry: Registry::new(),
            reconciles: IntCounterVec::new(reconciles, &["kind", "result"])?,
            duration: HistogramVec::new(HistogramOpts::from(duration), &["kind"])?,
            last_success: IntGaugeVec::new(last_success, &["kind"])?,
            writes: IntCounterVec::new(writes, &["kind"])?,
        };
        metrics
            .registry
            .register(Box::new(metrics.reconciles.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.duration.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.last_success.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.writes.clone()))?;
        Ok(metrics)
    }

    pub fn render(&self) -> String {
        let text = TextEncoder::new().encode_to_string(&self.registry.gather());
        text.expect("gathered families are named and not empty")
    }

    pub(crate) fn count_pass(&self, kind: &str, started: Instant, succeeded: bool) {
        let result = if succeeded { "success" } else { "error" };
        self.reconciles.with_label_values(&[kind, result]).inc();
        self.duration
            .with_label_values(&[kind])
            .observe(started.elapsed().as_secs_f64());
        if succeeded {
            self.last_success
                .with_label_values(&[kind])
                .set(Timestamp::now().as_second());
        }
    }

    pub(crate) fn count_write(&self, kind: &str) {
        self.writes.with_label_values(&[kind]).inc();
    }
}
