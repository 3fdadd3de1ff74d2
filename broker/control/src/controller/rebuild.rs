//! The first decision after the quorum was rebuilt from one survivor.
//!
//! The survivor may have missed entries that others acted on, so logs and clients may hold epochs
//! and producer ids that this image has yet to give out. None may be given out twice.

use ottla_metadata::{Broker, Incarnation, Record, election};
use ottla_wire::{BrokerEpoch, ProducerId};

use super::change_log::Cause;
use super::draft::Draft;

const LEADER_EPOCHS: i32 = 100_000;
const BROKER_EPOCHS: i64 = 1_000_000;
const PRODUCER_IDS: i64 = 1_000_000_000;

pub(super) fn leap(draft: &mut Draft) {
    tracing::warn!("the quorum was rebuilt: every node has to register again");
    let next = draft.image().next_producer_id();
    draft.write(Record::NextProducerId(ProducerId(next.0 + PRODUCER_IDS)));
    let image = draft.image();
    let registrations = image.brokers().filter_map(|it| image.registration(it.id));
    for broker in registrations.cloned().collect::<Vec<_>>() {
        draft.write(Record::Broker(Box::new(Broker {
            epoch: BrokerEpoch(broker.epoch.0 + BROKER_EPOCHS),
            incarnation: Incarnation(0),
            fenced: true,
            ..broker
        })));
    }
    draft.sweep(Cause::Rebuilt, |image, topic, state| {
        let mut next = election::settle(image, topic, state).unwrap_or_else(|| state.clone());
        next.leader_epoch.0 += LEADER_EPOCHS;
        next.partition_epoch.0 += LEADER_EPOCHS;
        Some(next)
    });
}
