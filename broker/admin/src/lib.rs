//! Kafka's admin API, as pure functions of the metadata.
//!
//! Any node answers a call in [`DESCRIBED`] from its own image. The active controller turns a call
//! in [`DECIDED`] into records and a reply, and sends the reply once the records are committed.
//! Nothing here changes an image, or touches a socket, a file or a clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod call;
mod cluster;
mod configs;
mod elections;
mod features;
mod quorum;
mod reassignments;
mod reply;
mod security;
#[cfg(test)]
mod tests;
mod topics;
mod voters;

pub use call::{
    Asker, DECIDED, DESCRIBED, Decider, Decision, Described, Error, decide, describe, refuse,
};
pub use features::{features, finalize_format};
pub use topics::name::check_topic_name;
pub use topics::{MAX_NEW_PARTITIONS, ensure_topic};
