//! What may differ in any reply. docs/compatibility.md lists the same for users.
//!
//! Beside these: the order of a list that is a set, the wording of an error's message, and the
//! deliberate differences that a scenario pins where it meets them.

/// Ids that a broker makes up: the field, and the kind of id that it holds.
pub const GENERATED: &[(&str, &str)] = &[
    ("ClusterId", "cluster"),
    ("Leader", "member"),
    ("MemberId", "member"),
    ("OngoingTxnProducerId", "producer"),
    ("ProducerId", "producer"),
    ("ReplicaDirectoryId", "disk"),
    ("SessionId", "session"),
    ("TopicId", "topic"),
];

/// Addresses, clocks, disk sizes and prose. Only whether they are set is compared.
pub const OWN: &[&str] = &[
    "BatchIndexErrorMessage",
    "Documentation",
    "FinalizedFeaturesEpoch",
    "Host",
    "LastCaughtUpTimestamp",
    "LastFetchTimestamp",
    "LogAppendTimeMs",
    "LogDir",
    "Port",
    "TotalBytes",
    "TransactionStartTimeMs",
    "UsableBytes",
];

/// Paths that are not compared, by API.
pub const IGNORED: &[(&str, &str)] = &[
    // Kafka gives a new cluster a dynamic default for it. Ours follows the replication factor.
    ("*", "*.Configs[min.insync.replicas].ConfigSource"),
    ("*", "*.Configs[min.insync.replicas].Synonyms*"),
    // Prose, on success too.
    ("CreateAcls", "Results*.ErrorMessage"),
    ("FindCoordinator", "ErrorMessage"),
    ("UpdateFeatures", "Results*.ErrorMessage"),
    // The two metadata logs hold different records.
    ("DescribeQuorum", "*.HighWatermark"),
    ("DescribeQuorum", "*.LeaderEpoch"),
    ("DescribeQuorum", "*.LogEndOffset"),
];
