//! How a client finds leaders and coordinators, and finds them again.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use ottla_wire::api::ApiKey;
use ottla_wire::{ErrorCode, LeaderEpoch, NodeId, PartitionId, TopicId};

use super::connections::Connections;
use super::{outcome, topic_name};
use crate::scenario::Topic;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub topic: Topic,
    pub partition: PartitionId,
    pub leader: Option<NodeId>,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coordinator {
    Group(StrBytes),
    Transactions(StrBytes),
}

pub struct Client<'a> {
    pub world: &'a World,
    pub connections: Connections<'a>,
    /// Each partition at the highest leader epoch seen, so that stale metadata is ignored.
    newest: BTreeMap<PartitionId, Route>,
    topics: BTreeMap<Topic, Vec<Route>>,
    coordinators: BTreeMap<Coordinator, NodeId>,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            connections: Connections::new(world),
            newest: BTreeMap::new(),
            topics: BTreeMap::new(),
            coordinators: BTreeMap::new(),
        }
    }

    pub fn any_node(&self) -> NodeId {
        self.world.dice.pick(&self.world.scenario.nodes)
    }

    /// Forgets where things are, and waits before the next try.
    pub async fn back_off(&mut self) {
        self.topics.clear();
        self.coordinators.clear();
        self.world.sleep(self.world.dice.skewed_millis(600)).await;
    }

    /// Asks until some node knows the topic.
    pub async fn routes(&mut self, topic: Topic) -> Vec<Route> {
        loop {
            if let Some(routes) = self.topics.get(&topic) {
                return routes.clone();
            }
            if self.refresh(topic).await.is_none() {
                self.back_off().await;
            }
        }
    }

    pub async fn refresh(&mut self, topic: Topic) -> Option<()> {
        let asked = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        let reply = self.connections.call(self.any_node(), &request, 12).await?;
        let found = reply
            .topics
            .into_iter()
            .find(|topic| topic.error_code == 0)?;
        let routes = found.partitions.iter().map(|it| {
            let partition = PartitionId {
                topic: TopicId(found.topic_id),
                index: it.partition_index,
            };
            let leader = (it.leader_id.0 >= 0).then_some(NodeId(it.leader_id.0));
            let route = Route {
                topic,
                partition,
                leader,
                epoch: LeaderEpoch(it.leader_epoch),
            };
            let newest = self.newest.entry(partition).or_insert(route);
            if route.epoch >= newest.epoch {
                *newest = route;
            }
            *newest
        });
        self.topics.insert(topic, routes.collect());
        Some(())
    }

    /// One try. It gives `None`, after a pause, if there is no answer or it says to try again.
    pub async fn ask<R: Request<Response: Debug>>(
        &mut self,
        coordinator: &Coordinator,
        (request, version): (&R, i16),
        code: impl Fn(&R::Response) -> i16,
    ) -> Option<Result<R::Response, ErrorCode>> {
        let reply = match self.find(coordinator).await {
            Some(node) => self.connections.call(node, request, version).await,
            None => None,
        };
        let answer = reply.map(|reply| outcome(code(&reply)).map(|()| reply));
        let error = answer.as_ref().map(|answer| answer.as_ref().err());
        tracing::debug!(api = ?ApiKey::try_from(R::KEY), version, ?error);
        if error.is_none_or(|error| error.is_some_and(is_passing)) {
            self.back_off().await;
            return None;
        }
        answer
    }

    /// Tries until the coordinator gives a final answer.
    pub async fn insist<R: Request<Response: Debug>>(
        &mut self,
        coordinator: &Coordinator,
        request: (&R, i16),
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        loop {
            if let Some(answer) = self.ask(coordinator, request, &code).await {
                return answer;
            }
        }
    }

    async fn find(&mut self, coordinator: &Coordinator) -> Option<NodeId> {
        if !self.coordinators.contains_key(coordinator) {
            let (kind, key) = match coordinator.clone() {
                Coordinator::Group(group) => (0, group),
                Coordinator::Transactions(id) => (1, id),
            };
            let request = FindCoordinatorRequest::default()
                .with_key_type(kind)
                .with_key(key);
            let reply = self.connections.call(self.any_node(), &request, 3).await?;
            outcome(reply.error_code).ok()?;
            self.coordinators
                .insert(coordinator.clone(), NodeId(reply.node_id.0));
        }
        self.coordinators.get(coordinator).copied()
    }
}

fn is_passing(error: &ErrorCode) -> bool {
    error.is_retriable() || *error == ErrorCode::ConcurrentTransactions
}
