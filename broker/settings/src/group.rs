//! Settings of one consumer group.

use std::time::Duration;

use crate::kind::int;
use crate::setting::settings;
use crate::{BrokerSettings, Setting, Values};

settings! {
    /// What is in force for one group that uses the `consumer` protocol.
    pub struct GroupSettings {
        /// The silence after which a member is removed.
        session_timeout: Duration = Setting::new("consumer.session.timeout.ms", int(1))
            .or("45000").inherits(&[("group.consumer.session.timeout.ms", 1)]),
        /// How often members are told to send a heartbeat.
        heartbeat_interval: Duration = Setting::new("consumer.heartbeat.interval.ms", int(1))
            .or("5000").inherits(&[("group.consumer.heartbeat.interval.ms", 1)]),
    }
}

pub(crate) fn table() -> impl Iterator<Item = Setting> {
    FIELDS.iter().map(|setting| setting.live())
}

impl GroupSettings {
    /// A group's `overrides` on top of the broker's defaults.
    pub fn resolve(overrides: &Values, broker: &BrokerSettings) -> Self {
        Self::read(overrides, broker.given())
    }
}
