//! Long polls, limits, sessions, and reading from a follower.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_metadata::Record;
use ottla_wire::ErrorCode;

use crate::client::{fetch, outcome, produce, topic_name, values};
use crate::cluster::{Cluster, NODES};

/// Each partition in the reply, as "index: values" or "index: error".
fn summary(reply: &FetchResponse) -> Vec<String> {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let line = |partition: &kafka_protocol::messages::fetch_response::PartitionData| {
        let text = outcome(partition.error_code, values(partition).join(" "));
        format!(
            "{}: {}",
            partition.partition_index,
            text.unwrap_or_else(|code| format!("{code:?}"))
        )
    };
    partitions.map(line).collect()
}

fn in_session(request: FetchRequest, id: i32, epoch: i32) -> FetchRequest {
    request.with_session_id(id).with_session_epoch(epoch)
}

#[test]
fn a_long_poll_ends_when_enough_is_committed() {
    let mut cluster = Cluster::new();
    let asked = cluster.ask(
        1,
        12,
        &fetch(&[(0, 0)]).with_max_wait_ms(500).with_min_bytes(100),
    );
    cluster.commit_value(1, "a");
    assert!(cluster.reply(&asked).is_none());
    cluster.commit_value(1, "b");
    assert_eq!(summary(&cluster.reply(&asked).unwrap()), ["0: a b"]);
}

#[test]
fn a_long_poll_ends_at_its_deadline_with_what_there_is() {
    let mut cluster = Cluster::new();
    let asked = cluster.ask(
        1,
        12,
        &fetch(&[(0, 0)]).with_max_wait_ms(500).with_min_bytes(100),
    );
    cluster.commit_value(1, "a");
    cluster.pass(450);
    assert!(cluster.reply(&asked).is_none());
    cluster.pass(50);
    assert_eq!(summary(&cluster.reply(&asked).unwrap()), ["0: a"]);
}

#[test]
fn a_long_poll_ends_when_leadership_moves_or_the_topic_goes() {
    let mut cluster = Cluster::new();
    let asked = cluster.ask(1, 12, &fetch(&[(0, 0)]).with_max_wait_ms(500));
    cluster.elect(2, &NODES);
    assert_eq!(
        summary(&cluster.reply(&asked).unwrap()),
        ["0: NotLeaderOrFollower"]
    );
    let asked = cluster.ask(2, 12, &fetch(&[(0, 0)]).with_max_wait_ms(500));
    cluster.commit(Record::DeleteTopic(cluster.partition.topic));
    assert_eq!(
        summary(&cluster.reply(&asked).unwrap()),
        ["0: UnknownTopicOrPartition"]
    );
}

#[test]
fn a_client_with_another_leader_epoch_is_told_which_side_is_behind() {
    let mut cluster = Cluster::new();
    cluster.elect(1, &NODES);
    for (epoch, expected) in [
        (0, "0: FencedLeaderEpoch"),
        (1, "0: "),
        (2, "0: UnknownLeaderEpoch"),
        (-1, "0: "),
    ] {
        let mut request = fetch(&[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(summary(&cluster.call(1, 12, &request)), [expected]);
    }
}

#[test]
fn a_session_answers_only_for_partitions_with_news() {
    let mut cluster = Cluster::with(3, &[]);
    let opened = cluster.call(1, 12, &in_session(fetch(&[(0, 0), (1, 0), (2, 0)]), 0, 0));
    assert_eq!(summary(&opened), ["0: ", "1: ", "2: "]);
    let id = opened.session_id;

    let waiting = cluster.ask(1, 12, &in_session(fetch(&[]), id, 1).with_max_wait_ms(500));
    cluster.call(1, 11, &produce(1, -1, "a"));
    assert_eq!(summary(&cluster.reply(&waiting).unwrap()), ["1: a"]);
    assert_eq!(
        summary(&cluster.call(1, 12, &in_session(fetch(&[]), id, 2))),
        ["1: a"]
    );
    assert!(summary(&cluster.call(1, 12, &in_session(fetch(&[(1, 1)]), id, 3))).is_empty());

    cluster.call(1, 11, &produce(2, -1, "b"));
    let forgotten = vec![
        ForgottenTopic::default()
            .with_topic(topic_name())
            .with_partitions(vec![2]),
    ];
    let request = in_session(fetch(&[]), id, 4).with_forgotten_topics_data(forgotten);
    assert!(summary(&cluster.call(1, 12, &request)).is_empty());

    let repeated = cluster.call(1, 12, &in_session(fetch(&[]), id, 4));
    assert_eq!(
        repeated.error_code,
        ErrorCode::InvalidFetchSessionEpoch.code()
    );
    cluster.pass(122_000);
    let evicted = cluster.call(1, 12, &in_session(fetch(&[]), id, 5));
    assert_eq!(evicted.error_code, ErrorCode::FetchSessionIdNotFound.code());
}

#[test]
fn a_reply_with_room_for_one_batch_serves_a_sessions_partitions_in_turn() {
    let mut cluster = Cluster::with(2, &[]);
    for (index, value) in [(0, "a"), (0, "b"), (1, "c")] {
        cluster.call(1, 11, &produce(index, -1, value));
    }
    let first = cluster.call(
        1,
        12,
        &in_session(fetch(&[(0, 0), (1, 0)]), 0, 0).with_max_bytes(1),
    );
    assert_eq!(summary(&first), ["0: a", "1: "]);
    let second = in_session(fetch(&[(0, 1)]), first.session_id, 1).with_max_bytes(1);
    assert_eq!(summary(&cluster.call(1, 12, &second)), ["1: c"]);
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack_which_hears_of_commits_at_once() {
    let mut cluster = Cluster::new();
    let near = |offset| fetch(&[(0, offset)]).with_rack_id(StrBytes::from_static_str("rack-3"));
    assert_eq!(
        cluster.call(1, 12, &near(0)).responses[0].partitions[0]
            .preferred_read_replica
            .0,
        3
    );
    let waiting = cluster.ask(3, 12, &near(0).with_max_wait_ms(500));
    cluster.commit_value(1, "a");
    assert_eq!(summary(&cluster.reply(&waiting).unwrap()), ["0: a"]);
    assert_eq!(
        summary(&cluster.call(3, 12, &near(5))),
        ["0: NotLeaderOrFollower"]
    );
    assert_eq!(cluster.read(3, 0), Err(ErrorCode::NotLeaderOrFollower));
}
