//! The types that a setting can have, and how text becomes a value of each.

use std::collections::BTreeSet;
use std::fmt;

/// The longest value, in bytes. It is the most that Kafka's older messages can carry.
pub const MAX_VALUE_LEN: usize = i16::MAX as usize;

/// The values that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    /// Only `false`, because `true` would promise something that Ottla lacks.
    Off,
    /// A 16-bit integer, from this minimum.
    Short(i16),
    /// A 32-bit integer, from a minimum to a maximum.
    Int(i32, i32),
    /// A 64-bit integer, from this minimum.
    Long(i64),
    /// A gzip level: 1 to 9, or -1 for the codec's default.
    GzipLevel,
    /// A number from 0 to 1.
    Ratio,
    Text,
    OneOf(&'static [&'static str]),
    /// Any of these, separated by commas.
    ListOf(&'static [&'static str]),
    /// `*`, or `partition:broker` pairs separated by commas.
    Replicas,
}

/// A 32-bit integer, from `min`.
pub(crate) const fn int(min: i32) -> Kind {
    Kind::Int(min, i32::MAX)
}

impl Kind {
    pub fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Replicas)
    }

    /// The one spelling of `text`, if Kafka would take it for a value of this kind.
    pub(crate) fn parse(self, text: &str) -> Option<String> {
        let text = text.trim();
        let number = |min: i64, max: i64| text.parse().ok().filter(|n| (min..=max).contains(n));
        let word = |word: &&str| word.eq_ignore_ascii_case(text);
        match self {
            _ if text.len() > MAX_VALUE_LEN => None,
            Self::Boolean => ["true", "false"].into_iter().find(word).map(String::from),
            Self::Off => Some("false").filter(word).map(String::from),
            Self::Short(min) => Some(number(min.into(), i16::MAX.into())?.to_string()),
            Self::Int(min, max) => Some(number(min.into(), max.into())?.to_string()),
            Self::Long(min) => Some(number(min, i64::MAX)?.to_string()),
            Self::GzipLevel => Some(number(-1, 9).filter(|&level| level != 0)?.to_string()),
            Self::Ratio => {
                let ratio = text.parse().ok().filter(|r| (0.0..=1.0).contains(r));
                ratio.map(|ratio: f64| format!("{ratio:?}"))
            }
            Self::Text => Some(text.to_owned()),
            Self::OneOf(words) => words.contains(&text).then(|| text.to_owned()),
            Self::ListOf(words) => list(text, |item| words.contains(&item)),
            Self::Replicas => list(text, |item| text == "*" || is_replica(item)),
        }
    }

    /// Like `parse`, but it also takes what YAML and Helm make of a value.
    pub(crate) fn parse_as_written(self, text: &str) -> Option<String> {
        self.parse(text).or_else(|| match self {
            Self::Short(_) | Self::Int(..) | Self::Long(_) | Self::GzipLevel => {
                self.parse(&whole_number(text.trim())?.to_string())
            }
            Self::ListOf(_) | Self::Replicas => {
                let inner = text.trim().strip_prefix('[')?.strip_suffix(']')?;
                let items = inner.split([',', ' ', '"']).filter(|item| !item.is_empty());
                self.parse(&items.collect::<Vec<_>>().join(","))
            }
            _ => None,
        })
    }
}

/// The items of a list setting's value.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let filled = Some(list).filter(|list| !list.trim().is_empty());
    filled.into_iter().flat_map(|l| l.split(',').map(str::trim))
}

fn list(text: &str, is_valid: impl Fn(&str) -> bool) -> Option<String> {
    let mut seen = BTreeSet::new();
    let distinct: Vec<_> = items(text).filter(|&item| seen.insert(item)).collect();
    let valid = distinct.iter().all(|item| is_valid(item));
    valid.then(|| distinct.join(","))
}

fn is_replica(item: &str) -> bool {
    let pair = item.split_once(':');
    pair.is_some_and(|(partition, broker)| {
        partition.parse::<u32>().is_ok() && broker.parse::<u32>().is_ok()
    })
}

/// Reads `6.048e+08` or `3.0` exactly: a float would change the last digits of a long number.
fn whole_number(text: &str) -> Option<i64> {
    /// `i64::MAX` as any program that held it in a float prints it.
    const MAX_AS_FLOAT: i128 = 9_223_372_036_854_776_000;

    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let places = i32::try_from(fraction.len()).ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_sub(places)?;
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    let number = if shift >= 0 {
        digits.checked_mul(scale)?
    } else {
        (digits % scale == 0).then_some(digits / scale)?
    };
    match number {
        MAX_AS_FLOAT => Some(i64::MAX),
        _ => number.try_into().ok(),
    }
}

/// Completes "it must be ...".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Boolean => f.write_str("true or false"),
            Self::Off => f.write_str("false, since Ottla lacks this feature"),
            Self::Short(min) => write!(f, "an integer from {min} to {}", i16::MAX),
            Self::Int(i32::MIN, i32::MAX) => f.write_str("a 32-bit integer"),
            Self::Int(min, i32::MAX) => write!(f, "a 32-bit integer, {min} or more"),
            Self::Int(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Long(i64::MIN) => f.write_str("a 64-bit integer"),
            Self::Long(min) => write!(f, "a 64-bit integer, {min} or more"),
            Self::GzipLevel => f.write_str("an integer from 1 to 9, or -1"),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Text => write!(f, "text of at most {MAX_VALUE_LEN} bytes"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::ListOf(words) => write!(f, "a list out of {}", words.join(", ")),
            Self::Replicas => f.write_str("* or a list of partition:broker pairs"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_survive_yaml_and_helm_exactly() {
        for (written, meant) in [
            (" 604800000 ", "604800000"),
            ("6.048e+08", "604800000"),
            ("1E3", "1000"),
            ("-1.0", "-1"),
            ("9007199254740993", "9007199254740993"),
            ("9.007199254740993e15", "9007199254740993"),
            ("9.223372036854776e+18", "9223372036854775807"),
        ] {
            let parsed = Kind::Long(-1).parse_as_written(written);
            assert_eq!(parsed.as_deref(), Some(meant), "{written}");
        }
    }

    #[test]
    fn fractions_overflows_and_words_are_not_integers() {
        for written in [
            "1.5",
            "1e-1",
            "1e19",
            "1e9999",
            "-2",
            "",
            "e",
            "7d",
            "1e-2147483648",
        ] {
            assert_eq!(Kind::Long(-1).parse_as_written(written), None, "{written}");
        }
    }

    #[test]
    fn kafkas_own_spelling_has_no_exponents() {
        assert_eq!(Kind::Long(0).parse("1e3"), None);
    }

    #[test]
    fn a_list_is_read_from_commas_or_brackets() {
        let policy = Kind::ListOf(&["compact", "delete"]);
        for written in [
            "compact, delete",
            "[compact delete]",
            r#"["compact","delete"]"#,
        ] {
            assert_eq!(policy.parse_as_written(written).unwrap(), "compact,delete");
        }
        assert_eq!(policy.parse("").unwrap(), "");
        assert_eq!(policy.parse("compact,,delete"), None);
    }

    #[test]
    fn a_ratio_has_one_spelling_and_is_a_number() {
        assert_eq!(Kind::Ratio.parse("5e-2").unwrap(), "0.05");
        assert_eq!(Kind::Ratio.parse("1").unwrap(), "1.0");
        assert_eq!(Kind::Ratio.parse("NaN"), None);
    }
}
