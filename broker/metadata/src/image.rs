//! The metadata as of one point in its log.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_settings::BrokerSettings;
use ottla_wire::{BrokerEpoch, ClusterId, NodeId, PartitionId, ProducerId, TopicId};

use crate::access::AccessRules;
use crate::{Broker, FormatVersion, Layout, Lease, Overrides, Partition, Record, Topic};

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// The settings on which the controller and every leader must agree. They have the same name for a
/// topic and for a broker, and a value set for just one broker has no effect.
pub const SHARED_SETTINGS: [&str; 2] = [MIN_ISR, UNCLEAN_ELECTION];

static NO_OVERRIDES: Overrides = Overrides::new();

/// What is assigned to a broker, counting each move under way as done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    /// Partitions of which it is the preferred leader.
    pub leaders: usize,
}

/// Everything that the cluster has agreed on. It changes only through [`Image::apply`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub(crate) stored: Stored,
    /// The registrations, as the layout amends them.
    brokers: BTreeMap<NodeId, Broker>,
    names: BTreeMap<Arc<str>, TopicId>,
    loads: BTreeMap<NodeId, Load>,
    partition_count: usize,
}

/// The part of an image that a snapshot holds. The rest is derived from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stored {
    pub cluster_id: Option<ClusterId>,
    pub format: FormatVersion,
    pub layout: Layout,
    pub brokers: BTreeMap<NodeId, Broker>,
    pub last_broker_epoch: i64,
    pub topics: BTreeMap<TopicId, Topic>,
    pub cluster_settings: Overrides,
    pub node_settings: BTreeMap<NodeId, Overrides>,
    pub group_settings: BTreeMap<String, Overrides>,
    pub shared_settings: Overrides,
    pub next_producer_id: i64,
    pub leases: BTreeMap<NodeId, Lease>,
    pub planned_moves: BTreeMap<PartitionId, Vec<NodeId>>,
    pub access: AccessRules,
    pub falls_under_min_isr: u64,
}

