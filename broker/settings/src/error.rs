//! Why a setting was refused.

use crate::{Kind, Scope};

/// A refusal, worded for the person who wrote the setting.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SettingError {
    #[error("{name:?} is not a {scope} setting{}", hint(meant))]
    Unknown {
        scope: Scope,
        name: String,
        meant: Option<&'static str>,
    },
    #[error("{name} is a {home} setting, not a {scope} setting{}", hint(meant))]
    Misplaced {
        scope: Scope,
        name: &'static str,
        home: Scope,
        meant: Option<&'static str>,
    },
    #[error("{name} can't be set: {why}")]
    Unsupported {
        name: &'static str,
        why: &'static str,
    },
    #[error("{name} can't be {value:?}: it must be {expected}")]
    Invalid {
        name: &'static str,
        value: String,
        expected: Kind,
    },
    #[error("{lower} ({lower_value}) must not be above {upper} ({upper_value})")]
    OutOfOrder {
        lower: &'static str,
        lower_value: i64,
        upper: &'static str,
        upper_value: i64,
    },
}

fn hint(name: &Option<&str>) -> String {
    name.map_or_else(String::new, |name| format!("; did you mean {name}?"))
}

/// As much of a client's text as belongs in a message.
pub(crate) fn shortened(text: &str) -> String {
    text.chars().take(100).collect()
}
