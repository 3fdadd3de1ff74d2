//! What a node counts about requests and topics. Each series is looked up once, and then kept.

use std::time::Duration;

use ottla_wire::api::{ApiKey, Header};
use ottla_wire::{Chunk, ErrorCode, Payload};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};
use rustc_hash::FxHashMap;

const DURATION_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
];

pub(crate) fn register<C: Collector + Clone + 'static>(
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
            "Errors that clients were sent: one a partition, for calls that name partitions.",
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

/// Where the frame that answers a request has its one error code, for the calls that have just one.
#[derive(Clone, Copy)]
pub(crate) struct ErrorPlace(u8);

impl ErrorPlace {
    pub fn of(request: &Header) -> Option<Self> {
        let (api, version) = (request.api()?, request.version);
        let follows_throttle_time = match api {
            ApiKey::JoinGroup => version >= 2,
            ApiKey::Heartbeat | ApiKey::LeaveGroup | ApiKey::SyncGroup => version >= 1,
            ApiKey::AddOffsetsToTxn
            | ApiKey::ConsumerGroupHeartbeat
            | ApiKey::EndTxn
            | ApiKey::InitProducerId => true,
            ApiKey::SaslAuthenticate if version >= 1 => false,
            _ => return None,
        };
        let header = 8 + u8::from(api.response_header_version(version) > 0);
        Some(Self(header + 4 * u8::from(follows_throttle_time)))
    }

    pub fn read(self, frame: &Payload) -> Option<ErrorCode> {
        let Chunk::Bytes(start) = frame.chunks().first()? else {
            return None;
        };
        let code = start.get(self.0.into()..)?.first_chunk()?;
        ErrorCode::try_from_code(i16::from_be_bytes(*code))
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

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::{Encodable, Message};
    use ottla_wire::api;

    use super::*;

    fn check<R: Encodable + Message>(api: ApiKey, with_code: impl Fn(i16) -> R) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            let request = Header {
                key: api as i16,
                version,
                correlation_id: -1,
                client_id: Default::default(),
            };
            for error in [None, Some(ErrorCode::NotCoordinator)] {
                let reply = api::reply(&request, &with_code(error.map_or(0, |it| it.code())));
                let found = ErrorPlace::of(&request).unwrap().read(&reply.unwrap());
                assert_eq!(found, error, "{api:?} {version}");
            }
        }
    }

    #[test]
    fn an_error_is_found_in_an_encoded_reply_at_every_version() {
        macro_rules! check {
            ($($api:ident $reply:ident),*) => {
                $(check(ApiKey::$api, |code| $reply::default().with_error_code(code));)*
            };
        }
        check!(JoinGroup JoinGroupResponse, SyncGroup SyncGroupResponse, EndTxn EndTxnResponse);
        check!(Heartbeat HeartbeatResponse, LeaveGroup LeaveGroupResponse);
        check!(AddOffsetsToTxn AddOffsetsToTxnResponse, InitProducerId InitProducerIdResponse);
        check!(ConsumerGroupHeartbeat ConsumerGroupHeartbeatResponse);
    }
}
