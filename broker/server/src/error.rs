//! Why a broker would not start, or had to stop.

use std::io;
use std::path::PathBuf;

use ottla_wire::{ClusterId, NodeId};

use crate::Address;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not listen on {address} for {purpose}: {cause}")]
    Listen {
        purpose: String,
        address: Address,
        cause: io::Error,
    },
    #[error("data directory {path:?} {problem}")]
    DataDir { path: PathBuf, problem: Problem },
    #[error("could not start: {0}")]
    Start(#[from] io::Error),
    #[error("{0}")]
    Failed(String),
}

/// What is wrong with a data directory.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("can't be used: {0}")]
    Io(#[from] io::Error),
    #[error("is in use by another process: stop that one, or choose another directory")]
    Locked,
    #[error("holds {0:?} but no identity.json, so it is not Ottla's: choose an empty directory")]
    NotOurs(String),
    #[error("has a damaged identity.json: {0}")]
    Identity(#[from] serde_json::Error),
    #[error("has format {0}, from a newer release of Ottla: run that release")]
    Newer(u32),
    #[error(
        "belongs to node {owner}, not to node {node}: start it with --node-id {owner}, or choose \
         an empty directory"
    )]
    OtherNode { owner: NodeId, node: NodeId },
    #[error(
        "belongs to cluster {owner}, but {source_of_claim} cluster {cluster}: check which is \
         right, and give the node an empty directory to join that one"
    )]
    OtherCluster {
        owner: ClusterId,
        cluster: ClusterId,
        source_of_claim: &'static str,
    },
    #[error(
        "has lost or damaged its {part}: {cause}. If other nodes hold copies, empty the directory \
         and the node refills"
    )]
    Damaged { part: &'static str, cause: String },
    #[error("has never been part of a cluster")]
    Blank,
}
