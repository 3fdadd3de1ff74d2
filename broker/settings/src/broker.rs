//! Broker settings.

use std::time::Duration;

use crate::kind::int;
use crate::setting::{HOUR, settings};
use crate::{Kind, Scope, Setting, SettingError, TopicSettings, Values, foreign, topic};

const UNLIMITED: &str = "2147483647";
const MIGRATIONS: &[&str] = &["bidirectional", "upgrade", "downgrade", "disabled"];
const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LEADER_ONLY: &str = "org.apache.kafka.common.replica.LeaderSelector";

settings! {
    /// What is in force on one broker.
    ///
    /// Build it with [`Self::from_values`] or [`Self::with`]. A topic default that is assigned to
    /// a field instead does not reach topics that have overrides.
    pub struct BrokerSettings {
        /// The partitions of a topic that is created without a count.
        num_partitions: i32 = Setting::new("num.partitions", int(1)).or("1").live(),
        /// The replicas of a topic that is created without a count. Unset, it is 3, or the
        /// cluster's size if that is less.
        default_replication_factor: Option<i32> =
            Setting::new("default.replication.factor", Kind::Int(1, i16::MAX as i32)).live(),
        /// Whether asking for a missing topic's metadata creates it. The operator turns it off.
        auto_create_topics: bool =
            Setting::new("auto.create.topics.enable", Kind::Boolean).or("true").live(),
        /// Whether topics can be deleted.
        delete_topic_enable: bool =
            Setting::new("delete.topic.enable", Kind::Boolean).or("true").live(),

        /// The broker's failure domain. Replicas are spread over racks.
        rack: Option<String> = Setting::new("broker.rack", Kind::Text),
        /// The silence after which the controller fences a broker.
        broker_session_timeout: Duration =
            Setting::new("broker.session.timeout.ms", int(1)).or("3000"),
        /// How often a broker tells the controller that it is alive.
        broker_heartbeat_interval: Duration =
            Setting::new("broker.heartbeat.interval.ms", int(1)).or("500"),
        /// How long a follower may stay behind before it leaves the ISR.
        replica_lag_time_max: Duration =
            Setting::new("replica.lag.time.max.ms", Kind::Long(1)).or("10000"),
        /// Where a consumer that sets `client.rack` reads: in its rack, or from the leader.
        replica_selector: String =
            Setting::new("replica.selector.class", Kind::OneOf(&[RACK_AWARE, LEADER_ONLY]))
                .or(RACK_AWARE),
        /// The bytes a second that a broker sends to replicas that are being moved.
        leader_throttled_rate: u64 =
            Setting::new("leader.replication.throttled.rate", Kind::Long(1))
                .or("104857600").live(),
        /// A second limit on the same traffic: the sending broker keeps to the lower of the two.
        follower_throttled_rate: u64 =
            Setting::new("follower.replication.throttled.rate", Kind::Long(1))
                .or("104857600").live(),
        /// Whether leadership returns to each partition's first replica once that is in sync.
        auto_leader_rebalance: bool =
            Setting::new("auto.leader.rebalance.enable", Kind::Boolean).or("true").live(),
        /// How often the controller looks for leadership to return.
        leader_imbalance_check_interval: Duration =
            Setting::new("leader.imbalance.check.interval.seconds", Kind::Long(1)).or("5"),

        /// The largest request. A larger one closes its connection.
        socket_request_max_bytes: usize =
            Setting::new("socket.request.max.bytes", int(1)).or("104857600"),
        /// The most bytes of records in one fetch, unless its first batch is larger.
        fetch_max_bytes: usize = Setting::new("fetch.max.bytes", int(1024)).or("57671680"),
        /// The most fetch sessions that a broker keeps.
        fetch_session_slots: usize =
            Setting::new("max.incremental.fetch.session.cache.slots", int(0)).or("1000"),
        /// The most partitions in one page of DescribeTopicPartitions.
        max_request_partitions: usize =
            Setting::new("max.request.partition.size.limit", int(1)).or("2000"),
        /// The silence after which a client's connection is closed; -1 for never.
        connections_max_idle: Option<Duration> =
            Setting::new("connections.max.idle.ms", Kind::Long(-1)).or("600000"),
        /// The most client connections to one broker.
        max_connections: usize = Setting::new("max.connections", int(0)).or(UNLIMITED).live(),
        /// The most client connections to one broker from one address.
        max_connections_per_ip: usize =
            Setting::new("max.connections.per.ip", int(0)).or(UNLIMITED).live(),

        /// Principals that are allowed everything, separated by `;`.
        super_users: Option<String> = Setting::new("super.users", Kind::Text),
        /// Whether every user may do anything with a resource that no ACL at all speaks of.
        allow_everyone_if_no_acl_found: bool =
            Setting::new("allow.everyone.if.no.acl.found", Kind::Boolean).or("false"),
        /// How long a SASL session lasts before the client must authenticate again; 0 for ever.
        connections_max_reauth: Duration =
            Setting::new("connections.max.reauth.ms", Kind::Long(0)).or("0"),

        /// How often retention is applied.
        log_retention_check_interval: Duration =
            Setting::new("log.retention.check.interval.ms", Kind::Long(1)).or("300000"),
        /// How long compaction rests when it finds nothing to do.
        log_cleaner_backoff: Duration =
            Setting::new("log.cleaner.backoff.ms", Kind::Long(0)).or("15000"),
        /// The memory for the keys of one round of compaction.
        log_cleaner_buffer_bytes: usize =
            Setting::new("log.cleaner.dedupe.buffer.size", Kind::Long(1024)).or("33554432"),

        /// The memory that groups, offsets and transactional ids may take on one broker. New ones
        /// are refused from three quarters of it on. Kafka has no such setting.
        coordinator_max_bytes: usize =
            Setting::new("coordinator.max.bytes", Kind::Long(1 << 20)).or("268435456").live(),
        /// The shortest session that a member of a classic group may ask for.
        group_min_session_timeout: Duration =
            Setting::new("group.min.session.timeout.ms", int(0)).or("6000"),
        /// The longest session that a member of a classic group may ask for.
        group_max_session_timeout: Duration =
            Setting::new("group.max.session.timeout.ms", int(0)).or("1800000"),
        /// How long an empty classic group waits for more members before it first assigns.
        group_initial_rebalance_delay: Duration =
            Setting::new("group.initial.rebalance.delay.ms", int(0)).or("3000"),
        /// The most members of a classic group.
        group_max_size: usize = Setting::new("group.max.size", int(1)).or(UNLIMITED),
        /// The silence after which a member of a `consumer` group is removed.
        consumer_session_timeout: Duration =
            Setting::new("group.consumer.session.timeout.ms", int(1)).or("45000"),
        /// The shortest session that a `consumer` group may be given.
        consumer_min_session_timeout: Duration =
            Setting::new("group.consumer.min.session.timeout.ms", int(1)).or("45000"),
        /// The longest session that a `consumer` group may be given.
        consumer_max_session_timeout: Duration =
            Setting::new("group.consumer.max.session.timeout.ms", int(1)).or("60000"),
        /// How often members of a `consumer` group are told to send a heartbeat.
        consumer_heartbeat_interval: Duration =
            Setting::new("group.consumer.heartbeat.interval.ms", int(1)).or("5000"),
        /// The shortest heartbeat interval that a `consumer` group may be given.
        consumer_min_heartbeat_interval: Duration =
            Setting::new("group.consumer.min.heartbeat.interval.ms", int(1)).or("5000"),
        /// The longest heartbeat interval that a `consumer` group may be given.
        consumer_max_heartbeat_interval: Duration =
            Setting::new("group.consumer.max.heartbeat.interval.ms", int(1)).or("15000"),
        /// The most members of a `consumer` group.
        consumer_max_size: usize = Setting::new("group.consumer.max.size", int(1)).or(UNLIMITED),
        /// The assignors that `consumer` groups may choose. The first is the default.
        consumer_assignors: Vec<String> =
            Setting::new("group.consumer.assignors", Kind::ListOf(&["uniform", "range"]))
                .or("uniform,range"),
        /// Which way a group that has members may change between the two protocols.
        consumer_migration_policy: String =
            Setting::new("group.consumer.migration.policy", Kind::OneOf(MIGRATIONS))
                .or("bidirectional"),

        /// The most bytes of metadata with a committed offset.
        offset_metadata_max_bytes: usize =
            Setting::new("offset.metadata.max.bytes", int(0)).or("4096"),
        /// How long offsets outlive their group's last member.
        offsets_retention: Duration = Setting::new("offsets.retention.minutes", int(1)).or("10080"),
        /// How often expired offsets are removed.
        offsets_retention_check_interval: Duration =
            Setting::new("offsets.retention.check.interval.ms", Kind::Long(1)).or("600000"),
        /// How long a coordinator waits for its write to commit.
        offsets_commit_timeout: Duration =
            Setting::new("offsets.commit.timeout.ms", int(1)).or("5000"),
        /// The partitions of `__consumer_offsets`, when it is created.
        offsets_topic_partitions: i32 =
            Setting::new("offsets.topic.num.partitions", int(1)).or("50"),
        /// The replicas of `__consumer_offsets`. A smaller cluster has fewer until it grows.
        offsets_topic_replication_factor: i16 =
            Setting::new("offsets.topic.replication.factor", Kind::Short(1)).or("3"),
        /// The segment size of `__consumer_offsets`, when it is created.
        offsets_topic_segment_bytes: u64 =
            Setting::new("offsets.topic.segment.bytes", int(1024 * 1024)).or("104857600"),

        /// The longest timeout that a transaction may ask for.
        transaction_max_timeout: Duration =
            Setting::new("transaction.max.timeout.ms", int(1)).or("900000"),
        /// How long an unused transactional id is remembered.
        transactional_id_expiration: Duration =
            Setting::new("transactional.id.expiration.ms", int(1)).or("604800000"),
        /// The partitions of `__transaction_state`, when it is created.
        transaction_topic_partitions: i32 =
            Setting::new("transaction.state.log.num.partitions", int(1)).or("50"),
        /// The replicas of `__transaction_state`. A smaller cluster has fewer until it grows.
        transaction_topic_replication_factor: i16 =
            Setting::new("transaction.state.log.replication.factor", Kind::Short(1)).or("3"),
        /// The `min.insync.replicas` of `__transaction_state`, when it is created.
        transaction_topic_min_isr: Option<usize> =
            Setting::new("transaction.state.log.min.isr", int(1)),
        /// The segment size of `__transaction_state`, when it is created.
        transaction_topic_segment_bytes: u64 =
            Setting::new("transaction.state.log.segment.bytes", int(1024 * 1024)).or("104857600"),
        /// How long a partition remembers a producer that has stopped writing to it.
        producer_id_expiration: Duration =
            Setting::new("producer.id.expiration.ms", int(1)).or("86400000"),
    }
    with {
        /// What a topic without overrides gets.
        pub topic_defaults: TopicSettings,
        given: Values,
    }
}

