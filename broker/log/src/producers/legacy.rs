//! What deleted batches have left in the state of their producers.
//!
//! Without it, a replica that never held those batches would store a retry of one a second time,
//! or refuse it as out of order.

use bytes::Bytes;
use ottla_wire::{Offset, ProducerId};
use prost::Message;

use super::{Producer, Producers};
use crate::format;

/// The producers of a log, as far as the batches before some offset made them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Legacy(pub(crate) format::Producers);

impl Legacy {
    /// In the form that the journal holds it in.
    pub fn encode(&self) -> Bytes {
        self.0.encode_to_vec().into()
    }

    /// `None` if the bytes are no legacy.
    pub fn decode(bytes: Bytes) -> Option<Self> {
        format::Producers::decode(bytes).ok().map(Self)
    }

    /// The producers to which the batches from `start` on can be applied.
    pub(crate) fn producers(&self, start: Offset) -> Producers {
        let mut producers = Producers::default();
        for (id, stored) in &self.0.current {
            if let Some(known) = Producer::restore(stored).before(start) {
                if let Some(first) = known.transaction_start {
                    producers.transactions.open(first);
                }
                producers.current.insert(ProducerId(*id), Box::new(known));
            }
        }
        producers
    }
}

impl Producers {
    pub fn legacy(&self, start: Offset) -> Legacy {
        let stored =
            |(id, known): (ProducerId, Producer)| Some((id.0, known.before(start)?.stored()));
        Legacy(format::Producers {
            current: self.committed().into_iter().filter_map(stored).collect(),
            ..format::Producers::default()
        })
    }
}
