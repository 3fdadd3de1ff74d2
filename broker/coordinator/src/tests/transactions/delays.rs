//! Requests and markers that arrive after what should have followed them.

use super::*;

#[test]
fn a_write_that_comes_after_its_transaction_has_ended_is_refused() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.add(&mut world, &[0]);
    assert_eq!(client.may_write(&mut world, 10), None);
    client.end(&mut world, 3, false).unwrap();
    assert_eq!(
        client.may_write(&mut world, 10),
        Some(ErrorCode::InvalidTxnState)
    );
    assert_eq!(
        client.may_write(&mut world, 11),
        Some(ErrorCode::TransactionAbortable)
    );
}

#[test]
fn a_yes_that_a_marker_has_overtaken_is_not_believed() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.add(&mut world, &[0]);
    world.hold(|holds| holds.messages = true);
    let write = client.produce(&mut world, 10, 0);
    client.end(&mut world, 3, false).unwrap();
    world.held_messages.reverse();
    world.release();
    assert_eq!(world.verdict(write), Some(Some(ErrorCode::InvalidTxnState)));
}

#[test]
fn a_write_whose_coordinator_is_out_of_reach_gets_a_retriable_error() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    world.hold(|holds| holds.messages = true);
    let unanswered = client.produce(&mut world, 12, 0);
    world.pass(seconds(5));
    let cut_off = client.produce(&mut world, 12, 0);
    world.reconnect();
    for write in [unanswered, cut_off] {
        assert_eq!(
            world.verdict(write),
            Some(Some(ErrorCode::NotEnoughReplicas))
        );
    }
}

#[test]
fn a_delayed_end_leaves_the_next_transaction_alone_in_version_2() {
    let mut world = World::new();
    let first = Client::start(&mut world);
    first.produce(&mut world, 12, 0);
    let second = first.end(&mut world, 5, true).unwrap();
    assert_eq!(first.end(&mut world, 5, true), Ok(second));
    second.produce(&mut world, 12, 0);
    assert_eq!(
        first.end(&mut world, 5, true),
        Err(ErrorCode::ProducerFenced)
    );
    assert_eq!(state(&mut world), "Ongoing");
}

#[test]
fn a_delayed_end_from_an_older_connection_leaves_the_next_transaction_alone() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    client.add(&mut world, &[0]);
    world.connection = 2;
    client.end(&mut world, 3, true).unwrap();
    client.add(&mut world, &[0]);
    world.connection = 1;
    world.send(3, &client.end_request(true));
    assert_eq!(
        (world.closed.len(), state(&mut world)),
        (1, "Ongoing".to_owned())
    );
    world.connection = 3;
    assert_eq!(client.end(&mut world, 3, true), Ok(client));
}

#[test]
fn a_delayed_end_is_dropped_behind_a_delayed_addition_and_by_a_new_coordinator() {
    for fails_over in [false, true] {
        let mut world = World::new();
        let client = Client::start(&mut world);
        // The first of these is as old as the end, and opens the transaction.
        for connection in [1, 2] {
            world.connection = connection;
            client.add(&mut world, &[0]);
        }
        if fails_over {
            world.fail_over();
        }
        world.connection = 1;
        world.send(3, &client.end_request(true));
        assert_eq!(
            (world.closed.len(), state(&mut world)),
            (1, "Ongoing".to_owned())
        );
        world.connection = 3;
        assert_eq!(client.end(&mut world, 3, false), Ok(client));
    }
}

#[test]
fn a_delayed_offset_commit_does_not_replace_a_later_one_in_the_older_flow() {
    for fails_over in [false, true] {
        let mut world = World::new();
        let client = Client::start(&mut world);
        world.connection = 2;
        assert_eq!(client.commit_offset(&mut world, 9), None);
        if fails_over {
            world.fail_over();
        }
        world.connection = 1;
        world.send(4, &client.offset_request(5));
        world.connection = 3;
        client.end(&mut world, 3, true).unwrap();
        assert_eq!((world.closed.len(), committed(&mut world, 0)), (1, Ok(9)));
    }
}

#[test]
fn a_late_marker_leaves_the_next_transactions_offsets_alone() {
    let mut world = World::new();
    world.fail_over();
    let first = Client::start(&mut world);
    first.commit_offset(&mut world, 5);
    let second = first.end(&mut world, 5, true).unwrap();
    let mark = |world: &mut World, transaction_version, coordinator_epoch| {
        let topic = WritableTxnMarkerTopic::default().with_name(text(Kind::Groups.topic()).into());
        let marker = WritableTxnMarker::default()
            .with_producer_epoch(second.1)
            .with_coordinator_epoch(coordinator_epoch)
            .with_transaction_version(transaction_version)
            .with_topics(vec![topic.with_partition_indexes(vec![0])]);
        let reply = world.call(
            2,
            &WriteTxnMarkersRequest::default().with_markers(vec![marker]),
        );
        error(reply.markers[0].topics[0].partitions[0].error_code)
    };
    assert_eq!(
        mark(&mut world, 2, 1),
        None,
        "a retry while nothing is open"
    );
    second.commit_offset(&mut world, 6);
    world.fail_over();
    assert_eq!(
        mark(&mut world, 2, 1),
        Some(ErrorCode::InvalidProducerEpoch)
    );
    assert_eq!(
        mark(&mut world, 1, 0),
        Some(ErrorCode::TransactionCoordinatorFenced)
    );
    assert_eq!(
        committed(&mut world, 0),
        Err(ErrorCode::UnstableOffsetCommit)
    );
}
