//! What the operator tells Prometheus.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};

const KINDS: [&str; 3] = ["KafkaCluster", "KafkaUser", "Topic"];

pub struct Metrics {
    registry: Registry,
    is_leader: IntGauge,
    reconciles: IntCounterVec,
    duration: HistogramVec,
    last_success: IntGaugeVec,
    writes: IntCounterVec,
}

fn registered<C>(registry: &Registry, collector: C) -> prometheus::Result<C>
where
    C: Collector + Clone + 'static,
{
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("ottla_operator");
        let is_leader = opts("is_leader", "Whether this replica does the work.");
        let reconciles = opts(
            "reconciles_total",
            "Passes over a cluster, a user or a batch of topics.",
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
        let (registry, kind) = (Registry::new(), &["kind"]);
        let reconciles = IntCounterVec::new(reconciles, &["kind", "result"])?;
        // A counter that first appears at 1 shows no increase.
        for kind in KINDS {
            reconciles.with_label_values(&[kind, "success"]);
            reconciles.with_label_values(&[kind, "error"]);
        }
        let duration = HistogramVec::new(HistogramOpts::from(duration), kind)?;
        Ok(Self {
            is_leader: registered(&registry, IntGauge::with_opts(is_leader)?)?,
            reconciles: registered(&registry, reconciles)?,
            duration: registered(&registry, duration)?,
            last_success: registered(&registry, IntGaugeVec::new(last_success, kind)?)?,
            writes: registered(&registry, IntCounterVec::new(writes, kind)?)?,
            registry,
        })
    }

    /// A replica leads until it exits.
    pub fn note_leading(&self) {
        self.is_leader.set(1);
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
