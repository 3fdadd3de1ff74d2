//! An administrator, who creates the topics and then keeps changing the cluster.

use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteRecordsRequest, DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    TopicName,
};
use kafka_protocol::protocol::buf::ByteBufMut;
use kafka_protocol::protocol::{Encodable, Request};
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{self, Op, Outcome};
use ottla_metadata::{Layout, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ottla_wire::{ErrorCode, NodeId, Offset};

use super::{Client, outcome, topic_name};
use crate::scenario::Topic;
use crate::world::World;

const TOPIC_RESOURCE: i8 = 2;
const MAX_PARTITIONS: i32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Reassign,
    Rebalance,
    /// Empties a node, or lets the one that was emptied back in.
    Retire,
    ElectPreferred,
    /// Stops a node if it can get a lease for it.
    Restart,
    RecreateTopic,
    GrowTopic,
    DeleteRecords,
    ChangeMinIsr,
    /// Gives the coordinators' topics small segments, so that they are compacted within a run.
    CompactInternal,
}

impl Chore {
    /// What an operator does to a cluster that is well.
    pub const MAINTENANCE: [Self; 5] = [
        Self::Restart,
        Self::Restart,
        Self::Retire,
        Self::Rebalance,
        Self::Reassign,
    ];

    pub const ALL: [Self; 10] = [
        Self::Reassign,
        Self::Rebalance,
        Self::Retire,
        Self::ElectPreferred,
        Self::Restart,
        Self::RecreateTopic,
        Self::GrowTopic,
        Self::DeleteRecords,
        Self::ChangeMinIsr,
        Self::CompactInternal,
    ];
}

struct Admin<'a> {
    world: &'a World,
    client: Client<'a>,
}

pub async fn set_up(world: &World) {
    let is_active = |node: &NodeId| world.checkers().metadata.image().is_active(*node);
    while !world.scenario.nodes.iter().all(is_active) {
        world.sleep(Duration::from_millis(50)).await;
    }
    let mut admin = Admin {
        world,
        client: Client::new(world),
    };
    for &topic in &world.scenario.topics {
        admin.create(topic).await;
        for node in world
            .cluster()
            .machines
            .iter()
            .filter_map(|machine| machine.node())
        {
            let is_known = node.image().topic_named(topic.name()).is_some();
            assert!(
                is_known,
                "CreateTopics returned before every broker knew of {topic:?}"
            );
        }
    }
}

/// Most chores are tried once, and may be refused or lost: the checkers judge what comes of them.
pub async fn do_chores(world: &World) {
    let (scenario, dice) = (&world.scenario, &world.dice);
    let mut admin = Admin {
        world,
        client: Client::new(world),
    };
    while world.is_faulty() && !scenario.chores.is_empty() {
        let chore = dice.pick(&scenario.chores);
        tracing::info!(?chore);
        admin.attend_to(chore).await;
        world.sleep(dice.skewed_millis(3000)).await;
    }
}

