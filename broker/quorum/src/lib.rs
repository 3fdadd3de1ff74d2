//! The replicated metadata log, on Raft.
//!
//! It owns elections, membership, and the files and calls that they need. Entries and snapshots
//! are opaque bytes to it, and it opens no socket. No other crate names openraft, and none of
//! openraft's types reaches a disk or a wire.

mod callee;
mod caller;
mod calls;
mod elections;
mod events;
mod file;
mod machine;
mod membership;
mod proposer;
mod quorum;
mod replica;
mod schema;
mod state;
mod store;
mod types;
mod writer;

pub use callee::Callee;
pub use caller::{Dialer, Link, Target};
pub use events::{Event, Leadership, MemberStatus, SnapshotSlot, Status};
pub use quorum::{Config, Quorum};
pub use store::Store;
pub use types::{Member, Roster};

#[cfg(test)]
mod tests;
