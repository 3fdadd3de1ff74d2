//! Kafka's admin API as pure functions of the metadata.
