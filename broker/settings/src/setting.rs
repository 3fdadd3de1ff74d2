//! One setting's description, and the macro that derives a typed struct from a table of them.

use std::time::Duration;

use crate::kind::int;
use crate::{Kind, SettingError, Values, items};

pub(crate) const MINUTE: i64 = 60_000;
pub(crate) const HOUR: i64 = 60 * MINUTE;

/// A setting, under Kafka's name for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// Whether a change applies without a restart.
    pub dynamic: bool,
    /// Accepted so that Kafka's configurations carry over, but without effect. `doc` says why.
    pub inert: bool,
    /// Described only where it is set.
    pub hidden: bool,
    /// The broker settings that supply a topic's or a group's default. The first that is set wins.
    pub synonyms: &'static [Synonym],
    pub doc: &'static str,
}

/// A broker setting's name, and how many of the other setting's units make one of its own.
pub type Synonym = (&'static str, i64);

impl Setting {
    /// The names under which a broker describes its id, which is not a setting here.
    pub const IDENTITY: &[Self] = &[
        Self::new("broker.id", int(0)).documented("The node's id."),
        Self::new("node.id", int(0)).documented("The node's id."),
    ];

    pub(crate) const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            default: None,
            dynamic: false,
            inert: false,
            hidden: false,
            synonyms: &[],
            doc: "",
        }
    }

    pub(crate) const fn or(mut self, default: &'static str) -> Self {
        self.default = Some(default);
        self
    }

    pub(crate) const fn live(mut self) -> Self {
        self.dynamic = true;
        self
    }

    pub(crate) const fn unlisted(mut self) -> Self {
        self.hidden = true;
        self
    }

    pub(crate) const fn inherits(mut self, synonyms: &'static [Synonym]) -> Self {
        self.synonyms = synonyms;
        self
    }

    pub(crate) const fn documented(mut self, doc: &'static str) -> Self {
        self.doc = doc.trim_ascii();
        self
    }

    pub(crate) const fn ignored(mut self, why: &'static str) -> Self {
        self.inert = true;
        self.documented(why)
    }

    /// The canonical spelling of a value that came through Kafka's API, read as strictly as
    /// Kafka reads it.
    pub fn parse(&self, value: &str) -> Result<String, SettingError> {
        self.kind.parse(value).ok_or_else(|| self.refusal(value))
    }

    /// The canonical spelling of a value from a manifest or a command line. Two values mean the
    /// same when their canonical spellings are equal, apart from the order of a list.
    pub fn canonical(&self, value: &str) -> Result<String, SettingError> {
        let canonical = self.kind.parse_as_written(value);
        canonical.ok_or_else(|| self.refusal(value))
    }

    fn refusal(&self, value: &str) -> SettingError {
        SettingError::Invalid {
            name: self.name,
            value: crate::error::shortened(value),
            expected: self.kind,
        }
    }

    /// The value in force: the one in `own`, else a synonym's in `broker`, else the default.
    ///
    /// A stored value that this release can't read counts as unset, so that a rollback starts.
    pub fn resolve(&self, own: &Values, broker: &Values) -> Option<String> {
        let inherited = |&(name, scale): &Synonym| match (broker.get(name)?, scale) {
            (value, 1) => self.kind.parse(value),
            (value, _) => {
                let scaled = value.parse::<i64>().ok()?.saturating_mul(scale).max(-1);
                self.kind.parse(&scaled.to_string())
            }
        };
        let own = own.get(self.name).and_then(|value| self.kind.parse(value));
        own.or_else(|| self.synonyms.iter().find_map(inherited))
            .or_else(|| self.default.map(String::from))
    }

    pub(crate) fn read<T: Field>(&self, own: &Values, broker: &Values) -> T {
        let value = self.resolve(own, broker);
        T::read(self, value.as_deref()).expect("each setting's kind and default fit its field")
    }
}

/// A type that a setting's canonical value, or its absence, can be read as.
pub(crate) trait Field: Sized {
    fn read(setting: &Setting, value: Option<&str>) -> Option<Self>;
}

macro_rules! parsed_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn read(_: &Setting, value: Option<&str>) -> Option<Self> {
                value?.parse().ok()
            }
        }
    )*};
}

parsed_fields!(bool, i16, i32, i64, u64, usize, f64, String);

/// `None` when unset, or when it is a negative number, which is how Kafka spells "no limit".
impl<T: Field> Field for Option<T> {
    fn read(setting: &Setting, value: Option<&str>) -> Option<Self> {
        let is_number = matches!(setting.kind, Kind::Int(..) | Kind::Long(_));
        let value = value.filter(|value| !(is_number && value.starts_with('-')));
        Some(T::read(setting, value))
    }
}

impl Field for Duration {
    fn read(setting: &Setting, value: Option<&str>) -> Option<Self> {
        let count = u64::read(setting, value)?;
        Some(match setting.name.rsplit('.').next() {
            Some("minutes") => Self::from_secs(count * 60),
            Some("seconds") => Self::from_secs(count),
            _ => Self::from_millis(count),
        })
    }
}

impl Field for Vec<String> {
    fn read(_: &Setting, value: Option<&str>) -> Option<Self> {
        Some(items(value?).map(String::from).collect())
    }
}

/// Declares a struct and the table `FIELDS` that describes it, from one line a setting, so that a
/// name, its checks, its documentation and its field can't drift apart.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $setting:expr,)*
        }
        $(with { $($(#[$extra_doc:meta])* $vis:vis $extra:ident: $extra_type:ty,)* })?
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)*
            $($($(#[$extra_doc])* $vis $extra: $extra_type,)*)?
        }

        const FIELDS: &[Setting] = &[$($setting.documented(concat!($($doc),+))),*];

        impl $name {
            fn read(own: &Values, broker: &Values $($(, $extra: $extra_type)*)?) -> Self {
                Self {
                    $($field: const { $setting }.read(own, broker),)*
                    $($($extra,)*)?
                }
            }
        }
    };
}

pub(crate) use settings;
