//! Consumer groups and transactions.
