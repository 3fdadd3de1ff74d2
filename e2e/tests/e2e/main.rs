//! Every test on real processes, in one binary so that it is linked once.

mod bad_input;
mod bootstrap;
mod client;
mod command_line;
mod differential;
mod faults;
mod foreign_clients;
mod golden;
mod kafka_tools;
mod kube;
mod lifecycle;
mod limits;
mod logins;
mod manual;
mod membership;
mod monitoring;
mod scaling;
mod shards;
mod storage;
mod tls;
