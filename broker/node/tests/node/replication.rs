//! When a write is acknowledged, who is in sync, and what a change of leader does to the logs.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use ottla_disk::MemoryDisk;
use ottla_metadata::{CallError, Record, Reply, Request, ToNode};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, NodeId, Offset, ProducerId};

use crate::client::{batch, produce, produce_batch, topic_name};
use crate::cluster::{Cluster, NODES};

#[test]
fn acks_all_waits_for_the_sync_of_every_in_sync_replica() {
    for slow in NODES {
        let mut cluster = Cluster::new();
        cluster.member(slow).disk_hangs = true;
        let write = cluster.write(1, -1, "a");
        assert_eq!(cluster.written(&write), None);
        assert_eq!(cluster.read(1, 0), Ok(vec![]));
        cluster.member(slow).disk_hangs = false;
        cluster.run();
        assert_eq!(cluster.written(&write), Some(Ok(0)));
        assert_eq!(cluster.read(1, 0).unwrap(), ["a"]);
    }
}

#[test]
fn acks_one_waits_for_the_leaders_sync_alone() {
    let mut cluster = Cluster::new();
    NODES
        .into_iter()
        .for_each(|id| cluster.member(id).disk_hangs = true);
    let write = cluster.write(1, 1, "a");
    assert_eq!(cluster.written(&write), None);
    cluster.member(1).disk_hangs = false;
    cluster.run();
    assert_eq!(cluster.written(&write), Some(Ok(0)));
}

#[test]
fn a_restarted_follower_keeps_records_above_the_high_watermark_that_it_knew() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "a");
    assert_eq!(cluster.log(2).committed(), Offset(0));
    cluster.member(1).is_cut_off = true;
    cluster.power_cycle(2);
    cluster.elect(2, &[2, 3]);
    assert_eq!(cluster.read(2, 0).unwrap(), ["a"]);
}

#[test]
fn a_follower_whose_epoch_the_leader_never_had_cuts_back_to_where_they_agree() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "shared");
    for (leader, value) in [
        (1, "epoch 0"),
        (2, "epoch 1"),
        (1, "epoch 2"),
        (2, "epoch 3"),
    ] {
        for other in NODES {
            cluster.hold(leader, other);
        }
        if value != "epoch 0" {
            cluster.elect(leader, &NODES);
        }
        let write = cluster.write(leader, 1, value);
        assert!(matches!(cluster.written(&write), Some(Ok(_))));
    }
    for (a, b) in [(1, 2), (1, 3), (2, 3)] {
        cluster.relink(a, b);
    }
    cluster.run();
    cluster.elect(1, &NODES);
    assert_eq!(
        cluster.read(1, 0).unwrap(),
        ["shared", "epoch 1", "epoch 3"]
    );
}

#[test]
fn a_new_leader_withholds_the_latest_offset_until_it_has_committed_up_to_its_epoch() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "a");
    assert_eq!(cluster.latest(1), Ok(1));
    cluster.hold(3, 2);
    cluster.elect(2, &[2, 3]);
    assert_eq!(cluster.latest(2), Err(ErrorCode::OffsetNotAvailable));
    cluster.release(3, 2);
    assert_eq!(cluster.latest(2), Ok(1));
}

#[test]
fn a_follower_at_a_stale_high_watermark_does_not_join_the_isr() {
    let mut cluster = Cluster::new();
    cluster.member(3).disk_hangs = true;
    cluster.hold(3, 1);
    cluster.relink(1, 3);
    cluster.hold(3, 1);
    cluster.set_isr(&[1, 2]);
    cluster.commit_value(1, "a");
    cluster.hold(1, 2);
    cluster.elect(2, &[1, 2]);
    assert_eq!(
        (cluster.log(2).committed(), cluster.log(3).synced_end()),
        (Offset(0), Offset(0))
    );
    assert_eq!(cluster.proposed_isr(2), None);
    cluster.member(3).disk_hangs = false;
    cluster.run();
    assert_eq!(cluster.proposed_isr(2), Some(vec![2, 1, 3]));
}

#[test]
fn writes_wait_for_a_lagging_follower_until_the_controller_has_removed_it() {
    let mut cluster = Cluster::new();
    cluster.member(3).disk_hangs = true;
    let write = cluster.write(1, -1, "a");
    cluster.pass(9_900);
    assert_eq!(cluster.proposed_isr(1), None);
    cluster.pass(300);
    assert_eq!(cluster.proposed_isr(1), Some(vec![1, 2]));
    assert_eq!(cluster.written(&write), None);
    cluster.set_isr(&[1, 2]);
    assert_eq!(cluster.written(&write), Some(Ok(0)));
}

