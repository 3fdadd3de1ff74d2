//! Where clients outside Kubernetes reach a cluster, as far as that has been settled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use ottla_crds::{CLUSTER_LABEL, KafkaCluster, Listener, ListenerType};

use super::names::{BROKER_LABEL, Names};
use crate::context::Context;

pub type Address = (String, u16);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exposure {
    /// By the name of a pod, and the port of a listener.
    pub brokers: BTreeMap<String, BTreeMap<u16, Address>>,
    /// By the port of a listener.
    pub bootstraps: BTreeMap<u16, Vec<Address>>,
    /// A Service that has no address yet.
    pub pending: Option<String>,
}

pub fn external(cluster: &KafkaCluster) -> impl Iterator<Item = &Listener> {
    cluster
        .spec
        .listeners
        .iter()
        .filter(|it| it.r#type != ListenerType::Internal)
}

pub async fn observe(context: &Context, cluster: &KafkaCluster, names: &Names) -> Result<Exposure> {
    if external(cluster).next().is_none() {
        return Ok(Exposure::default());
    }
    let ours = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", names.cluster));
    let pods = context.reader::<Pod>(&names.namespace);
    let services = context.reader::<Service>(&names.namespace);
    let (pods, services) = tokio::try_join!(pods.list(&ours), services.list(&ours))?;
    let pods = pods.iter().filter(|pod| {
        pod.labels()
            .get(BROKER_LABEL)
            .is_some_and(|it| it == "true")
    });
    let nodes = &Api::<Node>::all(context.kube.clone());
    let locate = async |pod: &Pod| {
        let node = match pod.spec.as_ref().and_then(|it| it.node_name.as_ref()) {
            Some(name) => nodes.get_opt(name).await?,
            None => None,
        };
        anyhow::Ok((pod.name_any(), node.as_ref().and_then(node_address)))
    };
    let placed = try_join_all(pods.map(locate)).await?.into_iter().collect();
    Ok(Exposure::new(cluster, names, &placed, &services.items))
}

fn node_address(node: &Node) -> Option<String> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let of_kind = |kind| addresses.iter().find(|it| it.type_ == kind);
    Some(
        of_kind("ExternalIP")
            .or(of_kind("InternalIP"))?
            .address
            .clone(),
    )
}

/// Where a Service is reached, given the node that a node port is to be dialled on.
fn address(listener: &Listener, service: &Service, node: Option<&String>) -> Option<Address> {
    let port = service.spec.as_ref()?.ports.as_ref()?.first()?;
    if listener.r#type == ListenerType::NodePort {
        return Some((node?.clone(), port.node_port?.try_into().ok()?));
    }
    let ingress = service
        .status
        .as_ref()?
        .load_balancer
        .as_ref()?
        .ingress
        .as_ref()?
        .first()?;
    Some((
        ingress.hostname.clone().or(ingress.ip.clone())?,
        listener.port,
    ))
}

impl Exposure {
    /// `pods` has each broker's pod, with the address of its node if it has one.
    fn new(
        cluster: &KafkaCluster,
        names: &Names,
        pods: &BTreeMap<String, Option<String>>,
        services: &[Service],
    ) -> Self {
        let mut exposure = Self::default();
        for listener in external(cluster) {
            let mut find = |base: &str, node: Option<&String>, host: Option<String>| {
                let name = names.external(base, listener.port);
                let service = services.iter().find(|it| it.name_any() == name);
                let found = service.and_then(|service| address(listener, service, node));
                if found.is_none() {
                    exposure.pending.get_or_insert(name);
                }
                found.map(|(own, port)| (host.unwrap_or(own), port))
            };
            let mut bootstraps = BTreeSet::new();
            for (pod, node) in pods {
                let host = listener
                    .advertised_host
                    .as_ref()
                    .map(|it| it.replace("{pod}", pod));
                if let Some(address) = find(pod, node.as_ref(), host) {
                    exposure
                        .brokers
                        .entry(pod.clone())
                        .or_default()
                        .insert(listener.port, address);
                }
                let host = listener.bootstrap_host.clone();
                bootstraps.extend(find(&names.bootstrap(), node.as_ref(), host));
            }
            exposure
                .bootstraps
                .insert(listener.port, bootstraps.into_iter().collect());
        }
        exposure
    }

