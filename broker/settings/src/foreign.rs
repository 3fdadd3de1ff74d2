//! Kafka's settings that have no meaning here, but that people bring along.

use crate::kind::int;
use crate::{Kind, Setting};

const THREADS: &str = "Threads follow the CPU limit, or `--threads`.";
const BUFFERS: &str = "The kernel sizes socket buffers.";
const STREAMED: &str = "Leaders stream to followers, which don't fetch.";
const LOADING: &str = "A coordinator loads its partition in reads of a fixed size.";
const AT_ONCE: &str = "A group is assigned as soon as it changes.";
const OWN_TIMER: &str = "Each transaction and each id has a timer of its own.";
const SAFETY: &str = "It is always on.";

/// Tuning that can be dropped without harm: name, kind, Kafka's default, and why.
const INERT: &[(&str, Kind, &str, &str)] = &[
    ("background.threads", int(1), "10", THREADS),
    ("group.coordinator.threads", int(1), "4", THREADS),
    ("log.cleaner.threads", int(0), "1", THREADS),
    ("num.io.threads", int(1), "8", THREADS),
    ("num.network.threads", int(1), "3", THREADS),
    ("num.recovery.threads.per.data.dir", int(1), "2", THREADS),
    ("queued.max.requests", int(1), "500", THREADS),
    ("socket.receive.buffer.bytes", int(-1), "102400", BUFFERS),
    ("socket.send.buffer.bytes", int(-1), "102400", BUFFERS),
    ("num.replica.fetchers", int(1), "1", STREAMED),
    ("replica.fetch.max.bytes", int(0), "1048576", STREAMED),
    ("replica.fetch.min.bytes", int(0), "1", STREAMED),
    (
        "replica.fetch.response.max.bytes",
        int(0),
        "10485760",
        STREAMED,
    ),
    ("replica.fetch.wait.max.ms", int(0), "500", STREAMED),
    (
        "replica.socket.receive.buffer.bytes",
        int(-1),
        "65536",
        STREAMED,
    ),
    ("offsets.load.buffer.size", int(1), "5242880", LOADING),
    (
        "transaction.state.log.load.buffer.size",
        int(1),
        "5242880",
        LOADING,
    ),
    ("controlled.shutdown.enable", Kind::Boolean, "true", SAFETY),
    ("log.cleaner.enable", Kind::Boolean, "true", SAFETY),
    (
        "transaction.partition.verification.enable",
        Kind::Boolean,
        "true",
        SAFETY,
    ),
    (
        "sasl.kerberos.min.time.before.relogin",
        Kind::Long(i64::MIN),
        "60000",
        "There is no Kerberos.",
    ),
    (
        "group.coordinator.append.linger.ms",
        int(-1),
        "-1",
        "Writes are batched by the journal, without a timer.",
    ),
    (
        "group.consumer.assignment.interval.ms",
        int(0),
        "1000",
        AT_ONCE,
    ),
    (
        "group.consumer.assignor.offload.enable",
        Kind::Boolean,
        "true",
        AT_ONCE,
    ),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        int(1),
        "10000",
        OWN_TIMER,
    ),
    (
        "transaction.remove.expired.transaction.cleanup.interval.ms",
        int(1),
        "3600000",
        OWN_TIMER,
    ),
    (
        "producer.id.expiration.check.interval.ms",
        int(1),
        "600000",
        "Producers expire when retention is applied.",
    ),
    (
        "replica.alter.log.dirs.io.max.bytes.per.second",
        Kind::Long(0),
        "9223372036854775807",
        "A broker has one data directory.",
    ),
];

pub(crate) fn inert() -> impl Iterator<Item = Setting> {
    INERT
        .iter()
        .map(|&(name, kind, default, why)| Setting::new(name, kind).or(default).live().ignored(why))
}

const IDENTITY: &str = "the id comes from --node-id, which the operator sets";
const DIRECTORY: &str = "the directory comes from --data-dir, or spec.storage";
const LISTENERS: &str = "listeners come from --listen, or spec.listeners";
const QUORUM: &str = "the quorum comes from --seeds, or spec.controllers";
const REMOVED: &str = "Kafka 4.0 removed it, with the old message formats";

/// Names that are refused, each with what to do instead.
pub(crate) const UNSUPPORTED: &[(&str, &str)] = &[
    ("broker.id", IDENTITY),
    ("node.id", IDENTITY),
    ("log.dir", DIRECTORY),
    ("log.dirs", DIRECTORY),
    ("metadata.log.dir", DIRECTORY),
    ("listeners", LISTENERS),
    ("advertised.listeners", LISTENERS),
    ("inter.broker.listener.name", LISTENERS),
    ("listener.security.protocol.map", LISTENERS),
    ("controller.listener.names", QUORUM),
    ("controller.quorum.bootstrap.servers", QUORUM),
    ("controller.quorum.voters", QUORUM),
    ("process.roles", QUORUM),
    ("zookeeper.connect", QUORUM),
    (
        "inter.broker.protocol.version",
        "brokers agree on their protocol by themselves",
    ),
    ("log.message.downconversion.enable", REMOVED),
    ("log.message.format.version", REMOVED),
    ("message.downconversion.enable", REMOVED),
    ("message.format.version", REMOVED),
    (
        "message.timestamp.difference.max.ms",
        "use message.timestamp.before.max.ms and message.timestamp.after.max.ms",
    ),
];