impl Image {
    /// `None` until the cluster's first record.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.stored.cluster_id
    }

    pub fn format(&self) -> FormatVersion {
        self.stored.format
    }

    pub fn layout(&self) -> &Layout {
        &self.stored.layout
    }

    /// The replication factor of a topic for which neither its creator nor a setting gives one.
    pub fn default_replication_factor(&self) -> usize {
        self.size().clamp(1, 3)
    }

    /// How many brokers the cluster is meant to have, or has if that is more.
    pub fn size(&self) -> usize {
        self.hosts().count().max(self.stored.layout.size as usize)
    }

    /// The brokers that may be given replicas.
    pub fn hosts(&self) -> impl Iterator<Item = &Broker> {
        let retiring = &self.stored.layout.retiring;
        (self.brokers()).filter(|it| it.roles.broker && !retiring.contains(&it.id))
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    /// The node without the rack and the addresses that the layout gives it.
    pub fn registration(&self, id: NodeId) -> Option<&Broker> {
        self.stored.brokers.get(&id)
    }

    /// Every registered node in order of id, the fenced and the dedicated controllers included.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> + Clone {
        self.brokers.values()
    }

    /// Whether the node may join an ISR or be elected.
    pub fn is_active(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(Broker::is_active)
    }

    pub fn next_broker_epoch(&self) -> BrokerEpoch {
        BrokerEpoch(self.stored.last_broker_epoch + 1)
    }

    pub fn load(&self, id: NodeId) -> Load {
        self.loads.get(&id).copied().unwrap_or_default()
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.stored.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.names.get(name)?)
    }

    /// Every topic, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.names.values().filter_map(|id| self.topic(*id))
    }

    /// The topics whose names start with `prefix`, in order of name.
    pub fn topics_with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Topic> {
        let from = (
            std::ops::Bound::Included(prefix),
            std::ops::Bound::Unbounded,
        );
        (self.names.range::<str, _>(from))
            .take_while(move |(name, _)| name.starts_with(prefix))
            .filter_map(|(_, id)| self.topic(*id))
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partition(id.index)
    }

    /// Every partition, in order of id.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Topic, &Partition)> {
        let topics = self.stored.topics.values();
        topics.flat_map(|topic| topic.iter().map(move |(id, state)| (id, topic, state)))
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// One broker's dynamic settings, or with `None` the dynamic defaults of every broker.
    pub fn broker_overrides(&self, node: Option<NodeId>) -> &Overrides {
        match node {
            Some(id) => self.stored.node_settings.get(&id).unwrap_or(&NO_OVERRIDES),
            None => &self.stored.cluster_settings,
        }
    }

    /// What is in force on `node`, whose static settings are `fixed`. Resolve a topic's settings
    /// against this, apart from those that [`SHARED_SETTINGS`] names.
    pub fn broker_settings(&self, node: NodeId, fixed: &BrokerSettings) -> BrokerSettings {
        let mut dynamic = self.broker_overrides(None).clone();
        dynamic.extend(self.broker_overrides(Some(node)).clone());
        fixed.with(&dynamic)
    }

    /// The overrides of every consumer group that has any.
    pub fn group_overrides(&self) -> &BTreeMap<String, Overrides> {
        &self.stored.group_settings
    }

    /// The static values of [`SHARED_SETTINGS`] that are in force.
    pub fn shared_settings(&self) -> &Overrides {
        &self.stored.shared_settings
    }

    /// How many replicas must be in sync for the high watermark to move. Never above the
    /// replication factor, and never zero.
    pub fn min_isr(&self, topic: &Topic, partition: &Partition) -> usize {
        self.min_isr_of(topic, partition.replication_factor())
    }

    /// The minimum ISR of a partition of `topic` that has `replicas` replicas.
    pub fn min_isr_of(&self, topic: &Topic, replicas: usize) -> usize {
        let set = self.shared(topic, MIN_ISR).and_then(|n| n.parse().ok());
        let default = if replicas >= 3 { 2 } else { 1 };
        set.unwrap_or(default).min(replicas).max(1)
    }

    /// How often any partition has gone under its minimum ISR. It misses no fall, however short.
    pub fn falls_under_min_isr(&self) -> u64 {
        self.stored.falls_under_min_isr
    }

    pub fn allows_unclean_election(&self, topic: &Topic) -> bool {
        self.shared(topic, UNCLEAN_ELECTION) == Some("true")
    }

    fn shared<'a>(&'a self, topic: &'a Topic, name: &str) -> Option<&'a str> {
        let stored = &self.stored;
        [
            &topic.settings,
            &stored.cluster_settings,
            &stored.shared_settings,
        ]
        .into_iter()
        .find_map(|layer| layer.get(name).map(String::as_str))
    }

    pub fn access(&self) -> &AccessRules {
        &self.stored.access
    }

    pub fn next_producer_id(&self) -> ProducerId {
        ProducerId(self.stored.next_producer_id)
    }

    pub fn leases(&self) -> &BTreeMap<NodeId, Lease> {
        &self.stored.leases
    }

    /// Moves that wait for their turn, with their targets.
    pub fn planned_moves(&self) -> &BTreeMap<PartitionId, Vec<NodeId>> {
        &self.stored.planned_moves
    }

    /// Makes one change. A record about a topic that does not exist changes nothing.
    pub fn apply(&mut self, record: &Record) {
        let stored = &mut self.stored;
        match record {
            Record::Cluster(id, format) => {
                (stored.cluster_id, stored.format) = (Some(*id), *format)
            }
            Record::Access(change) => stored.access.apply(change),
            Record::Layout(layout) => {
                stored.layout = layout.clone();
                self.amend_brokers();
            }
            Record::Broker(broker) => {
                stored.last_broker_epoch = stored.last_broker_epoch.max(broker.epoch.0);
                stored.brokers.insert(broker.id, Broker::clone(broker));
                (self.brokers).insert(broker.id, stored.layout.amend(Broker::clone(broker)));
            }
            Record::Unregister(id) => {
                self.brokers.remove(id);
                stored.brokers.remove(id);
                stored.leases.remove(id);
                stored.node_settings.remove(id);
            }
            Record::CreateTopic(topic) => self.insert_topic(topic.clone()),
            Record::DeleteTopic(id) => self.remove_topic(*id),
            Record::Partition(id, partition) => self.set_partition(*id, partition),
            Record::TopicSettings(id, settings) => {
                if let Some(topic) = stored.topics.get_mut(id) {
                    topic.settings = settings.clone();
                }
                self.clear_void_elrs(Some(*id));
            }
            Record::BrokerSettings(Some(id), settings) => {
                let settings = (!settings.is_empty()).then(|| settings.clone());
                set(&mut stored.node_settings, *id, settings);
            }
            Record::BrokerSettings(None, settings) => {
                stored.cluster_settings = settings.clone();
                self.clear_void_elrs(None);
            }
            Record::GroupSettings(group, settings) => {
                let settings = (!settings.is_empty()).then(|| settings.clone());
                set(&mut stored.group_settings, group.clone(), settings);
            }
            Record::SharedSettings(settings) => {
                stored.shared_settings = settings.clone();
                self.clear_void_elrs(None);
            }
            Record::NextProducerId(id) => stored.next_producer_id = id.0,
            Record::Lease(id, lease) => set(&mut stored.leases, *id, lease.clone()),
            Record::PlannedMove(id, target) => {
                let wanted = !target.is_empty() && stored.topics.contains_key(&id.topic);
                set(
                    &mut stored.planned_moves,
                    *id,
                    wanted.then(|| target.clone()),
                );
            }
        }
    }

    pub(crate) fn amend_brokers(&mut self) {
        let amend = |(id, it): (&NodeId, &Broker)| (*id, self.stored.layout.amend(it.clone()));
        self.brokers = self.stored.brokers.iter().map(amend).collect();
    }

    pub(crate) fn insert_topic(&mut self, topic: Topic) {
        self.remove_topic(topic.id);
        for partition in &topic.partitions {
            self.count(partition, 1);
        }
        self.names.insert(topic.name.clone(), topic.id);
        self.stored.topics.insert(topic.id, topic);
    }

    fn remove_topic(&mut self, id: TopicId) {
        let Some(topic) = self.stored.topics.remove(&id) else {
            return;
        };
        self.names.remove(&topic.name);
        for (id, partition) in topic.iter() {
            self.count(partition, -1);
            self.stored.planned_moves.remove(&id);
        }
    }

    fn falls(&self, id: PartitionId, next: &Partition) -> bool {
        let (Some(topic), Some(before)) = (self.topic(id.topic), self.partition(id)) else {
            return false;
        };
        let is_under = |state: &Partition| state.isr.len() < self.min_isr(topic, state);
        next.isr.len() < before.isr.len() && is_under(next) && !is_under(before)
    }

    fn set_partition(&mut self, id: PartitionId, next: &Partition) {
        self.stored.falls_under_min_isr += u64::from(self.falls(id, next));
        let topic = self.stored.topics.get_mut(&id.topic);
        let (Some(topic), Ok(index)) = (topic, usize::try_from(id.index)) else {
            return;
        };
        if index == topic.partitions.len() {
            topic.partitions.push(next.clone());
            self.count(next, 1);
        } else if let Some(slot) = topic.partitions.get_mut(index) {
            let before = std::mem::replace(slot, next.clone());
            if before.target() != next.target() {
                self.count(&before, -1);
                self.count(next, 1);
                // Whoever moved it last wins over a plan that was made before.
                self.stored.planned_moves.remove(&id);
            }
        }
    }

    fn count(&mut self, partition: &Partition, step: isize) {
        self.partition_count = self.partition_count.saturating_add_signed(step);
        for (position, node) in partition.target().iter().enumerate() {
            let mut load = self.load(*node);
            load.replicas = load.replicas.saturating_add_signed(step);
            if position == 0 {
                load.leaders = load.leaders.saturating_add_signed(step);
            }
            set(&mut self.loads, *node, (load.replicas > 0).then_some(load));
        }
    }

    /// A lower minimum lets the high watermark move on without the ELR, which must go in the same
    /// step: no controller may ever see the one change without the other.
    fn clear_void_elrs(&mut self, only: Option<TopicId>) {
        let topics: Vec<&Topic> = match only {
            Some(id) => self.topic(id).into_iter().collect(),
            None => self.stored.topics.values().collect(),
        };
        let void: Vec<PartitionId> = (topics.into_iter())
            .flat_map(|topic| topic.iter().map(move |(id, state)| (id, topic, state)))
            .filter(|(_, topic, p)| !p.elr.is_empty() && p.isr.len() >= self.min_isr(topic, p))
            .map(|(id, ..)| id)
            .collect();
        for id in void {
            if let Some(topic) = self.stored.topics.get_mut(&id.topic) {
                topic.partitions[id.index as usize].elr.clear();
            }
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
