//! The members of one consumer group. They read nothing: they take partitions, and commit offsets
//! for them to prove it.

mod classic;
mod consumer;

use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ErrorCode;

use super::transactions::GROUP_PREFIX;
use super::{Client, Coordinator, topic_name};
use crate::checkers::{Tenure, TransactionId};
use crate::scenario::Topic;
use crate::world::{Phase, World};

const NAME: StrBytes = StrBytes::from_static_str("readers");
const REBALANCE_TIMEOUT_MS: i32 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Classic,
    /// KIP-848.
    Consumer,
}

struct Member<'a> {
    client: Client<'a>,
    coordinator: Coordinator,
    seat: usize,
    /// Empty until it has joined.
    id: StrBytes,
    /// Its generation or member epoch, while it has an assignment.
    epoch: Option<i32>,
    owned: Vec<Tenure>,
}

/// Stays in the group, apart from stalls, crashes and departures while there are faults.
pub async fn take_part(world: &World, seat: usize) {
    let (dice, protocol) = (&world.dice, world.scenario.members[seat]);
    let mut member = Member {
        client: Client::new(world),
        coordinator: Coordinator::Group(NAME),
        seat,
        id: StrBytes::new(),
        epoch: None,
        owned: Vec::new(),
    };
    while world.phase.get() < Phase::Draining {
        match protocol {
            Protocol::Classic => classic::step(&mut member).await,
            Protocol::Consumer => consumer::step(&mut member).await,
        }
        match dice.range(0..40) {
            _ if !world.is_faulty() => {}
            0 | 1 => world.sleep(dice.millis(1000, 6000)).await,
            2 => member.start_over(),
            3 if protocol == Protocol::Classic => classic::leave(&mut member).await,
            3 => consumer::leave(&mut member).await,
            _ => {}
        }
        member.commit().await;
        world.sleep(dice.millis(50, 600)).await;
    }
}

impl Member<'_> {
    fn assign(&mut self, epoch: i32, partitions: Vec<i32>) {
        let (world, seat) = (self.client.world, self.seat);
        tracing::debug!(id = %self.id, epoch, ?partitions, "assigned");
        let tenure = |&partition: &i32| {
            let kept = self
                .owned
                .iter()
                .find(|tenure| tenure.partition == partition);
            kept.copied().unwrap_or(Tenure {
                seat,
                partition,
                since: world.now(),
            })
        };
        self.owned = partitions.iter().map(tenure).collect();
        self.epoch = Some(epoch);
        world.checkers().owners.beliefs.insert(seat, partitions);
    }

    fn give_up_partitions(&mut self) {
        self.owned.clear();
        self.epoch = None;
        self.client
            .world
            .checkers()
            .owners
            .beliefs
            .remove(&self.seat);
    }

    /// Carries on as a new member.
    fn start_over(&mut self) {
        self.give_up_partitions();
        self.id = StrBytes::new();
    }

    async fn commit(&mut self) -> Option<()> {
        let (world, epoch) = (self.client.world, self.epoch?);
        let tenure = *world.dice.shuffled(&self.owned).pop()?;
        let (began, offset) = (world.now(), world.agenda.serial().cast_signed());
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(tenure.partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(Topic::Events));
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(NAME))
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let slot = (NAME.to_string(), tenure.partition);
        world.checkers().offsets.attempted(&slot, offset);
        let answer = self.client.ask(&self.coordinator, (&request, 9), |reply| {
            reply.topics[0].partitions[0].error_code
        });
        let answer = answer.await?;
        let mut checkers = world.checkers();
        match answer {
            Ok(_) => {
                checkers.owners.accepted(tenure, began..world.now());
                checkers
                    .offsets
                    .acknowledged(&slot, offset, began, world.now());
            }
            Err(error) => {
                expect_outdated(error);
                checkers.offsets.refused(&slot, offset);
            }
        }
        Some(())
    }
}

/// A client recovers from these by joining again. Any other error would end an application.
fn expect_outdated(error: ErrorCode) {
    use ErrorCode as E;
    let is_classic = matches!(error, E::IllegalGeneration | E::RebalanceInProgress);
    let is_consumer = matches!(error, E::FencedMemberEpoch | E::StaleMemberEpoch);
    let is_gone = matches!(error, E::UnknownMemberId | E::GroupIdNotFound);
    assert!(
        is_classic || is_consumer || is_gone,
        "a group member got {error}"
    );
}

/// Ends once the faults are over and the members have shared the partitions out.
pub async fn await_balance(world: &World) {
    let (members, partitions) = (world.scenario.members.len(), world.scenario.partitions);
    let mut since = world.now();
    while world.is_faulty()
        || !world
            .checkers()
            .owners
            .is_balanced(members, partitions, since)
    {
        if world.is_faulty() {
            since = world.now();
        }
        world.sleep(Duration::from_millis(200)).await;
    }
}

/// Reads back every offset that anyone has tried to commit.
pub async fn audit_offsets(world: &World) {
    let mut client = Client::new(world);
    let slots = world.checkers().offsets.slots();
    for slot @ (group, index) in &slots {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(Topic::Events))
            .with_partition_indexes(vec![*index]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(group.clone().into()))
            .with_require_stable(true)
            .with_topics(Some(vec![topic]));
        let coordinator = Coordinator::Group(group.clone().into());
        let answer = client.insist(&coordinator, (&request, 7), |reply| {
            match reply.error_code {
                0 => reply.topics[0].partitions[0].error_code,
                code => code,
            }
        });
        let reply = answer.await.expect("OffsetFetch succeeds");
        let offset = reply.topics[0].partitions[0].committed_offset;
        let mut checkers = world.checkers();
        checkers.offsets.check(slot, offset);
        if let Some(id) = usize::try_from(offset)
            .ok()
            .filter(|_| group.starts_with(GROUP_PREFIX))
        {
            let witness = format_args!("the offset of {group}");
            checkers
                .transactions
                .ended(TransactionId(id), true, witness);
        }
    }
}
