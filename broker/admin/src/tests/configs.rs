use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use ottla_metadata::OFFSETS_TOPIC;
use ottla_wire::ErrorCode::*;

use super::{Cluster, OK, code};
use crate::reply::text;

/// A resource's type and name.
type Resource = (i8, &'static str);

const ORDERS: Resource = (2, "orders");
const ALL_BROKERS: Resource = (4, "");
const BROKER_1: Resource = (4, "1");

fn set(cluster: &mut Cluster, (kind, name): Resource, setting: &str, value: &str) -> i16 {
    let config = AlterableConfig::default()
        .with_name(text(setting))
        .with_value(Some(text(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    cluster.call(&request).responses[0].error_code
}

fn description((kind, name): Resource, setting: &str) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configuration_keys(Some(vec![text(setting)]))
}

fn value(cluster: &mut Cluster, resource: Resource, setting: &str) -> String {
    let resources = vec![description(resource, setting)];
    let reply = cluster.call(&DescribeConfigsRequest::default().with_resources(resources));
    reply.results[0].configs[0]
        .value
        .as_ref()
        .unwrap()
        .to_string()
}

#[test]
fn defaults_that_follow_the_cluster_are_described_as_numbers() {
    let mut cluster = Cluster::of(3);
    cluster.create(&[("orders", 1, 3), ("single", 1, 1)]);
    assert_eq!(value(&mut cluster, ORDERS, "min.insync.replicas"), "2");
    assert_eq!(
        value(&mut cluster, (2, "single"), "min.insync.replicas"),
        "1"
    );
    assert_eq!(value(&mut cluster, BROKER_1, "min.insync.replicas"), "2");
    assert_eq!(
        value(&mut cluster, BROKER_1, "default.replication.factor"),
        "3"
    );
}

#[test]
fn setting_what_is_already_set_writes_nothing() {
    let mut cluster = Cluster::of(1);
    cluster.ensure("orders");
    for (value, records) in [("0.50", 1), (".5", 0)] {
        assert_eq!(
            set(&mut cluster, ORDERS, "min.cleanable.dirty.ratio", value),
            OK
        );
        assert_eq!(cluster.records.len(), records);
    }
}

#[test]
fn a_dynamic_default_shapes_the_next_topic() {
    let mut cluster = Cluster::of(3);
    assert_eq!(set(&mut cluster, ALL_BROKERS, "num.partitions", "4"), OK);
    cluster.ensure("orders");
    assert_eq!(cluster.image.partition_count(), 4);
}

#[test]
fn a_setting_that_would_not_take_effect_is_refused() {
    let mut cluster = Cluster::of(3);
    for (resource, setting, error) in [
        (BROKER_1, "no.such.setting", InvalidRequest),
        (ALL_BROKERS, "group.max.size", InvalidRequest),
        (BROKER_1, "min.insync.replicas", InvalidConfig),
        ((4, "9"), "message.max.bytes", InvalidRequest),
    ] {
        assert_eq!(
            set(&mut cluster, resource, setting, "2"),
            code(error),
            "{setting}"
        );
        assert!(cluster.records.is_empty());
    }
}

#[test]
fn committed_offsets_cannot_be_put_under_retention() {
    let mut cluster = Cluster::of(1);
    cluster.ensure(OFFSETS_TOPIC);
    let offsets = (2, OFFSETS_TOPIC);
    assert_eq!(
        set(&mut cluster, offsets, "cleanup.policy", "delete"),
        code(InvalidConfig)
    );
    assert_eq!(set(&mut cluster, offsets, "segment.ms", "60000"), OK);
}

#[test]
fn repeating_a_resource_cannot_make_a_reply_of_any_size() {
    let mut cluster = Cluster::of(1);
    cluster.ensure("orders");
    let resources = vec![description(ORDERS, "retention.ms"); 1100];
    let reply = cluster.call(&DescribeConfigsRequest::default().with_resources(resources));
    let described = reply
        .results
        .iter()
        .filter(|result| result.error_code == OK);
    assert_eq!((reply.results.len(), described.count()), (1100, 1001));
}
