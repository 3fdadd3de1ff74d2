//! AddRaftVoter and RemoveRaftVoter.
//!
//! Each changes the layout, and is answered once that is committed. The controller then changes
//! the quorum, as soon as the node has caught up.

use std::collections::BTreeSet;

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use ottla_metadata::{Image, Record, Refusal};
use ottla_wire::{DiskId, ErrorCode, NodeId};

use crate::call::{Change, Decide};
use crate::reply::{Outcome, invalid_request};

impl Decide for AddRaftVoterRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<AddRaftVoterResponse, Refusal> {
        check_cluster(change.image, self.cluster_id.as_deref())?;
        let (node, disk) = (NodeId(self.voter_id), DiskId(self.voter_directory_id));
        if change.quorum.voters().any(|voter| voter.node == node) {
            let message = format!("node {node} votes already");
            return Err(Refusal::new(ErrorCode::DuplicateVoter, message));
        }
        let fault = match change.image.broker(node) {
            None => "has not joined the cluster".to_owned(),
            Some(it) if it.disk != disk => format!("has the directory id {}, not {disk}", it.disk),
            Some(it) if !it.roles.controller => "lacks the controller role".to_owned(),
            Some(it) if !it.is_active() => "is not running".to_owned(),
            Some(_) if change.image.layout().retiring.contains(&node) => "is retiring".to_owned(),
            Some(_) => return pin(change, node, true).map(|()| AddRaftVoterResponse::ok()),
        };
        Err(invalid_request(format!("node {node} {fault}")))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> AddRaftVoterResponse {
        AddRaftVoterResponse::refused(refusal)
    }
}

impl Decide for RemoveRaftVoterRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<RemoveRaftVoterResponse, Refusal> {
        check_cluster(change.image, self.cluster_id.as_deref())?;
        let (node, disk) = (NodeId(self.voter_id), DiskId(self.voter_directory_id));
        if !(change.quorum.voters()).any(|voter| (voter.node, voter.disk) == (node, disk)) {
            let message = format!("no voter is node {node} with the directory id {disk}");
            return Err(Refusal::new(ErrorCode::VoterNotFound, message));
        }
        pin(change, node, false).map(|()| RemoveRaftVoterResponse::ok())
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> RemoveRaftVoterResponse {
        RemoveRaftVoterResponse::refused(refusal)
    }
}

fn check_cluster(image: &Image, given: Option<&str>) -> Result<(), Refusal> {
    match (image.cluster_id(), given) {
        (Some(id), Some(given)) if id.to_string() != given => Err(Refusal::new(
            ErrorCode::InconsistentClusterId,
            format!("this is cluster {id}"),
        )),
        _ => Ok(()),
    }
}

/// Counts the earlier pins as done, since the quorum may not have followed them yet.
fn pin(change: &mut Change, node: NodeId, votes: bool) -> Result<(), Refusal> {
    let mut layout = change.image.layout().clone();
    layout.pinned.insert(node, votes);
    let pinned_in = layout
        .pinned
        .iter()
        .filter(|(_, votes)| **votes)
        .map(|(node, _)| *node);
    let voters: BTreeSet<_> = (change.quorum.voters().map(|voter| voter.node))
        .chain(pinned_in.filter(|node| change.image.broker(*node).is_some()))
        .filter(|node| layout.pinned.get(node) != Some(&false))
        .collect();
    if voters.is_empty() {
        return Err(invalid_request(format!("node {node} is the last voter")));
    }
    layout.voters = voters.len() as u32;
    change.records.push(Record::Layout(layout));
    Ok(())
}
