//! A running broker: data directory, control thread, ports.
