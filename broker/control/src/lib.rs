//! The controller and each node's session with it.
