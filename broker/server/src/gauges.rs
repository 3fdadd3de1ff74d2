//! The gauges that are worked out when they are scraped.
//!
//! A partition is counted by its leader, and one without a leader by the active controller. So a
//! sum over all nodes counts each once.

use ottla_metadata::Image;
use ottla_node::PEER_LISTENER;
use ottla_quorum::{Leadership, Status};
use ottla_wire::NodeId;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntGauge, IntGaugeVec, Opts};

use crate::Config;

/// When the certificate that each port now serves expires. This may read its files.
pub(crate) fn certificates(config: &Config) -> prometheus::Result<Vec<MetricFamily>> {
    let name = "ottla_certificate_expiry_timestamp_seconds";
    let help = "When the certificate that a listener serves expires.";
    let gauges = IntGaugeVec::new(Opts::new(name, help), &["listener"])?;
    let peer = config
        .peer_tls
        .iter()
        .map(|tls| (PEER_LISTENER, tls.get().acceptor));
    let listeners = config.listeners.iter();
    let listeners = listeners.filter_map(|it| Some((&*it.name, it.tls.as_ref()?.get())));
    for (listener, acceptor) in listeners.chain(peer) {
        if let Some(expiry) = acceptor.expiry {
            gauges
                .with_label_values(&[listener])
                .set(expiry.as_secs() as i64);
        }
    }
    let families = gauges.collect().into_iter();
    Ok(families
        .filter(|family| !family.get_metric().is_empty())
        .collect())
}

#[derive(Debug, Default)]
pub(crate) struct Census {
    replicas: i64,
    led: i64,
    under_replicated: i64,
    under_min_isr: i64,
    moving: i64,
    offline: i64,
    fenced: i64,
    is_leader: bool,
    has_leader: bool,
    is_voter: bool,
    term: u64,
}

impl Census {
    pub fn take(image: &Image, me: NodeId, leadership: Leadership, quorum: &Status) -> Self {
        let is_leader = leadership.confirmed;
        let mut census = Self {
            is_leader,
            has_leader: leadership.leader.is_some(),
            is_voter: quorum
                .members
                .iter()
                .any(|it| it.voter && it.member.node == me),
            term: leadership.term,
            fenced: image
                .brokers()
                .filter(|broker| is_leader && broker.fenced)
                .count() as i64,
            ..Self::default()
        };
        for (_, topic, partition) in image.partitions() {
            census.replicas += i64::from(partition.replicas.contains(&me));
            if !partition.leader.map_or(is_leader, |leader| leader == me) {
                continue;
            }
            census.led += i64::from(partition.leader.is_some());
            census.offline += i64::from(partition.leader.is_none());
            census.under_replicated += i64::from(partition.is_under_replicated());
            census.under_min_isr +=
                i64::from(partition.isr.len() < image.min_isr(topic, partition));
            census.moving += i64::from(partition.is_moving());
        }
        census
    }

    pub fn families(&self) -> prometheus::Result<Vec<MetricFamily>> {
        let mut families = Vec::new();
        let mut gauge = |name: &str, value: i64, help: &str| {
            let gauge = IntGauge::new(format!("ottla_{name}"), help)?;
            gauge.set(value);
            families.extend(gauge.collect());
            prometheus::Result::Ok(())
        };
        gauge("replicas", self.replicas, "Replicas on this node.")?;
        gauge(
            "partitions_led",
            self.led,
            "Partitions that this node leads.",
        )?;
        let help = "Partitions with a replica out of sync.";
        gauge("partitions_under_replicated", self.under_replicated, help)?;
        let help = "Partitions with too few in-sync replicas to take acks=all writes.";
        gauge("partitions_under_min_isr", self.under_min_isr, help)?;
        gauge(
            "partitions_moving",
            self.moving,
            "Partitions whose replicas are being moved.",
        )?;
        gauge(
            "partitions_offline",
            self.offline,
            "Partitions without a leader.",
        )?;
        gauge(
            "nodes_fenced",
            self.fenced,
            "Nodes that the controller takes to be down.",
        )?;
        gauge(
            "quorum_is_leader",
            self.is_leader.into(),
            "Whether this node is the active controller.",
        )?;
        let help = "Whether this node is in touch with a leader of the metadata quorum.";
        gauge("quorum_has_leader", self.has_leader.into(), help)?;
        gauge(
            "quorum_is_voter",
            self.is_voter.into(),
            "Whether this node votes in the metadata quorum.",
        )?;
        gauge(
            "quorum_term",
            self.term as i64,
            "Rises with each election in the quorum.",
        )?;
        Ok(families)
    }
}
