//! Making the replicas what the metadata says they are.

use ottla_log::LogConfig;
use ottla_metadata::{Image, MetadataIndex, Partition};
use ottla_settings::BrokerSettings;
use ottla_wire::{BrokerEpoch, LeaderEpoch, PartitionId};

use super::follower::Follower;
use super::leader::Leader;
use super::{Change, Replica, Replicas, Role, Shared};

impl Replicas {
    pub fn configure(&mut self, settings: &BrokerSettings) {
        self.shared.lag_limit = settings.replica_lag_time_max;
        self.shared.move_bytes_per_second = settings
            .leader_throttled_rate
            .min(settings.follower_throttled_rate);
    }

    pub fn handle_registered(&mut self, epoch: BrokerEpoch) {
        self.shared.epoch = Some(epoch);
        self.shared.store.clear_damage();
    }

    pub fn is_registered(&self) -> bool {
        self.shared.epoch.is_some()
    }

    /// Call it before assigning anything from the metadata up to `seen`.
    pub fn begin_metadata(&mut self, seen: MetadataIndex, image: &Image) {
        self.shared.seen = seen;
        // A follower that was fenced still looks caught up, and must not be asked back at once.
        let active = image.brokers().filter(|broker| broker.is_active());
        self.shared.active = active.map(|broker| (broker.id, broker.epoch)).collect();
    }

    /// Some broker has come or gone, which can let a follower that was caught up already join.
    pub fn review_isrs(&mut self) {
        for replica in self.table.values_mut() {
            if let Role::Leader(leader) = &mut replica.role {
                leader.review_isr(&mut self.shared);
            }
        }
    }

    /// Holds a copy of the partition, in the role that `state` gives this broker.
    pub fn assign(
        &mut self,
        partition: PartitionId,
        state: &Partition,
        min_isr: usize,
        config: LogConfig,
    ) {
        let shared = &mut self.shared;
        let replica = self.table.entry(partition).or_insert_with(|| Replica {
            log: shared.store.create(partition, config),
            epoch: LeaderEpoch::NONE,
            role: Role::Idle,
            turned_away: None,
        });
        shared.store.configure(replica.log, config);
        if replica.epoch != state.leader_epoch {
            let before = std::mem::replace(&mut replica.role, Role::Idle);
            replica.epoch = state.leader_epoch;
            tracing::debug!(%partition, ?state.leader, %replica.epoch, "new epoch");
            replica.role = match state.leader {
                Some(leader) if leader == shared.me => {
                    Role::Leader(Box::new(Leader::new(partition, replica.log, state, shared)))
                }
                Some(leader) => {
                    let mut follower = Follower::new(partition, replica.log, leader, replica.epoch);
                    follower.follow(shared);
                    Role::Follower(follower)
                }
                None => Role::Idle,
            };
            before.end(partition, &mut replica.role, shared);
        }
        if let Role::Leader(leader) = &mut replica.role {
            leader.update(state, min_isr, shared);
        }
    }

    /// Deletes this broker's copy of the partition, if it has one.
    pub fn remove(&mut self, partition: PartitionId) {
        if let Some(replica) = self.table.remove(&partition) {
            (replica.role).end(partition, &mut Role::Idle, &mut self.shared);
            self.shared.store.delete(replica.log);
        }
    }
}

impl Role {
    fn end(self, partition: PartitionId, next: &mut Self, shared: &mut Shared) {
        match (self, next) {
            (Self::Leader(old), Self::Leader(new)) if new.epoch.0 == old.epoch.0 + 1 => {
                new.succeed(*old);
            }
            (Self::Leader(old), _) => old.resign(shared),
            _ => {}
        }
        shared.changes.push_back(Change::Role(partition));
    }
}
