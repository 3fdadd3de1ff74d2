//! Finds the broker that a call belongs to, and keeps the connections.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use ottla_metadata::ops::{Op, Outcome, Status};
use ottla_wire::{ErrorCode, NodeId, TopicId};

use crate::error::only;
use crate::{Connection, Error, Options, Result, check, text};

/// The last version of FindCoordinator that asks about a single key.
const FIND_COORDINATOR_VERSION: i16 = 3;

/// The two kinds of coordinator, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinator {
    Group = 0,
    Transaction = 1,
}

/// A client of one cluster. It connects on first use, and again after a connection fails.
#[derive(Debug)]
pub struct Client {
    bootstrap: Vec<String>,
    options: Options,
    connections: BTreeMap<String, Connection>,
    brokers: BTreeMap<NodeId, String>,
    /// Topics as last described. The caller's failed call is the sign that one is out of date.
    topics: BTreeMap<String, MetadataResponseTopic>,
}

impl Client {
    /// A client of the cluster that any of the `HOST:PORT` addresses belongs to.
    pub fn new(bootstrap: impl IntoIterator<Item = impl Into<String>>, options: Options) -> Self {
        Self {
            bootstrap: bootstrap.into_iter().map(Into::into).collect(),
            options,
            connections: BTreeMap::new(),
            brokers: BTreeMap::new(),
            topics: BTreeMap::new(),
        }
    }

    /// Makes a call that any broker can answer. That includes the controller's, which brokers
    /// forward.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.any().await?.call(request).await
    }

    /// Makes one of Ottla's own calls. A refusal is an error.
    pub async fn op(&mut self, op: &Op) -> Result<Outcome> {
        self.any().await?.op(op).await
    }

    /// The cluster's health, as its active controller sees it.
    pub async fn status(&mut self) -> Result<Status> {
        match self.op(&Op::Status).await? {
            Outcome::Status(status) => Ok(*status),
            _ => Err(Error::Omitted("the cluster's status".to_owned())),
        }
    }

    /// An open connection, or else one to the first bootstrap address that answers.
    pub async fn any(&mut self) -> Result<&mut Connection> {
        self.connections
            .retain(|_, connection| connection.is_usable());
        let address = match self.connections.keys().next() {
            Some(address) => address.clone(),
            None => {
                let connection = first_to_answer(&self.bootstrap, &self.options).await?;
                let address = connection.address().to_owned();
                self.connections.insert(address.clone(), connection);
                address
            }
        };
        self.connection(address).await
    }

    /// A connection to broker `node`.
    pub async fn broker(&mut self, node: NodeId) -> Result<&mut Connection> {
        let connection = self
            .brokers
            .get(&node)
            .and_then(|address| self.connections.get(address));
        if !connection.is_some_and(Connection::is_usable) {
            self.metadata(Some(&[])).await?;
        }
        let address = self.brokers.get(&node).ok_or(Error::UnknownBroker(node))?;
        self.connection(address.clone()).await
    }

    /// A connection to the coordinator of a group or a transactional id.
    pub async fn coordinator(&mut self, kind: Coordinator, key: &str) -> Result<&mut Connection> {
        let request = FindCoordinatorRequest::default()
            .with_key(text(key))
            .with_key_type(kind as i8);
        let reply = self
            .any()
            .await?
            .call_at(FIND_COORDINATOR_VERSION, &request)
            .await?;
        let subject = format!("the coordinator of {key:?}");
        check(&subject, reply.error_code, reply.error_message.as_ref())?;
        self.connection(join(&reply.host, reply.port)).await
    }

    /// A connection to the partition's leader as last described, and the topic's id.
    ///
    /// After a call on it fails, [`Client::forget`] the topic to have it described anew.
    pub async fn leader(&mut self, topic: &str, index: i32) -> Result<(&mut Connection, TopicId)> {
        let (node, id) = match self.known_leader(topic, index) {
            Ok(leader) => leader,
            Err(_) => {
                self.topic(topic).await?;
                self.known_leader(topic, index)?
            }
        };
        Ok((self.broker(node).await?, id))
    }

    /// Drops what is known of the topic's leaders.
    pub fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    /// The live brokers, and the named topics or all of them. It creates none.
    pub async fn metadata(&mut self, topics: Option<&[&str]>) -> Result<MetadataResponse> {
        let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let reply = self.call(&request).await?;
        check("the cluster's metadata", reply.error_code, None)?;
        let brokers = reply.brokers.iter();
        self.brokers = brokers
            .map(|b| (NodeId(b.node_id.0), join(&b.host, b.port)))
            .collect();
        Ok(reply)
    }

    /// The topic as it is now, with its partitions in order.
    pub async fn topic(&mut self, name: &str) -> Result<MetadataResponseTopic> {
        self.forget(name);
        let subject = format!("topic {name:?}");
        let mut topic = only(&subject, self.metadata(Some(&[name])).await?.topics)?;
        check(&subject, topic.error_code, None)?;
        topic
            .partitions
            .sort_by_key(|partition| partition.partition_index);
        self.topics.insert(name.to_owned(), topic.clone());
        Ok(topic)
    }

    /// How long a broker may work on a call, so that its answer comes before our deadline.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        i32::try_from(self.options.timeout.as_millis() * 9 / 10).unwrap_or(i32::MAX)
    }

    fn known_leader(&self, topic: &str, index: i32) -> Result<(NodeId, TopicId)> {
        let refused = |code, message: &str| Error::Refused {
            subject: partition_name(topic, index),
            code,
            message: Some(message.to_owned()),
        };
        let found = self.topics.get(topic).and_then(|topic| {
            let partition = topic.partitions.get(usize::try_from(index).ok()?)?;
            Some((NodeId(partition.leader_id.0), TopicId(topic.topic_id)))
        });
        match found {
            Some((node, id)) if self.brokers.contains_key(&node) => Ok((node, id)),
            Some(_) => Err(refused(
                ErrorCode::LeaderNotAvailable,
                "it has no live leader",
            )),
            None => Err(refused(
                ErrorCode::UnknownTopicOrPartition,
                "it does not exist",
            )),
        }
    }

    async fn connection(&mut self, address: String) -> Result<&mut Connection> {
        if self
            .connections
            .get(&address)
            .is_some_and(|open| !open.is_usable())
        {
            self.connections.remove(&address);
        }
        match self.connections.entry(address) {
            Entry::Occupied(open) => Ok(open.into_mut()),
            Entry::Vacant(slot) => {
                let connection = Connection::open(slot.key(), &self.options).await?;
                Ok(slot.insert(connection))
            }
        }
    }
}

/// Dials all addresses at once, so that a silent one costs no time.
async fn first_to_answer(addresses: &[String], options: &Options) -> Result<Connection> {
    let mut dials = FuturesUnordered::new();
    for address in addresses {
        dials.push(Connection::open(address, options));
    }
    let mut failures = Vec::new();
    while let Some(dial) = dials.next().await {
        match dial {
            Ok(connection) => return Ok(connection),
            Err(error) => failures.push(error),
        }
    }
    Err(Error::Unreachable(failures))
}

/// `HOST:PORT`, with an IPv6 address in brackets.
fn join(host: &str, port: i32) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

pub(crate) fn partition_name(topic: &str, index: i32) -> String {
    format!("partition {index} of topic {topic:?}")
}
