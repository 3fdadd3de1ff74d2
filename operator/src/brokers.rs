//! How the operator reaches a cluster's brokers.

use std::time::Duration;

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use ottla_client::{Client, Options};
use ottla_settings::Values;

use crate::context::OPERATOR;

pub const PEER_PORT: u16 = 9093;

/// Where a setting's value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy)]
pub enum Source {
    Topic = 1,
    Cluster = 3,
}

/// A client of the peer ports at `addresses`, which serve the operator whatever the listeners are.
pub fn client(addresses: impl IntoIterator<Item = String>, timeout: Duration) -> Client {
    let options = Options {
        client_id: OPERATOR.to_owned(),
        connect_timeout: Duration::from_secs(3),
        timeout,
        peer_port: true,
        ..Options::default()
    };
    Client::new(addresses, options)
}

/// Those of the described settings that are set at `source`.
pub fn set_at(source: Source, described: &[DescribeConfigsResourceResult]) -> Values {
    let set = described
        .iter()
        .filter(|it| it.config_source == source as i8);
    set.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())))
        .collect()
}
