//! Which internal partition holds a group or a transactional id.

use std::fmt;

use ottla_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

/// The two internal topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Groups,
    Transactions,
}

impl Kind {
    pub fn topic(self) -> &'static str {
        match self {
            Self::Groups => OFFSETS_TOPIC,
            Self::Transactions => TRANSACTIONS_TOPIC,
        }
    }

    pub fn of_topic(name: &str) -> Option<Self> {
        [Self::Groups, Self::Transactions]
            .into_iter()
            .find(|kind| kind.topic() == name)
    }
}

/// A partition of an internal topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    pub kind: Kind,
    pub index: i32,
}

impl Shard {
    /// The shard of `key`, by Java's string hash, as tools that look into these topics expect.
    pub fn of_key(kind: Kind, key: &str, partitions: i32) -> Self {
        let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = key.encode_utf16().fold(0, step);
        let index = hash.checked_abs().unwrap_or(0) % partitions;
        Self { kind, index }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind.topic(), self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_land_where_kafka_puts_them() {
        let index = |key| Shard::of_key(Kind::Groups, key, 50).index;
        assert_eq!(index("hello"), 99_162_322 % 50);
        assert_eq!(
            index("\u{1f600}"),
            1_772_899 % 50,
            "hashed as two UTF-16 units"
        );
        assert_eq!(index("polygenelubricants"), 0, "the hash is i32::MIN");
    }
}
