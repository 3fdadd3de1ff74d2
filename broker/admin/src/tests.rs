//! What one Kafka broker can't show, and so the differential test doesn't: several brokers, some
//! of them down, and the places where Ottla differs on purpose.

mod cluster;
mod configs;
mod topics;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest};
use kafka_protocol::protocol::Request;
use ottla_metadata::{
    Broker, FormatVersion, Image, Incarnation, Layout, Listener, Member, Partition, QuorumStatus,
    Record, Roles, election,
};
use ottla_settings::BrokerSettings;
use ottla_wire::{BrokerEpoch, ClusterId, DiskId, ErrorCode, NodeId, api};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use uuid::Uuid;

use crate::reply::topic_name;
use crate::{Asker, DESCRIBED, Decider, decide, describe, ensure_topic};

/// An image with brokers 1 to `size`, of which the first is asked and is the controller.
struct Cluster {
    image: Image,
    settings: BrokerSettings,
    quorum: QuorumStatus,
    rng: SmallRng,
    /// What the last call wrote.
    records: Vec<Record>,
    /// What the last call wanted created.
    missing: Vec<String>,
}

impl Cluster {
    fn of(size: i32) -> Self {
        let mut image = Image::default();
        image.apply(&Record::Cluster(
            ClusterId(Uuid::max()),
            FormatVersion::NEWEST,
        ));
        image.apply(&Record::Layout(Layout {
            size: size as u32,
            ..Layout::default()
        }));
        (1..=size).for_each(|id| image.apply(&Record::Broker(Box::new(broker(id)))));
        let members = (1..=size).map(|id| Member {
            node: NodeId(id),
            disk: broker(id).disk,
            address: broker(id).peer_address,
            voter: id <= 3,
            matched: Some(10 - id as u64),
        });
        let quorum = QuorumStatus {
            leader: Some(NodeId(1)),
            committed: 8,
            members: members.collect(),
            ..QuorumStatus::default()
        };
        Self {
            image,
            settings: BrokerSettings::default(),
            quorum,
            rng: SmallRng::seed_from_u64(1),
            records: Vec::new(),
            missing: Vec::new(),
        }
    }

    fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(R::VERSIONS.max, request)
    }

    fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let key = ApiKey::try_from(R::KEY).unwrap();
        let body = api::encode(request, version).unwrap();
        let reply = if DESCRIBED.contains(&key) {
            let asker = Asker {
                node: NodeId(1),
                listener: "plain",
                controller: self.quorum.leader,
                settings: &self.settings,
            };
            let described = describe(&self.image, &asker, key, version, body).unwrap();
            self.missing = described.missing;
            described.body
        } else {
            let mut decider = Decider {
                settings: &self.settings,
                quorum: &self.quorum,
                unix_ms: 1000,
                rng: &mut self.rng,
            };
            let decision = decide(&self.image, &mut decider, key, version, body).unwrap();
            decision
                .records
                .iter()
                .for_each(|record| self.image.apply(record));
            self.records = decision.records;
            decision.body
        };
        api::decode(reply, version).unwrap()
    }

    /// Creates topics of (name, partitions, replication factor), and gives each one's error code.
    fn create(&mut self, topics: &[(&str, i32, i16)]) -> Vec<i16> {
        let topics = topics.iter().map(|&(name, partitions, factor)| {
            CreatableTopic::default()
                .with_name(topic_name(name))
                .with_num_partitions(partitions)
                .with_replication_factor(factor)
        });
        let reply = self.call(&CreateTopicsRequest::default().with_topics(topics.collect()));
        reply.topics.iter().map(|topic| topic.error_code).collect()
    }

    fn ensure(&mut self, name: &str) {
        let record = ensure_topic(&self.image, &self.settings, &mut self.rng, name);
        self.image.apply(&record.unwrap().unwrap());
    }

    fn first_partition(&self, topic: &str) -> &Partition {
        &self.image.topic_named(topic).unwrap().partitions[0]
    }

    /// Changes a broker's registration, and its partitions as the controller would.
    fn change_broker(&mut self, id: i32, change: impl FnOnce(&mut Broker)) {
        let mut broker = self.image.broker(NodeId(id)).unwrap().clone();
        change(&mut broker);
        self.image.apply(&Record::Broker(Box::new(broker)));
        let settled: Vec<_> = (self.image.partitions())
            .filter_map(|(id, topic, state)| {
                Some(Record::Partition(
                    id,
                    election::settle(&self.image, topic, state)?,
                ))
            })
            .collect();
        settled.iter().for_each(|record| self.image.apply(record));
    }

    fn fence(&mut self, id: i32) {
        self.change_broker(id, |broker| broker.fenced = true);
    }
}

fn broker(id: i32) -> Broker {
    Broker {
        id: NodeId(id),
        epoch: BrokerEpoch(id.into()),
        incarnation: Incarnation(1),
        disk: DiskId(Uuid::from_u128(id as u128)),
        rack: None,
        listeners: vec![Listener {
            name: "plain".into(),
            host: format!("broker-{id}"),
            port: 9092,
        }],
        peer_address: format!("[fd00::{id}]:9093"),
        roles: Roles::BOTH,
        newest_format: FormatVersion::NEWEST,
        fenced: false,
        stopping: false,
    }
}

const OK: i16 = 0;

fn code(error: ErrorCode) -> i16 {
    error.code()
}
