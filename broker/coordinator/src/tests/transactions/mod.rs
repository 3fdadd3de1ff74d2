//! Transactions, with the coordinator on one node and the partitions on another.

mod delays;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest, WriteTxnMarkersRequest,
};
use ottla_metadata::Record;
use ottla_wire::{BatchBuilder, Compression, ErrorCode, ProducerId};

use super::classic::Member;
use super::offsets::{commit, committed, group};
use super::world::*;
use crate::names::text;
use crate::record::{self, Key};
use crate::transaction::{Producer, Transaction};
use crate::{Enlistment, Kind, Ticket};

const ID: &str = "checkout";

fn id() -> TransactionalId {
    text(ID).into()
}

/// A producer whose transactions time out after a minute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client(i64, i16);

impl Client {
    const NEW: Self = Self(-1, -1);

    pub fn start(world: &mut World) -> Self {
        Self::NEW.init(world).unwrap()
    }

    fn init_request(self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(id()))
            .with_transaction_timeout_ms(60_000)
            .with_producer_id(self.0.into())
            .with_producer_epoch(self.1)
    }

    fn init(self, world: &mut World) -> Result<Self, ErrorCode> {
        let reply = world.call(5, &self.init_request());
        error(reply.error_code).map_or(Ok(Self(reply.producer_id.0, reply.producer_epoch)), Err)
    }

    /// Adds partitions, as the older flow does.
    fn add(self, world: &mut World, partitions: &[i32]) -> Sent<AddPartitionsToTxnRequest> {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC).into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id())
            .with_v3_and_below_producer_id(self.0.into())
            .with_v3_and_below_producer_epoch(self.1)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())]);
        world.send(3, &request)
    }

    /// The leader's question before the first write to a partition.
    pub fn produce(self, world: &mut World, produce_version: i16, index: i32) -> Ticket {
        world.enlist(Enlistment {
            transactional_id: ID.to_owned(),
            producer: ProducerId(self.0),
            epoch: self.1,
            partitions: vec![partition(index)],
            produce_version,
        })
    }

    fn may_write(self, world: &mut World, version: i16) -> Option<ErrorCode> {
        let ticket = self.produce(world, version, 0);
        world
            .verdict(ticket)
            .expect("the coordinator answers at once")
    }

    fn end_request(self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(id())
            .with_producer_id(self.0.into())
            .with_producer_epoch(self.1)
            .with_committed(commit)
    }

    /// The producer of the next transaction, which only version 5 tells.
    pub fn end(self, world: &mut World, version: i16, commit: bool) -> Result<Self, ErrorCode> {
        let reply = world.call(version, &self.end_request(commit));
        let next = if version < 5 {
            self
        } else {
            Self(reply.producer_id.0, reply.producer_epoch)
        };
        error(reply.error_code).map_or(Ok(next), Err)
    }

    fn offset_request(self, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC).into());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(id())
            .with_group_id(group())
            .with_producer_id(self.0.into())
            .with_producer_epoch(self.1)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    fn commit_offset(self, world: &mut World, offset: i64) -> Option<ErrorCode> {
        error(world.call(5, &self.offset_request(offset)).topics[0].partitions[0].error_code)
    }
}

fn state(world: &mut World) -> String {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![id()]);
    world.call(0, &request).transaction_states[0]
        .transaction_state
        .to_string()
}

/// Each marker so far, as (partition, epoch, whether it commits).
fn markers(world: &World) -> Vec<(i32, i32, bool)> {
    world
        .markers
        .iter()
        .map(|(at, marker)| (at.index, marker.epoch, marker.commit))
        .collect()
}

/// A world whose producer, with id 500, is at the last epoch that it can use.
fn exhausted() -> (World, Client) {
    let (mut world, client) = (World::new(), Client(500, i16::MAX - 1));
    let stored = Transaction {
        producer: Producer::new(client.0, client.1),
        timeout_ms: 60_000,
        updated_ms: world.now.unix_ms,
        ..Transaction::default()
    };
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(
        0,
        Some(&Key::Transaction(ID).encode()),
        Some(&record::encode_value(&stored)),
    );
    world.append(TRANSACTIONS, batch.finish());
    world.fail_over();
    (world, client)
}

#[test]
fn an_epoch_bump_can_be_repeated_but_not_by_a_fenced_producer() {
    let mut world = World::new();
    let first = Client::start(&mut world);
    assert_eq!(first.init(&mut world), Ok(Client(0, 1)));
    world.fail_over();
    assert_eq!(first.init(&mut world), Ok(Client(0, 1)));
    assert_eq!(Client::start(&mut world), Client(0, 2));
    assert_eq!(
        Client(0, 1).init(&mut world),
        Err(ErrorCode::ProducerFenced)
    );
}

