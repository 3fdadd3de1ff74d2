//! Consumer lag and open transactions. Each is reported by its coordinator alone.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::Moment;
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
    lag_records: IntGaugeVec,
    lag_seconds: GaugeVec,
    /// The labels that the two have now.
    series: BTreeSet<[String; 2]>,
    open_transactions: IntGauge,
    oldest_transaction: Gauge,
}

impl Gauges {
    pub fn new(registry: &Registry) -> Self {
        let labels = &["group", "topic"];
        let records = Opts::new(
            "ottla_consumer_group_lag_records",
            "Records after the group's committed offsets, over all partitions of the topic.",
        );
        let seconds = Opts::new(
            "ottla_consumer_group_lag_seconds",
            "For how long this broker has known of the oldest record that the group has not read.",
        );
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
            lag_records: register(registry, IntGaugeVec::new(records, labels)),
            lag_seconds: register(registry, GaugeVec::new(seconds, labels)),
            series: BTreeSet::new(),
            open_transactions: register(registry, open),
            oldest_transaction: register(registry, oldest),
        }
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

    fn publish_lags(&mut self) {
        let gauges = &mut self.coordination.gauges;
        let mut lags: Vec<_> = self
            .coordination
            .coordinators
            .lags(self.now.moment)
            .into_iter()
            .collect();
        lags.sort_by_key(|(_, lag)| -lag.records);
        let mut stale = std::mem::take(&mut gauges.series);
        for ((group, topic), lag) in lags.into_iter().take(MAX_SERIES) {
            let Some(topic) = self.image.topic(topic) else {
                continue;
            };
            let labels = [group.to_owned(), topic.name.to_string()];
            gauges
                .lag_records
                .with_label_values(&labels)
                .set(lag.records);
            gauges
                .lag_seconds
                .with_label_values(&labels)
                .set(lag.age.as_secs_f64());
            stale.remove(&labels);
            gauges.series.insert(labels);
        }
        for labels in stale {
            // They fail only for labels that are gone already.
            let _ = gauges.lag_records.remove_label_values(&labels);
            let _ = gauges.lag_seconds.remove_label_values(&labels);
        }
    }

    fn publish_transactions(&self) {
        let (gauges, now_ms) = (&self.coordination.gauges, self.now.unix_ms);
        let open = || self.coordination.coordinators.open_transactions();
        gauges.open_transactions.set(open().count() as i64);
        let age_ms = now_ms - open().fold(now_ms, i64::min);
        gauges.oldest_transaction.set(age_ms as f64 / 1000.0);
    }
}
