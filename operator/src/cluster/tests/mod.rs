//! The planner, against a model of Kubernetes and of the brokers.

mod brokers;
mod crashes;
mod drains;
mod formats;
mod kubernetes;
mod membership;
mod restore;
mod rolls;
mod stops;
mod world;
