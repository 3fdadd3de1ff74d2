//! Every test on real processes, in one binary so that it is linked once.

mod bad_input;
mod client;
mod differential;
mod faults;
mod foreign_clients;
mod kafka_tools;
