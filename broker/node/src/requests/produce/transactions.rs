//! Batches that open a transaction on their partition wait until its coordinator has agreed.

use ottla_wire::ErrorCode;

use super::{Checked, Pending, refusal};
use crate::Node;
use crate::clients::RequestId;
use crate::coordination::Verification;

impl Node {
    /// A batch from a stale producer epoch opens nothing: the log refuses it.
    pub(super) fn opens_transaction(
        &self,
        Checked {
            partition, header, ..
        }: &Checked,
    ) -> bool {
        let Some(producer) = header.producer_id().filter(|_| header.is_transactional()) else {
            return false;
        };
        let log = self
            .replicas
            .get(*partition)
            .map(|replica| self.replicas.log(replica));
        log.and_then(|log| log.producer(producer))
            .is_none_or(|known| {
                let epoch = header.producer_epoch();
                epoch > known.epoch || (epoch == known.epoch && known.transaction_start.is_none())
            })
    }

    /// Appends what waited for a transaction's coordinator, given its verdict on each partition in
    /// the order of the [`Verification`].
    pub(crate) fn resume_produce(&mut self, request: RequestId, verdicts: &[Option<ErrorCode>]) {
        let Some(mut pending) = self.requests.produces.remove(&request) else {
            return;
        };
        for (checked, verdict) in std::mem::take(&mut pending.unverified)
            .into_iter()
            .zip(verdicts)
        {
            match verdict {
                Some(code) => pending.settle(checked.place, Err(refusal(*code))),
                None => self.append(request, &mut pending, checked),
            }
        }
        let is_done = pending.waiting == 0;
        self.requests.produces.insert(request, pending);
        self.clients.share(request);
        if is_done {
            self.finish_produce(request);
        }
    }
}

/// What to ask the transaction's coordinator, if anything. Batches that it can't vouch for, having
/// no transactional id or another producer than the first, are refused here.
pub(super) fn verification(pending: &mut Pending) -> Option<Verification> {
    let transactional_id = pending.transactional_id.take();
    let producer_of = |checked: &Checked| {
        (
            checked.header.producer_id(),
            checked.header.producer_epoch(),
        )
    };
    let first = producer_of(pending.unverified.first()?);
    let is_foreign =
        |checked: &mut Checked| transactional_id.is_none() || producer_of(checked) != first;
    for checked in pending
        .unverified
        .extract_if(.., is_foreign)
        .collect::<Vec<_>>()
    {
        let code = match transactional_id {
            Some(_) => ErrorCode::InvalidProducerIdMapping,
            None => ErrorCode::TransactionalIdAuthorizationFailed,
        };
        pending.settle(checked.place, Err(refusal(code)));
    }
    Some(Verification {
        transactional_id: transactional_id?.to_string(),
        producer: first.0?,
        epoch: first.1,
        produce_version: pending.header.version,
        partitions: pending
            .unverified
            .iter()
            .map(|checked| checked.partition)
            .collect(),
    })
}
