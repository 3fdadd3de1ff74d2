//! The names that clients choose: groups, members, transactional ids, and patterns over names.

use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use regex::bytes::{Regex, RegexBuilder};

/// A name that tables and timers share.
pub(crate) type Name = Arc<str>;

/// The longest name: what the oldest versions of the protocol can carry back to a client.
pub(crate) const MAX_NAME_BYTES: usize = i16::MAX as usize;

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

pub(crate) fn fits(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
}

/// A name for a reply.
pub(crate) fn text(name: &str) -> StrBytes {
    StrBytes::from_string(name.to_owned())
}

/// A regular expression that must match a whole name. Its classes are ASCII, as in RE2.
pub(crate) fn pattern(source: &str) -> Result<Regex, regex::Error> {
    let compile = |source: &str| {
        RegexBuilder::new(source)
            .unicode(false)
            .size_limit(MAX_COMPILED_PATTERN_BYTES)
            .build()
    };
    // Alone first: the brackets below would make `a)(b` valid.
    compile(source)?;
    compile(&format!("^(?:{source})$"))
}
