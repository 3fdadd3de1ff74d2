//! What a seed asks for: the cluster, its clients and its faults.
//!
//! Each run leaves out a random part of the workloads and the faults. A mix of everything would
//! keep the cluster too sick to reach the states in which the rest does harm.

use std::time::Duration;

use ottla_log::StoreConfig;
use ottla_settings::{BrokerSettings, Values};
use ottla_wire::NodeId;

use crate::clients::admin::Chore;
use crate::clients::group::Protocol;
use crate::dice::Dice;
use crate::faults::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Keeps everything, short of what DeleteRecords removes.
    Events,
    /// Compacted.
    Table,
    /// Under retention, and given more partitions now and then.
    Window,
    /// Deleted and created again.
    Scratch,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Events, Self::Table, Self::Window, Self::Scratch];

    pub fn name(self) -> &'static str {
        ["events", "table", "window", "scratch"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|topic| topic.name() == name)
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub nodes: Vec<NodeId>,
    pub racks: bool,
    /// The data threads of each node.
    pub shards: usize,
    pub replication_factor: i16,
    pub partitions: i32,
    pub segment_bytes: u32,
    pub topics: Vec<Topic>,
    /// The protocol of each member of the consumer group.
    pub members: Vec<Protocol>,
    pub transactional_ids: usize,
    pub chores: Vec<Chore>,
    /// The longest that a client rests between requests.
    pub pace_ms: u64,
    pub faults: Vec<Fault>,
    pub fault_gap_ms: u64,
    pub fault_phase: Duration,
    pub stragglers: u32,
    lag_limit_ms: u32,
    tiny_store: bool,
}

impl Scenario {
    pub fn draw(dice: &Dice) -> Self {
        use Protocol::{Classic, Consumer};
        fn some<T: Copy>(dice: &Dice, all: &[T], percent: u32) -> Vec<T> {
            all.iter()
                .copied()
                .filter(|_| dice.percent(percent))
                .collect()
        }
        let size = dice.pick(&[1, 2, 3, 3, 3, 3, 3, 3, 4, 4, 4, 5]);
        let groups: [&[Protocol]; 4] = [
            &[Classic; 2],
            &[Consumer; 2],
            &[Consumer; 3],
            &[Classic, Classic, Consumer],
        ];
        let pace_ms = dice.pick(&[100, 400, 400, 1000]);
        let is_maintenance = dice.percent(8);
        Self {
            nodes: (0..size).map(NodeId).collect(),
            racks: dice.percent(30),
            shards: dice.pick(&[1, 1, 2, 4]),
            replication_factor: size.min(dice.pick(&[2, 3, 3, 3, 3, 3])) as i16,
            partitions: dice.range(1..=3),
            segment_bytes: dice.pick(&[300, 2000, 20_000]),
            topics: [vec![Topic::Events], some(dice, &Topic::ALL[1..], 30)].concat(),
            members: if dice.percent(30) {
                dice.pick(&groups).to_vec()
            } else {
                Vec::new()
            },
            transactional_ids: dice.pick(&[0, 0, 0, 1, 2]),
            chores: match is_maintenance {
                true => Chore::MAINTENANCE.to_vec(),
                false => some(dice, &Chore::ALL, 30),
            },
            pace_ms,
            faults: some(
                dice,
                &Fault::ALL,
                if is_maintenance {
                    0
                } else {
                    dice.pick(&[15, 40, 80])
                },
            ),
            fault_gap_ms: dice.pick(&[1000, 3000, 5000]),
            fault_phase: dice.millis(3000, 4000 + 16 * pace_ms),
            stragglers: if is_maintenance {
                0
            } else {
                dice.pick(&[0, 0, 10, 100])
            },
            lag_limit_ms: dice.pick(&[1000, 2500, 10_000]),
            tiny_store: dice.percent(85),
        }
    }

    /// The nodes that found the quorum.
    pub fn founders(&self) -> &[NodeId] {
        &self.nodes[..self.nodes.len().min(3)]
    }

    /// Nothing goes wrong, so whatever the administrator does, every partition must keep a leader.
    pub fn forbids_outages(&self) -> bool {
        self.faults.is_empty() && self.stragglers == 0 && self.replication_factor >= 3
    }

    pub fn has(&self, topic: Topic) -> bool {
        self.topics.contains(&topic)
    }

    pub fn rack(&self, node: NodeId) -> Option<String> {
        self.racks.then(|| format!("rack-{}", node.0 % 3))
    }

    /// Kafka's longer timeouts are cut, so that they pass within a run.
    pub fn settings(&self, node: NodeId) -> BrokerSettings {
        let lag_limit = self.lag_limit_ms.to_string();
        let pairs = [
            ("auto.create.topics.enable", "false"),
            ("replica.lag.time.max.ms", &lag_limit),
            ("log.retention.check.interval.ms", "700"),
            ("log.cleaner.backoff.ms", "700"),
            ("offsets.topic.num.partitions", "2"),
            ("transaction.state.log.num.partitions", "2"),
            (
                "transaction.abort.timed.out.transaction.cleanup.interval.ms",
                "700",
            ),
            ("group.min.session.timeout.ms", "1000"),
            ("group.initial.rebalance.delay.ms", "200"),
            ("group.consumer.min.session.timeout.ms", "2500"),
            ("group.consumer.session.timeout.ms", "2500"),
            ("group.consumer.min.heartbeat.interval.ms", "400"),
            ("group.consumer.heartbeat.interval.ms", "400"),
        ];
        let mut values: Values = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        values.extend(self.rack(node).map(|rack| ("broker.rack".to_owned(), rack)));
        BrokerSettings::from_values(&values).expect("the simulator's settings are valid")
    }

    pub fn store(&self, seed: u64) -> StoreConfig {
        let config = StoreConfig::tiny(seed);
        match self.tiny_store {
            true => config,
            false => StoreConfig {
                tail_bytes: 1 << 20,
                large_append_bytes: 16 << 10,
                ..config
            },
        }
    }

    pub fn topic_settings(&self, topic: Topic) -> Vec<(&'static str, String)> {
        let own: &[(&str, &str)] = match topic {
            Topic::Table => &[
                ("cleanup.policy", "compact"),
                ("delete.retention.ms", "500"),
                ("min.cleanable.dirty.ratio", "0.01"),
                ("segment.ms", "1000"),
            ],
            Topic::Window => &[("retention.bytes", "3000"), ("retention.ms", "4000")],
            Topic::Events | Topic::Scratch => &[],
        };
        let own = own.iter().map(|(name, value)| (*name, (*value).to_owned()));
        own.chain([("internal.segment.bytes", self.segment_bytes.to_string())])
            .collect()
    }
}
