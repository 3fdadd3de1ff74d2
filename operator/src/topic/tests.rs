//! The planner of topics.

use kube::runtime::reflector::store;
use kube::runtime::watcher::Event;
use ottla_client::Error;
use ottla_crds::{KafkaCluster, PartitionHealth, Topic};
use ottla_wire::{ErrorCode, TopicId};
use serde_json::{Value, from_value, json};

use super::Queue;
use super::pass::refused;
use super::plan::{Change, FINALIZER, LiveTopic, Observed, Step, claim_key, plan, winner};

const ID: &str = "AAAAAAAAAAAAAAAAAAAAAQ";

fn cluster() -> KafkaCluster {
    let allowed = json!([{"name": "team", "topicPrefix": "team-", "maxPartitions": 10}]);
    let cluster = json!({
        "metadata": {"name": "demo", "namespace": "shop"},
        "spec": {"allowedNamespaces": allowed},
        "status": {"observedGeneration": 1, "clusterId": "formed"},
    });
    from_value(cluster).unwrap()
}

fn topic(mut spec: Value) -> Topic {
    spec["clusterRef"] = json!({"name": "demo", "namespace": "shop"});
    let metadata = json!({"name": "orders", "namespace": "shop", "generation": 1});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn managing(spec: Value) -> Topic {
    let status = from_value(json!({"observedGeneration": 1, "topicId": ID})).unwrap();
    Topic {
        status,
        ..topic(spec)
    }
}

fn deleted(mut topic: Topic) -> Topic {
    topic.metadata.deletion_timestamp = from_value(json!("2030-01-01T00:00:00Z")).unwrap();
    topic.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
    topic
}

fn live(config: Value) -> LiveTopic {
    LiveTopic {
        id: ID.parse().unwrap(),
        internal: false,
        health: PartitionHealth {
            total: 6,
            ..PartitionHealth::default()
        },
        factors: [3].into(),
        resizing: 0,
        config: from_value(config).unwrap(),
    }
}

fn seen<'a>(cluster: &'a KafkaCluster, live: &'a LiveTopic) -> Observed<'a> {
    Observed {
        cluster: Some(cluster),
        rival: None,
        live: Ok(Some(live)),
        kind_is_going: false,
    }
}

#[track_caller]
fn assert_plans(topic: &Topic, seen: &Observed<'_>, expected: &str) {
    let step = format!("{:?}", plan(topic, seen));
    assert!(step.contains(expected), "expected {expected:?} in {step}");
}

#[test]
fn each_difference_from_the_spec_has_its_change_or_its_refusal() {
    let (cluster, live) = (cluster(), live(json!({})));
    let cases = [
        (
            json!({"partitions": 6, "replicationFactor": 3}),
            "state: Ready",
        ),
        (json!({"partitions": 8}), "Grow(8)"),
        (json!({"partitions": 4}), "can't lose any: set 6"),
        (json!({"replicationFactor": 2}), "Replicate(2)"),
        (
            json!({"replicationFactor": 4, "partitions": 8}),
            "the cluster is to have 3",
        ),
        (
            json!({"config": {"retention.ms": 5}}),
            r#"{"retention.ms": Some("5")}"#,
        ),
        (
            json!({"config": {"retention.ms": "soon"}, "partitions": 8}),
            "InvalidSpec",
        ),
    ];
    for (spec, expected) in cases {
        assert_plans(&topic(spec), &seen(&cluster, &live), expected);
    }
}

#[test]
fn settings_that_came_with_an_adopted_topic_stay_and_later_drift_goes() {
    let cluster = cluster();
    let live = live(json!({"retention.ms": "-1", "leader.replication.throttled.replicas": "*"}));
    assert_plans(&topic(json!({})), &seen(&cluster, &live), "state: Ready");
    assert_plans(
        &managing(json!({})),
        &seen(&cluster, &live),
        r#"({"retention.ms": None})"#,
    );
}

#[test]
fn only_the_recorded_topic_is_deleted_and_only_when_asked() {
    let (cluster, live) = (cluster(), live(json!({})));
    let spec = json!({"deletionPolicy": "Delete"});
    let (doomed, here) = (deleted(managing(spec.clone())), seen(&cluster, &live));
    assert_plans(&topic(spec.clone()), &here, "AddFinalizer");
    assert!(matches!(plan(&doomed, &here), Step::Change(Change::Delete(id)) if id == live.id));
    assert_plans(
        &doomed,
        &Observed {
            live: Err("no answer"),
            ..here
        },
        "Deleting",
    );

    let recreated = LiveTopic {
        id: TopicId(Default::default()),
        ..live.clone()
    };
    let internal = LiveTopic {
        internal: true,
        ..live.clone()
    };
    let spared = [
        (&deleted(managing(json!({}))), Observed { ..here }),
        (&deleted(topic(spec)), Observed { ..here }),
        (&doomed, seen(&cluster, &recreated)),
        (&doomed, seen(&cluster, &internal)),
        (
            &doomed,
            Observed {
                cluster: None,
                ..here
            },
        ),
        (
            &doomed,
            Observed {
                rival: Some(&doomed),
                ..here
            },
        ),
        (
            &doomed,
            Observed {
                kind_is_going: true,
                ..here
            },
        ),
    ];
    for (topic, seen) in spared {
        assert_plans(topic, &seen, "RemoveFinalizer");
    }
}

#[test]
fn a_cluster_that_forbids_deletion_releases_the_finalizer() {
    let forbidden = Error::Refused {
        subject: "orders".to_owned(),
        code: ErrorCode::TopicDeletionDisabled,
        message: None,
    };
    assert!(matches!(refused(&forbidden), Step::RemoveFinalizer));
}

#[test]
fn no_topic_of_a_paused_or_hibernated_cluster_is_changed_or_deleted() {
    let (mut cluster, live) = (cluster(), live(json!({})));
    let doomed = deleted(managing(json!({"deletionPolicy": "Delete"})));
    for (paused, why) in [(true, "is paused"), (false, "is hibernated")] {
        (cluster.spec.paused, cluster.spec.hibernate) = (paused, !paused);
        let seen = seen(&cluster, &live);
        assert_plans(&topic(json!({"partitions": 8})), &seen, why);
        assert_plans(&doomed, &seen, why);
    }
}

#[test]
fn silent_brokers_create_nothing_and_leave_a_settled_status_alone() {
    let (cluster, live) = (cluster(), live(json!({})));
    let silent = Observed {
        live: Err("no answer"),
        ..seen(&cluster, &live)
    };
    assert_plans(&topic(json!({})), &silent, "WaitingForBrokers");
    assert_plans(&managing(json!({})), &silent, "Keep");
}

#[test]
fn another_namespace_gets_only_what_the_cluster_allows_it() {
    let (cluster, live) = (cluster(), live(json!({})));
    let cases = [
        ("team", json!({"topicName": "team-a"}), "state: Ready"),
        ("team", json!({}), "must start with team-"),
        (
            "team",
            json!({"topicName": "team-a", "partitions": 11}),
            "10 at most",
        ),
        ("other", json!({}), "does not list other"),
    ];
    for (namespace, spec, expected) in cases {
        let mut topic = topic(spec);
        topic.metadata.namespace = Some(namespace.to_owned());
        assert_plans(&topic, &seen(&cluster, &live), expected);
    }
}

#[test]
fn of_the_topics_that_claim_one_name_the_oldest_that_is_allowed_wins() {
    let claim = |namespace: &str, name: &str, year: u32| {
        let mut topic = topic(json!({"topicName": name}));
        topic.metadata.namespace = Some(namespace.to_owned());
        let created = json!(format!("{year}-01-01T00:00:00Z"));
        topic.metadata.creation_timestamp = from_value(created).unwrap();
        topic
    };
    let claims = [
        claim("shop", "a.b", 2030),
        claim("shop", "a_b", 2029),
        claim("other", "a.b", 2028),
    ];
    assert_eq!(claim_key(&claims[0]), claim_key(&claims[1]));
    assert_eq!(
        winner(claims.iter(), &cluster()).unwrap().topic_name(),
        "a_b"
    );
}

#[test]
fn a_topic_that_cannot_be_read_holds_up_no_other() {
    let ((topics, mut writer), (clusters, _)) = (store(), store());
    let mut queue = Queue::new(topics, clusters);
    let mut unreadable = json!(topic(json!({})));
    unreadable["metadata"]["name"] = json!("unreadable");
    unreadable["spec"]["partitions"] = json!("six");
    let listed = [unreadable, json!(topic(json!({})))];
    let listed = listed.map(|it| Event::InitApply(from_value(it).unwrap()));
    for event in [Event::Init]
        .into_iter()
        .chain(listed)
        .chain([Event::InitDone])
    {
        writer.apply_watcher_event(&event);
        queue.handle_topic(&event);
    }
    assert!(
        queue.poll_work().is_none(),
        "the clusters are not listed yet"
    );
    queue.handle_cluster(&Event::InitDone);
    assert_eq!(queue.poll_work().unwrap().claims.concat().len(), 1);
}
