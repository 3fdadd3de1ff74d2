//! Three nodes on virtual time, with the test as their controller, network and clients.

mod backups;
mod client;
mod cluster;
mod connections;
mod fetching;
mod hazards;
mod replication;
mod security;
