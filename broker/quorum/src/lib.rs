//! The replicated metadata log, on Raft.
