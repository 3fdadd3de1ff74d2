//! The planner, against a model of Kubernetes and of the brokers.

mod crashes;
mod kubernetes;
mod membership;
mod restore;
mod rolls;
mod world;
