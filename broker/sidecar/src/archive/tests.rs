use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use ottla_wire::TopicId;
use uuid::Uuid;

use super::*;

fn partition(topic: u128) -> PartitionId {
    PartitionId {
        topic: TopicId(Uuid::from_u128(topic)),
        index: 0,
    }
}

fn run(topic: u128, lineage: i64, start: i64, end: i64) -> Run {
    Run {
        partition: partition(topic),
        lineage,
        start,
        end,
        epoch: 3,
        crc: 0,
        size: 0,
    }
}

/// With one partition for each of `(topic, lineage, start, end)`.
fn point(unix_ms: i64, cuts: &[(u128, i64, i64, i64)]) -> Point {
    let topic = |&(topic, lineage, start, end)| Topic {
        name: format!("t{topic}"),
        id: partition(topic).topic,
        replication_factor: 3,
        settings: BTreeMap::new(),
        partitions: vec![Cut {
            lineage,
            start,
            end,
        }],
    };
    Point {
        format: FORMAT,
        unix_ms,
        topics: cuts.iter().map(topic).collect(),
        ..Point::default()
    }
}

#[tokio::test]
async fn format_one_keeps_its_names_and_its_text() {
    let (archive, mut point) = (Archive::in_memory(), point(5, &[(1, 4, 0, 9)]));
    let committed = Committed {
        offset: 7,
        metadata: None,
    };
    point
        .groups
        .entry("g".into())
        .or_default()
        .insert("t1".into(), [(0, committed)].into());
    let text = concat!(
        r#"{"format":1,"unixMs":5,"nextProducerId":0,"settings":{},"access":"","#,
        r#""topics":[{"name":"t1","#,
        r#""id":"AAAAAAAAAAAAAAAAAAAAAQ","replicationFactor":3,"settings":{},"partitions":"#,
        r#"[{"lineage":4,"start":0,"end":9}]}],"#,
        r#""groups":{"g":{"t1":{"0":{"offset":7,"metadata":null}}}},"groupSettings":{}}"#,
    );
    assert_eq!(encode(&point), text.as_bytes());
    let name = archive.put_point(&point).await.unwrap();
    assert_eq!(archive.point(name).await.unwrap(), point);
    assert!(name.path().as_ref().starts_with("points/0000000000005-"));

    let pieces = vec!["1234".into(), "56789".into()];
    let run = archive.put_run(run(1, 4, 0, 9), pieces).await.unwrap();
    let path = "topics/AAAAAAAAAAAAAAAAAAAAAQ/0/4/\
        00000000000000000000_00000000000000000009_3_e3069283.log";
    assert_eq!(run.path().as_ref(), path);
    assert_eq!(archive.runs(partition(1)).await.unwrap(), [run]);
}

