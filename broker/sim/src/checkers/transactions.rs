//! A transaction has one outcome, which its producer, its readers and its markers agree on.
//!
//! Seeing one that nobody asked to commit is an aborted read. Two witnesses that differ have found
//! it torn.

use std::collections::BTreeMap;
use std::fmt;

use super::Replica;
use super::ledger::{Content, Ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId(pub usize);

#[derive(Default)]
struct Transaction {
    may_commit: bool,
    /// Whether it committed, and who first said so.
    outcome: Option<(bool, String)>,
}

#[derive(Default)]
pub struct Transactions(Vec<Transaction>);

impl Transactions {
    pub fn begin(&mut self) -> TransactionId {
        self.0.push(Transaction::default());
        TransactionId(self.0.len() - 1)
    }

    /// Its producer is about to ask for a commit.
    pub fn allow_commit(&mut self, id: TransactionId) {
        self.0[id.0].may_commit = true;
    }

    pub fn ended(&mut self, id: TransactionId, committed: bool, witness: fmt::Arguments<'_>) {
        let Transaction {
            may_commit,
            outcome,
        } = &mut self.0[id.0];
        assert!(
            *may_commit || !committed,
            "aborted read: {witness} shows {id:?} as committed"
        );
        let (known, first) = outcome.get_or_insert_with(|| (committed, witness.to_string()));
        assert!(
            *known == committed,
            "torn: {id:?} has committed={known} by {first}, and {committed} by {witness}"
        );
    }

    pub fn is_committed(&self, id: TransactionId) -> bool {
        matches!(self.0[id.0].outcome, Some((true, _)))
    }

    pub fn committed(&self) -> u64 {
        (0..self.0.len())
            .filter(|id| self.is_committed(TransactionId(*id)))
            .count() as u64
    }

    /// Each record's fate is its producer's next marker, and at rest every record has one.
    pub(super) fn check_markers(&mut self, replica: &Replica, ledger: &Ledger) {
        let name = &replica.name;
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for entry in &replica.entries {
            if let Content::Marker { commit } = entry.content {
                for id in open.remove(&entry.producer).unwrap_or_default() {
                    self.ended(
                        id,
                        commit,
                        format_args!("the marker in {name} at {}", entry.offset),
                    );
                }
            } else if let Some(id) = ledger.record(entry.content).and_then(|it| it.transaction()) {
                open.entry(entry.producer).or_default().push(id);
            }
        }
        assert!(open.is_empty(), "torn: {name} has no marker for {open:?}");
    }
}
