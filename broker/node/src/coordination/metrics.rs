//! Consumer lag and open transactions. Each is reported by its coordinator alone.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ottla_coordinator::Lag;
use ottla_wire::Moment;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, GaugeVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::Node;
use crate::metrics::register;

const INTERVAL: Duration = Duration::from_secs(5);
/// How long the leaders get to say where their partitions end.
const SURVEY_TIME: Duration = Duration::from_millis(100);
/// The most pairs of a group and a topic that a node reports: those furthest behind.
const MAX_SERIES: usize = 10_000;

pub(super) struct Gauges {
    pub due: Moment,
    is_surveying: bool,
    lags: Lags,
    open_transactions: IntGauge,
    oldest_transaction: Gauge,
}

impl Gauges {
    pub fn new(registry: &Registry) -> Self {
        let open = IntGauge::new(
            "ottla_transactions_open",
            "Transactions that have not completed.",
        );
        let oldest = Gauge::new(
            "ottla_transaction_oldest_open_seconds",
            "The age of the oldest transaction that has not completed.",
        );
        Self {
            due: Moment::default(),
            is_surveying: false,
            lags: register(registry, Lags::new()),
            open_transactions: register(registry, open),
            oldest_transaction: register(registry, oldest),
        }
    }
}

/// Lags by group and topic.
type Snapshot = Arc<[([Arc<str>; 2], Lag)]>;

/// The node only swaps in a snapshot. Series are made of it on the thread that serves a scrape, so
/// that neither the work nor a lock that is held for it delays a client.
#[derive(Clone)]
struct Lags {
    latest: Arc<Mutex<Snapshot>>,
    descriptions: Vec<Desc>,
}

impl Lags {
    fn new() -> prometheus::Result<Self> {
        let (records, seconds) = Self::empty_gauges()?;
        let descriptions = records.desc().into_iter().chain(seconds.desc());
        Ok(Self {
            latest: Arc::default(),
            descriptions: descriptions.cloned().collect(),
        })
    }

    fn empty_gauges() -> prometheus::Result<(IntGaugeVec, GaugeVec)> {
        let labels = &["group", "topic"];
        let records = Opts::new(
            "ottla_consumer_group_lag_records",
            "Records after the group's committed offsets, over all partitions of the topic.",
        );
        let seconds = Opts::new(
            "ottla_consumer_group_lag_seconds",
            "For how long this broker has known of the oldest record that the group has not read.",
        );
        Ok((
            IntGaugeVec::new(records, labels)?,
            GaugeVec::new(seconds, labels)?,
        ))
    }

    fn replace(&self, snapshot: Snapshot) {
        *self.latest.lock().expect("no holder panics") = snapshot;
    }
}

impl Collector for Lags {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let snapshot = self.latest.lock().expect("no holder panics").clone();
        let (records, seconds) = Self::empty_gauges().expect("they were valid when registered");
        for ([group, topic], lag) in snapshot.iter() {
            let labels = [&**group, &**topic];
            records.with_label_values(&labels).set(lag.records);
            seconds
                .with_label_values(&labels)
                .set(lag.age.as_secs_f64());
        }
        let mut families = records.collect();
        families.extend(seconds.collect());
        families
    }
}

impl Node {
    pub(super) fn step_gauges(&mut self) {
        let (cx, coordination) = self.coordination();
        let gauges = &mut coordination.gauges;
        if cx.now.moment < gauges.due {
            return;
        }
        gauges.is_surveying = !gauges.is_surveying;
        if gauges.is_surveying {
            gauges.due = cx.now.moment + SURVEY_TIME;
            coordination.coordinators.survey_ends(&cx);
        } else {
            gauges.due = cx.now.moment + INTERVAL;
            self.publish_lags();
            self.publish_transactions();
        }
    }

    fn publish_lags(&self) {
        let lags = self.coordination.coordinators.lags(self.now.moment);
        let mut lags = Vec::from_iter(lags);
        if lags.len() > MAX_SERIES {
            lags.select_nth_unstable_by_key(MAX_SERIES, |(_, lag)| -lag.records);
            lags.truncate(MAX_SERIES);
        }
        let named = lags.into_iter().filter_map(|((group, topic), lag)| {
            Some(([group.into(), self.image.topic(topic)?.name.clone()], lag))
        });
        self.coordination.gauges.lags.replace(named.collect());
    }

    fn publish_transactions(&self) {
        let (gauges, now_ms) = (&self.coordination.gauges, self.now.unix_ms);
        let open = || self.coordination.coordinators.open_transactions();
        gauges.open_transactions.set(open().count() as i64);
        let age_ms = now_ms - open().fold(now_ms, i64::min);
        gauges.oldest_transaction.set(age_ms as f64 / 1000.0);
    }
}
