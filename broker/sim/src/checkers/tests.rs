//! Each checker is shown the thing that it exists to catch.

use ottla_wire::{LeaderEpoch, Moment, Offset, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use super::{Checkers, Content, Replica, Sent, Tenure, Writer};
use crate::agenda::TaskId;
use crate::clients::records::Entry;
use crate::scenario::Topic;
use crate::world::World;

const PARTITION: PartitionId = PartitionId {
    topic: TopicId(Uuid::max()),
    index: 0,
};
const PRODUCER: Writer = Writer::Idempotent(TaskId(0));

fn checkers() -> Checkers {
    Checkers::new(World::new(0).cluster().bystander())
}

fn send(checkers: &mut Checkers, writer: Writer, is_tombstone: bool) -> Content {
    let sent = Sent {
        partition: PARTITION,
        writer: Some(writer),
        key: 0,
        is_tombstone,
    };
    Content::Record(checkers.ledger.send(sent))
}

/// Sends two records, and acknowledges (which of them, offset).
fn acknowledge(places: &[(usize, i64)]) -> (Checkers, [Content; 2]) {
    let mut checkers = checkers();
    let records = [false, true].map(|is_tombstone| send(&mut checkers, PRODUCER, is_tombstone));
    for &(index, offset) in places {
        checkers.committed(PARTITION, Offset(offset), records[index]);
    }
    (checkers, records)
}

fn entry(offset: i64, content: Content) -> Entry {
    let producer = Some(ProducerId(1));
    Entry {
        offset: Offset(offset),
        epoch: LeaderEpoch(0),
        producer,
        content,
        is_visible: None,
    }
}

/// A replica that starts with `contents`, and ends at offset 4.
fn replica(topic: Option<Topic>, contents: &[Content]) -> Replica {
    let entries = (0..)
        .zip(contents)
        .map(|(offset, content)| entry(offset, *content))
        .collect();
    Replica {
        entries,
        end: Offset(4),
        ..Replica::new("it".into(), PARTITION, topic)
    }
}

#[test]
#[should_panic(expected = "diverged")]
fn two_records_at_one_offset_are_caught() {
    acknowledge(&[(0, 0), (1, 0)]);
}

#[test]
#[should_panic(expected = "diverged")]
fn replicas_of_an_internal_topic_that_differ_are_caught() {
    let replicas = [1, 2].map(|checksum| replica(None, &[Content::Internal(checksum)]));
    checkers().audit(&[replicas.into()]);
}

#[test]
#[should_panic(expected = "doubled")]
fn one_record_at_two_offsets_is_caught() {
    acknowledge(&[(0, 0), (0, 1)]);
}

#[test]
#[should_panic(expected = "reordered")]
fn a_record_ahead_of_an_earlier_one_is_caught() {
    acknowledge(&[(1, 0), (0, 1)]);
}

#[test]
#[should_panic(expected = "lost")]
fn an_acknowledged_record_that_a_replica_lacks_is_caught() {
    let (mut checkers, [first, _]) = acknowledge(&[(0, 0), (1, 1)]);
    checkers.audit(&[vec![replica(Some(Topic::Events), &[first])]]);
}

#[test]
#[should_panic(expected = "came back")]
fn a_value_that_outlives_its_tombstone_is_caught() {
    let (mut checkers, [value, _tombstone]) = acknowledge(&[(0, 0), (1, 1)]);
    checkers.audit(&[vec![replica(Some(Topic::Table), &[value])]]);
}

#[test]
#[should_panic(expected = "high watermark fell")]
fn a_new_leader_that_reports_less_than_the_old_one_is_caught() {
    let watermarks = &mut checkers().watermarks;
    watermarks.reached(PARTITION, LeaderEpoch(1), Offset(5));
    watermarks.check(watermarks.floor(PARTITION, LeaderEpoch(2)), Offset(4));
}

#[test]
#[should_panic(expected = "aborted read")]
fn reading_a_transaction_that_nobody_committed_is_caught() {
    let mut checkers = checkers();
    let id = checkers.transactions.begin();
    let record = send(&mut checkers, Writer::Transaction(id), false);
    checkers.read(
        PARTITION,
        &Entry {
            is_visible: Some(true),
            ..entry(0, record)
        },
    );
}

#[test]
#[should_panic(expected = "torn")]
fn a_transaction_with_a_commit_and_an_abort_marker_is_caught() {
    let mut checkers = checkers();
    let id = checkers.transactions.begin();
    checkers.transactions.allow_commit(id);
    let halves = [true, false].map(|commit| {
        [
            send(&mut checkers, Writer::Transaction(id), false),
            Content::Marker { commit },
        ]
    });
    checkers.audit(&[vec![replica(Some(Topic::Events), halves.as_flattened())]]);
}

#[test]
#[should_panic(expected = "two owners")]
fn a_commit_from_a_member_that_was_replaced_is_caught() {
    let owners = &mut checkers().owners;
    let [old, new] = [0, 1].map(|seat| Tenure {
        seat,
        partition: 0,
        since: Moment(seat as u64),
    });
    owners.accepted(new, Moment(2)..Moment(3));
    owners.accepted(old, Moment(4)..Moment(5));
}

#[test]
#[should_panic(expected = "lost commit")]
fn a_committed_offset_that_goes_back_is_caught() {
    let (offsets, slot) = (&mut checkers().offsets, &("group".to_owned(), 0));
    offsets.acknowledged(slot, 7, Moment(1), Moment(2));
    offsets.acknowledged(slot, 8, Moment(3), Moment(4));
    offsets.check(slot, 7);
}
