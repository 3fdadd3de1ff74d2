//! The brokers as a client sees them: DescribeCluster and UnregisterBroker.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, UnregisterBrokerRequest,
    UnregisterBrokerResponse,
};
use ottla_metadata::{Broker, Image, Listener, Partition, Refusal, unregister};
use ottla_wire::{ErrorCode, NodeId};

use crate::call::{Asker, Change, Decide, Describe};
use crate::reply::{Outcome, text};

/// Every operation that applies to a topic, as a bit for each of Kafka's `AclOperation` codes.
pub(crate) const TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
/// Every operation that applies to the cluster.
pub(crate) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

/// The brokers that a client on one listener can connect to.
pub(crate) struct Reach<'a> {
    image: &'a Image,
    asker: &'a Asker<'a>,
    /// In order of id.
    live: Vec<NodeId>,
}

impl<'a> Reach<'a> {
    pub fn new(image: &'a Image, asker: &'a Asker<'a>) -> Self {
        let live = listening(image, asker.listener).filter(|(broker, _)| !broker.fenced);
        let live = live.map(|(broker, _)| broker.id).collect();
        Self { image, asker, live }
    }

    pub fn live(&self) -> impl Iterator<Item = (&'a Broker, &'a Listener)> {
        listening(self.image, self.asker.listener).filter(|(broker, _)| !broker.fenced)
    }

    fn has(&self, node: NodeId) -> bool {
        self.live.binary_search(&node).is_ok()
    }

    pub fn offline(&self, replicas: &[NodeId]) -> Vec<BrokerId> {
        let offline = replicas.iter().filter(|node| !self.has(**node));
        offline.map(|node| BrokerId(node.0)).collect()
    }

    pub fn leader(&self, partition: &Partition) -> Result<BrokerId, ErrorCode> {
        match partition.leader {
            Some(leader) if self.has(leader) => Ok(BrokerId(leader.0)),
            Some(leader) if self.image.is_active(leader) => Err(ErrorCode::ListenerNotFound),
            _ => Err(ErrorCode::LeaderNotAvailable),
        }
    }

    /// Where clients send admin calls. Any broker passes them on, so it is the active controller
    /// only if the client can reach that.
    pub fn controller(&self) -> BrokerId {
        let candidates = [
            self.asker.controller,
            Some(self.asker.node),
            self.live.first().copied(),
        ];
        let reachable = candidates
            .into_iter()
            .flatten()
            .find(|node| self.has(*node));
        BrokerId(reachable.map_or(-1, |node| node.0))
    }
}

fn listening<'a>(
    image: &'a Image,
    listener: &'a str,
) -> impl Iterator<Item = (&'a Broker, &'a Listener)> {
    let brokers = image.brokers().filter(|node| node.roles.broker);
    brokers.filter_map(|broker| Some((broker, broker.listener(listener)?)))
}

impl Describe for DescribeClusterRequest {
    fn describe(&self, image: &Image, asker: &Asker, _: i16) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let code = match self.endpoint_type {
                CONTROLLER_ENDPOINTS => ErrorCode::MismatchedEndpointType,
                _ => ErrorCode::UnsupportedEndpointType,
            };
            let message = "this is a broker's endpoint, and brokers take every admin call";
            return DescribeClusterResponse::refused(&Refusal::new(code, message));
        }
        let brokers = listening(image, asker.listener)
            .filter(|(broker, _)| self.include_fenced_brokers || !broker.fenced)
            .map(|(broker, listener)| {
                DescribeClusterBroker::default()
                    .with_broker_id(BrokerId(broker.id.0))
                    .with_host(text(&listener.host))
                    .with_port(listener.port.into())
                    .with_rack(broker.rack.as_deref().map(text))
                    .with_is_fenced(broker.fenced)
            });
        let cluster_id = image.cluster_id().map(|id| id.to_string());
        let mut reply = DescribeClusterResponse::ok()
            .with_cluster_id(cluster_id.unwrap_or_default().into())
            .with_controller_id(Reach::new(image, asker).controller())
            .with_brokers(brokers.collect());
        if self.include_cluster_authorized_operations {
            reply.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        reply
    }
}

impl Decide for UnregisterBrokerRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<UnregisterBrokerResponse, Refusal> {
        let record = unregister(change.image, change.quorum, NodeId(self.broker_id.0))?;
        change.records.push(record);
        Ok(UnregisterBrokerResponse::default())
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> UnregisterBrokerResponse {
        UnregisterBrokerResponse::refused(refusal)
    }
}
