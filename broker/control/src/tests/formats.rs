//! The bytes of the log, its snapshots and the messages, which other releases must read.

use std::fmt::Debug;

use bytes::Bytes;
use ottla_metadata::codec::Encoded;
use ottla_metadata::{
    Incarnation, IsrChange, MetadataIndex, PartitionEpoch, Record, Reply, Request,
};
use ottla_wire::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use super::cluster::Cluster;
use crate::ledger::{Decided, Entry, Ledger};
use crate::message::{Answer, Call, Heartbeat, Message, Stop, Ticket};

const TICKET: Ticket = Ticket {
    incarnation: Incarnation(7),
    serial: 8,
};

#[track_caller]
fn assert_golden<T: Encoded + PartialEq + Debug>(value: T, hex: &str) {
    let bytes = value.encode();
    assert_eq!(format!("{bytes:x}"), hex);
    assert_eq!(T::decode(&bytes).unwrap(), value);
}

#[test]
fn entries_and_snapshots_keep_their_bytes() {
    let (term, controller) = (3, NodeId(2));
    assert_golden(Entry::Begin { term, controller }, "0a0408031002");
    assert_golden(Entry::Rebuilt, "1a00");
    let change = Entry::Change {
        term,
        base: MetadataIndex(4),
        records: vec![Record::NextProducerId(ProducerId(5))],
        decided: vec![Decided {
            node: NodeId(6),
            ticket: TICKET,
            reply: Reply::EnsureTopic(None),
        }],
    };
    assert_golden(
        change,
        "1218080310041a045a020805220c08061204080710081a021a00",
    );
    let ledger = Ledger {
        term,
        controller: Some(controller),
        predecessor: Some(NodeId(1)),
        index: MetadataIndex(4),
        ..Ledger::default()
    };
    assert_golden(
        ledger,
        "08031002180120042a1210001a0408001000280050007202100078003000",
    );
}

#[test]
fn messages_keep_their_bytes() {
    assert_golden(Message::Ping, "0a00");
    assert_golden(Message::Wait("x".to_owned()), "22030a0178");
    assert_golden(Message::Stalled(BrokerEpoch(1)), "42020801");
    let heartbeat = Heartbeat {
        epoch: BrokerEpoch(1),
        applied: MetadataIndex(2),
        oldest_call: 3,
        stop: Some(Stop::Now),
    };
    assert_golden(
        Message::Heartbeat(heartbeat),
        "1a0c0a0a08011002180322021200",
    );
    let call = Call {
        term: 1,
        ticket: TICKET,
        oldest_call: 2,
        request: Request::AllocateProducerIds,
    };
    assert_golden(Message::Call(call), "2a100a0e0801120408071008180222021200");
    let answer = Answer {
        term: 1,
        ticket: TICKET,
        index: MetadataIndex(2),
        reply: Some(Reply::Kafka(Bytes::from_static(b"x"))),
    };
    assert_golden(
        Message::Answer(answer),
        "32130a1108011204080710081802220522030a0178",
    );
}

#[test]
fn isr_changes_keep_their_bytes() {
    let topic = TopicId(Uuid::from_u128(1));
    let partition = PartitionId { topic, index: 2 };
    let id = "0a140a10000000000000000000000000000000011002";
    let wish = IsrChange {
        partition,
        leader_epoch: LeaderEpoch(3),
        partition_epoch: PartitionEpoch(4),
        isr: vec![(NodeId(5), BrokerEpoch(6))],
    };
    assert_golden(
        Request::AlterIsr(vec![wish]),
        &format!("0a220a20{id}10031804220408051006"),
    );
    let refused = vec![(partition, ErrorCode::IneligibleReplica)];
    assert_golden(Reply::AlterIsr(refused), &format!("0a1a0a18{id}106b"));
}

#[test]
fn a_node_stops_at_an_entry_that_it_cannot_read_and_applies_nothing_after_it() {
    let mut cluster = Cluster::new(3);
    cluster.tell(3, |plane, now| plane.handle_committed(now, &[0x7a, 0x00]));
    assert!(
        cluster
            .node(3)
            .fatal
            .as_ref()
            .unwrap()
            .contains("newer release")
    );
    cluster.call(1, Request::AllocateProducerIds);
    assert_eq!(cluster.node(3).image.next_producer_id(), ProducerId(0));
}