#[test]
fn a_new_producer_starts_as_soon_as_the_old_ones_transaction_is_aborted() {
    let mut world = World::new();
    let old = Client::start(&mut world);
    old.produce(&mut world, 12, 0);
    world.hold(|holds| holds.markers = true);
    let start = world.send(5, &Client::NEW.init_request());
    assert!(world.reply(&start).is_none());
    world.release();
    assert_eq!(world.reply(&start).unwrap().producer_epoch, 2);
    assert_eq!(markers(&world), [(0, 1, false)]);
    assert_eq!(old.end(&mut world, 5, true), Err(ErrorCode::ProducerFenced));
}

#[test]
fn a_fenced_producer_cannot_abort_its_successors_transaction() {
    let mut world = World::new();
    let (old, new) = (Client::start(&mut world), Client::start(&mut world));
    new.produce(&mut world, 12, 0);
    assert_eq!(old.init(&mut world), Err(ErrorCode::ProducerFenced));
    assert_eq!(state(&mut world), "Ongoing");
}

#[test]
fn the_next_transaction_waits_for_the_markers_and_not_for_a_timer() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.produce(&mut world, 12, 0);
    world.hold(|holds| holds.markers = true);
    let next = client.end(&mut world, 5, true).unwrap();
    let write = next.produce(&mut world, 12, 0);
    assert_eq!(world.verdict(write), None);
    let batches = world.logs[&TRANSACTIONS].len();
    world.release();
    assert_eq!(world.verdict(write), Some(None));
    assert_eq!(
        world.logs[&TRANSACTIONS].len(),
        batches + 1,
        "one commit ends one and opens one"
    );
}

#[test]
fn a_request_that_waits_too_long_for_markers_is_told_to_retry() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.add(&mut world, &[0]);
    world.hold(|holds| holds.markers = true);
    client.end(&mut world, 3, true).unwrap();
    let add = client.add(&mut world, &[0]);
    world.pass(seconds(3));
    let results = world.reply(&add).unwrap().results_by_topic_v3_and_below;
    let code = results[0].results_by_partition[0].partition_error_code;
    assert_eq!(error(code), Some(ErrorCode::ConcurrentTransactions));
    assert_eq!(markers(&world).len(), 1, "a slow marker is not sent twice");
}

#[test]
fn the_producer_id_is_replaced_on_every_path_when_its_epochs_run_out() {
    let (mut world, old) = exhausted();
    old.produce(&mut world, 12, 0);
    assert_eq!(old.end(&mut world, 5, true), Ok(Client(0, 0)));
    world.fail_over();
    assert_eq!(old.end(&mut world, 5, true), Ok(Client(0, 0)), "a retry");
    assert_eq!(
        (world.markers[0].1.producer, markers(&world)),
        (500, vec![(0, 32_767, true)])
    );

    let (mut world, old) = exhausted();
    old.produce(&mut world, 12, 0);
    world.pass(seconds(60));
    assert_eq!(markers(&world), [(0, 32_767, false)]);
    assert_eq!(old.end(&mut world, 5, false), Ok(Client(0, 0)));

    let (mut world, old) = exhausted();
    old.produce(&mut world, 12, 0);
    assert_eq!(Client::start(&mut world), Client(0, 1));

    let (mut world, old) = exhausted();
    assert_eq!(
        [(); 2].map(|()| old.init(&mut world)),
        [Ok(Client(0, 0)); 2]
    );
}

#[test]
fn no_marker_goes_out_before_the_decision_is_committed_and_a_new_coordinator_sends_them() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.add(&mut world, &[0, 1]);
    world.fail_over();
    world.connection += 1;
    world.hold(|holds| holds.commits = true);
    world.send(3, &client.end_request(true));
    world.compact();
    world.fail_over();
    assert_eq!(markers(&world), []);
    world.release();
    assert_eq!(markers(&world), [(0, 0, true), (1, 0, true)]);
    assert_eq!(
        client.end(&mut world, 3, true),
        Ok(client),
        "a retried commit succeeds"
    );
    assert_eq!(
        client.end(&mut world, 3, false),
        Err(ErrorCode::InvalidTxnState)
    );
}

#[test]
fn a_marker_is_sent_again_after_a_lost_link_or_a_new_leader_and_dropped_with_its_topic() {
    type Fault = fn(&mut World);
    let faults: [(Fault, usize); 3] = [
        (World::reconnect, 1),
        (
            |world| world.apply(Record::Partition(partition(0), led_by(LEADER, 1))),
            1,
        ),
        (|world| world.apply(Record::DeleteTopic(TOPIC_ID)), 0),
    ];
    for (fault, written) in faults {
        let mut world = World::new();
        let client = Client::start(&mut world);
        client.add(&mut world, &[0]);
        world.hold(|holds| holds.messages = true);
        client.end(&mut world, 3, true).unwrap();
        fault(&mut world);
        world.release();
        world.pass(seconds(1));
        assert_eq!(
            (state(&mut world), markers(&world).len()),
            ("CompleteCommit".into(), written)
        );
    }
}