#[tokio::test]
async fn an_archive_refuses_a_second_cluster_and_a_newer_format() {
    let archive = Archive::in_memory();
    for _ in 0..2 {
        archive.claim("first").await.unwrap();
    }
    assert!(matches!(
        archive.claim("second").await,
        Err(Error::OtherCluster { .. })
    ));
    archive
        .0
        .put(&LABEL.into(), r#"{"format":2}"#.into())
        .await
        .unwrap();
    assert!(matches!(
        archive.claim("first").await,
        Err(Error::Format { format: 2, .. })
    ));
}

#[test]
fn a_chain_passes_over_overlaps_and_names_a_hole() {
    let runs = [
        run(1, 4, 0, 5),
        run(1, 4, 0, 8),
        run(1, 4, 5, 12),
        run(1, 4, 20, 30),
        run(1, 6, 0, 30),
    ];
    let chain = |start, end| {
        chain(
            &runs,
            partition(1),
            Cut {
                lineage: 4,
                start,
                end,
            },
        )
    };
    assert_eq!(chain(2, 12).unwrap(), runs[1..3]);
    assert_eq!(chain(0, 5).unwrap(), runs[..1]);
    assert_eq!(chain(25, 30).unwrap(), runs[3..4]);
    assert!(
        chain(0, 30)
            .unwrap_err()
            .to_string()
            .ends_with("offsets 12 to 20 are missing")
    );
}

#[tokio::test]
async fn expiry_keeps_the_latest_point_and_all_that_kept_points_need() {
    let archive = Archive::in_memory();
    let unused = [run(1, 10, 0, 5), run(2, 10, 0, 5), run(3, 10, 0, 5)];
    let needed = [run(1, 10, 5, 9), run(2, 20, 0, 5), run(4, 30, 0, 5)];
    for run in unused.into_iter().chain(needed) {
        archive.put_run(run, Vec::new()).await.unwrap();
    }
    // Since the first point, topic 1 was trimmed, 2 copied anew, 3 deleted, and 4 is being copied.
    archive
        .put_point(&point(10, &[(1, 10, 0, 5), (2, 10, 0, 5), (3, 10, 0, 5)]))
        .await
        .unwrap();
    let latest = archive
        .put_point(&point(20, &[(1, 10, 6, 9), (2, 20, 0, 5)]))
        .await
        .unwrap();
    for (before, points, runs) in [(10, 2, 6), (1_000, 1, 3)] {
        archive.expire(before).await.unwrap();
        let mut left = Vec::new();
        for topic in 1..=4 {
            left.extend(archive.runs(partition(topic)).await.unwrap());
        }
        assert_eq!(
            (archive.points().await.unwrap().len(), left.len()),
            (points, runs)
        );
        assert!(needed.iter().all(|run| left.contains(run)));
    }
    assert_eq!(archive.choose(None).await.unwrap(), latest);
}

#[tokio::test]
async fn a_known_point_that_is_gone_is_not_taken_for_the_latest() {
    let archive = Archive::in_memory();
    let first = archive.put_point(&point(10, &[])).await.unwrap();
    let second = archive.put_point(&point(20, &[])).await.unwrap();
    for known in [None, Some(first), Some(second)] {
        assert_eq!(archive.latest(known).await.unwrap(), Some(second));
    }
    archive.0.delete(&second.path()).await.unwrap();
    assert_eq!(archive.latest(Some(second)).await.unwrap(), Some(first));
}

/// A bucket on loopback that gives these answers in turn, and the count of its requests.
async fn bucket(keys: &std::path::Path, answers: &'static [u16]) -> (Archive, Arc<AtomicUsize>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let location = Location {
        url: "s3://bucket/prefix".into(),
        endpoint: Some(format!("http://{}", listener.local_addr().unwrap())),
        region: "us-east-1".into(),
        ca_file: None,
        keys: Keys::Folder(keys.into()),
    };
    let requests = Arc::new(AtomicUsize::new(0));
    let seen = requests.clone();
    let answer = move |_: Bytes| {
        let status = StatusCode::from_u16(answers[seen.fetch_add(1, Ordering::Relaxed)]).unwrap();
        future::ready((status, [("etag", "1")]))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (Archive::open(&location).unwrap(), requests)
}

#[tokio::test]
async fn a_bucket_without_keys_fails_before_any_request() {
    let empty = tempfile::tempdir().unwrap();
    let (archive, requests) = bucket(empty.path(), &[]).await;
    let error = archive.points().await.unwrap_err().to_string();
    assert!(error.contains("give the store's keys"), "{error}");
    assert_eq!(requests.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn an_upload_is_repeated_while_the_store_fails_and_never_when_it_is_denied() {
    let keys = tempfile::tempdir().unwrap();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        std::fs::write(keys.path().join(name), "test\r\n").unwrap();
    }
    // S3's InternalError, SlowDown and RequestTimeout, a success, and AccessDenied.
    let (archive, requests) = bucket(keys.path(), &[500, 503, 400, 200, 403]).await;
    let put = async || archive.put_run(run(1, 4, 0, 9), vec!["1".into()]).await;
    crate::brokers::patiently(put).await.unwrap();
    let denied = crate::brokers::patiently(put).await;
    assert!(matches!(denied, Err(Error::Denied(_))), "{denied:?}");
    assert_eq!(requests.load(Ordering::Relaxed), 5);
}
