//! Gaps in a producer's sequence that this broker made itself, by turning a batch away for now.
//!
//! The batches in flight behind that one are out of order. If librdkafka is told so, it takes a new
//! epoch and sends again whatever is in doubt, in every partition, which stores those records
//! twice. So for a while they too are only told to retry.

use std::time::Duration;

use ottla_wire::{ErrorCode, PartitionId, Refusal};

use super::Replicas;

/// Long enough for what was in flight to arrive. A true gap is reported after it.
const IN_FLIGHT: Duration = Duration::from_secs(5);

impl Replicas {
    /// Notes the refusal of a batch, and gives what its producer is to be told.
    pub fn excuse_gap(&mut self, partition: PartitionId, refusal: Refusal) -> Refusal {
        let now = self.shared.now.moment;
        let Some(replica) = self.table.get_mut(&partition) else {
            return refusal;
        };
        let follows_a_refusal = replica.turned_away.is_some_and(|at| now - at < IN_FLIGHT);
        match refusal.code {
            ErrorCode::NotLeaderOrFollower
            | ErrorCode::NotEnoughReplicas
            | ErrorCode::KafkaStorageError
            | ErrorCode::RequestTimedOut => replica.turned_away = Some(now),
            ErrorCode::OutOfOrderSequenceNumber if follows_a_refusal => {
                let message = format!("{}: that one may have been turned away", refusal.message);
                return Refusal::new(ErrorCode::NotEnoughReplicas, message);
            }
            _ => {}
        }
        refusal
    }
}
