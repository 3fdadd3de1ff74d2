//! What the fuzzers in `fuzz/` run, and the inputs that they start from.
//!
//! A target takes any bytes, and panics if the broker does or if it breaks a promise. It touches no
//! socket, file or clock. The targets live in the workspace, so that they are linted and tested.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod batches;
mod cluster;
pub mod control;
mod peers;
pub mod recovery;
pub mod replication;
pub mod requests;
#[cfg(test)]
mod tests;

/// Parts an input into frames. Unlike a length, it stays right when bytes are added or removed.
const SEPARATOR: &[u8] = b"\xfe\xed";

fn frames(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest.take()?;
        let end = bytes.windows(2).position(|pair| pair == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}