#[test]
fn a_follower_whose_admission_is_in_doubt_counts_until_the_metadata_settles_it() {
    let mut cluster = Cluster::new();
    cluster.set_isr(&[1, 2]);
    let (call, _) = cluster.proposal(1).unwrap();
    cluster.member(3).disk_hangs = true;
    cluster.set_fenced(3, true);
    cluster.end_call(1, call, Err(CallError::Unknown));
    let write = cluster.write(1, -1, "a");
    cluster.pass(200);
    assert_eq!(cluster.written(&write), None);
    assert_eq!(cluster.proposed_isr(1), Some(vec![1, 2]));
    cluster.set_isr(&[1, 2]);
    assert_eq!(cluster.written(&write), Some(Ok(0)));
}

#[test]
fn a_fenced_follower_is_proposed_only_once_unfenced_and_under_its_own_epoch() {
    let mut cluster = Cluster::new();
    cluster.set_fenced(3, true);
    cluster.set_isr(&[1, 2]);
    cluster.commit_value(1, "a");
    assert_eq!(cluster.proposed_isr(1), None);
    cluster.set_fenced(3, false);
    let (_, change) = cluster.proposal(1).unwrap();
    assert!(
        change
            .isr
            .contains(&(NodeId(3), cluster.image.broker(NodeId(3)).unwrap().epoch))
    );
}

#[test]
fn the_high_watermark_stands_still_under_the_minimum_isr_even_for_acks_one() {
    let mut cluster = Cluster::new();
    cluster.set_fenced(2, true);
    cluster.set_fenced(3, true);
    cluster.set_isr(&[1]);
    let refused = cluster.write(1, -1, "a");
    assert_eq!(
        cluster.written(&refused),
        Some(Err(ErrorCode::NotEnoughReplicas))
    );
    let taken = cluster.write(1, 1, "b");
    assert_eq!(cluster.written(&taken), Some(Ok(0)));
    assert_eq!(cluster.read(1, 0), Ok(vec![]));
    cluster.set_isr(&[1, 2]);
    assert_eq!(cluster.read(1, 0).unwrap(), ["b"]);
}

#[test]
fn a_late_order_to_truncate_from_an_older_epoch_is_ignored() {
    let mut cluster = Cluster::new();
    cluster.hold(1, 2);
    cluster.write(1, 1, "a");
    cluster.hold(2, 3);
    cluster.hold(2, 1);
    cluster.elect(2, &NODES);
    cluster.elect(1, &[1, 3]);
    assert_eq!(cluster.read(1, 0).unwrap(), ["a"]);
    cluster.relink(1, 2);
    cluster.run();
    cluster.elect(2, &NODES);
    cluster.member(3).disk_hangs = true;
    cluster.release(2, 3);
    assert_eq!(cluster.log(3).synced_end(), Offset(1));
}

#[test]
fn a_change_of_isr_alone_keeps_waiting_writes() {
    let mut cluster = Cluster::new();
    cluster.hold(2, 1);
    let write = cluster.write(1, -1, "a");
    cluster.set_isr(&[1, 2]);
    assert_eq!(cluster.written(&write), None);
    cluster.release(2, 1);
    assert_eq!(cluster.written(&write), Some(Ok(0)));
}

#[test]
fn a_waiting_write_outlives_its_epoch_only_if_nobody_else_can_have_led() {
    for (epochs, expected) in [(1, Ok(0)), (2, Err(ErrorCode::NotLeaderOrFollower))] {
        let mut cluster = Cluster::new();
        cluster.hold(2, 1);
        let write = cluster.write(1, -1, "a");
        cluster.change(|state| state.leader_epoch.0 += epochs);
        cluster.release(2, 1);
        assert_eq!(cluster.written(&write), Some(expected));
    }
}

#[test]
fn a_waiting_write_fails_with_its_epoch_and_names_the_new_leader() {
    let mut cluster = Cluster::new();
    cluster.member(3).disk_hangs = true;
    let write = cluster.write(1, -1, "a");
    cluster.elect(2, &[1, 2]);
    let reply = cluster.reply(&write).unwrap();
    let partition = &reply.responses[0].partition_responses[0];
    assert_eq!(
        (partition.error_code, partition.base_offset),
        (ErrorCode::NotLeaderOrFollower.code(), -1)
    );
    assert_eq!(
        (
            partition.current_leader.leader_id.0,
            partition.current_leader.leader_epoch
        ),
        (2, 1)
    );
    assert_eq!(reply.node_endpoints[0].host.as_str(), "node-2");
}

#[test]
fn a_retry_gets_its_first_offset_from_a_new_leader_but_only_once_that_is_committed() {
    let mut cluster = Cluster::new();
    let builder = BatchBuilder::new(Compression::None).producer(ProducerId(7), 0, 0);
    let request = produce_batch(0, -1, batch(builder, "a"));
    cluster.member(3).disk_hangs = true;
    cluster.ask(1, 11, &request);
    cluster.elect(2, &NODES);
    let retry = cluster.ask(2, 11, &request);
    assert_eq!(cluster.written(&retry), None);
    cluster.member(3).disk_hangs = false;
    cluster.run();
    assert_eq!(cluster.written(&retry), Some(Ok(0)));
    assert_eq!(cluster.read(2, 0).unwrap(), ["a"]);
}

