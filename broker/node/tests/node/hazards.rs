//! Hazards that take several parts of a node together: coordinators, replication and the log.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, DeleteRecordsRequest, EndTxnRequest, InitProducerIdRequest,
    ProduceRequest, TransactionalId,
};
use kafka_protocol::protocol::StrBytes;
use ottla_metadata::{Partition, Record, Reply, TRANSACTIONS_TOPIC, Topic};
use ottla_wire::{
    BatchBuilder, Compression, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId,
    TopicId,
};
use uuid::Uuid;

use crate::client::{Asked, batch, outcome, produce_batch, topic_name};
use crate::cluster::Cluster;

const LEADER: i32 = 1;
const COORDINATOR: i32 = 2;
const STATE: PartitionId = PartitionId {
    topic: TopicId(Uuid::max()),
    index: 0,
};

fn id() -> TransactionalId {
    StrBytes::from_static_str("checkout").into()
}

fn led_by(cluster: &Cluster, leader: i32, epoch: i32) -> Partition {
    let like = cluster.image.partition(cluster.partition).unwrap().clone();
    Partition {
        leader: Some(NodeId(leader)),
        leader_epoch: LeaderEpoch(epoch),
        ..like
    }
}

fn initialize(cluster: &mut Cluster) -> Asked<InitProducerIdRequest> {
    let request = InitProducerIdRequest::default().with_transactional_id(Some(id()));
    cluster.ask(COORDINATOR, 4, &request.with_transaction_timeout_ms(60_000))
}

/// Adds the partition to producer 0's transaction, as the older flow does.
fn begin(cluster: &mut Cluster, epoch: i16) {
    let topic = AddPartitionsToTxnTopic::default().with_name(topic_name());
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(id())
        .with_v3_and_below_producer_epoch(epoch)
        .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
    cluster.call(COORDINATOR, 3, &request);
}

fn end(cluster: &mut Cluster, commit: bool) {
    let request = EndTxnRequest::default()
        .with_transactional_id(id())
        .with_committed(commit);
    assert_eq!(cluster.call(COORDINATOR, 3, &request).error_code, 0);
}

/// A cluster in which producer 0 has begun a transaction at epoch 0.
fn transacting() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.commit(Record::CreateTopic(Topic {
        id: STATE.topic,
        name: TRANSACTIONS_TOPIC.into(),
        settings: BTreeMap::new(),
        partitions: vec![led_by(&cluster, COORDINATOR, 0)],
    }));
    initialize(&mut cluster);
    let (call, _) = cluster.member(COORDINATOR).calls.pop_back().unwrap();
    let block = Reply::ProducerIds {
        first: ProducerId(0),
        count: 1000,
    };
    cluster.end_call(COORDINATOR, call, Ok(block));
    begin(&mut cluster, 0);
    cluster
}

fn record(epoch: i16, sequence: i32) -> ProduceRequest {
    let builder = BatchBuilder::new(Compression::None).producer(ProducerId(0), epoch, sequence);
    produce_batch(0, -1, batch(builder.transactional(), "value")).with_transactional_id(Some(id()))
}

fn write(cluster: &mut Cluster, epoch: i16, sequence: i32) -> Option<Result<i64, ErrorCode>> {
    let asked = cluster.ask(LEADER, 10, &record(epoch, sequence));
    cluster.written(&asked)
}

#[test]
fn writes_keep_their_order_while_the_first_is_verified() {
    let mut cluster = transacting();
    cluster.hold(COORDINATOR, LEADER);
    let first = cluster.ask(LEADER, 10, &record(0, 0));
    let second = cluster.send(LEADER, first.connection, 10, &record(0, 1));
    assert_eq!(cluster.log(LEADER).end(), Offset(0));
    cluster.release(COORDINATOR, LEADER);
    assert_eq!(
        [cluster.written(&first), cluster.written(&second)],
        [Some(Ok(0)), Some(Ok(1))]
    );
}

#[test]
fn a_write_after_the_abort_marker_does_not_freeze_the_last_stable_offset() {
    let mut cluster = transacting();
    write(&mut cluster, 0, 0);
    end(&mut cluster, false);
    assert_eq!(
        write(&mut cluster, 0, 1),
        Some(Err(ErrorCode::InvalidTxnState))
    );
    cluster.commit_value(LEADER, "plain");
    assert_eq!(cluster.log(LEADER).last_stable(), Offset(3));
}

#[test]
fn a_sequence_that_is_used_again_after_an_abort_is_no_duplicate() {
    let mut cluster = transacting();
    assert_eq!(write(&mut cluster, 0, 0), Some(Ok(0)));
    end(&mut cluster, false);
    initialize(&mut cluster);
    begin(&mut cluster, 1);
    assert_eq!(write(&mut cluster, 1, 0), Some(Ok(2)));
}

#[test]
fn a_commit_that_was_acknowledged_is_finished_by_the_next_coordinator() {
    let mut cluster = transacting();
    write(&mut cluster, 0, 0);
    cluster.change(|partition| {
        (partition.leader, partition.leader_epoch) = (None, LeaderEpoch(1));
    });
    end(&mut cluster, true);
    cluster.commit(Record::Partition(STATE, led_by(&cluster, 3, 1)));
    cluster.elect(LEADER, &[1, 2, 3]);
    assert_eq!(cluster.log(LEADER).last_stable(), Offset(0));
    (0..10).for_each(|_| cluster.pass(50));
    assert_eq!(cluster.log(LEADER).last_stable(), Offset(2));
    assert_eq!(
        cluster
            .log(LEADER)
            .producer(ProducerId(0))
            .unwrap()
            .coordinator_epoch,
        1
    );
}