    /// Every name and address that a client may dial. The wildcard covers brokers yet to be added.
    pub fn hosts(&self, names: &Names) -> Vec<String> {
        let (bootstrap, namespace) = (names.bootstrap(), &names.namespace);
        let short = [
            format!("{bootstrap}.{namespace}"),
            format!("{bootstrap}.{namespace}.svc"),
        ];
        let mut hosts = BTreeSet::from(short);
        hosts.extend([names.host(&bootstrap), names.host("*"), bootstrap]);
        let brokers = self.brokers.values().flat_map(BTreeMap::values);
        let addresses = brokers.chain(self.bootstraps.values().flatten());
        hosts.extend(addresses.map(|(host, _)| host.clone()));
        hosts.into_iter().collect()
    }

    /// The value for a client's `bootstrap.servers`.
    pub fn bootstrap(&self, names: &Names, listener: &Listener) -> String {
        let Some(addresses) = self.bootstraps.get(&listener.port) else {
            return names.address(&names.bootstrap(), listener.port);
        };
        let spelled = addresses
            .iter()
            .map(|(host, port)| match host.contains(':') {
                true => format!("[{host}]:{port}"),
                false => format!("{host}:{port}"),
            });
        spelled.collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn expose(listener: Value, services: &[(&str, i32, Value)]) -> (Exposure, String, Vec<String>) {
        let cluster: KafkaCluster = from_value(json!({
            "metadata": {"name": "demo", "namespace": "shop"},
            "spec": {"listeners": [listener]},
        }))
        .unwrap();
        let service = |(name, node_port, ingress): &(&str, i32, Value)| {
            let spec = json!({"ports": [{"port": 9094, "nodePort": node_port}]});
            let status = json!({"loadBalancer": {"ingress": ingress}});
            from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
        };
        let services: Vec<_> = services.iter().map(service).collect();
        let pods = [("demo-broker-0".to_owned(), Some("10.0.0.7".to_owned()))].into();
        let names = Names::new(&cluster, "cluster.local");
        let exposure = Exposure::new(&cluster, &names, &pods, &services);
        let bootstrap = exposure.bootstrap(&names, &cluster.spec.listeners[0]);
        let hosts = exposure.hosts(&names);
        (exposure, bootstrap, hosts)
    }

    #[test]
    fn a_node_port_is_reached_on_the_pods_node_which_the_certificate_names() {
        let listener = json!({"name": "out", "port": 9094, "type": "nodePort"});
        let services = [
            ("demo-broker-0-9094", 31000, json!([])),
            ("demo-bootstrap-9094", 31001, json!([])),
        ];
        let (exposure, bootstrap, hosts) = expose(listener, &services);
        assert_eq!(
            exposure.brokers["demo-broker-0"][&9094],
            ("10.0.0.7".to_owned(), 31000)
        );
        assert_eq!((exposure.pending, &*bootstrap), (None, "10.0.0.7:31001"));
        assert!(hosts.contains(&"10.0.0.7".to_owned()));
    }

    #[test]
    fn a_load_balancer_is_waited_for_and_its_host_can_be_overridden() {
        let listener = json!({
            "name": "out", "port": 9094, "type": "loadBalancer",
            "advertisedHost": "{pod}.example.com",
        });
        let services = [
            ("demo-broker-0-9094", 31000, json!([{"ip": "192.0.2.1"}])),
            ("demo-bootstrap-9094", 31001, json!([])),
        ];
        let (exposure, _, hosts) = expose(listener, &services);
        let host = "demo-broker-0.example.com".to_owned();
        assert_eq!(
            exposure.brokers["demo-broker-0"][&9094],
            (host.clone(), 9094)
        );
        assert_eq!(exposure.pending.as_deref(), Some("demo-bootstrap-9094"));
        assert!(hosts.contains(&host));
    }
}
