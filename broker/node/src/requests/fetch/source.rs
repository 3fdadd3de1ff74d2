//! Whether this replica may serve a partition of a Fetch, and whether another should.

use ottla_log::LogId;
use ottla_wire::fetch::{self, Bounds, Outcome};
use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, Payload};

use super::Poll;
use crate::Node;
use crate::replication::Replica;

/// Kafka lists no aborted transactions, rather than null, for a partition that it never reads.
fn refusal(index: i32, code: ErrorCode) -> Outcome {
    use ErrorCode::{TopicAuthorizationFailed, UnknownTopicId, UnknownTopicOrPartition};
    let is_unread = matches!(
        code,
        UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed
    );
    Outcome {
        aborted: is_unread.then(Vec::new),
        ..Outcome::error(index, code)
    }
}

impl Node {
    /// The log to read, its bounds and any nearer replica; or else the partition's whole answer.
    pub(super) fn locate(
        &self,
        partition: Result<PartitionId, ErrorCode>,
        wanted: &fetch::Partition,
        poll: &Poll,
    ) -> Result<(PartitionId, LogId, Bounds, Option<NodeId>), Box<Outcome>> {
        let refuse = |code| Box::new(refusal(wanted.index, code));
        let id = partition.map_err(refuse)?;
        let epoch = wanted.current_leader_epoch.max(LeaderEpoch::NONE);
        let replica = self.replica(id, epoch).map_err(refuse)?;
        let bounds = self.bounds(replica);
        if let Some(diverging) = self.divergence(replica, wanted).map_err(refuse)? {
            let mut outcome = Outcome::new(wanted.index, bounds, Payload::default());
            outcome.diverging = Some(diverging);
            return Err(Box::new(outcome));
        }
        self.check_readable(id, replica, wanted, poll)
            .map_err(refuse)?;
        let nearer = self.nearer_replica(replica, wanted, &poll.rack);
        Ok((id, replica.log, bounds, nearer))
    }

    /// Where the log parts from what a reader has, if the reader names the last epoch that it saw.
    fn divergence(
        &self,
        replica: &Replica,
        wanted: &fetch::Partition,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
        let last = wanted.last_fetched_epoch;
        if last <= LeaderEpoch::NONE || replica.leader().is_none() {
            return Ok(None);
        }
        let log = self.replicas.log(replica);
        let shared = log.epoch_end(last).filter(|_| wanted.offset >= log.start());
        let (epoch, end) = shared.ok_or(ErrorCode::OffsetOutOfRange)?;
        Ok((epoch < last || end < wanted.offset).then_some((epoch, end)))
    }

    fn check_readable(
        &self,
        id: PartitionId,
        replica: &Replica,
        wanted: &fetch::Partition,
        poll: &Poll,
    ) -> Result<(), ErrorCode> {
        let log = self.replicas.log(replica);
        let in_range = (log.start()..=log.end()).contains(&wanted.offset);
        if replica.leader().is_some() {
            return in_range.then_some(()).ok_or(ErrorCode::OffsetOutOfRange);
        }
        // Only the leader may say that an offset is out of range: the client would skip or repeat.
        let in_sync = || {
            self.image
                .partition(id)
                .is_some_and(|state| state.isr.contains(&self.config.id))
        };
        let serves = !poll.rack.is_empty() && in_range && replica.is_following() && in_sync();
        serves.then_some(()).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    fn bounds(&self, replica: &Replica) -> Bounds {
        let log = self.replicas.log(replica);
        Bounds {
            log_start: log.start(),
            last_stable: log.last_stable(),
            high_watermark: log.committed(),
        }
    }

    /// A follower in the consumer's rack, unless the leader is there too.
    fn nearer_replica(
        &self,
        replica: &Replica,
        wanted: &fetch::Partition,
        rack: &str,
    ) -> Option<NodeId> {
        let in_rack = |id: &NodeId| {
            self.image
                .broker(*id)
                .is_some_and(|b| b.rack.as_deref() == Some(rack))
        };
        if rack.is_empty() || !self.settings.fetches_from_nearest() || in_rack(&self.config.id) {
            return None;
        }
        replica
            .leader()?
            .followers_holding(wanted.offset)
            .find(in_rack)
    }
}
