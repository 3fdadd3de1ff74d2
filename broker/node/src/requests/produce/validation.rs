//! The part of a Produce whose cost follows its bytes: checksums, decompression and records.

use bytes::BytesMut;
use ottla_wire::{BatchHeader, Compression, ErrorCode, PartitionId, Refusal, Rules, validate};

use super::{Pending, Place};
use crate::clients::{ConnId, RequestId};

/// A request's batches, and the rules of their topics. It needs nothing of the node, so any number
/// can run at once, on any thread.
#[derive(Debug)]
pub struct Validation {
    pub(super) request: RequestId,
    pub(super) pending: Pending,
    pub(super) offers: Vec<Offer>,
    pub(super) unix_ms: i64,
    /// The size of the request.
    pub(super) bytes: usize,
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

    pub fn run(self) -> Validated {
        self.run_while(|| true)
    }

    /// A few kilobytes can unpack to 100 MiB, so a small request could hold its thread for minutes.
    /// Once `has_time` says no, batches that need a codec are sent back to be retried. The first
    /// is always checked, so the retries get through.
    pub fn run_while(mut self, has_time: impl Fn() -> bool) -> Validated {
        let mut is_first = true;
        for offer in &mut self.offers {
            let Ok(records) = &mut offer.records else {
                continue;
            };
            let is_packed = |batch: BatchHeader| batch.compression() != Compression::None;
            let needs_codec = offer.rules.compression.is_some()
                || BatchHeader::parse(records).is_ok_and(is_packed);
            offer.records = if needs_codec && !std::mem::take(&mut is_first) && !has_time() {
                let message = "the request's batches take too long to unpack: send fewer at once";
                Err(Refusal::new(ErrorCode::RequestTimedOut, message))
            } else {
                validate(std::mem::take(records), &offer.rules, self.unix_ms)
            };
        }
        Validated(self)
    }
}
