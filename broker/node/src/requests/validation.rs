//! The part of a Produce whose cost follows its bytes: checksums, decompression and records.

use bytes::BytesMut;
use ottla_wire::{PartitionId, Refusal, Rules, validate};

use super::produce::{Pending, Place};
use crate::clients::{ConnId, RequestId};

/// A request's batches, and the rules of their topics. It needs nothing of the node, so any number
/// can run at once, on any thread.
#[derive(Debug)]
pub struct Validation {
    pub(super) request: RequestId,
    pub(super) pending: Pending,
    pub(super) offers: Vec<Offer>,
    pub(super) unix_ms: i64,
}

/// For [`crate::Node::handle_validated`].
#[derive(Debug)]
pub struct Validated(pub(super) Validation);

/// What a client sent for one partition that this broker led when the request started.
#[derive(Debug)]
pub(super) struct Offer {
    pub place: Place,
    pub partition: PartitionId,
    pub rules: Rules,
    pub is_one_batch: bool,
    pub records: Result<BytesMut, Refusal>,
}

impl Validation {
    pub fn connection(&self) -> ConnId {
        self.request.connection
    }

    pub fn run(mut self) -> Validated {
        for offer in &mut self.offers {
            if let Ok(records) = &mut offer.records {
                offer.records = validate(std::mem::take(records), &offer.rules, self.unix_ms);
            }
        }
        Validated(self)
    }
}
