//! The order of answers, and what ends a connection.

use bytes::BytesMut;
use kafka_protocol::messages::ApiVersionsRequest;
use ottla_metadata::Record;
use ottla_wire::{BatchBuilder, Compression, ErrorCode, Offset};

use crate::client::{batch, fetch, produce, produce_batch, values};
use crate::cluster::Cluster;

#[test]
fn pipelined_writes_overlap_and_are_answered_in_order() {
    let mut cluster = Cluster::new();
    cluster.member(3).disk_hangs = true;
    let connection = cluster.connect(1);
    let writes = [(-1, "a"), (1, "b")]
        .map(|(acks, value)| cluster.send(1, connection, 11, &produce(0, acks, value)));
    let read = cluster.send(1, connection, 12, &fetch(&[(0, 0)]));
    assert_eq!(cluster.log(1).synced_end(), Offset(2));
    assert_eq!(cluster.written(&writes[0]), None);
    assert!(!cluster.member(1).node.accepts_requests(connection));

    cluster.member(3).disk_hangs = false;
    cluster.run();
    assert_eq!(
        writes.map(|write| cluster.written(&write)),
        [Some(Ok(0)), Some(Ok(1))]
    );
    assert_eq!(
        values(&cluster.reply(&read).unwrap().responses[0].partitions[0])[0],
        "a"
    );
}

#[test]
fn a_write_that_is_being_validated_holds_up_only_its_own_connection() {
    let mut cluster = Cluster::new();
    cluster.commit_value(1, "a");
    cluster.member(1).validations_wait = true;
    let write = cluster.write(1, -1, "b");
    assert!(!cluster.member(1).node.accepts_requests(write.connection));
    assert_eq!(cluster.read(1, 0).unwrap(), ["a"]);

    cluster.member(1).validations_wait = false;
    cluster.run();
    assert_eq!(cluster.written(&write), Some(Ok(1)));
    assert!(cluster.member(1).node.accepts_requests(write.connection));
}

#[test]
fn a_write_whose_leader_is_replaced_while_it_is_validated_is_refused() {
    let mut cluster = Cluster::new();
    cluster.member(1).validations_wait = true;
    let write = cluster.write(1, -1, "a");
    cluster.elect(2, &[1, 2, 3]);
    cluster.member(1).validations_wait = false;
    cluster.run();
    assert_eq!(
        cluster.written(&write),
        Some(Err(ErrorCode::NotLeaderOrFollower))
    );
    assert_eq!(cluster.log(1).end(), Offset(0));
}

#[test]
fn a_request_that_is_out_of_time_has_only_its_first_compressed_batch_unpacked() {
    let mut cluster = Cluster::with(4, &[]);
    cluster.member(1).validations_have_time = false;
    let codecs = [
        Compression::None,
        Compression::Zstd,
        Compression::Gzip,
        Compression::None,
    ];
    let mut request = produce(0, -1, "");
    request.topic_data[0].partition_data = (0..)
        .zip(codecs)
        .map(|(index, codec)| produce_batch(index, -1, batch(BatchBuilder::new(codec), "a")))
        .map(|mut it| it.topic_data[0].partition_data.remove(0))
        .collect();
    let reply = cluster.call(1, 11, &request);
    let outcomes = reply.responses[0].partition_responses.iter();
    let codes: Vec<_> = outcomes.map(|it| it.error_code).collect();
    assert_eq!(codes, [0, 0, ErrorCode::RequestTimedOut.code(), 0]);
}

#[test]
fn writes_that_are_being_validated_count_toward_the_backlog() {
    let mut cluster = Cluster::new();
    cluster.member(1).validations_wait = true;
    let value = "x".repeat(1_000_000);
    for _ in 0..9 {
        assert!(cluster.member(1).node.has_room_to_produce());
        cluster.write(1, 1, &value);
    }
    assert!(!cluster.member(1).node.has_room_to_produce());
    let held = cluster.write(1, 1, "last");
    cluster.member(1).validations_wait = false;
    cluster.run();
    assert_eq!(cluster.written(&held), Some(Ok(9)));
}

#[test]
fn a_write_whose_sender_has_left_is_still_appended() {
    let mut cluster = Cluster::new();
    cluster.member(1).validations_wait = true;
    let write = cluster.write(1, 0, "a");
    cluster.member(1).node.handle_disconnect(write.connection);
    cluster.member(1).validations_wait = false;
    cluster.run();
    assert_eq!(cluster.read(1, 0).unwrap(), ["a"]);
}

#[test]
fn a_write_that_is_not_committed_in_time_times_out() {
    let mut cluster = Cluster::new();
    cluster.member(3).disk_hangs = true;
    let write = cluster.ask(1, 11, &produce(0, -1, "a").with_timeout_ms(200));
    cluster.pass(200);
    assert_eq!(
        cluster.written(&write),
        Some(Err(ErrorCode::RequestTimedOut))
    );
}

#[test]
fn acks_zero_gets_no_reply_and_an_error_closes_the_connection() {
    let mut cluster = Cluster::new();
    let taken = cluster.write(1, 0, "a");
    assert_eq!(
        (cluster.written(&taken), cluster.read(1, 0).unwrap().len()),
        (None, 1)
    );
    assert!(cluster.member(1).closed.is_empty());
    let misdirected = cluster.write(2, 0, "b");
    assert!(cluster.member(2).closed.contains(&misdirected.connection));
}

#[test]
fn producers_wait_unread_while_the_disk_is_behind_and_others_are_served() {
    let mut cluster = Cluster::new();
    cluster.member(1).disk_hangs = true;
    let writes: Vec<_> = (0..30)
        .map(|_| cluster.write(1, 1, &"x".repeat(1000)))
        .collect();
    assert!(cluster.log(1).end() < Offset(20));
    assert_eq!(
        cluster
            .call(1, 0, &ApiVersionsRequest::default())
            .error_code,
        0
    );
    cluster.member(1).disk_hangs = false;
    cluster.run();
    for (write, offset) in writes.iter().zip(0..) {
        assert_eq!(cluster.written(write), Some(Ok(offset)));
    }
}

#[test]
fn a_frame_that_makes_no_sense_closes_only_its_connection() {
    let mut cluster = Cluster::new();
    for frame in [
        &[][..],
        &[0, 0, 0, 9, 0, 0, 0, 1, 0xff, 0xff, 0, 1],
        &[0x7f, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff],
    ] {
        let (now, connection) = (cluster.now, cluster.connect(1));
        cluster
            .member(1)
            .node
            .handle_request(now, connection, BytesMut::from(frame));
        cluster.commit_value(1, "a");
        assert!(cluster.member(1).closed.contains(&connection));
    }
}

#[test]
fn connections_past_the_limit_are_closed_and_idle_ones_make_room() {
    let mut cluster = Cluster::new();
    cluster.commit(Record::BrokerSettings(
        None,
        [("max.connections.per.ip".into(), "1".into())].into(),
    ));
    let [first, second] = [(); 2].map(|()| cluster.connect(1));
    cluster.run();
    assert_eq!(cluster.member(1).closed, [second].into());
    cluster.pass(602_000);
    assert_eq!(cluster.member(1).closed, [first, second].into());
    cluster.commit_value(1, "a");
}
