//! Consumer groups, committed offsets, producer ids and transactions.
//!
//! Each partition of `__consumer_offsets` and `__transaction_state` is a [`Shard`], coordinated by
//! its leader. An operation changes the shard's state and writes the same change to its log; the
//! reply waits until that is committed. Nothing is ever rolled back: a node that stops leading
//! drops the state, and the next leader rebuilds it from the log.
//!
//! This crate touches no log, socket or clock. See [`Coordinators`] for how to drive it.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod context;
mod coordinators;
mod find;
mod group;
mod lag;
mod message;
mod names;
mod output;
mod partitions;
mod record;
mod requests;
mod runtime;
mod shard;
#[cfg(test)]
mod tests;
mod transaction;

pub use context::{Caller, Context, Ticket};
pub use coordinators::Coordinators;
pub use lag::Lag;
pub use message::Marker;
pub use output::{LeaderTicket, Output};
pub use record::FormatError;
pub use requests::API_KEYS;
pub use shard::{Kind, Shard};
pub use transaction::Enlistment;