fn delete_first_record(timeout_ms: i32) -> DeleteRecordsRequest {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(1)];
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name())
        .with_partitions(partitions);
    DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(timeout_ms)
}

#[test]
fn deleting_records_waits_for_every_live_replica_and_is_refused_on_a_compacted_topic() {
    let request = delete_first_record(30_000);
    for (policy, expected) in [
        ("delete", Ok(1)),
        ("compact", Err(ErrorCode::PolicyViolation)),
    ] {
        let mut cluster = Cluster::with(1, &[("cleanup.policy", policy)]);
        cluster.commit_value(LEADER, "a");
        cluster.member(3).disk_hangs = true;
        let asked = cluster.ask(LEADER, 2, &request);
        let early = cluster.reply(&asked);
        assert_eq!(early.is_some(), expected.is_err());
        cluster.member(3).disk_hangs = false;
        cluster.run();
        let result = &early.or(cluster.reply(&asked)).unwrap().topics[0].partitions[0];
        assert_eq!(outcome(result.error_code, result.low_watermark), expected);
    }
}

#[test]
fn deleting_records_from_a_lone_replica_outwaits_its_sync_even_with_a_timeout_of_zero() {
    let delete = delete_first_record(0);
    let mut cluster = Cluster::new();
    cluster.commit_value(LEADER, "a");
    cluster.change(|partition| {
        partition.replicas.retain(|&node| node == NodeId(LEADER));
        partition.isr.retain(|&node| node == NodeId(LEADER));
    });
    cluster.member(LEADER).disk_hangs = true;
    let deleted = cluster.ask(LEADER, 2, &delete);
    cluster.pass(100);
    cluster.member(LEADER).disk_hangs = false;
    cluster.run();
    let deleted = &cluster.reply(&deleted).unwrap().topics[0].partitions[0];
    assert_eq!(outcome(deleted.error_code, deleted.low_watermark), Ok(1));
}

#[test]
fn a_diverged_follower_commits_none_of_the_records_that_it_has_to_cut() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "agreed");
    [2, 3]
        .into_iter()
        .for_each(|follower| cluster.hold(1, follower));
    cluster.write(1, 1, "never committed");
    cluster.elect(2, &[2, 3]);
    cluster.commit_value(2, "committed");
    cluster.pass(200);
    assert_eq!(cluster.log(1).end(), Offset(2));
    assert!(cluster.log(1).committed() <= Offset(1));
    cluster.release(1, 2);
    cluster.pass(200);
    assert_eq!(cluster.log(1).committed(), Offset(2));
    assert_eq!(cluster.log(1).epoch_at(Offset(1)), Some(LeaderEpoch(1)));
}

#[test]
fn a_replica_that_began_after_a_batch_was_deleted_still_recognises_its_retry() {
    let mut cluster = Cluster::new();
    let send = |cluster: &mut Cluster, leader, sequence| {
        let builder = BatchBuilder::new(Compression::None).producer(ProducerId(7), 0, sequence);
        let asked = cluster.ask(leader, 10, &produce_batch(0, -1, batch(builder, "value")));
        assert_eq!(cluster.written(&asked), Some(Ok(sequence.into())));
    };
    (0..2).for_each(|sequence| send(&mut cluster, LEADER, sequence));
    cluster.call(LEADER, 2, &delete_first_record(30_000));
    cluster.set_isr(&[1, 2]);
    cluster.start(3, ottla_disk::MemoryDisk::new(0));
    cluster.power_cycle(3);
    assert_eq!(cluster.log(3).start(), Offset(1));
    cluster.elect(3, &[1, 2, 3]);
    (0..3).for_each(|sequence| send(&mut cluster, 3, sequence));
}

#[test]
fn a_follower_that_is_fenced_while_caught_up_is_not_asked_back_and_holds_up_no_write() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "a");
    let mut broker = cluster.image.broker(NodeId(3)).unwrap().clone();
    let mut state = cluster.image.partition(cluster.partition).unwrap().clone();
    broker.fenced = true;
    state.isr.retain(|node| *node != broker.id);
    state.partition_epoch.0 += 1;
    cluster.hold(3, 1);
    cluster.commit_together(&[
        Record::Broker(Box::new(broker)),
        Record::Partition(cluster.partition, state),
    ]);
    assert_eq!(cluster.proposed_isr(1), None);
    cluster.commit_value(1, "b");
}

#[test]
fn a_batch_behind_one_that_was_turned_away_is_told_to_retry_and_a_true_gap_shows_later() {
    let write = |cluster: &mut Cluster, node, sequence| {
        let builder = BatchBuilder::new(Compression::None).producer(ProducerId(7), 0, sequence);
        let asked = cluster.ask(node, 11, &produce_batch(0, -1, batch(builder, "a")));
        cluster.written(&asked).unwrap()
    };
    let (retry, gap) = (
        ErrorCode::NotEnoughReplicas,
        ErrorCode::OutOfOrderSequenceNumber,
    );
    let mut cluster = Cluster::new();
    assert_eq!(write(&mut cluster, 1, 0), Ok(0));
    assert_eq!(write(&mut cluster, 1, 2), Err(gap));

    cluster.set_isr(&[1]);
    assert_eq!(write(&mut cluster, 1, 1), Err(retry));
    cluster.set_isr(&[1, 2, 3]);
    assert_eq!(write(&mut cluster, 1, 2), Err(retry));

    assert_eq!(
        write(&mut cluster, 2, 1),
        Err(ErrorCode::NotLeaderOrFollower)
    );
    cluster.elect(2, &[1, 2, 3]);
    assert_eq!(write(&mut cluster, 2, 2), Err(retry));
    assert_eq!(write(&mut cluster, 2, 1), Ok(1));
    cluster.pass(5000);
    assert_eq!(write(&mut cluster, 2, 3), Err(gap));
}