pub(crate) fn table() -> impl Iterator<Item = Setting> {
    let own = FIELDS.iter().copied().chain(foreign::inert());
    own.chain(topic::table().flat_map(topic_defaults))
}

/// The broker settings that supply the default of a topic setting.
fn topic_defaults(topic: Setting) -> impl Iterator<Item = Setting> {
    let synonyms = topic.synonyms.iter().enumerate();
    synonyms.map(move |(rank, &(name, scale))| {
        let is_last = rank + 1 == topic.synonyms.len();
        let default = match (topic.default.filter(|_| is_last), scale) {
            (Some("604800000"), HOUR) => Some("168"),
            (default, _) => default,
        };
        let kind = match topic.kind {
            Kind::Long(min) if scale > 1 => int(min as i32),
            kind => kind,
        };
        Setting {
            name,
            kind,
            default,
            synonyms: &[],
            ..topic
        }
    })
}

impl BrokerSettings {
    /// The settings that a person wrote, checked, on top of the defaults.
    pub fn from_values(written: &Values) -> Result<Self, SettingError> {
        let given = Scope::Broker.canonical(written)?;
        Scope::Broker.check_together(&given, &given)?;
        Ok(Self::from_given(given))
    }

    /// These settings with `overrides` on top, which were checked when they were stored.
    pub fn with(&self, overrides: &Values) -> Self {
        let mut given = self.given.clone();
        given.extend(overrides.clone());
        Self::from_given(given)
    }

    fn from_given(given: Values) -> Self {
        let topic_defaults = TopicSettings::from_values(&Values::new(), &given);
        Self::read(&given, &given, topic_defaults, given.clone())
    }

    /// The values that were set, as opposed to left at their defaults.
    pub fn given(&self) -> &Values {
        &self.given
    }

    /// Whether a consumer that names its rack is sent to a replica there.
    pub fn fetches_from_nearest(&self) -> bool {
        self.replica_selector == RACK_AWARE
    }
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self::from_given(Values::new())
    }
}
