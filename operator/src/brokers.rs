//! How the operator reaches a cluster's brokers.

use std::sync::PoisonError;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use ottla_client::{Client, Options};
use ottla_crds::KafkaCluster;
use ottla_settings::Values;
use ottla_tls::Connector;

use crate::cluster::Names;
use crate::context::{Context, OPERATOR};

pub const PEER_PORT: u16 = 9093;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a setting's value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy)]
pub enum Source {
    Topic = 1,
    Cluster = 3,
}

/// The way to a cluster's peer ports, as its last pass found it.
///
/// It holds the pods' addresses. Looking up the name of a Service that the spec implies but that
/// is not there yet would have DNS cache the miss, and hide the new broker from its peers.
#[derive(Clone, Default)]
pub struct Route {
    tls: Option<Connector>,
    addresses: Vec<String>,
}

impl Context {
    pub fn set_connector(&self, names: &Names, connector: Connector) {
        self.with_route(names, |route| route.tls = Some(connector));
    }

    pub fn set_addresses(&self, names: &Names, addresses: Vec<String>) {
        self.with_route(names, |route| route.addresses = addresses);
    }

    fn with_route<T>(&self, names: &Names, visit: impl FnOnce(&mut Route) -> T) -> T {
        let mut all = self.routes.lock().unwrap_or_else(PoisonError::into_inner);
        visit(
            all.entry((names.namespace.clone(), names.cluster.clone()))
                .or_default(),
        )
    }

    /// A client of the peer ports, which serve the operator whatever the listeners are. Until the
    /// cluster has had a pass, it has no one to call.
    pub fn brokers(&self, cluster: &KafkaCluster) -> Client {
        let names = Names::new(cluster, &self.site.domain);
        let Route { tls, addresses } = self.with_route(&names, |route| route.clone());
        let addresses = if tls.is_some() { addresses } else { Vec::new() };
        let options = Options {
            client_id: OPERATOR.to_owned(),
            connect_timeout: Duration::from_secs(3),
            timeout: CALL_TIMEOUT,
            peer_port: true,
            tls,
            sasl: None,
        };
        Client::new(addresses, options)
    }
}

/// Those of the described settings that are set at `source`.
pub fn set_at(source: Source, described: &[DescribeConfigsResourceResult]) -> Values {
    let set = described
        .iter()
        .filter(|it| it.config_source == source as i8);
    set.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())))
        .collect()
}
