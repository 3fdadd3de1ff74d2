//! A compacted replica gives each key its latest value, and nothing for a key that was deleted.

use std::collections::BTreeMap;

use ottla_wire::Offset;

use super::Replica;
use super::ledger::{Content, Ledger};
use super::transactions::Transactions;

pub fn check(replica: &Replica, ledger: &Ledger, transactions: &Transactions) {
    let name = &replica.name;
    let held = replica
        .entries
        .iter()
        .map(|entry| (entry.offset, entry.content));
    let held = latest(held, ledger, transactions);
    for (key, (offset, is_tombstone)) in latest(ledger.of(replica.partition), ledger, transactions)
    {
        match (held.get(&key).copied(), is_tombstone) {
            (None | Some((_, true)), true) => {}
            (Some((found, _)), true) => {
                panic!("came back: {name} has key {key} at {found}, which was deleted at {offset}")
            }
            (found, false) => assert!(
                found == Some((offset, false)),
                "lost: {name} has key {key} at {found:?}, and its latest value was at {offset}"
            ),
        }
    }
}

/// Where each key was last written outside an aborted transaction, and whether that deleted it.
fn latest(
    log: impl Iterator<Item = (Offset, Content)>,
    ledger: &Ledger,
    transactions: &Transactions,
) -> BTreeMap<u8, (Offset, bool)> {
    let records = log.filter_map(|(offset, content)| Some((offset, ledger.record(content)?)));
    records
        .filter(|(_, record)| {
            record
                .transaction()
                .is_none_or(|id| transactions.is_committed(id))
        })
        .map(|(offset, record)| (record.key, (offset, record.is_tombstone)))
        .collect()
}
