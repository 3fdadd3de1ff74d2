//! Topic, broker and group settings under Kafka's names: their types, defaults and checks.
//!
//! Settings travel and are stored as [`Values`]. [`Scope`] checks them on the way in, and
//! [`BrokerSettings`], [`TopicSettings`] and [`GroupSettings`] are the typed result. The crate
//! knows nothing of where values are kept, and touches no socket, file or clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod broker;
mod error;
mod foreign;
mod group;
mod kind;
#[cfg(test)]
mod reference;
mod scope;
mod setting;
#[cfg(test)]
mod tests;
mod topic;

pub use broker::BrokerSettings;
pub use error::SettingError;
pub use group::GroupSettings;
pub use kind::{Kind, MAX_VALUE_LEN, items};
pub use scope::Scope;
pub use setting::{Setting, Synonym};
pub use topic::{CleanupPolicy, Compression, TimestampType, TopicSettings};

/// Values by the name of their setting.
pub type Values = std::collections::BTreeMap<String, String>;
