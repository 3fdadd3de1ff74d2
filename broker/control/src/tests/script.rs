//! The words that scenarios are written in.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, ElectLeadersRequest,
    IncrementalAlterConfigsRequest, TopicName,
};
use kafka_protocol::protocol::{self, StrBytes};
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{self, Op, Outcome, Status};
use ottla_metadata::{CallId, FromNode, IsrChange, Layout, Partition, Reply, Request};
use ottla_wire::{ErrorCode, NodeId, PartitionId, api};

use super::cluster::{Cluster, State};
use crate::status::list;

pub fn ids(nodes: &[i32]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn kafka<R: protocol::Request>(request: &R) -> Request {
    let version = R::VERSIONS.max;
    Request::Kafka {
        key: R::KEY,
        version,
        body: api::encode(request, version).unwrap(),
        principal: String::new(),
    }
}

pub fn creation(name: &str, partitions: i32, factor: i16) -> CreateTopicsRequest {
    let topic = CreatableTopic::default()
        .with_name(TopicName(text(name)))
        .with_num_partitions(partitions)
        .with_replication_factor(factor);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub fn response<R: protocol::Request>(reply: Reply) -> R::Response {
    let Reply::Kafka(body) = reply else {
        panic!("not a Kafka reply: {reply:?}");
    };
    api::decode(body, R::VERSIONS.max).unwrap()
}

impl Cluster {
    /// Makes a call, without delivering anything yet.
    pub fn submit(&mut self, from: i32, request: Request) -> CallId {
        self.calls += 1;
        let (id, now) = (CallId(self.calls), self.now);
        (self.node(from).plane).handle_node(now, FromNode::Call(id, request));
        id
    }

    pub fn begin(&mut self, from: i32, request: Request) -> CallId {
        let id = self.submit(from, request);
        self.settle();
        id
    }

    /// Makes a call that must be answered without any time passing.
    pub fn call(&mut self, from: i32, request: Request) -> Reply {
        let id = self.begin(from, request);
        self.replies.remove(&id).expect("no reply").unwrap()
    }

    pub fn admin<R: protocol::Request>(&mut self, request: &R) -> R::Response {
        response::<R>(self.call(self.leader, kafka(request)))
    }

    pub fn op(&mut self, op: Op) -> Outcome {
        let request = Request::Kafka {
            key: ops::API_KEY,
            version: ops::API_VERSION,
            body: op.encode(),
            principal: String::new(),
        };
        match self.call(self.leader, request) {
            Reply::Kafka(body) => Outcome::decode(&body).unwrap(),
            other => panic!("not an outcome: {other:?}"),
        }
    }

    pub fn refusal(&mut self, op: Op) -> String {
        match self.op(op) {
            Outcome::Refused(refusal) => refusal.message,
            other => panic!("not refused: {other:?}"),
        }
    }

    pub fn status(&mut self) -> Status {
        match self.op(Op::Status) {
            Outcome::Status(status) => *status,
            other => panic!("not a status: {other:?}"),
        }
    }

    pub fn layout(&self, size: u32, voters: u32, retiring: &[i32]) -> Op {
        Op::SetLayout(Layout {
            size,
            voters,
            retiring: ids(retiring).into_iter().collect(),
            ..self.image().layout().clone()
        })
    }

    pub fn lay_out(&mut self, size: u32, voters: u32, retiring: &[i32]) {
        assert_eq!(self.op(self.layout(size, voters, retiring)), Outcome::Done);
    }

    pub fn create_placed(&mut self, name: &str, partitions: i32, factor: i16) {
        let reply = self.admin(&creation(name, partitions, factor));
        assert_eq!(reply.topics[0].error_message, None);
    }

    /// Creates a topic of one partition.
    pub fn create(&mut self, name: &str, replicas: &[i32]) {
        let replicas = replicas.iter().copied().map(BrokerId).collect();
        let mut request = creation(name, -1, -1);
        request.topics[0].assignments =
            vec![CreatableReplicaAssignment::default().with_broker_ids(replicas)];
        assert_eq!(self.admin(&request).topics[0].error_message, None);
    }

    pub fn configure(&mut self, topic: &str, name: &str, value: &str) {
        let config = AlterableConfig::default().with_name(text(name));
        let resource = AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text(topic))
            .with_configs(vec![config.with_value(Some(text(value)))]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(self.admin(&request).responses[0].error_code, 0);
    }

    /// Moves a topic's first partition, or with `None` cancels its move.
    pub fn reassign(&mut self, topic: &str, to: Option<&[i32]>) -> Option<ErrorCode> {
        let replicas = to.map(|to| to.iter().copied().map(BrokerId).collect());
        let topic = ReassignableTopic::default()
            .with_name(TopicName(text(topic)))
            .with_partitions(vec![
                ReassignablePartition::default().with_replicas(replicas),
            ]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        ErrorCode::try_from_code(self.admin(&request).responses[0].partitions[0].error_code)
    }

    pub fn elect_uncleanly(&mut self) {
        let everything = ElectLeadersRequest::default().with_topic_partitions(None);
        self.admin(&everything.with_election_type(1));
    }

    /// A topic's first partition.
    pub fn partition(&self, topic: &str) -> (PartitionId, &Partition) {
        let topic = self.image().topic_named(topic).unwrap();
        topic.iter().next().unwrap()
    }

    /// A topic's first partition in words, leaving out what is empty.
    pub fn state(&self, topic: &str) -> String {
        let (_, it) = self.partition(topic);
        let parts = [
            ("leader", it.leader.as_slice()),
            ("isr", &it.isr),
            ("elr", &it.elr),
            ("adding", &it.adding),
            ("removing", &it.removing),
        ];
        let parts = parts.iter().filter(|(_, nodes)| !nodes.is_empty());
        let parts: Vec<_> = parts
            .map(|(name, it)| format!("{name} {}", list(it)))
            .collect();
        parts.join("; ")
    }

    pub fn fenced(&self) -> Vec<i32> {
        let fenced = self.image().brokers().filter(|it| it.fenced);
        fenced.map(|it| it.id.0).collect()
    }

    pub fn voters(&self) -> Vec<i32> {
        self.voters.iter().map(|(node, _)| node.0).collect()
    }

    /// What the leader of a partition would ask for now, to get this ISR.
    pub fn wish(&self, partition: PartitionId, isr: &[NodeId]) -> IsrChange {
        let state = self.image().partition(partition).unwrap();
        let with_epoch = |node: &NodeId| (*node, self.image().broker(*node).unwrap().epoch);
        IsrChange {
            partition,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            isr: isr.iter().map(with_epoch).collect(),
        }
    }

    pub fn ask(&mut self, from: i32, wish: IsrChange) -> Option<ErrorCode> {
        match self.call(from, Request::AlterIsr(vec![wish])) {
            Reply::AlterIsr(refused) => refused.first().map(|(_, code)| *code),
            other => panic!("not about ISRs: {other:?}"),
        }
    }

    pub fn set_isr(&mut self, topic: &str, isr: &[i32]) -> Option<ErrorCode> {
        let (id, state) = self.partition(topic);
        self.ask(state.leader.unwrap().0, self.wish(id, &ids(isr)))
    }

    /// Every running leader asks for its active replicas to join the ISR.
    pub fn catch_up(&mut self) {
        let image = self.image();
        let mut wishes = std::collections::BTreeMap::<i32, Vec<_>>::new();
        for (id, _, state) in image.partitions() {
            let mut isr = state.replicas.clone();
            isr.retain(|node| state.isr.contains(node) || image.is_active(*node));
            if let Some(leader) = state.leader.filter(|_| isr.len() > state.isr.len()) {
                wishes
                    .entry(leader.0)
                    .or_default()
                    .push(self.wish(id, &isr));
            }
        }
        for (leader, wishes) in wishes {
            if self.nodes[&leader].state == State::Running {
                self.begin(leader, Request::AlterIsr(wishes));
            }
        }
    }
}
