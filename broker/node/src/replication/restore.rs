//! Appending an archive's batches at the offsets that they had.

use bytes::BytesMut;
use ottla_log::AppendError;
use ottla_wire::{BatchHeader, PartitionId, stamp};

use super::Replicas;
use super::progress::Feed;

impl Replicas {
    /// Gives `None` if this broker does not lead the partition.
    pub fn load(
        &mut self,
        id: PartitionId,
        mut records: BytesMut,
    ) -> Option<Result<(), AppendError>> {
        let (leader, shared) = self.leading(id)?;
        // The epochs are another cluster's. The store checks all else.
        let mut rest = &mut records[..];
        while let Ok(header) = BatchHeader::parse(rest)
            && let Some(batch) = rest.split_off_mut(..header.size())
        {
            stamp(batch, header.base_offset(), leader.epoch);
        }
        let appended = shared
            .store
            .append_as_follower(leader.log, records.freeze(), shared.now);
        let end = shared.store.log(leader.log).end();
        for position in 0..leader.followers.len() {
            let follower = &mut leader.followers[position];
            if appended.is_ok() {
                follower.owes.get_or_insert((shared.now.moment, end));
            }
            if follower
                .stream
                .as_ref()
                .is_some_and(|stream| stream.feed == Feed::Live)
            {
                leader.resume(position, shared);
            }
        }
        leader.unsettle(shared);
        Some(appended)
    }
}
