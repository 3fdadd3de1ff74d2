//! The client that the operator and the command line share.
