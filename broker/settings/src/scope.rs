//! Finding a setting by name, or the name that was meant.

use std::fmt;
use std::sync::LazyLock;

use crate::error::shortened;
use crate::{Setting, SettingError, Values, broker, foreign, group, topic};

/// What a setting applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Broker,
    Group,
}

static TOPIC: LazyLock<Vec<Setting>> = LazyLock::new(|| by_name(topic::table()));
static BROKER: LazyLock<Vec<Setting>> = LazyLock::new(|| by_name(broker::table()));
static GROUP: LazyLock<Vec<Setting>> = LazyLock::new(|| by_name(group::table()));

fn by_name(table: impl Iterator<Item = Setting>) -> Vec<Setting> {
    let mut table: Vec<_> = table.collect();
    table.sort_by_key(|setting| setting.name);
    table
}

impl Scope {
    /// Every setting of this scope, by name.
    pub fn all(self) -> &'static [Setting] {
        match self {
            Self::Topic => &TOPIC,
            Self::Broker => &BROKER,
            Self::Group => &GROUP,
        }
    }

    pub fn get(self, name: &str) -> Option<&'static Setting> {
        let found = self
            .all()
            .binary_search_by_key(&name, |setting| setting.name);
        found.ok().map(|index| &self.all()[index])
    }

    /// Like [`Self::get`], with an error that says what was probably meant.
    pub fn find(self, name: &str) -> Result<&'static Setting, SettingError> {
        self.get(name).ok_or_else(|| self.explain(name))
    }

    /// Checks each name and value that a person wrote, and spells the values canonically.
    pub fn canonical(self, written: &Values) -> Result<Values, SettingError> {
        let each = written.iter().map(|(name, value)| {
            let value = self.find(name)?.canonical(value)?;
            Ok((name.clone(), value))
        });
        each.collect()
    }

    /// Checks the rules that span settings, for canonical `values` on top of `broker`'s.
    pub fn check_together(self, values: &Values, broker: &Values) -> Result<(), SettingError> {
        let number = |name| match self.get(name) {
            Some(setting) => setting.resolve(values, broker)?.parse().ok(),
            None => Self::Broker
                .get(name)?
                .resolve(broker, broker)?
                .parse()
                .ok(),
        };
        for pair in self.rising().iter().flat_map(|chain| chain.windows(2)) {
            let (lower, upper) = (pair[0], pair[1]);
            if let (Some(lower_value), Some(upper_value)) = (number(lower), number(upper))
                && lower_value > upper_value
            {
                return Err(SettingError::OutOfOrder {
                    lower,
                    lower_value,
                    upper,
                    upper_value,
                });
            }
        }
        Ok(())
    }

    /// Runs of settings in which none may be above the next.
    fn rising(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Topic => &[&["min.compaction.lag.ms", "max.compaction.lag.ms"]],
            Self::Broker => &[
                &[
                    "log.cleaner.min.compaction.lag.ms",
                    "log.cleaner.max.compaction.lag.ms",
                ],
                &["broker.heartbeat.interval.ms", "broker.session.timeout.ms"],
                &[
                    "group.min.session.timeout.ms",
                    "group.max.session.timeout.ms",
                ],
                &[
                    "group.consumer.heartbeat.interval.ms",
                    "group.consumer.session.timeout.ms",
                ],
                &[
                    "group.consumer.min.session.timeout.ms",
                    "group.consumer.session.timeout.ms",
                    "group.consumer.max.session.timeout.ms",
                ],
                &[
                    "group.consumer.min.heartbeat.interval.ms",
                    "group.consumer.heartbeat.interval.ms",
                    "group.consumer.max.heartbeat.interval.ms",
                ],
            ],
            Self::Group => &[
                &[
                    "consumer.heartbeat.interval.ms",
                    "consumer.session.timeout.ms",
                ],
                &[
                    "group.consumer.min.session.timeout.ms",
                    "consumer.session.timeout.ms",
                    "group.consumer.max.session.timeout.ms",
                ],
                &[
                    "group.consumer.min.heartbeat.interval.ms",
                    "consumer.heartbeat.interval.ms",
                    "group.consumer.max.heartbeat.interval.ms",
                ],
            ],
        }
    }

    fn explain(self, name: &str) -> SettingError {
        if let Some(&(name, why)) = foreign::UNSUPPORTED.iter().find(|entry| entry.0 == name) {
            return SettingError::Unsupported { name, why };
        }
        let scopes = [Self::Topic, Self::Broker, Self::Group];
        match scopes
            .into_iter()
            .find_map(|home| Some((home, home.get(name)?)))
        {
            Some((home, setting)) => SettingError::Misplaced {
                scope: self,
                name: setting.name,
                home,
                meant: self.counterpart(setting),
            },
            None => {
                let name = shortened(name);
                SettingError::Unknown {
                    scope: self,
                    meant: self.nearest(&name),
                    name,
                }
            }
        }
    }

    /// This scope's name for a setting of another.
    fn counterpart(self, other: &Setting) -> Option<&'static str> {
        if self == Self::Broker {
            return other.synonyms.first().map(|&(name, _)| name);
        }
        let inherits = |own: &&Setting| own.synonyms.iter().any(|&(name, _)| name == other.name);
        self.all().iter().find(inherits).map(|own| own.name)
    }

    fn nearest(self, name: &str) -> Option<&'static str> {
        let name = name.trim().to_lowercase().replace(['_', '-'], ".");
        let tolerance = name.len().div_ceil(3);
        let listed = self.all().iter().filter(|setting| !setting.hidden);
        let close = listed.filter(|setting| setting.name.len().abs_diff(name.len()) <= tolerance);
        let scored = close.map(|setting| (strsim::osa_distance(&name, setting.name), setting.name));
        let (distance, nearest) = scored.min()?;
        (distance <= tolerance).then_some(nearest)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Broker => "broker",
            Self::Group => "group",
        })
    }
}
