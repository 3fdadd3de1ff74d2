//! Forwarded calls, and the entries that they become.

use bytes::Bytes;
use kafka_protocol::messages::CreateTopicsRequest;
use ottla_metadata::ops::Op;
use ottla_metadata::{CallError, CallId, Reply, Request};
use ottla_wire::{NodeId, ProducerId};

use super::cluster::{Cluster, State};
use super::script::{creation, kafka, response};
use crate::message::Message;

fn create(cluster: &mut Cluster, name: &str) -> CallId {
    cluster.begin(3, kafka(&creation(name, 1, 3)))
}

fn error_code(cluster: &Cluster, call: CallId) -> i16 {
    let reply = cluster.replies[&call].clone().unwrap();
    response::<CreateTopicsRequest>(reply).topics[0].error_code
}

#[test]
fn an_admin_call_returns_once_every_live_node_has_applied_it() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).starved = true;
    let call = create(&mut cluster, "t");
    cluster.pass(1_000);
    assert!(!cluster.replies.contains_key(&call));
    cluster.node(2).starved = false;
    cluster.settle();
    assert_eq!(error_code(&cluster, call), 0);
}

#[test]
fn an_admin_call_waits_for_a_frozen_node_only_until_that_is_fenced() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).state = State::Frozen;
    let call = create(&mut cluster, "t");
    cluster.pass(3_000);
    assert_eq!(error_code(&cluster, call), 0);
}

#[test]
fn a_call_whose_answer_is_lost_takes_effect_once() {
    let mut cluster = Cluster::new(3);
    cluster.loses = |_, _, message| matches!(message, Message::Answer(_));
    let call = cluster.begin(3, Request::AllocateProducerIds);
    cluster.pass(2_000);
    cluster.loses = |_, _, _| false;
    cluster.pass(3_000);
    let (first, count) = (ProducerId(0), 1000);
    assert_eq!(
        cluster.replies[&call],
        Ok(Reply::ProducerIds { first, count })
    );
    assert_eq!(cluster.image().next_producer_id(), ProducerId(1000));
}

#[test]
fn a_call_that_the_dead_controller_committed_gets_its_own_reply() {
    let mut cluster = Cluster::new(3);
    cluster.loses = |_, _, message| matches!(message, Message::Answer(_));
    let call = create(&mut cluster, "t");
    cluster.kill(1);
    cluster.elect(2);
    assert_eq!(error_code(&cluster, call), 0);
}

#[test]
fn a_proposal_of_an_earlier_term_never_applies_and_its_call_is_decided_afresh() {
    let mut cluster = Cluster::new(3);
    cluster.withheld = Some(Vec::new());
    let call = create(&mut cluster, "t");
    let stale = cluster.withheld.take().unwrap();
    cluster.elect(2);
    assert_eq!(error_code(&cluster, call), 0);

    let before = cluster.image().clone();
    cluster.log.extend(stale);
    cluster.settle();
    assert_eq!(*cluster.image(), before);
}

#[test]
fn a_lost_proposal_is_made_again_and_applies_once() {
    let mut cluster = Cluster::new(3);
    cluster.withheld = Some(Vec::new());
    let call = create(&mut cluster, "t");
    let delayed = cluster.withheld.take().unwrap();
    cluster.pass(2_500);
    assert_eq!(error_code(&cluster, call), 0);

    cluster.kill(3);
    cluster.log.extend(delayed);
    cluster.settle();
    assert_eq!(cluster.partition("t").1.isr.len(), 2);
}

#[test]
fn a_refusal_waits_for_the_decision_that_it_rests_on() {
    let mut cluster = Cluster::new(3);
    cluster.withheld = Some(Vec::new());
    let calls = [create(&mut cluster, "t"), create(&mut cluster, "t")];
    assert!(cluster.replies.is_empty());
    cluster.log.extend(cluster.withheld.take().unwrap());
    cluster.settle();
    assert_eq!(calls.map(|call| error_code(&cluster, call)), [0, 36]);
}

#[test]
fn a_timeout_says_that_a_call_was_not_attempted_only_if_that_is_certain() {
    let mut cluster = Cluster::new(3);
    cluster.loses = |_, _, message| matches!(message, Message::Call(_));
    let sent = create(&mut cluster, "a");
    cluster.tell(3, |plane, now| plane.handle_leadership(now, 2, None, false));
    let unsent = create(&mut cluster, "b");
    cluster.pass(15_500);
    assert_eq!(cluster.replies[&sent], Err(CallError::Unknown));
    assert_eq!(cluster.replies[&unsent], Err(CallError::NotAttempted));
}

#[test]
fn a_call_that_a_snapshot_may_hide_is_not_made_again() {
    let mut cluster = Cluster::new(3);
    cluster.node(3).starved = true;
    let call = create(&mut cluster, "t");
    cluster.elect(2);
    cluster.send_snapshot(3);
    assert_eq!(cluster.replies[&call], Err(CallError::Unknown));
    assert_eq!(&cluster.nodes[&3].image, cluster.image());
}

#[test]
fn a_thousand_creations_at_once_share_a_few_entries() {
    let mut cluster = Cluster::new(3);
    let entries = cluster.log.len();
    for index in 0..1000 {
        cluster.submit(1, Request::EnsureTopic(format!("t{index}")));
    }
    cluster.settle();
    assert_eq!(
        (cluster.replies.len(), cluster.log.len()),
        (1000, entries + 1)
    );
    let leaders = [1, 2, 3].map(|node| cluster.image().load(NodeId(node)).leaders);
    assert_eq!(leaders, [334, 333, 333]);
}

#[test]
fn ten_thousand_partitions_fail_over_in_one_entry_and_evenly() {
    let mut cluster = Cluster::new(3);
    cluster.create_placed("t", 10_000, 3);
    let entries = cluster.log.len();
    cluster.kill(3);
    assert_eq!(cluster.log.len(), entries + 1);
    let leaders: Vec<_> = cluster.status().nodes.iter().map(|it| it.leaders).collect();
    assert!(
        leaders[0].abs_diff(leaders[1]) <= 2 && leaders[2] == 0,
        "{leaders:?}"
    );
}

#[test]
fn malformed_calls_and_messages_change_nothing() {
    let mut cluster = Cluster::new(3);
    let entries = cluster.log.len();
    for key in [19, 0, -7, 10_000] {
        let request = Request::Kafka {
            key,
            version: 7,
            body: Bytes::from_static(&[0xff; 9]),
            principal: String::new(),
        };
        let call = cluster.begin(2, request);
        assert_eq!(cluster.replies[&call], Err(CallError::Malformed));
    }
    cluster.tell(1, |plane, now| {
        plane.handle_message(now, NodeId(2), &[0x2a, 0x7f])
    });
    assert_eq!(cluster.log.len(), entries);
}

#[test]
fn reserved_producer_ids_are_not_handed_out() {
    let mut cluster = Cluster::new(1);
    for below in [5000, 7] {
        cluster.op(Op::ReserveProducerIds(ProducerId(below)));
    }
    cluster.refusal(Op::ReserveProducerIds(ProducerId(i64::MAX)));
    let (first, count) = (ProducerId(5000), 1000);
    assert_eq!(
        cluster.call(1, Request::AllocateProducerIds),
        Reply::ProducerIds { first, count }
    );
}
