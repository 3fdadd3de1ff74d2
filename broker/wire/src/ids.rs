//! Identifiers, epochs and offsets.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A broker or controller, as `--node-id` names it.
    NodeId(i32)
}
number! {
    /// One registration of a node. It rises with every restart.
    BrokerEpoch(i64)
}
number! {
    /// One term of a partition's leadership.
    LeaderEpoch(i32)
}
number! {
    /// A position in a partition. Ranges of offsets exclude their end.
    Offset(i64)
}
number! {
    /// An idempotent or transactional producer.
    ProducerId(i64)
}

impl LeaderEpoch {
    /// Kafka's "no epoch", which is below every real one.
    pub const NONE: Self = Self(-1);
}

impl Offset {
    /// Kafka's "no offset", which is below every real one.
    pub const NONE: Self = Self(-1);
    pub const ZERO: Self = Self(0);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

/// Text that is not an id as Kafka prints them.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an id: expected 22 characters of URL-safe base64")]
pub struct InvalidId(String);

macro_rules! unique {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).ok();
                let id = bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok());
                id.map(Self).ok_or_else(|| InvalidId(text.to_owned()))
            }
        }
    };
}

unique! {
    /// A cluster, from the day it formed.
    ClusterId
}
unique! {
    /// One life of a data directory: a wiped disk has a new id.
    DiskId
}
unique! {
    /// One life of a topic: a topic that is deleted and created again has a new id.
    TopicId
}

/// A partition of one life of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}