#[test]
fn a_topic_created_again_while_a_broker_was_away_starts_empty_there() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "old");
    cluster.member(3).is_cut_off = true;
    cluster.commit(Record::DeleteTopic(cluster.partition.topic));
    cluster.create_topic(1, &[]);
    cluster.power_cycle(3);
    assert_eq!(cluster.member(3).node.store().logs().count(), 1);
    assert_eq!(cluster.log(3).end(), Offset(0));
}

#[test]
fn a_follower_that_hears_of_an_epoch_before_its_leader_is_served_when_the_leader_does() {
    let mut cluster = Cluster::new();
    cluster.member(2).is_cut_off = true;
    cluster.elect(2, &NODES);
    cluster.member(2).is_cut_off = false;
    cluster.run();
    cluster.commit_value(2, "a");
}

#[test]
fn an_empty_disk_refills_from_segments_beginning_at_the_leaders_start() {
    let mut cluster = Cluster::with(1, &[("internal.segment.bytes", "4096")]);
    let values: Vec<_> = (0..200).map(|n| format!("{n:0500}")).collect();
    values
        .iter()
        .for_each(|value| cluster.commit_value(1, value));
    let partitions = vec![DeleteRecordsPartition::default().with_offset(50)];
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name())
        .with_partitions(partitions);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(1000);
    assert_eq!(
        cluster.call(1, 2, &request).topics[0].partitions[0].low_watermark,
        50
    );

    cluster.set_fenced(3, true);
    cluster.set_isr(&[1, 2]);
    cluster.start(3, MemoryDisk::new(9));
    assert_eq!(cluster.proposed_isr(1), Some(vec![1, 2, 3]));
    cluster.elect(3, &NODES);
    assert_eq!(cluster.read(3, 49), Err(ErrorCode::OffsetOutOfRange));
    let mut copied = Vec::new();
    while copied.len() < 150 {
        copied.extend(cluster.read(3, 50 + copied.len() as i64).unwrap());
    }
    assert_eq!(copied, values[50..]);
}

#[test]
fn a_member_that_comes_back_with_less_than_is_committed_is_put_out_at_once() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "a");
    cluster.start(3, MemoryDisk::new(9));
    assert_eq!(cluster.proposed_isr(1), Some(vec![1, 2]));
}

#[test]
fn a_corrupt_batch_is_never_served_and_is_cut_only_once_the_controller_allows() {
    let mut cluster = Cluster::new();
    for n in 0..40 {
        let write = cluster.ask(1, 11, &produce(0, -1, &format!("{n:04000}")));
        assert_eq!(cluster.written(&write), Some(Ok(n)));
    }
    let disk = cluster.member(1).disk.clone();
    let (segment, _) = disk
        .files()
        .into_iter()
        .find(|(name, _)| name.ends_with(".log"))
        .unwrap();
    disk.flip_bit(&segment, 8 * 1000);
    assert_eq!(cluster.read(1, 0), Err(ErrorCode::KafkaStorageError));
    cluster.pass(1000);
    let (call, report) = cluster.member(1).calls.pop_front().unwrap();
    assert_eq!(report, Request::Damaged(vec![cluster.partition]));

    cluster.elect(2, &[2, 3]);
    assert_eq!(
        (cluster.log(1).end(), cluster.proposed_isr(2)),
        (Offset(40), None)
    );
    cluster.end_call(1, call, Ok(Reply::Damaged(vec![cluster.partition])));
    assert_eq!(cluster.proposed_isr(2), Some(vec![2, 1, 3]));
    cluster.elect(1, &NODES);
    assert_eq!(cluster.read(1, 0).unwrap()[0], format!("{:04000}", 0));
}

#[test]
fn a_node_whose_disk_hangs_stops_vouching_for_itself() {
    let mut cluster = Cluster::new();
    cluster.member(1).disk_hangs = true;
    cluster.write(1, -1, "a");
    cluster.pass(200);
    let before = cluster.member(1).progress_reports;
    cluster.tell(1, ToNode::Probe);
    assert_eq!(cluster.member(1).progress_reports, before);
    cluster.member(1).disk_hangs = false;
    cluster.run();
    assert_eq!(cluster.member(1).progress_reports, before + 1);
}

#[test]
fn a_replica_that_a_move_adds_is_throttled_by_default_and_holds_up_no_write() {
    const BATCHES: i64 = 12;
    for is_moving in [false, true] {
        let mut cluster = Cluster::new();
        cluster.change(|state| {
            state.replicas.pop();
            state.isr.pop();
        });
        (0..BATCHES).for_each(|_| cluster.commit_value(1, &"x".repeat(900_000)));
        cluster.change(|state| {
            state.replicas.push(NodeId(3));
            state.adding.extend(is_moving.then_some(NodeId(3)));
        });
        // No time has passed, so only the throttle can have held anything back.
        assert_eq!(cluster.log(3).synced_end() < Offset(BATCHES), is_moving);
        cluster.commit_value(1, "live");
        cluster.pass(1_000);
        assert_eq!(cluster.log(3).synced_end(), Offset(BATCHES + 1));
    }
}
