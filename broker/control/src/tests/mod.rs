//! Scenarios on a cluster of control planes, in virtual time.

mod calls;
mod cluster;
mod failures;
mod formats;
mod leases;
mod moves;
mod planner;
mod quorum;
mod releases;
mod script;
mod shutdown;
