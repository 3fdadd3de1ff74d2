//! Partition logs behind one journal.