impl Admin<'_> {
    async fn attend_to(&mut self, chore: Chore) -> Option<()> {
        let (scenario, dice) = (&self.world.scenario, &self.world.dice);
        match chore {
            Chore::Reassign => self.reassign().await,
            Chore::Rebalance if dice.percent(20) => self.op(Op::CancelMoves).await.map(drop),
            Chore::Rebalance => self
                .op(Op::Rebalance {
                    empty: Vec::new(),
                    dry_run: false,
                })
                .await
                .map(drop),
            Chore::Retire if scenario.nodes.len() > 3 => self.retire().await,
            Chore::ElectPreferred => {
                self.call(
                    &ElectLeadersRequest::default().with_topic_partitions(None),
                    2,
                )
                .await
            }
            Chore::Restart => self.restart().await,
            Chore::RecreateTopic if scenario.has(Topic::Scratch) => self.recreate().await,
            Chore::GrowTopic if scenario.has(Topic::Window) => self.grow().await,
            Chore::DeleteRecords => self.delete_records().await,
            // Under a minimum of one, a lost disk is allowed to lose records.
            Chore::ChangeMinIsr if !scenario.faults.iter().any(|fault| fault.loses_data()) => {
                let minimum = dice.range(1..=scenario.replication_factor).to_string();
                self.configure(Topic::Events.name(), &[("min.insync.replicas", &minimum)])
                    .await
            }
            Chore::CompactInternal => {
                let settings = [
                    ("internal.segment.bytes", "500"),
                    ("min.cleanable.dirty.ratio", "0.01"),
                    ("delete.retention.ms", "500"),
                ];
                self.configure(dice.pick(&[OFFSETS_TOPIC, TRANSACTIONS_TOPIC]), &settings)
                    .await
            }
            _ => None,
        }
    }

    async fn call<R: Request<Response: Debug>>(&mut self, request: &R, version: i16) -> Option<()> {
        self.client
            .connections
            .call(self.client.any_node(), request, version)
            .await
            .map(drop)
    }

    async fn op(&mut self, op: Op) -> Option<Outcome> {
        let (node, connections) = (self.client.any_node(), &mut self.client.connections);
        connections
            .send(node, ops::API_KEY, &Raw(op.encode()), ops::API_VERSION)
            .await?;
        let frame = connections.receive_frame(node).await?;
        let outcome = Outcome::decode(&frame[4..]).expect("the outcome is well formed");
        tracing::debug!(?op, ?outcome);
        Some(outcome)
    }

    async fn create(&mut self, topic: Topic) {
        let scenario = &self.world.scenario;
        let setting = |(name, value): (&'static str, String)| {
            CreatableTopicConfig::default()
                .with_name(name.into())
                .with_value(Some(value.into()))
        };
        let wanted = CreatableTopic::default()
            .with_name(topic_name(topic))
            .with_num_partitions(scenario.partitions)
            .with_replication_factor(scenario.replication_factor)
            .with_configs(
                scenario
                    .topic_settings(topic)
                    .into_iter()
                    .map(setting)
                    .collect(),
            );
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]);
        loop {
            let reply = self
                .client
                .connections
                .call(self.client.any_node(), &request, 7)
                .await;
            match reply.map(|reply| outcome(reply.topics[0].error_code)) {
                Some(Ok(()) | Err(ErrorCode::TopicAlreadyExists)) => return,
                error => tracing::debug!(?error, "could not create a topic"),
            }
            self.client.back_off().await;
        }
    }

    async fn recreate(&mut self) -> Option<()> {
        // By id, or a request that is delayed would delete the next life, and nobody would know.
        let topic = self
            .world
            .checkers()
            .metadata
            .image()
            .topic_named(Topic::Scratch.name())?
            .id;
        let doomed = DeleteTopicState::default();
        let request =
            DeleteTopicsRequest::default().with_topics(vec![doomed.with_topic_id(topic.0)]);
        while self
            .world
            .checkers()
            .metadata
            .image()
            .topic(topic)
            .is_some()
        {
            self.call(&request, 6).await;
            self.client.back_off().await;
        }
        self.create(Topic::Scratch).await;
        Some(())
    }

    async fn grow(&mut self) -> Option<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(Topic::Window))
            .with_count(self.world.dice.range(2..=MAX_PARTITIONS))
            .with_assignments(None);
        self.call(
            &CreatePartitionsRequest::default().with_topics(vec![topic]),
            3,
        )
        .await
    }

    /// Moves any partition to as many other nodes, or takes its move back.
    async fn reassign(&mut self) -> Option<()> {
        let (world, dice) = (self.world, &self.world.dice);
        let (name, index, factor) = {
            let checkers = world.checkers();
            let all: Vec<_> = checkers.metadata.image().partitions().collect();
            let (id, topic, partition) = dice.pick(&all);
            (topic.name.to_string(), id.index, partition.target().len())
        };
        let nodes = dice.shuffled(world.scenario.nodes.iter().map(|node| node.0.into()));
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(dice.percent(85).then(|| nodes[..factor].to_vec()));
        let topic = ReassignableTopic::default().with_name(TopicName(name.into()));
        let topics = vec![topic.with_partitions(vec![partition])];
        self.call(
            &AlterPartitionReassignmentsRequest::default().with_topics(topics),
            0,
        )
        .await
    }

    async fn retire(&mut self) -> Option<()> {
        let node = self.world.dice.percent(70).then(|| self.client.any_node());
        let layout = self.world.checkers().metadata.image().layout().clone();
        let layout = Layout {
            retiring: node.into_iter().collect(),
            ..layout
        };
        self.op(Op::SetLayout(layout)).await.map(drop)
    }

    async fn restart(&mut self) -> Option<()> {
        let node = self.client.any_node();
        let holder = format!("restart-{node}");
        let op = Op::AcquireLease {
            holder,
            nodes: vec![node],
            ttl_ms: 8000,
            dry_run: false,
        };
        if let Outcome::Lease(verdict) = self.op(op).await?
            && verdict.refusal.is_none()
        {
            self.world.cluster().machine(node).stop();
        }
        Some(())
    }

    async fn delete_records(&mut self) -> Option<()> {
        let world = self.world;
        self.client.refresh(Topic::Events).await?;
        let route = world.dice.pick(&self.client.routes(Topic::Events).await);
        let below = world
            .dice
            .range(0..=world.checkers().durability.promised(route.partition).0);
        world
            .checkers()
            .lost
            .allow_deletion(route.partition, Offset(below));
        let partition =
            DeleteRecordsPartition::default().with_partition_index(route.partition.index);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name(Topic::Events))
            .with_partitions(vec![partition.with_offset(below)]);
        let request = DeleteRecordsRequest::default()
            .with_timeout_ms(500)
            .with_topics(vec![topic]);
        self.client
            .connections
            .call(route.leader?, &request, 2)
            .await
            .map(drop)
    }

    async fn configure(&mut self, topic: &'static str, settings: &[(&str, &str)]) -> Option<()> {
        let setting = |(name, value): &(&str, &str)| {
            let setting = AlterableConfig::default().with_name(name.to_string().into());
            setting.with_value(Some(value.to_string().into()))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.into())
            .with_configs(settings.iter().map(setting).collect());
        self.call(
            &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]),
            1,
        )
        .await
    }
}

/// A body that is already encoded.
struct Raw(Bytes);

impl Encodable for Raw {
    fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> anyhow::Result<()> {
        buffer.put_slice(&self.0);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(self.0.len())
    }
}