#[test]
fn after_a_timeout_the_producer_hears_that_its_epoch_is_old_and_can_recover() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.produce(&mut world, 12, 0);
    world.pass(seconds(40));
    client.produce(&mut world, 12, 1);
    world.fail_over();
    world.pass(seconds(20));
    assert_eq!(markers(&world), [(0, 1, false), (1, 1, false)]);
    assert_eq!(
        client.may_write(&mut world, 12),
        Some(ErrorCode::InvalidProducerEpoch)
    );
    assert_eq!(
        client.commit_offset(&mut world, 1),
        Some(ErrorCode::InvalidProducerEpoch)
    );
    assert_eq!(
        client.end(&mut world, 1, true),
        Err(ErrorCode::InvalidProducerEpoch)
    );
    assert_eq!(
        client.end(&mut world, 5, true),
        Err(ErrorCode::ProducerFenced)
    );
    assert_eq!(client.init(&mut world), Ok(Client(0, 1)));
}

#[test]
fn offsets_are_unstable_until_their_transaction_ends_and_visible_once_it_has() {
    let mut world = World::new();
    let mut client = Client::start(&mut world);
    for (offset, commits, visible) in [(5, true, 5), (6, false, 5)] {
        assert_eq!(client.commit_offset(&mut world, offset), None);
        world.fail_over();
        assert_eq!(
            committed(&mut world, 0),
            Err(ErrorCode::UnstableOffsetCommit)
        );
        client = client.end(&mut world, 5, commits).unwrap();
        assert_eq!(committed(&mut world, 0), Ok(visible));
        world.fail_over();
        assert_eq!(committed(&mut world, 0), Ok(visible));
    }
}

#[test]
fn a_marker_for_offsets_is_acknowledged_only_once_it_is_committed() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.commit_offset(&mut world, 5);
    world.hold(|holds| holds.commits = true);
    world.send(5, &client.end_request(true));
    let (decided, offsets) = (world.end(TRANSACTIONS), world.end(GROUPS));
    world.on(COORDINATOR, |node, cx| {
        node.handle_committed(cx, TRANSACTIONS, decided)
    });
    world.pass(seconds(1));
    assert_eq!(
        (world.end(TRANSACTIONS), world.end(GROUPS)),
        (decided, offsets + 1)
    );
    world.release();
    assert_eq!(state(&mut world), "CompleteCommit");
}

#[test]
fn a_later_plain_commit_outranks_a_transactions_before_and_after_loading() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.commit_offset(&mut world, 5);
    world.call(9, &commit(0, 6));
    client.end(&mut world, 5, true).unwrap();
    assert_eq!(committed(&mut world, 0), Ok(6));
    world.fail_over();
    assert_eq!(committed(&mut world, 0), Ok(6));
}

#[test]
fn a_zombie_consumer_cannot_commit_offsets_in_a_transaction() {
    let mut world = World::new();
    let (client, mut member) = (Client::start(&mut world), Member::stable(&mut world));
    let request = client
        .offset_request(5)
        .with_member_id(member.request.member_id.clone())
        .with_generation_id_or_member_epoch(member.generation);
    member.rejoin(&mut world);
    let code = world.call(5, &request).topics[0].partitions[0].error_code;
    assert_eq!(error(code), Some(ErrorCode::IllegalGeneration));
    assert_eq!(committed(&mut world, 0), Ok(-1));
}

#[test]
fn an_id_expires_a_week_after_its_last_use() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    world.pass(seconds(6 * 86_400));
    world.fail_over();
    assert_eq!(state(&mut world), "Empty");
    world.pass(seconds(86_400));
    world.fail_over();
    assert_eq!(
        client.may_write(&mut world, 12),
        Some(ErrorCode::InvalidProducerIdMapping)
    );
}

#[test]
fn a_coordinator_that_cannot_commit_gives_no_fatal_refusal() {
    let mut world = World::new();
    let known = Client::start(&mut world);
    world.hold(|holds| holds.commits = true);
    let (ahead, unknown) = (Client(known.0, 1), Client(7, 0));
    let writes = [(ahead, 12), (unknown, 12), (known, 11)]
        .map(|(client, version)| client.produce(&mut world, version, 0));
    let (end, init) = (
        world.send(3, &known.end_request(true)),
        world.send(5, &ahead.init_request()),
    );
    world.nodes[0].resign(TRANSACTIONS);
    assert_eq!(
        error(world.reply(&end).unwrap().error_code),
        Some(ErrorCode::NotCoordinator)
    );
    assert_eq!(
        error(world.reply(&init).unwrap().error_code),
        Some(ErrorCode::NotCoordinator)
    );
    for write in writes {
        assert_eq!(
            world.verdict(write),
            Some(Some(ErrorCode::NotEnoughReplicas))
        );
    }
}
