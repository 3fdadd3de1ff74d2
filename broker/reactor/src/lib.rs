//! The thread that drives a node: sockets, timers and disk jobs.
