use ottla_client::Options;
use ottla_wire::TopicId;
use uuid::Uuid;

use super::*;

const PARTITION: PartitionId = PartitionId {
    topic: TopicId(Uuid::from_u128(1)),
    index: 0,
};
const EPOCH: i32 = 3;
const NOW_MS: i64 = 99;

/// The cut that a log of `start..end` gets, in an archive that has the run `10..20` of lineage 4.
async fn next_cut(last_point: Cut, start: i64, end: i64) -> Cut {
    let archive = Archive::in_memory();
    let run = Run {
        partition: PARTITION,
        lineage: 4,
        start: 10,
        end: 20,
        epoch: EPOCH,
        crc: 0,
        size: 0,
    };
    archive.put_run(run, Vec::new()).await.unwrap();
    let committed = Range {
        partition: PARTITION.into(),
        start,
        end,
    };
    let led = Led {
        committed,
        last_epoch: EPOCH,
        ..Led::default()
    };
    let task = Task::new("orders".to_owned(), led, None, Some((last_point, 50)));
    let mut no_broker = Client::new([""; 0], Options::default());
    task.run(&mut no_broker, &archive, NOW_MS).await.unwrap()
}

fn cut(lineage: i64, start: i64, end: i64) -> Cut {
    Cut {
        lineage,
        start,
        end,
    }
}

#[tokio::test]
async fn a_cut_starts_no_earlier_than_the_last_though_a_new_leaders_log_does() {
    assert_eq!(next_cut(cut(4, 12, 20), 5, 20).await, cut(4, 12, 20));
    assert_eq!(next_cut(cut(4, 12, 20), 15, 20).await, cut(4, 15, 20));
}

#[tokio::test]
async fn a_lineage_that_a_point_has_left_behind_is_never_taken_up_again() {
    assert_eq!(next_cut(cut(7, 20, 20), 20, 20).await, cut(NOW_MS, 20, 20));
}

#[test]
fn a_compacted_log_is_copied_anew_if_a_tombstone_may_be_gone_or_the_runs_are_mostly_waste() {
    let known = Progress {
        end: 50,
        ..Progress::new(1_000)
    };
    let led = Led {
        cleaned_to: 60,
        delete_retention_ms: Some(500),
        size: 10,
        ..Led::default()
    };
    assert!(!known.is_outdated(&led, 1_499) && known.is_outdated(&led, 1_500));
    let behind = Led {
        cleaned_to: 50,
        ..led
    };
    assert!(!known.is_outdated(&behind, 9_000));
    let bloated = Progress {
        bytes: SLACK_BYTES + 21,
        ..known
    };
    assert!(bloated.is_outdated(&led, 1_000));
    let uncompacted = Led {
        delete_retention_ms: None,
        ..led
    };
    assert!(!bloated.is_outdated(&uncompacted, 9_000));
}
