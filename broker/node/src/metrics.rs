//! What a node counts about requests and topics. Each series is looked up once, and then kept.

use std::time::Duration;

use ottla_wire::ErrorCode;
use ottla_wire::api::ApiKey;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};
use rustc_hash::FxHashMap;

const DURATION_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
];

/// Panics on a metric that is malformed or registered already.
pub fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> C {
    let collector = made.expect("the metric's name and labels are valid");
    registry
        .register(Box::new(collector.clone()))
        .expect("a registry serves one node");
    collector
}

/// A histogram for how long something took, in seconds.
pub fn duration_histogram(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> HistogramVec {
    let options = HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.into());
    register(registry, HistogramVec::new(options, labels))
}

pub(crate) struct RequestMetrics {
    durations: HistogramVec,
    by_api: FxHashMap<Option<i16>, Histogram>,
    errors: IntCounterVec,
    connections: IntGauge,
    dropped: IntCounter,
}

impl RequestMetrics {
    pub fn new(registry: &Registry) -> Self {
        let help = "Time from the start of a request to its answer. A fetch's wait is included.";
        let connections = IntGauge::new("ottla_client_connections", "Open client connections.");
        let errors = Opts::new(
            "ottla_request_errors_total",
            "Errors that clients were sent: one for each partition or other item that failed.",
        );
        let dropped = IntCounter::new(
            "ottla_client_connections_dropped_total",
            "Connections that were closed over something that their client did.",
        );
        Self {
            errors: register(registry, IntCounterVec::new(errors, &["api", "error"])),
            dropped: register(registry, dropped),
            durations: duration_histogram(
                registry,
                "ottla_request_duration_seconds",
                help,
                &["api"],
            ),
            by_api: FxHashMap::default(),
            connections: register(registry, connections),
        }
    }

    pub fn observe(&mut self, api: Option<ApiKey>, took: Duration) {
        let histogram = self
            .by_api
            .entry(api.map(|api| api as i16))
            .or_insert_with(|| {
                let name = api.map_or("Ottla".to_owned(), |api| format!("{api:?}"));
                self.durations.with_label_values(&[name])
            });
        histogram.observe(took.as_secs_f64());
    }

    pub fn count_error(&self, api: ApiKey, error: Option<ErrorCode>) {
        if let Some(error) = error {
            let labels = [format!("{api:?}"), format!("{error:?}")];
            self.errors.with_label_values(&labels).inc();
        }
    }

    pub fn count_dropped(&self) {
        self.dropped.inc();
    }

    pub fn set_connections(&self, count: usize) {
        self.connections.set(count as i64);
    }
}

/// Traffic with clients. Replication is left out, so a sum over brokers counts each byte once.
pub(crate) struct TopicMetrics([IntCounterVec; 3]);

pub(crate) struct TopicCounters {
    pub received_bytes: IntCounter,
    pub received_records: IntCounter,
    pub sent_bytes: IntCounter,
}

impl TopicMetrics {
    pub fn new(registry: &Registry) -> Self {
        let counters = [
            (
                "ottla_topic_received_bytes_total",
                "Bytes of batches appended for producers.",
            ),
            (
                "ottla_topic_received_records_total",
                "Records appended for producers.",
            ),
            (
                "ottla_topic_sent_bytes_total",
                "Bytes of batches sent to consumers.",
            ),
        ];
        Self(counters.map(|(name, help)| {
            register(
                registry,
                IntCounterVec::new(Opts::new(name, help), &["topic"]),
            )
        }))
    }

    pub fn counters(&self, topic: &str) -> TopicCounters {
        let [received_bytes, received_records, sent_bytes] = self
            .0
            .each_ref()
            .map(|counter| counter.with_label_values(&[topic]));
        TopicCounters {
            received_bytes,
            received_records,
            sent_bytes,
        }
    }

    pub fn forget(&self, topic: &str) {
        for counter in &self.0 {
            // It fails only if the series is gone already.
            let _ = counter.remove_label_values(&[topic]);
        }
    }
}
